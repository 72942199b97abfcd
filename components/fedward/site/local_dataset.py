"""The cases that a site brings to a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedward.data.attributes import find_groups
from fedward.data.cases import PARTS, Case, Dataset, Part, Problem
from fedward.data.checks.overlap import patients_in_two_splits
from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_fold, assign_parts, grouped
from fedward.errors import InputError
from fedward.site.policy import Policy
from fedward.site.registry import Entry, Registry
from fedward.study import Study
from fedward.study.attributes import Attribute
from fedward.study.privacy import Privacy
from fedward.study.signature import Signature
from fedward.study.subruns import Subrun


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

    @cached_property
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

    def groups(self, policy: Policy) -> dict[Attribute, dict[str, str]]:
        """Each case's group, for the study's attributes. Those that the policy does not list are not even read."""
        return find_groups(
            self.found, self.entry, list(filter(policy.allows, self.study.evaluation.attributes))
        ).of_cases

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


@dataclass(frozen=True, kw_only=True)
class SubrunDataset(LocalDataset):
    """The same cases, as a fold or a baseline splits them."""

    whole: LocalDataset
    subrun: Subrun

    @property
    def found(self) -> Dataset:
        return self.whole.found

    @cached_property
    def cases(self) -> list[Case]:
        subrun, own, share = self.subrun, self.whole.cases, self.entry.share
        if subrun.name == "local":
            return own
        if self.site not in subrun.trainers:
            return [replace(case, part="test") for case in own if case.part == "test" or not subrun.is_baseline]
        if subrun.name == "pooled":
            assert share
            sites = partition(assign_parts(self.found.cases, self.study.holdout, self.study.seed), share, share.seed)
            others = (case for site in subrun.testers if site != self.site for case in sites[site])
            return own + [case for case in others if case.part != "test"]
        holdout, secret, ids = self.study.holdout, None if share else self.secrets[0], {case.id for case in own}
        holdout = holdout if secret is None else holdout.model_copy(update={"method": "independent"})
        folds = holdout.folds if isinstance(holdout.folds, int) else 0
        seed = self.study.seed if secret is None else secret
        return [
            case for case in assign_fold(self.found.cases, holdout, seed, subrun.fold or 0, folds) if case.id in ids
        ]

    @cached_property
    def parts(self) -> dict[Part, list[Case]]:
        parts = {part: [case for case in self.cases if case.part == part] for part in PARTS}
        if self.whole.parts and self.site in self.subrun.trainers and not parts["train"]:
            raise InputError(f"The dataset has no case to train on in {self.subrun.name}.")
        return parts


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
