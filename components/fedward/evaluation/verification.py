"""Whether a run's folder still holds what the run wrote: its ledger, and the files that the ledger vouches for."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors
import yaml

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.storage.files import sha256_of
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE, Ended, Fairness, Ledger, Row
from fedward.study import Study
from fedward.study.loading import JOB_STUDY_FILE, WRITTEN_STUDY_FILE

SUMMARY_FILE, REPORT_FILE, JOB_STUDY = "summary.json", "report.html", f"job/app/config/{JOB_STUDY_FILE}"
JOB_WRITTEN_STUDY = f"job/app/config/{WRITTEN_STUDY_FILE}"
_IN_EVERY_SUMMARY = ("run", "status", "rounds", "test", "sites", "bytes")
_RECOMPUTED = ("warnings", "details", "fairness.corr")
"""What a later release may word or compute otherwise from the same ledger."""


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    covered: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)

    def check(self, subject: str, problems: Callable[[], Iterator[str]]) -> None:
        """What was tampered with can fail in any way, and that is a finding like the others."""
        try:
            for problem in problems():
                self.problems.append(problem)
        except Exception as error:
            self.problems.append(f"{subject} is malformed, and cannot be read ({type(error).__name__}).")


def verify_run(path: Path, earlier_head: str | None = None) -> tuple[Ledger, Findings]:
    """`path` is a run's folder or its ledger. The ledger must have passed through `earlier_head`."""
    ledger, findings = Ledger(path / LEDGER_FILE if path.is_dir() else path), Findings()
    if not ledger.path.is_file():
        raise InputError(f"There is no ledger at {ledger.path}.")
    rows: list[Row] = []
    findings.check(str(ledger.path), lambda: _chain_problems(ledger, rows, earlier_head))
    findings.covered.append("each row of the ledger" + ", and the earlier hash" * bool(earlier_head))
    if findings.problems:
        return ledger, findings
    # Only a simulation's comparison with training alone may follow the end.
    last = rows[-2:-1] if rows and isinstance(rows[-1].entry, Fairness) else rows[-1:]
    if not any(isinstance(row.entry, Ended) for row in last) or ledger.path.stat().st_size > ledger.offset:
        causes = "the run is not over, or rows were removed or added"
        findings.problems.append(f"{ledger.path} does not close with the run's end, at row {ledger.length}: {causes}.")
    elif ledger.path.name == LEDGER_FILE:
        check_files(RunRecord(ledger.path.parent), findings)
    return ledger, findings


def check_files(record: RunRecord, findings: Findings, wanted: Callable[[str], bool] = bool) -> None:
    """Checks the wanted files that are there against a ledger that is intact, and lists the rest as not covered."""
    checks = (
        (JOB_STUDY, _study_problems, "the job's study"),
        (JOB_WRITTEN_STUDY, _written_problems, f"the values in {JOB_WRITTEN_STUDY}"),
        (MODEL_FILE, _model_problems, MODEL_FILE if _model_hash(record) else f"the study and round in {MODEL_FILE}"),
        (SUMMARY_FILE, _summary_problems, SUMMARY_FILE if _is_current(record) else f"the figures of {SUMMARY_FILE}"),
        (REPORT_FILE, _report_problems, f"the ledger's hash in {REPORT_FILE}"),
    )
    for name, problems, covered in checks:
        if wanted(name) and (record.folder / name).exists():
            findings.check(name, problems(record).__iter__)
            findings.covered.append(covered)
    findings.not_covered += [f"the rest of {name}" for name in (REPORT_FILE, "job/") if (record.folder / name).exists()]
    known = {LEDGER_FILE, "job", *(name for name, *_ in checks)}
    others = (path for path in sorted(record.folder.iterdir()) if path.name not in known and path.name[0] != ".")
    findings.not_covered += [path.name + "/" * path.is_dir() for path in others]
    if not (record.folder / SUMMARY_FILE).exists():
        findings.not_covered.append(f"{SUMMARY_FILE}, which is not there")
    elif not _is_current(record):
        findings.not_covered.append(f"the warnings, details and correlation in an earlier release's {SUMMARY_FILE}")
    if not (record.folder / MODEL_FILE).exists():
        findings.not_covered += [f"{MODEL_FILE}, which is not there"] * bool(_model_hash(record))
    elif not _model_hash(record):
        findings.not_covered.append(f"the weights in {MODEL_FILE}, of which an earlier release kept no hash")


