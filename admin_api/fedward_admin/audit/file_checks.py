"""Whether a run's files are as they were recorded. Verification and every download ask here, so they cannot differ."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sqlmodel import Session

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.evaluation.verification import (
    JOB_STUDY,
    JOB_WRITTEN_STUDY,
    SUMMARY_FILE,
    Findings,
    check_files,
    written_study_problems,
)
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE, Ledger
from fedward.study import Study, study_hash
from fedward.supervisor.state import SUPERVISION_FILE, Supervision
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.seal import JOB_ARCHIVE, SEAL_ACTION, SEAL_FORMAT, Seal, hashes_of
from fedward_admin.runs.summaries import BATCH
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import OPEN

ENDINGS = ("run.finished", "run.failed", "run.aborted")


class FileCheck:
    def __init__(self, session: Session, run: StoredRun, folder: Path, only: str | None = None) -> None:
        """`only` is the name of one file to check, or `job.zip` for the job's."""
        self._session, self._run, self._folder, self._only = session, run, folder, only
        self.findings, self.sealed = Findings(), False
        """What is covered is listed only for a run whose seal does not hold every file."""

    def problems(self) -> list[str]:
        self.findings.check(self._only or "one of its files", self._problems)
        return self.findings.problems

    def _problems(self) -> Iterator[str]:
        run = self._run
        if run.status in OPEN:
            self.findings.not_covered.append("while it is open, its latest rows and the job's settings")
            yield from self._study_problems()
            yield from self._ledger_problems() if self._only == LEDGER_FILE else ()
        elif (event := audit_log.last(self._session, run.id, SEAL_ACTION, *ENDINGS)) and event.action == SEAL_ACTION:
            # Verification walks the whole log, and has named such a row already.
            if self._only and not audit_log.holds(self._session, event):
                yield f"the audit log's row {event.number}, which sealed the run, was changed"
            yield from self._seal_problems(Seal.model_validate_json(event.detail), event.number)
        elif problems := list(self._ledger_problems()):
            yield from problems if self._only else ()
        elif run.ledger_length:
            check_files(RunRecord(self._folder), self.findings, self._is_wanted)
            for name in (SUMMARY_FILE, *[MODEL_FILE] * run.trains) if run.status == "finished" else ():
                yield from [f"{name} was removed"] * (self._is_wanted(name) and not (self._folder / name).exists())

    def _is_wanted(self, name: str) -> bool:
        return self._only in (None, name) or (self._only == JOB_ARCHIVE and name.startswith("job/"))

    def _seal_problems(self, seal: Seal, row: int) -> Iterator[str]:
        if seal.format > SEAL_FORMAT:
            self.findings.not_covered.append("the files, whose seal only a later release can read")
            return
        self.sealed, found = True, hashes_of(self._folder, seal.format, self._is_wanted)
        for name in sorted(filter(self._is_wanted, seal.sha256 | found)):
            if seal.sha256.get(name) != found.get(name):
                how = "added" if name not in seal.sha256 else "changed" if name in found else "removed"
                yield f"{name} was {how} after the audit log's row {row} sealed the run"
        if not self._only and seal.refusals != self._run.refusals:
            yield "what its sites refused was changed"
        yield from self._study_problems()
        if seal.format == 1:
            self.findings.not_covered.append("supervision.json's progress and study.yaml, which its earlier seal omits")
            yield from self._ledger_problems() if self._only == LEDGER_FILE else ()

    def _study_problems(self) -> Iterator[str]:
        """These files say what the run's job does and what its next one would, and may change before any seal."""
        run = self._run
        for name in filter(self._is_wanted, (SUPERVISION_FILE, JOB_STUDY, JOB_WRITTEN_STUDY)):
            text = b""
            with suppress(FileNotFoundError):
                text = (self._folder / name).read_bytes()
            # The job of an open run may be written anew just now.
            if text and name == JOB_WRITTEN_STUDY:
                yield from written_study_problems(text, run.study)
            elif text and name == SUPERVISION_FILE:
                yield from supervision_problems(run, Supervision.model_validate_json(text))
            elif text and study_hash(Study.from_stored(json.loads(text))) != run.study_hash:
                yield f"{name} was changed: it is not the study that was submitted"

    def _ledger_problems(self) -> Iterator[str]:
        run, cursor = self._run, Ledger(self._folder / LEDGER_FILE)
        with suppress(InputError):
            while cursor.read_new(min(BATCH, run.ledger_length - cursor.length)):
                pass
        if (cursor.head, cursor.offset) != (run.ledger_head, run.ledger_offset) or has_added_rows(run, self._folder):
            yield f"{LEDGER_FILE} was changed"


def supervision_problems(run: StoredRun, state: Supervision) -> Iterator[str]:
    """The next job is made from this file, and the service signs the lead's name in it."""
    as_submitted = {
        "run": state.run == run.id,
        "study": study_hash(state.study) == run.study_hash,
        "sites": state.sites == run.invited,
        # A run of an earlier release names no lead.
        "lead": not state.lead or (state.lead, state.voucher) == (run.submitted_by, "service"),
    }
    return (
        f"{SUPERVISION_FILE} was changed: `{key}` is not as submitted" for key, ok in as_submitted.items() if not ok
    )


def has_added_rows(run: StoredRun, folder: Path) -> bool:
    """Whether anything follows the row with which the run ended."""
    path = folder / LEDGER_FILE
    return run.status not in OPEN and path.exists() and path.stat().st_size > run.ledger_offset
