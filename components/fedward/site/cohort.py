"""How many of a site's cases each criterion of a cohort excludes: as a query, and for the site's own steward."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedward.data.cases import Case, Dataset
from fedward.data.checks.check import check_dataset
from fedward.data.cohort import COLUMN_DOUBTS, count_excluded
from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.splits import assign_parts
from fedward.errors import InputError
from fedward.metrics.summands import CaseCount
from fedward.privacy.plan import FLOW
from fedward.site.approvals import known_studies
from fedward.site.database import open_database
from fedward.site.gate.queries import Query, Release, rows_of
from fedward.site.local_dataset import LocalDataset, share_of
from fedward.site.policy import Policy
from fedward.site.registry import Entry, checks_folder
from fedward.study import Study
from fedward.study.cohort import in_words
from fedward.text.wording import counted
from fedward.wire.messages import ASSESSED, EXCLUDED, INCLUDED, WITHOUT_OUTCOME, Label

_MOST_COMPARED = 10
"""Each earlier study lists the dataset again."""


def count_flow(dataset: LocalDataset, noised: bool) -> Query:
    """Counts each case at the step where it leaves the flow. An exact count is true, or else withheld.

    With noise, each protected unit counts at one step only, the last that any of its cases reaches. So all the steps
    together cost no more than one count, and their sum is the number that were assessed.
    """
    study, lacking = dataset.study, dataset.without_outcome
    steps: dict[Label, Sequence[Case]] = {
        (*EXCLUDED, one.name): [case for case in dataset.excluded if case.excluded_by == one.name]
        for one in study.exclusions
    }
    steps |= ({} if lacking is None else {WITHOUT_OUTCOME: lacking}) | {INCLUDED: dataset.cases}
    if noised and study.privacy.unit == "patient":
        last = {case.patient: label for label, own in steps.items() for case in own}
        steps = {label: [case for case in own if last[case.patient] == label] for label, own in steps.items()}
    cases = [case for own in steps.values() for case in own]
    places = np.repeat(np.arange(len(steps)), [len(own) for own in steps.values()])
    groups = {label: places == place for place, label in enumerate(steps)}
    groups |= {} if noised else {ASSESSED: np.ones(len(cases), bool)}
    return Query(CaseCount(), rows_of(cases), [(case,) for case in cases], groups, Release(FLOW), whole=True)


@dataclass(frozen=True)
class LocalCohort:
    """What a study would select here. None of it leaves the site."""

    assessed: int
    excluded: dict[str, int]
    without_outcome: int
    cases: int
    patients: int
    warnings: list[str]
    names_patients: bool
    """Without ids, each case counts as a patient."""
    predictors: tuple[str, ...]
    """The columns that the data has of those that the model would take."""


def local_cohort(home: Path, entry: Entry, study: Study) -> LocalCohort:
    dataset = _selected(home, entry, study)
    population, lacking = _own_cases(dataset, entry, study)
    included, every = [case for case in population if not case.excluded_by], [*population, *lacking]
    warnings = list(_risks(home, entry, study, population))
    return LocalCohort(
        assessed=len(every),
        excluded=count_excluded(every, study),
        without_outcome=sum(not case.excluded_by for case in lacking),
        cases=len(included),
        patients=len({case.patient for case in included}),
        warnings=warnings + [str(warning) for warning in dataset.warnings if warning.kind in COLUMN_DOUBTS],
        names_patients=dataset.names_patients,
        predictors=dataset.predictors,
    )


def _selected(home: Path, entry: Entry, study: Study) -> Dataset:
    """Decodes images only for a crop, since no listing shows which masks are empty."""
    if study.image.crop == "none":
        return find_cases(entry, study)
    return check_dataset(entry, study, cache=checks_folder(home, study.dataset)).dataset


def _own_cases(dataset: Dataset, entry: Entry, study: Study) -> tuple[Sequence[Case], Sequence[Case]]:
    """Returns the site's cases with the outcome, and those without."""
    if not (share := entry.share):
        return dataset.whole.cases, dataset.without_outcome
    drawn = partition(assign_parts(dataset.whole.cases, study.holdout, study.seed), share, share.seed)
    return drawn.get(share.site, ()), share_of(dataset.without_outcome, drawn, share)


def _risks(home: Path, entry: Entry, study: Study, population: Sequence[Case]) -> Iterator[str]:
    """The gate lets no figure show a few patients. It cannot hide that it withheld one, so the steward is told."""
    policy, privacy = Policy.read(home), study.privacy
    if privacy.differential and not (privacy.scores == "exact" and policy.allow_exact_scores):
        return
    smallest, ours = policy.smallest_cell, {case.id: case for case in population if not case.excluded_by}
    tells = "No figure will show them, but the lead can notice that there are so few."
    if (patients := len({case.patient for case in ours.values()})) < smallest:
        if not (privacy.differential or study.evaluation.runs):
            yield f"Fewer patients meet it than smallest_cell ({smallest}), so this site will not train in the study."
            return
        yield from [f"It selects only {counted(patients, 'patient')}. {tells}"] * bool(patients)
    for criterion in study.exclusions:
        if 0 < (few := len({case.patient for case in population if case.excluded_by == criterion.name})) < smallest:
            yield f"The criterion on {criterion.name} sets apart only {counted(few, 'patient')}. {tells}"
    with open_database(home) as database:
        earlier = [one.study for one in known_studies(database) if one.approved and one.study.dataset == study.dataset]
    others = {_selection(one): one for one in earlier if one.exclusions and _selection(one) != _selection(study)}
    for other in list(others.values())[-_MOST_COMPARED:]:
        # The data may no longer fit that study.
        with suppress(InputError):
            theirs = {case.id for case in _selected(home, entry, other).cases}
            apart = {case.patient for case in population if (case.id in ours) != (case.id in theirs)}
            if 0 < len(apart) < smallest:
                by = counted(len(apart), "patient")
                yield f"It differs by only {by} from the cohort of {other.name} ({in_words(other.exclusions)}). {tells}"


def _selection(study: Study) -> str:
    return repr((study.cohort, study.image.crop == "mask" and study.crop_values))
