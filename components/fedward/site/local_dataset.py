"""The cases that a site brings to a run."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedward.data.attributes import find_groups
from fedward.data.cases import Case, Dataset, Part, Problem
from fedward.data.causes import in_lines
from fedward.data.checks.check import Report, check_dataset
from fedward.data.cohort import EmptyCohort
from fedward.data.partition import partition
from fedward.data.splits import assign_fold, assign_parts, grouped
from fedward.errors import InputError
from fedward.site.database import open_database
from fedward.site.policy import RefusalError
from fedward.site.registry import Entry, Registry, SimulatedShare, checks_folder
from fedward.site.splits import (
    SiteCases,
    by_part,
    holdout_secret,
    in_cohort,
    kept_split,
    split_of_finished,
    unseen_by,
    with_earlier_parts,
)
from fedward.site.state import run_folder
from fedward.study import Study
from fedward.study.attributes import Attribute, takes_outcome
from fedward.study.model_spec import ModelSpec
from fedward.study.privacy import Privacy
from fedward.study.splits import Holdout
from fedward.study.subruns import Subrun
from fedward.wire.causes import Cause


class UnknownDatasetError(InputError):
    """The study names a dataset that the site has not registered."""


@dataclass(frozen=True)
class LocalDataset:
    home: Path
    site: str
    study: Study
    run: str
    checkpoint: Callable[[], None] = lambda: None
    trainable: Callable[[list[Case]], list[Case]] = lambda cases: cases
    """The gate's choice among the training cases."""

    @cached_property
    def entry(self) -> Entry:
        if not (entry := Registry.read(self.home).datasets.get(self.study.dataset)):
            raise UnknownDatasetError(f"No dataset is registered as {self.study.dataset}. See `fedward data add`.")
        return entry

    @cached_property
    def _checked(self) -> Report:
        """Is that of `fedward data check`, which reads every file that has changed since the last job."""
        cache = checks_folder(self.home, self.study.dataset)
        return check_dataset(self.entry, self.study, lambda done, total: self.checkpoint(), cache)

    @cached_property
    def report(self) -> Report:
        """An empty cohort is no problem here, since the gate decides what may be told of a cohort's size."""
        problems = self._checked.problems
        return replace(self._checked, problems=tuple(one for one in problems if not isinstance(one, EmptyCohort)))

    @property
    def why_empty(self) -> str:
        return " ".join(str(one) for one in self._checked.problems if isinstance(one, EmptyCohort))

    @property
    def found(self) -> Dataset:
        return self.report.dataset

    @cached_property
    def drawn(self) -> SiteCases:
        """Has the cases that the cohort excludes too, so that no criterion can move a patient to another part."""
        if self.study.privacy.unit == "patient" and not self.found.names_patients:
            raise RefusalError(Cause.PATIENT_IDS_REQUIRED, "\n".join(map(str, self.report.problems)))
        return kept_split(run_folder(self.home, self.run), self.found, self._draw)

    @cached_property
    def split(self) -> SiteCases:
        return in_cohort(self.drawn)

    @property
    def cases(self) -> Sequence[Case]:
        return self.split.get(self._name, ())

    @property
    def population(self) -> Sequence[Case]:
        """The site's cases that have the outcome, whether or not they are in the cohort."""
        return self.drawn.get(self._name, ())

    @property
    def without_outcome(self) -> Sequence[Case] | None:
        """Is None unless the study leaves out cases that lack its outcome. These meet the cohort's criteria."""
        if not takes_outcome(self.study.target):
            return None
        return [case for case in self._lacking if not case.excluded_by]

    @property
    def excluded(self) -> list[Case]:
        return [case for case in (*self.population, *self._lacking) if case.excluded_by]

    @property
    def _lacking(self) -> Sequence[Case]:
        return share_of(self.found.without_outcome, self.drawn, self.entry.share)

    @property
    def trains(self) -> bool:
        return self.study.evaluation.trains_at(self.site)

    @cached_property
    def parts(self) -> dict[Part, list[Case]]:
        """Raises unless the data is fit for the study. A site that only evaluates has just test cases."""
        refuse_problems(self.report.problems)
        parts = by_part(self.cases)
        return self._for_training(parts) if self.trains else parts

    def _for_training(self, parts: dict[Part, list[Case]]) -> dict[Part, list[Case]]:
        return parts | {"train": self.trainable(parts["train"])}

    @cached_property
    def groups(self) -> dict[Attribute, dict[str, str]]:
        """Has each case's group by each of the study's attributes."""
        return find_groups(self.found, self.entry, self.study.evaluation.attributes).of_cases

    @property
    def _name(self) -> str:
        return self.entry.share.site if self.entry.share else ""

    @cached_property
    def _holdout(self) -> tuple[Holdout, int]:
        """Simulated sites share one dataset, so they must all split it by the study's seed."""
        secret = self.study.privacy.in_training and not self.entry.share
        return self.study.holdout, holdout_secret(self.home) if secret else self.study.seed

    def _draw(self) -> SiteCases:
        study, share, stated = self.study, self.entry.share, self.found.whole.cases
        cases = assign_parts(stated, *self._holdout)
        if self.trains:
            cases = with_earlier_parts(self.home, study, stated, cases, self._holdout[1])
        split = partition(cases, share, share.seed) if share else {"": cases}
        external = {name: study.evaluation.only_at(name or self.site) for name in split}
        return scored_split(study, split, external, self._earlier())

    def _earlier(self) -> list[tuple[str, SiteCases]]:
        """Returns the dataset and the split of each run whose model the study scores, if this site was in it."""
        with open_database(self.home) as database:
            query = (
                "SELECT run, dataset FROM runs WHERE run IN (SELECT value FROM json_each(?))"
                " AND run IN (SELECT run FROM sent WHERE kind IN ('Setup', 'Ready', 'SumFeatures', 'Summed'))"
            )
            runs = database.execute(query, [json.dumps(self.study.evaluation.runs)]).fetchall()
        found = []
        for run, dataset in runs:
            # Of another dataset, the split serves only to find images that both have.
            with suppress(*[RefusalError] * (dataset != self.study.dataset)):
                found.append((dataset, split_of_finished({self._name: run_folder(self.home, run)}, self.found)))
        return found


