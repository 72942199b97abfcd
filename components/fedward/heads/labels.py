"""The heads for classes, grades and findings: discriminants from exact sums, and logistic regressions under noise."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import scipy

from fedward.heads.base import Fit, Linear, LinearHead, Sites
from fedward.heads.discriminant import Contrasts, Discriminant
from fedward.heads.moments import mean_and_covariance, moments_of, read_moments, size_of_moments
from fedward.heads.penalties import Partialled
from fedward.heads.tuning import RIDGES, Settings, Tuning
from fedward.metrics.summands import Results
from fedward.wire.update import Array

_ABSENT = 1e-9
"""The prior of a class that no site has."""


class ClassHead(LinearHead):
    """Classes get linear discriminant analysis."""

    exclusive: ClassVar[bool] = True
    private_method = (
        "It is a logistic regression, fitted by full-batch steps of clipped, noised gradients on centred inputs."
    )

    regression, effect = "a logistic regression", "odds ratio"

    @property
    def design(self) -> tuple[Array, Array]:
        """Each class is compared with the first."""
        return np.eye(self.outputs)[:, 1:], np.eye(self.outputs)[:, 1:]

    def effects(self, outputs: Sequence[str]) -> list[str]:
        return [f"{name} against {outputs[0]}" for name in outputs[1:]]

    def null_model(self, patients: float, tallies: Array) -> tuple[Array, Array]:
        return np.log((tallies / patients).clip(_ABSENT)), tallies > 1e-3

    def marks(self, truth: Array) -> Array:
        """Returns (cases, outputs): 1 where the case has the output, 0 where it has not, and −1 if that is unknown."""
        return np.eye(self.outputs, dtype=np.float32)[truth.astype(int)]

    def size(self, stage: int) -> int:
        return size_of_moments(self.width, 2 * self.outputs)

    def sums(self, rows: Results, stage: int, parameters: Sequence[Array], smallest_cell: int) -> Array:
        marks = self.marks(rows.truth)
        return moments_of(rows.values, np.hstack([marks == 1, marks == -1]))

    def fit(self, sites: Sites) -> Fit:
        whole = self.discriminant(sums := sites.sum(0))
        settings = self._tune(Tuning(whole, sites, self.exclusive, self._usual_ridge(sums)))

        def refit(sums: Sequence[Array]) -> Linear:
            own = self.discriminant(sums[0])
            # The ridge stands for a prior, which weighs more against fewer cases.
            return settings.linear(own.direction(settings.ridge * whole.cases / own.cases))

        linear, learned = settings.linear(whole.direction(settings.ridge)), whole.counts.round() > 0
        return Fit(linear, settings.ridge, settings.validated, learned, refit, whole.contrasts.prior)

    def discriminant(self, sums: Array) -> Discriminant:
        gram, marked = read_moments(sums, self.width)
        (positive, unknown), (cases, mean, covariance) = np.split(marked, 2), mean_and_covariance(gram)
        counts, contrasts = positive[:, -1], self._contrasts(positive, gram[-1] - positive - unknown, mean, cases)
        between = self._between(contrasts, counts.clip(0) / cases)
        return Discriminant(cases, counts, mean, covariance - between.T @ between, contrasts, self.predictors)

    def _usual_ridge(self, sums: Array) -> float:
        """Beside predictors, features that tell nothing more must be shrunk away, which few validation cases miss."""
        if not self.predictors:
            return Settings().ridge
        gram, marked = read_moments(sums, self.width)
        (cases, mean, covariance), positive = mean_and_covariance(gram), marked[: self.outputs]
        positive = positive[positive[:, -1] > 0.5]
        shares = positive[:, -1] / cases
        with_truth = positive[:, :-1] / cases - np.outer(shares, mean)
        rest = Partialled.of(covariance, with_truth, shares * (1 - shares), self.predictors, cases)
        added = RIDGES * max(np.trace(rest.of_features), 1e-3) / self.features
        return float(
            RIDGES[rest.likeliest_ridge(*np.linalg.eigh(rest.of_features), added, cases) if len(shares) else 0]
        )

    def _contrasts(self, positive: Array, negative: Array, mean: Array, cases: float) -> Contrasts:
        """The two sums have a row for each output, whose last column counts the cases."""
        counts = positive[:, -1]
        means = (positive[:, :-1] - counts[:, None] * mean) / counts[:, None].clip(1)
        prior = np.log((counts / cases).clip(_ABSENT))
        return Contrasts(means, 1 / counts.clip(1) - 1 / cases, np.full(len(counts), 0.5), prior)

    def _between(self, contrasts: Contrasts, shares: Array) -> Array:
        """Returns the rows whose Gram matrix is the covariance between classes, which the discriminant leaves out."""
        return contrasts.means * np.sqrt(shares)[:, None]

    def _tune(self, tuning: Tuning) -> Settings:
        return tuning.best()

    def method(self, ridge: float, validated: bool) -> str:
        untuned = "the likeliest for the training cases" if self.predictors else "the default"
        tuned = (
            f"The ridge ({ridge:.2g} times the mean variance), the temperature and the intercepts were chosen by the "
            "log loss on validation cases."
            if validated
            else f"With no validation scores, the ridge is {untuned} and the probabilities are not calibrated."
        )
        return (
            "It is a ridge discriminant from the sites' summed Gram matrices and class sums, "
            f"and so the same as pooled data would give. {tuned}"
        )

    def tallies(self, truth: Array) -> Array:
        return self.marks(truth)

    def start(self, units: float, tallies: Array, noise: float) -> Array:
        # Counts that noise drowns come out about equal.
        counts = np.hypot(tallies.clip(1e-3), 2 * noise)
        return np.log(counts / counts.sum())

    def probabilities(self, logits: Array) -> Array:
        return scipy.special.softmax(logits, axis=-1) if self.exclusive else scipy.special.expit(logits)

    def errors(self, logits: Array, truth: Array) -> Array:
        return (self.probabilities(logits) - (marks := self.marks(truth))) * (marks >= 0)


class GradeHead(ClassHead):
    """Grades lie along one direction, which is that of the regression on the grade."""

    regression = "an adjacent-category logistic regression"

    @property
    def design(self) -> tuple[Array, Array]:
        return np.arange(self.outputs, dtype=float)[:, None], super().design[1]

    def effects(self, outputs: Sequence[str]) -> list[str]:
        return ["each grade against the one below"]

    def _contrasts(self, positive: Array, negative: Array, mean: Array, cases: float) -> Contrasts:
        classes, counts = super()._contrasts(positive, negative, mean, cases), positive[:, -1]
        grades = np.arange(len(counts)) - counts.clip(0) @ np.arange(len(counts)) / cases
        spread = max(counts @ grades**2, 1e-6)
        slope = grades @ (positive[:, :-1] - counts[:, None] * mean) / spread
        return classes._replace(means=np.outer(grades, slope), noise=grades**2 / spread)

    def _between(self, contrasts: Contrasts, shares: Array) -> Array:
        return contrasts.means[:0]

    def _tune(self, tuning: Tuning) -> Settings:
        return tuning.sharpened(tuning.best())

    def method(self, ridge: float, validated: bool) -> str:
        sharpest = " The temperature is the sharpest within one nat of the best."
        return super().method(ridge, validated) + sharpest * validated

    @property
    def basis(self) -> Array:
        grades = np.arange(self.outputs) - (self.outputs - 1) / 2
        return (grades / np.linalg.norm(grades))[:, None]


class FindingHead(ClassHead):
    """Each finding gets a discriminant of its own, between the cases with it and those known to be without."""

    exclusive = False
    regression = "a logistic regression for each finding"

    @property
    def design(self) -> tuple[Array, Array]:
        return np.eye(self.outputs), np.eye(self.outputs)

    def effects(self, outputs: Sequence[str]) -> list[str]:
        return list(outputs)

    def null_model(self, patients: float, tallies: Array) -> tuple[Array, Array]:
        shares = math.sqrt(self.outputs) * tallies / patients
        return scipy.special.logit(shares.clip(_ABSENT, 0.999)), shares * patients > 1e-3

    def marks(self, truth: Array) -> Array:
        return truth.reshape(-1, self.outputs)

    def _contrasts(self, positive: Array, negative: Array, mean: Array, cases: float) -> Contrasts:
        sizes = np.array([positive[:, -1], negative[:, -1]]).round().clip(0)
        both, share = (sizes[0] > 0) & (sizes[1] > 0), (sizes[0] + 0.5) / (sizes.sum(axis=0) + 1)
        means = positive[:, :-1] / sizes[0, :, None].clip(1) - negative[:, :-1] / sizes[1, :, None].clip(1)
        noise = (1 / sizes.clip(1)).sum(axis=0)
        return Contrasts(means * both[:, None], noise, 0.5 - share, np.log(share / (1 - share)))

    def _between(self, contrasts: Contrasts, shares: Array) -> Array:
        return contrasts.means[:0]

    def tallies(self, truth: Array) -> Array:
        return (self.marks(truth) == 1) / math.sqrt(self.outputs)

    def start(self, units: float, tallies: Array, noise: float) -> Array:
        counts = math.sqrt(self.outputs) * tallies.clip(max(noise, 1e-3))
        return np.log(counts / (units - counts).clip(counts.min()))
