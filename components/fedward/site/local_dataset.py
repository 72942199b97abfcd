"""The cases that a site brings to a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedward.data.cases import PARTS, Case, Dataset, Part, Problem
from fedward.data.checks.overlap import patients_in_two_splits
from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts, grouped
from fedward.errors import InputError
from fedward.site.registry import Entry, Registry
from fedward.study import Study
from fedward.study.privacy import Privacy
from fedward.study.signature import Signature


class UnknownDatasetError(InputError):
    """The study names a dataset that the site has not registered."""


@dataclass(frozen=True)
class LocalDataset:
    home: Path
    site: str
    study: Study
    secrets: Sequence[int | None] = (None,)
    """What the holdout follows; None is the study's seed. With several, only a case that all hold out is tested."""

    @cached_property
    def entry(self) -> Entry:
        if not (entry := Registry.read(self.home).datasets.get(self.study.dataset)):
            raise UnknownDatasetError(f"No dataset is registered as {self.study.dataset}. See `fedward data add`.")
        return entry

    @cached_property
    def found(self) -> Dataset:
        return find_cases(self.entry, self.study)

    @cached_property
    def cases(self) -> list[Case]:
        return self.own_cases(self.found)

    @property
    def trains(self) -> bool:
        return self.study.evaluation.trains_at(self.site)

    @property
    def sites_on_machine(self) -> int:
        """Simulated sites share one."""
        share, cases = self.entry.share, self.found.cases
        return (
            len(partition(assign_parts(cases, self.study.holdout, self.study.seed), share, share.seed)) if share else 1
        )

    @cached_property
    def names_patients(self) -> bool:
        return names_patients(self.entry, self.found.cases)

    @cached_property
    def parts(self) -> dict[Part, list[Case]]:
        """A site that only evaluates has just test cases."""
        refuse_problems([*self.found.problems, *(patients_in_two_splits(self.found.cases) if self.trains else ())])
        parts = {part: [case for case in self.cases if case.part == part] for part in PARTS}
        if not self.trains:
            return {"test": self.cases if self.study.evaluation.only_at(self.site) else parts["test"]}
        if not parts["train"]:
            raise InputError("The dataset has no case to train on.")
        return parts

    def own_cases(self, dataset: Dataset) -> list[Case]:
        """With their parts. Simulated sites share one dataset, so they must all split it by the study's seed."""
        holdout, seed = self.study.holdout, self.study.seed
        if share := self.entry.share:
            return partition(assign_parts(dataset.cases, holdout, seed), share, share.seed)[share.site]
        alone = holdout.model_copy(update={"method": "independent"})
        splits = (
            assign_parts(dataset.cases, holdout, seed) if secret is None else assign_parts(dataset.cases, alone, secret)
            for secret in self.secrets
        )
        return [min(same, key=lambda case: case.part == "test") for same in zip(*splits, strict=True)]


def names_patients(source: Source, cases: Sequence[Case]) -> bool:
    """The steward's word does not count where the data itself groups cases, as by lesion."""
    one_each = source.one_case_per_patient and len({case.patient for case in cases}) == len(cases)
    return one_each or all(case.identified for case in cases)


def units_of(privacy: Privacy, cases: Sequence[Case]) -> list[list[Case]]:
    """What is sampled, clipped and counted: each case, or all of each patient's."""
    return list(grouped(cases, lambda case: case.id if privacy.unit == "sample" else case.patient).values())


def offer_of(dataset: Dataset, cases: Sequence[Case]) -> Signature:
    patients = grouped(cases, lambda case: case.patient).values()
    one_label_each = all(len({case.label for case in own}) == 1 for own in patients)
    mask_values = tuple(tuple(values) for values in dataset.regions.values())
    return Signature(dataset.channels, dataset.classes or tuple(dataset.regions), mask_values, one_label_each)


def refuse_problems(problems: Sequence[Problem]) -> None:
    if problems:
        raise InputError("\n".join(map(str, problems)))
