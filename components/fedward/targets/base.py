"""What a target provides: its labels, its loss, its statistics and its scores.

The admin service scores too, so a target imports torch only inside the methods that training calls.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self, cast

import numpy as np
import scipy

from fedward.heads.base import LinearHead
from fedward.metrics.clustering import Terms, paired_error
from fedward.metrics.disclosure import MIN_PATIENTS, distinct
from fedward.metrics.intervals import Estimate
from fedward.metrics.operating_points import Cuts, Thresholds
from fedward.metrics.outcome_scale import Percentiles
from fedward.metrics.statistics import Schema, Statistics
from fedward.metrics.summands import Results
from fedward.metrics.values import Contrast, PairedStatistic, Score
from fedward.targets.outcome import CellKind, Outcome
from fedward.text.wording import Metric
from fedward.wire.update import Array

if TYPE_CHECKING:
    from torch import Tensor

SEPARATOR = "|"
"""Between several labels in one cell."""
Loss = Callable[["Tensor", "Tensor"], "Tensor"]
"""From logits and truth to a value for each sample, or for each sample and output. No sample affects another's."""


class Labelled(Protocol):
    @property
    def label(self) -> str | None: ...

    @property
    def known(self) -> frozenset[str] | None: ...

    @property
    def values(self) -> tuple[float, ...]: ...


class Answer(NamedTuple):
    """What `fedward predict` says of one image."""

    cells: dict[str, str | float]
    """Its row of predictions.csv, by column."""
    summary: str
    """One line, for the terminal and the picture."""
    explained: list[int]
    """The outputs for which `--pictures` draws a saliency map, the most telling first."""


class CaseRow(NamedTuple):
    """What `fedward site cases` says of one test case."""

    error: float
    """The cases with the greatest come first."""
    cells: dict[str, str | float | None]
    caption: str


def with_prediction_set(answer: Answer, outputs: Sequence[str], probabilities: Array, cut: float) -> Answer:
    """Adds the outputs whose log-odds reach the cut, the likeliest first."""
    log_odds = scipy.special.logit(probabilities)
    inside = [outputs[place] for place in np.argsort(-log_odds).tolist() if log_odds[place] >= cut]
    cells: dict[str, str | float] = {**answer.cells, "set": SEPARATOR.join(inside), "set_size": len(inside)}
    return Answer(cells, f"{answer.summary}  {{{', '.join(inside)}}}", answer.explained)


def label_cells(label: str, outputs: Sequence[str], probabilities: Array) -> dict[str, str | float]:
    columns = (f"probability_{name}" for name in outputs)
    return {"label": label, **dict(zip(columns, probabilities.tolist(), strict=True))}


class Pooling(NamedTuple):
    """Tells the user of an exported model how the outputs of a patient's images give the patient's."""

    of_outputs: str
    """In words, what `LabelTarget.pooled` does."""
    of_features: str
    """In words, the mean of the logits. A linear head gives that for the mean of the images' features."""


class Pairing(NamedTuple):
    """A target's defaults for pictures, or for volumes."""

    size: int
    batch_size: int
    networks: tuple[str, ...]
    """The first is the default."""


