"""The cases that a site brings to a study."""

from collections.abc import Sequence

from fedward.data.cases import PARTS, Case, Dataset, Part, Problem
from fedward.data.checks.check import check_dataset
from fedward.data.checks.overlap import patients_in_two_splits
from fedward.data.checks.readiness import count_site
from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.splits import assign_parts, grouped
from fedward.errors import InputError
from fedward.messages import Described, Surveyed
from fedward.site.policy import Policy
from fedward.site.registry import Entry
from fedward.study import Study
from fedward.study.signature import Signature


def find_parts(entry: Entry, study: Study) -> dict[Part, list[Case]]:
    dataset = find_cases(entry, study)
    _refuse([*dataset.problems, *patients_in_two_splits(dataset.cases)])
    cases = own_cases(entry, study, dataset)
    parts = {part: [case for case in cases if case.part == part] for part in PARTS}
    if not parts["train"]:
        raise InputError("The dataset has no case to train on.")
    return parts


def own_cases(entry: Entry, study: Study, dataset: Dataset) -> list[Case]:
    cases = assign_parts(dataset.cases, study.holdout, study.seed)
    return partition(cases, entry.share, entry.share.seed)[entry.share.site] if entry.share else cases


def units_of(study: Study, cases: Sequence[Case]) -> list[list[Case]]:
    """What DP-SGD samples and clips: each case, or all of each patient's."""
    return list(grouped(cases, lambda case: case.patient if study.privacy.unit == "patient" else case.id).values())


def offer_of(dataset: Dataset, cases: Sequence[Case]) -> Signature:
    patients = grouped(cases, lambda case: case.patient).values()
    one_label_each = all(len({case.label for case in own}) == 1 for own in patients)
    mask_values = tuple(tuple(values) for values in dataset.regions.values())
    return Signature(dataset.channels, dataset.classes or tuple(dataset.regions), mask_values, one_label_each)


def describe(entry: Entry, study: Study) -> Described:
    dataset = find_cases(entry, study)
    # A survey goes on in spite of problems, and reports the site as not ready beside its counts.
    _refuse(dataset.problems if study.readiness == "none" else ())
    return Described(offer_of(dataset, own_cases(entry, study, dataset)))


def survey_dataset(entry: Entry, study: Study, signature: Signature, policy: Policy) -> Surveyed:
    """Read everything once, as `fedward data check` does; that command lists any problems at the site."""
    report = check_dataset(entry, study)
    cases = own_cases(entry, study, report.dataset) if policy.release_counts else []
    counts = count_site(study.target, cases, report.cases_with, policy.smallest_cell)
    absent = None if counts.cases is None else 0
    labels = tuple(counts.labels.get(name, absent) for name in signature.outputs)
    return Surveyed(not report.problems, counts.cases, counts.patients, labels)


def _refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise InputError("\n".join(map(str, problems)))