def written_study_problems(text: bytes, stored: dict[str, Any]) -> Iterator[str]:
    """The job's copy for people leaves out defaults, so only what it states can be compared with the stored study."""
    written, study = yaml.safe_load(text), Study.from_stored(stored)
    if written.get("image") == "none" and not study.uses_images:
        del written["image"]
    # The release that wrote the job may be the one that stored the study, or this one.
    places = [next(differences(written, one, whole=False), None) for one in (stored, study.model_dump(mode="json"))]
    if all(places):
        yield f"The study in {JOB_WRITTEN_STUDY} was changed: its `{places[0]}` is not the run's."


def differences(stored: Any, expected: Any, whole: bool = True, place: str = "") -> Iterator[str]:
    """The dotted places at which two JSON values differ. Unless `whole`, a key that `stored` lacks is none."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        for key in stored | expected if whole else stored:
            if key in stored and key in expected:
                yield from differences(stored[key], expected[key], whole, f"{place}.{key}")
            else:
                yield f"{place}.{key}"[1:]
    elif isinstance(stored, list) and isinstance(expected, list) and len(stored) == len(expected):
        for number, (one, other) in enumerate(zip(stored, expected, strict=True)):
            yield from differences(one, other, whole, f"{place}.{number}")
    elif stored != expected and not _close(stored, expected) and (whole or not _was_uncut(place, stored, expected)):
        yield place[1:]


def _was_uncut(place: str, stored: Any, expected: Any) -> bool:
    """Earlier releases let an interval run past the end of its range, which is a whole number."""
    if not (isinstance(stored, float) and isinstance(expected, float) and expected.is_integer()):
        return False
    return ".interval" in place and place.endswith(".0" if stored < expected else ".1")


def _close(one: Any, other: Any) -> bool:
    """Another processor may round differently."""
    return isinstance(one, float) and isinstance(other, float) and math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)


def _chain_problems(ledger: Ledger, rows: list[Row], earlier_head: str | None) -> Iterator[str]:
    heads = set()
    try:
        while new := ledger.read_new(1):
            rows += new
            heads.add(ledger.head)
    except InputError as error:
        yield str(error)
    if earlier_head and earlier_head not in heads:
        yield f"{ledger.path} has no row with the hash {earlier_head}: it was rewritten, or is another run's."


def _model_hash(record: RunRecord) -> str | None:
    return record.ending.model_sha256 if record.ending else None


def _is_current(record: RunRecord) -> bool:
    """Whether this release would write the very same summary. Earlier ones had fewer keys, and other warnings."""
    return bool(_model_hash(record)) and record.started.versions.get("fedward") == version("fedward")


def _study_problems(record: RunRecord) -> Iterator[str]:
    if key := record.first_difference(Study.from_stored(json.loads((record.folder / JOB_STUDY).read_bytes()))):
        yield f"The study in {JOB_STUDY} was changed: its `{key}` is not the ledger's."


def _written_problems(record: RunRecord) -> Iterator[str]:
    yield from written_study_problems((record.folder / JOB_WRITTEN_STUDY).read_bytes(), record.started.study)


def _model_problems(record: RunRecord) -> Iterator[str]:
    path = record.folder / MODEL_FILE
    if stated := _model_hash(record):
        intact = sha256_of(path) == stated
    else:
        with safetensors.safe_open(path, framework="numpy") as file:
            notes = json.loads(file.metadata()["fedward"])
        ran = record.study.model_copy(update={"prediction": (own := Study.from_stored(notes["study"])).prediction})
        intact = not (record.ending and record.finished) or (
            (own.model_dump(), notes["round"]) == (ran.model_dump(), record.ending.selected_round)
        )
    if not intact:
        yield f"{MODEL_FILE} was changed: it is not the model that the ledger records."


def _summary_problems(record: RunRecord) -> Iterator[str]:
    stored = json.loads((record.folder / SUMMARY_FILE).read_bytes())
    places = [key for key in _IN_EVERY_SUMMARY if key not in stored]
    places += differences(stored, json.loads(json.dumps(record.summary())), whole := _is_current(record))
    # A supervisor states why a run stopped, which the server may never have learnt.
    exempt = (*(() if record.finished else ("status", "cause")), *(() if whole else _RECOMPUTED))
    if changed := [place for place in places if not place.startswith(exempt)]:
        yield f"{SUMMARY_FILE} was changed: its `{changed[0]}` is not what the ledger gives."


def _report_problems(record: RunRecord) -> Iterator[str]:
    if record.ledger.head.encode() not in (record.folder / REPORT_FILE).read_bytes():
        yield f"{LEDGER_FILE} does not end in the hash that {REPORT_FILE} states."