class Target(ABC):
    name: ClassVar[str]
    """The study's `task`, and the name of its fragment in `report/pages/targets`."""
    title: ClassVar[str]
    """What pages call the task, as in "Segmentation of …"."""
    dense: ClassVar[bool]
    """Whether the label is a mask."""
    dimensions: ClassVar[int]
    """The default of `image.dimensions`."""
    pairings: ClassVar[Mapping[int, Pairing]]
    """For each number of dimensions."""
    executor: ClassVar[str]
    """The class in `fedward.executors` that a job names."""
    has_probe: ClassVar[bool] = False
    """Whether it has a `head` for a foundation model's features."""
    scale_key: ClassVar[str] = ""
    """The key that says how large the outcome's numbers are. Unless the study states it, `scale_from` chooses it."""
    multilabel: ClassVar[bool] = False
    """Whether a case can have several of the outputs at once."""
    ordered: ClassVar[bool] = False
    least_outputs: ClassVar[int] = 1
    fixed_outputs: ClassVar[tuple[str, ...]] = ()
    """Where a label is a value, such as an age, and not the name of an output: the outputs' names."""
    columns: ClassVar[Mapping[str, CellKind]] = {}
    """The keys of `outcome` that name its columns, in the order of a case's `values`, and how each is read."""
    losses: ClassVar[tuple[str, ...]]
    """The values of `training.loss`. The first is the default."""
    keys: ClassVar[frozenset[str]] = frozenset()
    """Those that it takes of the study keys that not every target does; see `fedward.study.coherence`."""
    metrics: Mapping[str, Metric]
    """Each key of its scores, and each statistic of its paired tests."""
    main_metric: ClassVar[str]
    """Curves, early stopping and the warning of a model at chance go by it."""
    fairness_metric: ClassVar[str]
    headline_metrics: ClassVar[tuple[str, ...]]
    """Those that the terminal, the dashboard and the top of the report show."""
    activation: ClassVar[Literal["softmax", "sigmoid"] | None] = None
    """The function from logits to probabilities, with which an exported model ends."""
    decision_rule: ClassVar[str] = ""
    """Tells the user of an exported model how `fedward predict` goes from those probabilities to its answer."""

    gives_coverage: ClassVar[bool] = False
    """Whether `fedward predict --coverage` applies; see `calibrate` and `covering`."""
    stores_thresholds: ClassVar[bool] = False
    """Whether a run chooses a threshold for each output, and stores it in the model; see `with_thresholds`."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome or Outcome()

    @property
    def main(self) -> Metric:
        return self.metrics[self.main_metric]

    # The study

    def defaults(self, dimensions: int) -> dict[str, dict[str, Any]]:
        pairing = self.pairings[dimensions]
        return {
            "image": {"size": pairing.size, "intensity": "depth" if dimensions == 2 else "zscore"},
            "model": {"name": pairing.networks[0]},
            "training": {"loss": self.losses[0], "batch_size": pairing.batch_size},
        }

    def measured_keys(self, dimensions: int) -> tuple[str, ...]:
        """Returns the keys that no default can suit, which every run takes from the sites' data."""
        return (self.scale_key,) if self.scale_key else ()

    def scale_from(self, found: Percentiles) -> tuple[list[float], str]:
        """Returns the value of `scale_key` and the reason for it, from the outcome's first column."""
        raise NotImplementedError

    def misfit(self, values: Array) -> tuple[str, str] | None:
        """Returns a problem and its remedy, where the cases' `values` do not fit the value of `scale_key`."""
        return None

    # Labels

    def names_in(self, label: str) -> list[str]:
        return [label]

    def label_of(self, names: Iterable[str]) -> str:
        (name,) = names
        return name

    def arrange(self, names: Iterable[str]) -> list[str]:
        """The outputs in order, where the study lists none. Unless their order has a meaning, they stay as given."""
        return list(names)

    # Training

    @abstractmethod
    def loss(self, name: str, focal_gamma: float) -> Loss: ...

    @abstractmethod
    def sample_losses(self, loss: Loss, logits: "Tensor", truth: "Tensor", weights: "Tensor") -> "Tensor":
        """One value for each sample. `weights` has one for each output."""

    # Statistics, at a site

    @abstractmethod
    def schema(self, outputs: int, final: bool) -> Schema:
        """What a site sends of the final model or, in every round, of the latest."""

    def earlier_schemas(self, outputs: int, final: bool) -> list[Schema]:
        """Those that stored runs have, the oldest first."""
        return []

    @abstractmethod
    def statistics(self, results: Results, final: bool) -> Statistics: ...

    @abstractmethod
    def suppress(self, statistics: Statistics, results: Results, smallest_cell: int) -> None:
        """In place: leave only sums over at least that many patients. All the results together have as many."""

    def contrasts(self, models: Sequence[Results], thresholds: Sequence[Cuts], smallest_cell: int) -> list[Contrast]:
        """Paired tests of two models' final results on the same cases. One of them is of the main metric."""
        return self.main_contrast(models, smallest_cell)

    def main_contrast(self, models: Sequence[Results], smallest_cell: int, suppressed: bool = False) -> list[Contrast]:
        """With `suppressed` it tests the scores as they leave, and counts what suppression changed as error."""

        def main_score(results: Results, cell: int) -> float | None:
            self.suppress(statistics := self.statistics(results, True), results, cell)
            return self.score(statistics, self.fixed_outputs).metrics[self.main_metric]

        error, patients = self.paired_errors(*models).get(self.main_metric), distinct(models[0].patients)
        exact = [main_score(results, 1) for results in models]
        told = [main_score(results, smallest_cell) for results in models] if suppressed else exact
        scores = [score for score in (*exact, *told) if score is not None]
        # A mean of two with its error would give both away.
        if error is None or len(scores) < 4 or patients < max(smallest_cell, MIN_PATIENTS + 1):
            return []
        first, difference = scores[2], scores[3] - scores[2]
        error = float(f"{math.hypot(error, difference - (scores[1] - scores[0])):.2g}")
        return [Contrast(None, cast(PairedStatistic, self.main_metric), patients, 0, first, difference, error)]

    def converted(self, results: Results, theirs: Outcome) -> Results:
        """Restates the results of a model that was trained with another value of `scale_key`."""
        return results

    def terms(self, results: Results) -> Terms:
        """How single cases move each final score that has an interval."""
        return {}

    def paired_errors(self, ours: Results, theirs: Results) -> dict[str, float]:
        """Returns the standard error of the difference in each score, between two models on the same cases."""
        first, second = self.terms(ours), self.terms(theirs)
        errors = {key: paired_error(first[key], second[key], ours.patients) for key in self.metrics if key in first}
        return {key: error for key, error in errors.items() if error is not None}

    def kinds(self, results: Results, outputs: int, smallest_cell: int) -> Array:
        """Returns (cases, outputs): a number for each kind of case that an output's sums count apart, or else −1."""
        return np.full((len(results.patients), outputs), -1)

    def counting(self, results: Results, counted: Array) -> tuple[Results, Array]:
        """Takes cases out of each output that they may not count in, and says which cases count at all."""
        return results, np.ones(len(results.patients), bool)

    # Scores, anywhere

    averages_cases: ClassVar[bool] = False
    """Whether the main metric is a mean of each case's own score, so that pooling sites compares no two cases."""
    greatest_chance: ClassVar[float | None] = None
    """Where the score of a guess depends on the images, so that `chance` is only its least: the most that it gets."""

    @abstractmethod
    def count(self, statistics: Statistics) -> int:
        """The cases that were scored."""

    def scored_outputs(self, statistics: Statistics) -> Array:
        """For each output, whether it counts in the main metric."""
        return np.ones(len(statistics.table), bool)

    def complete(self, estimate: Statistics) -> Statistics:
        """From the statistics that were sent with noise, none of them negative, to what `score` takes."""
        return estimate

    def is_consistent(self, statistics: Statistics) -> bool:
        """Whether a site's statistics agree with one another."""
        return True

    @abstractmethod
    def score(self, statistics: Statistics, outputs: Sequence[str]) -> Score: ...

    merit_name: ClassVar[str] = ""
    """Names `merit`, where that is not the main metric."""

    def merit(self, score: Score) -> float | None:
        """The round for which this is greatest on the validation cases is kept."""
        value = score.metrics[self.main_metric]
        return value and value * self.main.sign

    def quality(self, score: Score, quality_metric: str) -> float | None:
        """From 0 to 1, for strategies that weigh a site by how well its model does."""
        value = score.metrics.get(quality_metric, score.metrics[self.main_metric])
        return None if value is None else min(max(value, 0.0), 1.0)

    def intervals(self, statistics: Statistics) -> dict[str, Estimate]:
        """The 95% intervals of the final model's scores, where they can be had."""
        return {}

    def range_of(self, metric: str, statistics: Statistics) -> tuple[float, float]:
        return (0.0, 1.0) if self.metrics[metric].proportion else (-math.inf, math.inf)

    def chance(self, statistics: Statistics) -> float:
        """The main metric of a model that has learned nothing."""
        return 0.0

    def details(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, Any]:
        """Returns the target's own figures for `details` in summary.json."""
        return {}

    def shown(self, outputs: int) -> range:
        """The outputs that a report shows."""
        return range(outputs)

    def metrics_at(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, float | None]:
        """The scores that depend on the model's stored thresholds, from exact final statistics."""
        return {}

    # Using a model

    def takes_threshold(self, outputs: int) -> bool:
        """Whether `fedward predict --threshold` applies."""
        return False

    def with_thresholds(self, cuts: Cuts) -> Self:
        """The target of a model that has stored these."""
        return self

    def exported(self, logits: "Tensor") -> "Tensor":
        """The last step of an exported model. For a label, it gives the numbers of `answer`'s cells, in order."""
        if not self.activation:
            return logits
        return logits.softmax(dim=1) if self.activation == "softmax" else logits.sigmoid()

    @abstractmethod
    def case_row(self, values: Array, truth: Array, outputs: Sequence[str]) -> CaseRow:
        """From one row of the final model's `Results`."""


