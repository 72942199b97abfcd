"""Any number of findings for each image. A finding may be unknown, and then counts in neither loss nor score."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy

from fedward.heads.labels import ClassHead, FindingHead
from fedward.metrics.clustering import Terms, auc_terms
from fedward.metrics.conformal import conformal_cut
from fedward.metrics.diagnostics import decide
from fedward.metrics.disclosure import suppress_scores
from fedward.metrics.histograms import (
    FINAL_BINS,
    count_scores,
    histogram_schema,
    histograms_of,
    mean_area,
    with_patients,
)
from fedward.metrics.intervals import Estimate
from fedward.metrics.operating_points import Cuts, Thresholds, auc_interval, output_scores
from fedward.metrics.paired import SCORE_METRICS, contrast_scores
from fedward.metrics.statistics import Schema, Statistic, Statistics
from fedward.metrics.values import Contrast, Score
from fedward.targets.base import (
    SEPARATOR,
    Answer,
    Labelled,
    LabelTarget,
    Loss,
    Pooling,
    Results,
    label_cells,
    with_prediction_set,
)
from fedward.text.wording import Metric
from fedward.wire.update import Array

if TYPE_CHECKING:
    from torch import Tensor

NO_FINDING = "No Finding"
UNKNOWN = -1
_ROUND_BINS = 512
"""Enough to rank the rounds' models."""


