"""What a run's final tallies show, for each site and for groups of sites."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedward.evaluation.scoring import Scoring, dense
from fedward.ledger import Agreed, Score, ScoredPart, Tallied
from fedward.metrics import diagnostics
from fedward.metrics.classification import Histograms, histograms_of
from fedward.metrics.diagnostics import Calibration, Decisions
from fedward.metrics.intervals import Estimate, around, mean_of_dependent, mean_of_independent, wilson
from fedward.metrics.segmentation import Spread, spreads_in
from fedward.update import Array

if TYPE_CHECKING:
    from fedward.evaluation.record import RunRecord

Cuts = tuple[int | None, ...]
"""One for each class, or none at all."""


@dataclass(frozen=True)
class Thresholds:
    """Chosen on validation cases: of all sites together or, for personalised models, of each site for itself."""

    shared: Cuts = ()
    own: Mapping[str, Cuts] = field(default_factory=dict)

    def at(self, site: str) -> Cuts:
        return self.own.get(site, self.shared)


def tallies_of(record: "RunRecord", part: ScoredPart, model: int = 0) -> dict[str, Array]:
    rows = [row for row in record.entries(Tallied) if (row.part, row.model) == (part, model)]
    return {site: dense(tally) for site, tally in rows[-1].sites.items()} if rows else {}


def thresholds_of(record: "RunRecord", model: int = 0) -> Thresholds:
    def cuts(tally: Array) -> Cuts:
        return tuple(map(diagnostics.youden_cut, histograms_of(tally)))

    if not (tallies := tallies_of(record, "validation", model)):
        return Thresholds()
    if record.personalised(model):
        return Thresholds(own={site: cuts(tally) for site, tally in tallies.items()})
    return Thresholds(cuts(np.sum(list(tallies.values()), axis=0)))


@dataclass(frozen=True)
class ClassFinding:
    """One class against the rest."""

    name: str
    histograms: Histograms
    threshold: float | None
    """None also where the sites have different ones."""
    decisions: Decisions | None

    @cached_property
    def auc(self) -> Estimate | None:
        return diagnostics.auc(self.histograms) if self.histograms.two_sided else None

    @property
    def average_precision(self) -> float | None:
        return diagnostics.average_precision(self.histograms) if self.histograms.two_sided else None

    def as_json(self) -> dict[str, Any]:
        at = self.decisions
        estimates = {"auc": self.auc, "sensitivity": at and at.sensitivity, "specificity": at and at.specificity}
        return (
            {"cases": int(self.histograms.own.sum()), "average_precision": self.average_precision}
            | {"threshold": self.threshold}
            | {name: estimate.value if estimate else None for name, estimate in estimates.items()}
            | {name: getattr(at, name, None) for name in ("ppv", "npv", "accuracy", "f1")}
            | {"intervals": {name: list(estimate[1:]) for name, estimate in estimates.items() if estimate}}
        )


@dataclass(frozen=True)
class Cohort:
    """The scored cases of one site, or of several."""

    name: str
    scoring: Scoring
    tallies: Mapping[str, Array]
    thresholds: Thresholds

    @cached_property
    def tally(self) -> Array:
        return np.sum(list(self.tallies.values()), axis=0)

    @cached_property
    def score(self) -> Score:
        return self.scoring.score(self.tally)

    @cached_property
    def sites(self) -> list["Cohort"]:
        return [Cohort(site, self.scoring, {site: tally}, self.thresholds) for site, tally in self.tallies.items()]

    @cached_property
    def classes(self) -> list[ClassFinding]:
        by_site = {site: histograms_of(tally) for site, tally in self.tallies.items()}
        findings = []
        for place, (name, pooled) in enumerate(zip(self.scoring.outputs, histograms_of(self.tally), strict=True)):
            chosen = {site: cuts[place] for site in by_site if (cuts := self.thresholds.at(site))}
            used = {site: cut for site, cut in chosen.items() if cut is not None}
            tables = [diagnostics.decide(by_site[site][place], cut) for site, cut in used.items()]
            threshold = diagnostics.probability_at(min(used.values())) if len(set(used.values())) == 1 else None
            decisions = Decisions(*map(sum, zip(*tables, strict=True))) if tables else None
            findings.append(ClassFinding(name, pooled, threshold, decisions))
        return findings

    @property
    def shown(self) -> list[ClassFinding]:
        """Of two classes the second is the positive one, and the first is its mirror image."""
        return self.classes[1:] if len(self.classes) == 2 else self.classes

    @property
    def confusions(self) -> list[tuple[int, str, str]]:
        """Each count off the diagonal, with its true and its predicted class; the greatest first."""
        names, matrix = self.scoring.outputs, self.tally[:, : len(self.tally)]
        found = [
            (int(matrix[row, column]), names[row], names[column])
            for row, column in np.argwhere(matrix)
            if row != column
        ]
        return sorted(found, reverse=True)

    @cached_property
    def calibration(self) -> Calibration | None:
        usable = [finding.histograms for finding in self.shown if finding.auc]
        return diagnostics.calibration(usable) if usable else None

    @cached_property
    def regions(self) -> dict[str, dict[str, Spread]]:
        return {name: spreads_in(row) for name, row in zip(self.scoring.outputs, self.tally, strict=True)}

    @cached_property
    def intervals(self) -> dict[str, Estimate]:
        """Of the headline metrics, where they can be had."""
        if self.scoring.task == "segmentation":
            means = [mean_interval(spreads["dice"]) for spreads in self.regions.values() if spreads]
            known = [mean for mean in means if mean]
            return {"dice": mean_of_dependent(known)} if known and len(known) == len(means) else {}
        recalls = [
            wilson(float(row[place] / row.sum()), max(finding.histograms.own_patients, 1))
            for place, (finding, row) in enumerate(zip(self.classes, self.tally[:, : len(self.tally)], strict=True))
            if row.any()
        ]
        areas = [finding.auc for finding in self.classes if finding.auc]
        return {"balanced_accuracy": mean_of_independent(recalls)} | (
            {"auc": mean_of_dependent(areas)} if areas else {}
        )

    def as_json(self) -> dict[str, Any]:
        intervals = {"intervals": {metric: list(estimate[1:]) for metric, estimate in self.intervals.items()}}
        if self.scoring.task == "classification":
            return intervals | {"classes": {finding.name: finding.as_json() for finding in self.classes}}
        spreads = {
            region: {metric: {"sd": one.deviation, "quartiles": one.quartiles} for metric, one in own.items()}
            for region, own in self.regions.items()
        }
        return intervals | {"spread": spreads}


def mean_interval(spread: Spread) -> Estimate | None:
    """Of a metric from 0 to 1."""
    if spread.deviation is None:
        return None
    mean, low, high = around(spread.mean, spread.deviation / spread.cases**0.5, spread.cases - 1)
    return Estimate(mean, max(low, 0.0), min(high, 1.0))


COHORT_NAMES: dict[ScoredPart, str] = {
    "test": "All test cases",
    "shared_test": "All test cases, shared model",
    "external": "All evaluation-only sites",
}


def cohorts_of(record: "RunRecord", model: int = 0) -> dict[ScoredPart, Cohort]:
    if not (agreed := record.last(Agreed)):
        return {}
    scoring, thresholds = Scoring(record.study.task, tuple(agreed.outputs)), thresholds_of(record, model)
    return {
        # A personalised model's thresholds are not the shared one's.
        part: Cohort(COHORT_NAMES[part], scoring, tallies, Thresholds() if part == "shared_test" else thresholds)
        for part in COHORT_NAMES
        if (tallies := tallies_of(record, part, model))
    }
