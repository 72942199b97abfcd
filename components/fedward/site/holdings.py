"""The cases that a site brings to a study."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedward.data.cases import PARTS, Case, Dataset, Part
from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.splits import assign_parts, grouped
from fedward.errors import InputError
from fedward.site.registry import Entry
from fedward.study import Study
from fedward.study.signature import Signature


@dataclass(frozen=True)
class Holdings:
    parts: dict[Part, list[Case]]
    offer: Signature

    @classmethod
    def find(cls, entry: Entry, study: Study) -> "Holdings":
        dataset = find_cases(entry, study)
        if dataset.problems:
            raise InputError("\n".join(map(str, dataset.problems)))
        cases = assign_parts(dataset.cases, study.holdout, study.seed)
        if entry.share:
            cases = partition(cases, entry.share, entry.share.seed)[entry.share.site]
        return cls.of(dataset, cases)

    @classmethod
    def of(cls, dataset: Dataset, cases: Sequence[Case]) -> "Holdings":
        parts = {part: [case for case in cases if case.part == part] for part in PARTS}
        if not parts["train"]:
            raise InputError("The dataset has no case to train on.")
        patients = grouped(cases, lambda case: case.patient).values()
        one_label_each = all(len({case.label for case in own}) == 1 for own in patients)
        mask_values = tuple(tuple(values) for values in dataset.regions.values())
        return cls(
            parts, Signature(dataset.channels, dataset.classes or tuple(dataset.regions), mask_values, one_label_each)
        )