class MultiLabel(LabelTarget):
    name = "multilabel"
    title = "Multi-label classification"
    multilabel = True
    losses = ("cross_entropy", "focal")
    keys = frozenset({"classes", "training.class_weights: balanced", "strategy.focal"})
    metrics = SCORE_METRICS | {"macro_f1": Metric("Macro-F1")}
    main_metric = fairness_metric = "auc"
    headline_metrics = ("auc", "macro_f1")
    activation = "sigmoid"
    decision_rule = "Each finding is called if its own probability reaches its threshold."
    pooling = Pooling("Take the mean of each probability.", "Take the mean of each probability's log-odds.")
    gives_coverage = stores_thresholds = True
    _cuts: Array | float = 0.0

    def with_thresholds(self, cuts: Cuts) -> Self:
        """A finding that has none is called from a probability of one half."""
        own = copy.copy(self)
        own._cuts = np.array([cut or 0.0 for cut in cuts]) if cuts else 0.0
        return own

    def names_in(self, label: str) -> list[str]:
        return [name for part in label.split(SEPARATOR) if (name := part.strip())]

    def label_of(self, names: Iterable[str]) -> str:
        return SEPARATOR.join(names)

    def truth(self, cases: Sequence[Labelled], outputs: Sequence[str]) -> Array:
        def row(case: Labelled) -> list[int]:
            present, known = self.names_in(case.label or ""), outputs if case.known is None else case.known
            return [name in present if name in known else UNKNOWN for name in outputs]

        return np.array([row(case) for case in cases], np.float32)

    def head(self, width: int, outputs: int) -> ClassHead:
        return FindingHead(width, outputs)

    def probabilities(self, logits: Array) -> Array:
        return scipy.special.expit(logits)

    def pooled(self, logits: Array) -> Array:
        """Gives the mean probabilities. The greatest would rise with the number of a patient's images."""
        present, absent = scipy.special.logsumexp(scipy.special.log_expit([logits, -logits]), axis=1)
        return present - absent

    def predict(self, logits: Array) -> Array:
        return logits >= self._cuts

    def takes_threshold(self, outputs: int) -> bool:
        return True

    def answer(self, logits: Array, outputs: Sequence[str], threshold: float | None) -> Answer:
        """Where no finding is called, the saliency map is that of the likeliest."""
        probabilities = self.probabilities(logits)
        called = self.predict(logits) if threshold is None else probabilities >= threshold
        label = self.label_of(outputs[int(place)] for place in np.flatnonzero(called)) or NO_FINDING
        ranked = np.lexsort((-logits, ~called))[: max(called.sum(), 1)].tolist()
        listed = ", ".join(f"{outputs[place]}  {probabilities[place]:.3f}" for place in ranked)
        summary = listed if called.any() else f"{NO_FINDING} (the likeliest is {listed})"
        return Answer(label_cells(label, outputs, probabilities), summary, ranked)

    def calibrate(self, validation: Statistics, coverage: float) -> float | None:
        return conformal_cut(validation, coverage)

    def covering(self, answer: Answer, logits: Array, outputs: Sequence[str], limit: float) -> Answer:
        return with_prediction_set(answer, outputs, self.probabilities(logits[None])[0], limit)

    def truth_cells(self, logits: Array, truth: Array, outputs: Sequence[str]) -> dict[str, str | float | None]:
        true, unknown = (self.label_of(np.compress(truth == kind, outputs).tolist()) for kind in (1, UNKNOWN))
        correct = np.all((self.predict(logits) == truth) | (truth == UNKNOWN))
        return {"truth": true, "unknown": unknown, "correct": int(correct)}

    def loss(self, name: str, focal_gamma: float) -> Loss:
        from fedward.targets.losses import binary_cross_entropy, focal

        if name == "focal":
            return lambda logits, truth: focal(binary_cross_entropy(logits, truth), focal_gamma)
        return binary_cross_entropy

    def sample_losses(self, loss: Loss, logits: "Tensor", truth: "Tensor", weights: "Tensor") -> "Tensor":
        """A finding's weight applies to the images that have it."""
        return (loss(logits, truth.clamp_min(0)) * weights.where(truth == 1, truth == 0)).mean(dim=1)

    def balanced_weights(self, truth: Array, outputs: int) -> Array:
        return (truth == 0).sum(axis=0).clip(1) / (truth == 1).sum(axis=0).clip(1)

    def schema(self, outputs: int, final: bool) -> Schema:
        return Statistic("cases", (outputs,)), *histogram_schema(outputs, FINAL_BINS if final else _ROUND_BINS)

    def statistics(self, results: Results, final: bool) -> Statistics:
        cases, outputs = results.truth.shape
        scores = count_scores(*results, FINAL_BINS if final else _ROUND_BINS)
        return Statistics.of(self.schema(outputs, final), cases=np.full(outputs, cases), **scores)

    def suppress(self, statistics: Statistics, results: Results, smallest_cell: int) -> None:
        if smallest_cell > 1:
            suppress_scores(statistics, *results, smallest_cell)

    def contrasts(self, models: Sequence[Results], thresholds: Sequence[Cuts], smallest_cell: int) -> list[Contrast]:
        scores = [model.values.astype(np.float64) for model in models]
        _, truth, patients = models[0]
        return contrast_scores(scores, thresholds, truth, patients, smallest_cell, with_mean=truth.shape[1] > 1)

    def terms(self, results: Results) -> Terms:
        return auc_terms(results.values, results.truth, range(results.truth.shape[1]))

    def kinds(self, results: Results, outputs: int, smallest_cell: int) -> Array:
        return results.truth - UNKNOWN

    def counting(self, results: Results, counted: Array) -> tuple[Results, Array]:
        """A finding counts for all cases or for none, since subtraction would give the sum of a few that are out."""
        truth = np.where(counted.all(axis=0), results.truth, UNKNOWN)
        return results._replace(truth=truth), np.ones(len(truth), bool)

    def count(self, statistics: Statistics) -> int:
        return int(statistics["cases"].max())

    def scored_outputs(self, statistics: Statistics) -> Array:
        return np.array([one.two_sided for one in histograms_of(statistics)])

    def complete(self, estimate: Statistics) -> Statistics:
        known = estimate["positive_scores"].sum(axis=1) + estimate["negative_scores"].sum(axis=1)
        return with_patients(estimate).extended(cases=np.full_like(known, np.median(known)))

    def chance(self, statistics: Statistics) -> float:
        return 0.5

    def score(self, statistics: Statistics, outputs: Sequence[str]) -> Score:
        """Means are over the findings that have both positive and negative cases."""
        return Score(count=self.count(statistics), metrics={"auc": mean_area(statistics)})

    def metrics_at(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, float | None]:
        tables = (one.decisions for one in output_scores(outputs, by_site, thresholds))
        f1 = [table.f1 for table in tables if table and table.f1 is not None]
        return {"macro_f1": float(np.mean(f1)) if f1 else None}

    def intervals(self, statistics: Statistics) -> dict[str, Estimate]:
        return auc_interval(statistics, range(len(statistics.table)))

    def details(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, Any]:
        """`f1_at_half` is at a probability of one half, for comparison with other tools."""
        found = output_scores(outputs, by_site, thresholds)
        halves = (decide(one.histograms, len(one.histograms.own) // 2).f1 for one in found)
        return {
            "classes": {one.name: one.as_json() | {"f1_at_half": f1} for one, f1 in zip(found, halves, strict=True)}
        }
