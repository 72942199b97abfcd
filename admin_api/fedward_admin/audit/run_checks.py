"""Compares a run's row, tables and files with the audit log and with its ledger."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from sqlmodel import Session, select

from fedward.errors import InputError
from fedward.evaluation.conclusion import conclude
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.verification import Findings, differences
from fedward.storage.ledger import LEDGER_FILE, Ended, Ledger, Started
from fedward.study import Study, study_hash
from fedward_admin.audit.account_checks import at_about
from fedward_admin.audit.file_checks import ENDINGS, FileCheck, has_added_rows
from fedward_admin.runs import summaries
from fedward_admin.runs.ingestion import BATCH, table_rows
from fedward_admin.runs.ledgers import Selection
from fedward_admin.runs.tables import LEDGERS, RunSite, StoredRun, StoredSummary
from fedward_admin.schemas import OPEN, AuditRow
from fedward_admin.settings import Settings

_SUBMITTED = re.compile(r"\S+ \((?P<hash>\w+)\) to (?P<sites>.*)")


class RunCheck:
    def __init__(self, session: Session, settings: Settings, run: str, events: Sequence[AuditRow]) -> None:
        self.id, self._session, self._folder, self._events = run, session, settings.run_folder(run), events
        self.ledger_rows, self.sealed = 0, False
        self.covered: list[str] = []
        """Of the files of a run without a seal."""
        self.not_covered: list[str] = []
        self._status_by_ledger: str | None = None

    def problems(self) -> Iterator[str]:
        run = self._session.exec(select(StoredRun).where(StoredRun.id == self.id)).one()
        self.ledger_rows, findings = run.ledger_length, Findings()
        findings.check("its study", lambda: self._submission_problems(run))
        before = len(findings.problems)
        findings.check("its ledger or one of its tables", lambda: self._ledger_problems(run))
        ledger_holds = len(findings.problems) == before
        findings.check("its status", lambda: self._status_problems(run, ledger_holds))
        files = FileCheck(self._session, run, self._folder)
        findings.problems += files.problems()
        self.sealed, self.covered, self.not_covered = files.sealed, files.findings.covered, files.findings.not_covered
        return (f"Run {self.id}: {problem.removesuffix('.')}." for problem in findings.problems)

    def _last(self, *actions: str) -> AuditRow | None:
        return next((event for event in reversed(self._events) if event.action in actions), None)

    def _submission_problems(self, run: StoredRun) -> Iterator[str]:
        if not ((event := self._last("run.submit")) and (logged := _SUBMITTED.fullmatch(event.detail))):
            yield "the audit log has no row of its submission: rows were removed, or the run was planted"
            return
        row = f"the audit log's row {event.number}"
        if run.submitted_by != event.actor:
            yield f"its submitter was changed to {run.submitted_by}; {row} has {event.actor}"
        if not at_about(run.submitted, event):
            yield f"its time of submission was changed from that of {row}"
        if not logged["hash"] == run.study_hash == study_hash(study := run.parsed_study()):
            yield f"its study was changed: it is not the one that {row} records"
        elif ", ".join(sorted({*run.invited, *study.browsers.sites})) != logged["sites"]:
            yield f"its sites were changed; {row} has {logged['sites']}"

    def _status_problems(self, run: StoredRun, ledger_holds: bool) -> Iterator[str]:
        jobs = [event.detail for event in self._events if event.action == "run.job"]
        if jobs and jobs != run.jobs:
            yield "its list of jobs was changed"
        if (event := self._last(*ENDINGS, "run.resume")) and event.action in ENDINGS:
            if f"run.{run.status}" != event.action or not at_about(run.ended, event):
                yield f"its status or its end was changed; the audit log's row {event.number} has {event.action}"
            elif run.ending_detail != event.detail:
                yield f"its reason or its ledger is not as the audit log's row {event.number} records it"
        elif run.status not in OPEN and ledger_holds and (event or run.status != self._status_by_ledger):
            yield f"its status was changed to {run.status}, which neither the audit log nor its ledger records"

    def _ledger_problems(self, run: StoredRun) -> Iterator[str]:
        """Replays the ingested rows. It stops at the first problem, after which nothing would agree."""
        totals = summaries.blank(run)
        if problem := next(chain(self._replay(run, totals), self._totals_problems(run, totals)), None):
            yield problem

    def _replay(self, run: StoredRun, totals: RunSummary) -> Iterator[str]:
        cursor, names = Ledger(self._folder / LEDGER_FILE), {table: name for name, table in LEDGERS.items()}
        stored = {table: Selection(table, run.id, None).rows(self._session) for table in names}
        try:
            while rows := cursor.read_new(min(BATCH, run.ledger_length - cursor.length)):
                summaries.thin(totals)
                for row in rows:
                    if isinstance(entry := row.entry, Started) and not _is_same_study(entry, run):
                        yield f"its study is not the one that {LEDGER_FILE} began with"
                    if isinstance(entry, Ended):
                        self._status_by_ledger = entry.status
                    for table, values in table_rows(run.id, row, totals):
                        if next(stored[table], None) != values:
                            yield f"row {row.number} was changed or removed in the database's {names[table]} table"
        except InputError as error:
            yield str(error).replace(str(cursor.path), LEDGER_FILE)
        if cursor.length < run.ledger_length:
            yield f"the rows of {LEDGER_FILE} from {cursor.length + 1} on were removed"
        if (cursor.head, cursor.offset) != (run.ledger_head, run.ledger_offset):
            yield f"{LEDGER_FILE} was rewritten"
        if has_added_rows(run, self._folder):
            yield f"{LEDGER_FILE} was added to after its row {run.ledger_length}, with which the run ended"
        for table in (table for table, rest in stored.items() if next(rest, None)):
            yield f"the database's {names[table]} table has a row that the ledger lacks"

    def _totals_problems(self, run: StoredRun, totals: RunSummary) -> Iterator[str]:
        sites = set(self._session.exec(select(RunSite.site).filter_by(run=run.id)))
        if sites != {*run.invited, *run.study["browsers"]["sites"]}:
            yield "its list of sites in the database was changed"
        # Another release's summary is never shown, and the service makes it anew when it starts.
        if not summaries.is_current(run):
            return
        stored = self._session.get_one(StoredSummary, run.id).document
        if run.status not in OPEN or stored["findings"]["concluded"]:
            conclude(totals)
        expected = {"list": summaries.tally_of(totals), **summaries.document_of(totals)}
        if place := next(differences({"list": run.tally, **stored}, expected), None):
            yield f"its totals in the database are not its ledger's, at `{place}`"


def _is_same_study(started: Started, run: StoredRun) -> bool:
    return study_hash(Study.from_stored(started.study)) == run.study_hash
