"""One class for each image, of two or more."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy

from fedward.heads.labels import ClassHead
from fedward.metrics.clustering import Term, Terms, auc_terms, inflation_of
from fedward.metrics.conformal import conformal_cut
from fedward.metrics.confusion import class_scores, confusion_matrix
from fedward.metrics.disclosure import merged_predictions, suppress_scores
from fedward.metrics.histograms import (
    FINAL_BINS,
    FIRST_BINS,
    count_scores,
    histogram_schema,
    mean_area,
    with_patients,
)
from fedward.metrics.intervals import Estimate, mean_of_independent, wilson
from fedward.metrics.operating_points import Cuts, Thresholds, auc_interval, output_scores
from fedward.metrics.paired import SCORE_METRICS, contrast_scores
from fedward.metrics.statistics import Schema, Statistic, Statistics
from fedward.metrics.values import Contrast, Score
from fedward.targets.base import Answer, Labelled, LabelTarget, Loss, Pooling, Results, label_cells, with_prediction_set
from fedward.text.wording import Metric
from fedward.wire.update import Array

if TYPE_CHECKING:
    from torch import Tensor


class Classification(LabelTarget):
    name = "classification"
    title = "Classification"
    least_outputs = 2
    losses: ClassVar[tuple[str, ...]] = ("cross_entropy", "focal")
    keys = frozenset(
        {"classes", "training.class_weights: balanced", "browsers.sites"}
        | {"strategy.core_set", "strategy.focal", "strategy.sbelm"}
    )
    metrics = SCORE_METRICS | {
        "balanced_accuracy": Metric("Balanced accuracy"),
        "macro_f1": Metric("Macro-F1"),
        "accuracy": Metric("Accuracy"),
    }
    main_metric = "balanced_accuracy"
    fairness_metric = "auc"
    headline_metrics: ClassVar[tuple[str, ...]] = ("balanced_accuracy", "macro_f1", "auc")
    activation = "softmax"
    decision_rule = "The label is the class with the highest probability."
    pooling = Pooling(
        "Take the mean of each probability.",
        "Take the geometric mean of each probability, and scale those to a sum of 1.",
    )
    gives_coverage = True

    def truth(self, cases: Sequence[Labelled], outputs: Sequence[str]) -> Array:
        return np.array([outputs.index(case.label or "") for case in cases])

    def head(self, width: int, outputs: int) -> ClassHead:
        return ClassHead(width, outputs)

    def probabilities(self, logits: Array) -> Array:
        return scipy.special.softmax(logits, axis=1)

    def pooled(self, logits: Array) -> Array:
        """Gives the mean probabilities. It works in logarithms, so that none rounds to zero."""
        return scipy.special.logsumexp(scipy.special.log_softmax(logits, axis=1), axis=0, b=1 / len(logits))

    def predict(self, logits: Array) -> Array:
        return logits.argmax(axis=1)

    def takes_threshold(self, outputs: int) -> bool:
        return outputs == 2

    def answer(self, logits: Array, outputs: Sequence[str], threshold: float | None) -> Answer:
        """With a threshold, the second of two classes is chosen from that probability upwards."""
        [probabilities] = self.probabilities(logits[None])
        chosen = int(self.predict(logits[None])[0] if threshold is None else probabilities[1] >= threshold)
        summary = f"{outputs[chosen]}  {probabilities[chosen]:.3f}"
        return Answer(label_cells(outputs[chosen], outputs, probabilities), summary, [chosen])

    def calibrate(self, validation: Statistics, coverage: float) -> float | None:
        return conformal_cut(validation, coverage)

    def covering(self, answer: Answer, logits: Array, outputs: Sequence[str], limit: float) -> Answer:
        return with_prediction_set(answer, outputs, self.probabilities(logits[None])[0], limit)

    def truth_cells(self, logits: Array, truth: Array, outputs: Sequence[str]) -> dict[str, str | float | None]:
        return {"truth": outputs[int(truth)], "correct": int(self.predict(logits[None])[0] == truth)}

    def loss(self, name: str, focal_gamma: float) -> Loss:
        from fedward.targets.losses import cross_entropy, focal

        if name == "focal":
            return lambda logits, labels: focal(cross_entropy(logits, labels), focal_gamma)
        return cross_entropy

    def sample_losses(self, loss: Loss, logits: "Tensor", truth: "Tensor", weights: "Tensor") -> "Tensor":
        return loss(logits, truth) * self.case_weights(truth, weights)

    def case_weights(self, truth: "Tensor", weights: "Tensor") -> "Tensor":
        return weights[truth]

    def balanced_weights(self, truth: Array, outputs: int) -> Array:
        counts = np.bincount(truth, minlength=outputs)
        return len(truth) / np.count_nonzero(counts) / counts.clip(1)

    def schema(self, outputs: int, final: bool, bins: int = FINAL_BINS) -> Schema:
        histograms = histogram_schema(outputs, bins, positives=1) if final else ()
        return Statistic("confusion", (outputs, outputs), rows=1, under_noise=True), *histograms

    def earlier_schemas(self, outputs: int, final: bool) -> list[Schema]:
        return [self.schema(outputs, final, FIRST_BINS)] if final else []

    def statistics(self, results: Results, final: bool) -> Statistics:
        logits, truth, patients = results
        classes = logits.shape[1]
        scores = count_scores(log_odds(logits), np.eye(classes)[truth], patients, FINAL_BINS) if final else {}
        confusion = confusion_matrix(truth, self.predict(logits), classes)
        return Statistics.of(self.schema(classes, final), confusion=confusion, **scores)

    def suppress(self, statistics: Statistics, results: Results, smallest_cell: int) -> None:
        if smallest_cell == 1:
            return
        logits, truth, patients = results
        classes, predicted = logits.shape[1], self.predict(logits)
        for one in np.unique(truth):
            predicted[truth == one] = merged_predictions(
                one, predicted[truth == one], patients[truth == one], smallest_cell
            )
        statistics["confusion"] = confusion_matrix(truth, predicted, classes)
        if "positive_scores" in statistics:
            suppress_scores(statistics, log_odds(logits), np.eye(classes)[truth], patients, smallest_cell)

    def contrasts(self, models: Sequence[Results], thresholds: Sequence[Cuts], smallest_cell: int) -> list[Contrast]:
        logits, truth, patients = models[0]
        scores = [log_odds(model.values.astype(np.float64)) for model in models]
        classes = logits.shape[1]
        each = contrast_scores(scores, thresholds, np.eye(classes)[truth], patients, smallest_cell, classes > 2)
        # Exact scores would give away the small cells that the confusion matrices hide.
        return [*self.main_contrast(models, smallest_cell, suppressed=True), *each]

    def terms(self, results: Results) -> Terms:
        logits, truth, _ = results
        hits, classes = (self.predict(logits) == truth).astype(float), logits.shape[1]
        recalls = [Term(hits, truth == one, 1 / len(np.unique(truth)), step=1) for one in np.unique(truth)]
        return {"balanced_accuracy": recalls} | auc_terms(log_odds(logits), np.eye(classes)[truth], self.shown(classes))

    def kinds(self, results: Results, outputs: int, smallest_cell: int) -> Array:
        return 2 * np.eye(outputs)[results.truth] - 1

    def counting(self, results: Results, counted: Array) -> tuple[Results, Array]:
        return results, counted.sum(axis=1) > 0

    def count(self, statistics: Statistics) -> int:
        return int(statistics["confusion"].sum())

    def scored_outputs(self, statistics: Statistics) -> Array:
        return statistics["confusion"].sum(axis=1) > 0

    def complete(self, estimate: Statistics) -> Statistics:
        return with_patients(estimate)

    def chance(self, statistics: Statistics) -> float:
        return 1 / max(int(np.count_nonzero(statistics["confusion"].sum(axis=1))), 2)

    def score(self, statistics: Statistics, outputs: Sequence[str]) -> Score:
        confusion, count = statistics["confusion"], self.count(statistics)
        if "positive_scores" not in statistics:
            return Score(count=count, metrics=class_scores(confusion))
        metrics = class_scores(confusion) | {"auc": mean_area(statistics)}
        return Score(count=count, metrics=metrics, confusion=confusion.tolist())

    def intervals(self, statistics: Statistics) -> dict[str, Estimate]:
        confusion, inflation = statistics["confusion"], inflation_of(statistics.design, "balanced_accuracy")
        cases = confusion.sum(axis=1)
        independent = cases / inflation if inflation else np.minimum(statistics["positive_patients"], cases)
        recalls = [
            wilson(float(confusion[own, own] / cases[own]), max(float(independent[own]), 1))
            for own in cases.nonzero()[0]
        ]
        return {"balanced_accuracy": mean_of_independent(recalls)} | auc_interval(statistics, self.shown(len(cases)))

    def details(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, Any]:
        return {"classes": {one.name: one.as_json() for one in output_scores(outputs, by_site, thresholds)}}

    def shown(self, outputs: int) -> range:
        """Of two classes the second is the positive one, and the first is its mirror image."""
        return range(outputs == 2, outputs)


def log_odds(logits: Array) -> Array:
    """Of each class against the rest: (cases, classes)."""
    rest = [np.logaddexp.reduce(np.delete(logits, own, axis=1), axis=1) for own in range(logits.shape[1])]
    return logits - np.transpose(rest)