class LabelTarget(Target):
    """A target with one label for the whole image."""

    dense = False
    dimensions = 2
    pairings: ClassVar[Mapping[int, Pairing]] = {
        2: Pairing(224, 32, ("resnet18", "small_cnn", "resnet50", "efficientnet_b0", "mobilenet_v2", "vit_b16")),
        3: Pairing(48, 16, ("small_cnn", "resnet18", "resnet50")),
    }
    executor = "ClassificationExecutor"
    has_probe = True
    columns: ClassVar[Mapping[str, CellKind]] = {"column": "label"}
    pooling: ClassVar[Pooling] = Pooling("Take the mean.", "Take the mean.")

    @abstractmethod
    def truth(self, cases: Sequence[Labelled], outputs: Sequence[str]) -> Array:
        """A row for each case, as the loss and the statistics take it."""

    @abstractmethod
    def head(self, width: int, outputs: int) -> LinearHead:
        """Returns the probe's head on so many features."""

    def probabilities(self, logits: Array) -> Array:
        """(cases, outputs). A target with no activation leaves the logits as they are."""
        return logits

    def pooled(self, logits: Array) -> Array:
        """Returns a patient's logits, from a row for each of their images."""
        return logits.mean(axis=0)

    @abstractmethod
    def predict(self, logits: Array) -> Array:
        """The model's answers, in the form of `truth`."""

    def answer(self, logits: Array, outputs: Sequence[str], threshold: float | None) -> Answer:
        """For one image's logits. By default, the number or numbers that `predict` gives."""
        values = np.ravel(self.predict(logits[None])).tolist()
        columns = [f"prediction_{name}" for name in outputs] if len(values) > 1 else ["prediction"]
        summary = ", ".join(f"{value:.4g}" for value in values)
        return Answer(dict(zip(columns, values, strict=True)), summary, [int(logits.argmax())])

    def calibrate(self, validation: Statistics, coverage: float) -> float | None:
        """From the exact final statistics of the validation cases, the limit that so many new cases keep to.

        It is None where the cases are too few to promise so much.
        """
        raise NotImplementedError

    def covering(self, answer: Answer, logits: Array, outputs: Sequence[str], limit: float) -> Answer:
        """Adds to an answer the set or the interval that `calibrate`'s limit gives."""
        raise NotImplementedError

    def case_row(self, values: Array, truth: Array, outputs: Sequence[str]) -> CaseRow:
        """The error is the default loss."""
        import torch

        tensors = torch.tensor(values[None]).float(), torch.tensor(np.array([truth])), torch.ones(len(outputs))
        loss = float(self.sample_losses(self.loss(self.losses[0], 0), *tensors))
        answer = self.answer(values.astype(float), outputs, None)
        predicted = {"prediction" if key == "label" else key: value for key, value in answer.cells.items()}
        cells = self.truth_cells(values, truth, outputs) | {"loss": loss} | predicted
        return CaseRow(loss, cells, f"as {answer.summary}")

    def truth_cells(self, logits: Array, truth: Array, outputs: Sequence[str]) -> dict[str, str | float | None]:
        """The first columns of a `case_row`. By default, the truth's number, or one for each of `columns`."""
        values = np.ravel(truth).tolist()
        return dict(zip(self.columns if len(values) > 1 else ["truth"], values, strict=False))

    def balanced_weights(self, truth: Array, outputs: int) -> Array:
        """For `training.class_weights: balanced`, if that is among `keys`."""
        raise NotImplementedError

    def case_weights(self, truth: "Tensor", weights: "Tensor") -> "Tensor | None":
        """How much each case counts, where the weights scale a case's whole loss."""
        return None