def share_of(lacking: Sequence[Case], drawn: SiteCases, share: SimulatedShare | None) -> Sequence[Case]:
    """Returns a site's cases among those without the outcome, which are in no split. Simulated sites share them."""
    if not share:
        return lacking
    if share.split == "natural":
        sites = {case.site for case in drawn.get(share.site, ())}
        return [case for case in lacking if case.site in sites]
    return lacking[list(drawn).index(share.site) :: len(drawn)] if share.site in drawn else ()


def scored_split(
    study: Study, drawn: SiteCases, external: dict[str, bool], earlier: Sequence[tuple[str, SiteCases]]
) -> SiteCases:
    """Applies the study's `evaluation` to a split. A finished model is scored on its own test cases, if it has any."""
    own = next((split for dataset, split in earlier if dataset == study.dataset), drawn)
    split = {site: [replace(c, part="test") if external.get(site) else c for c in cases] for site, cases in own.items()}
    return unseen_by([split for _, split in earlier], split) if study.evaluation.runs else split


@dataclass(frozen=True, kw_only=True)
class SubrunDataset(LocalDataset):
    """The run's cases, as a fold or a baseline splits them."""

    whole: LocalDataset
    subrun: Subrun

    @property
    def _checked(self) -> Report:
        return self.whole._checked

    @property
    def without_outcome(self) -> None:
        """The run itself has counted them."""

    @property
    def trains(self) -> bool:
        return self.site in self.subrun.trainers

    def _for_training(self, parts: dict[Part, list[Case]]) -> dict[Part, list[Case]]:
        """Where the gate refuses a fold's set, the fold trains on the run's own, and scores none of those patients."""
        try:
            return super()._for_training(parts)
        except RefusalError:
            if self.subrun.is_baseline:
                raise
        seen = {case.patient for case in self.whole.parts["train"]}
        return by_part([case for case in self.cases if case.patient not in seen]) | {"train": self.whole.parts["train"]}

    def _draw(self) -> SiteCases:
        subrun, split, cases = self.subrun, self.whole.drawn, self.whole.population
        if not self.trains:
            cases = [replace(case, part="test") for case in cases if case.part == "test" or not subrun.is_baseline]
        elif subrun.name == "pooled":
            others = (case for site in subrun.testers if site != self._name for case in split[site])
            cases = [*cases, *(case for case in others if case.part != "test")]
        elif not subrun.is_baseline:
            folds, ids = self.study.holdout.folds, {case.id for case in cases}
            every = [case for own in split.values() for case in own]
            dealt = assign_fold(every, *self.whole._holdout, subrun.fold or 0, folds if isinstance(folds, int) else 0)
            cases = [case for case in dealt if case.id in ids]
        return {self._name: cases}


def units_of(privacy: Privacy, cases: Sequence[Case]) -> list[list[Case]]:
    """Groups what DP-SGD samples and clips: each case, or all of each patient's."""
    return list(grouped(cases, lambda case: case.id if privacy.unit == "sample" else case.patient).values())


def offer_of(dataset: Dataset, cases: Sequence[Case]) -> ModelSpec:
    patients = grouped(cases, lambda case: case.patient).values()
    one_label_each = all(len({case.label for case in own}) == 1 for own in patients)
    mask_values = tuple(tuple(values) for values in dataset.regions.values())
    return ModelSpec(dataset.channels, dataset.classes or tuple(dataset.regions), mask_values, one_label_each)


def refuse_problems(problems: Sequence[Problem]) -> None:
    if problems:
        raise InputError("\n".join(in_lines(problems)))
