"""Whether a run may go on at this site, and on which terms. The site reads its policy afresh each time."""

import secrets
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fedward.causes import Cause
from fedward.ledger import MODEL_FILE
from fedward.messages import Appraise, Describe, Enlist, Extract, Measure, Plan, Setup, Survey, Task, Train
from fedward.site.approvals import note_study, require_consent
from fedward.site.database import SiteDatabase, open_database
from fedward.site.local_dataset import LocalDataset
from fedward.site.policy import Policy, RefusalError
from fedward.site.state import run_folder
from fedward.study import Study
from fedward.study.signature import Signature, bound_to


class Scores(StrEnum):
    """What a run began with. It decides the run's holdout, and how it shares out ε."""

    EXACT = "exact"
    NOISED = "noised"
    FORMAT_1 = "format 1"
    """A private run that began while the site's database had format 1. It planned all of its ε for its updates."""


@dataclass(frozen=True)
class Terms:
    policy: Policy
    began_with: Scores
    noised: bool
    """Whether counts and scores need noise now. A run that planned none then releases none."""


def admit(home: Path, site: str, study: Study, run: str, task: Task) -> Terms:
    """Raises `RefusalError` unless the site may answer the task."""
    with open_database(home) as database:
        stated = note_study(database, study)
        row = run, stated, study.name, study.dataset
        database.execute("INSERT OR IGNORE INTO runs (run, hash, name, dataset) VALUES (?, ?, ?, ?)", row)
        (began,) = database.execute("SELECT hash FROM runs WHERE run = ?", [run]).fetchone()
    # The server names the run, and could otherwise reach what an unprotected study left in its folder.
    if began != stated:
        raise RefusalError(Cause.UNPROTECTED, f"Run {run} began with another study.")
    policy, finished = Policy.read(home), (run_folder(home, run) / MODEL_FILE).exists()
    policy.require(study)
    _require_part_of(study, site, task)
    with open_database(home) as database:
        # A run that gets no further than the names of the classes does not use up an approval.
        require_consent(database, policy, study, run, only_ask=isinstance(task, Describe))
        if policy.require_approval and finished and isinstance(task, Train):
            raise RefusalError(
                Cause.UNPROTECTED, f"The study {study.name} has finished as run {run}, which trains no more."
            )
        wanted = Scores.NOISED if policy.require_unit or study.privacy.scores == "noised" else Scores.EXACT
        database.execute("UPDATE runs SET scores = ? WHERE run = ? AND scores IS NULL", (wanted, run))
        began_with = _scores_of(database, run) or wanted
    # Such a run ends on the terms that it began on, or the budget that it has spent would be wasted.
    exempt = began_with is Scores.FORMAT_1 and not finished
    return Terms(policy, began_with, Scores.NOISED in (began_with, wanted) and not exempt)


def as_protected(dataset: LocalDataset, policy: Policy) -> Study:
    """The study with the unit that the site's data allows. Raises `RefusalError` if the policy wants more."""
    study = dataset.study
    if study.privacy.unit != "patient" or dataset.names_patients:
        return study
    if "sample" not in policy.units:
        message = (
            f"The policy requires privacy for each patient, and {study.dataset} lacks patient ids. "
            "Add them, or register it with `fedward data add --one-case-per-patient`."
        )
        raise RefusalError(Cause.PATIENT_IDS_REQUIRED, message)
    return study.for_samples()


def dataset_of(home: Path, site: str, study: Study, run: str) -> LocalDataset:
    """Split as that run splits it. Models of earlier runs are scored on the cases that those runs held out."""
    earlier = [one for one in study.evaluation.runs if _took_part(home, one)]
    return LocalDataset(home, site, study, [_holdout_secret(home, one) for one in earlier or [run]])


def _holdout_secret(home: Path, run: str) -> int | None:
    """What takes the place of the study's seed in that run's holdout, so that no study can choose who is held out."""
    with open_database(home) as database:
        if _scores_of(database, run) is not Scores.NOISED:
            return None
        database.execute("INSERT OR IGNORE INTO secrets VALUES ('holdout', ?)", [secrets.token_hex(32)])
        return int(database.execute("SELECT value FROM secrets WHERE name = 'holdout'").fetchone()[0], 16)


def _took_part(home: Path, run: str) -> bool:
    with open_database(home) as database:
        return bool(database.execute("SELECT 1 FROM sent WHERE run = ? AND kind = 'Ready'", [run]).fetchone())


def _scores_of(database: SiteDatabase, run: str) -> Scores | None:
    row = database.execute("SELECT scores FROM runs WHERE run = ?", [run]).fetchone()
    return Scores(row[0]) if row and row[0] else None


def _require_part_of(study: Study, site: str, task: Task) -> None:
    """The site agreed to the study, so it holds the server to what that says."""
    trains, goes_on = study.evaluation.trains_at(site), study.readiness != "only"
    match task:
        case Describe():
            foreseen = trains
        case Enlist():
            foreseen = trains and study.has_subruns
        case Survey():
            foreseen = study.readiness != "none"
        case Appraise():
            foreseen = goes_on and not trains and len(task.models) <= (len(study.evaluation.runs) or 1)
            foreseen &= bool(study.evaluation.runs) or _has_stated_outputs(study, task.signature)
        case Measure() | Plan():
            foreseen = goes_on and trains and bool(study.open_keys) and _has_stated_outputs(study, task.signature)
        case Setup() | Extract():
            foreseen = goes_on and trains and _has_stated_outputs(study, task.signature)
        case _:
            foreseen = goes_on and trains
    if study.browsers.alone or not foreseen:
        raise RefusalError(Cause.UNPROTECTED, f"The study gives this site no such {type(task).__name__} task.")


def _has_stated_outputs(study: Study, signature: Signature) -> bool:
    """With fewer, the site would fail exactly where some patient has one of the rest."""
    bound = bound_to(study, signature)
    regions = [{name: set(values) for name, values in (one.regions or {}).items()} for one in (study, bound)]
    return study.classes in (None, bound.classes) and regions[0] in ({}, regions[1])
