"""The head for a number: a ridge regression from the sites' summed Gram matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedward.heads.base import Candidates, Fit, Linear, LinearHead, Sites
from fedward.heads.moments import mean_and_covariance, moments_of, read_moments, size_of_moments
from fedward.heads.penalties import Partialled
from fedward.metrics.regression import Moments
from fedward.metrics.summands import Results
from fedward.wire.update import Array

_RIDGES = 10 ** (np.arange(-6, 9) / 2)
"""These are in units of the features' mean variance."""
_TALLIED = 2.5
"""The private fit starts from the mean of values that are cut off at so many deviations."""


class _Covariances(NamedTuple):
    cases: float
    mean: Array
    mean_truth: float
    rest: Partialled

    @property
    def mean_variance(self) -> float:
        return max(np.trace(self.rest.of_features), 1e-3) / len(self.rest.of_features)

    def linear(self, of_features: Array) -> Linear:
        """The predictors take up whatever they can of what the features leave."""
        weights = np.r_[of_features, self.rest.on_predictors @ np.r_[-of_features, 1]]
        return Linear(weights[None], np.array([self.mean_truth - weights @ self.mean]))


@dataclass(frozen=True)
class RidgeHead(LinearHead):
    centre: float
    deviation: float
    """The head's output is the outcome's distance from the centre, in units of this."""

    private_method = "It is a robust linear regression, fitted by full-batch steps of clipped, noised gradients."
    step_scale = 0.2
    regression, dispersed = "a linear regression by least squares", True

    @property
    def unit(self) -> float:
        return self.deviation

    def size(self, stage: int) -> int:
        return size_of_moments(self.width, 1) + 1

    def sums(self, rows: Results, stage: int, parameters: Sequence[Array], smallest_cell: int) -> Array:
        truth = self._standardised(rows.truth)
        return np.append(moments_of(rows.values, truth), np.square(truth).sum())

    def fit(self, sites: Sites) -> Fit:
        whole = self._covariances(sites.sum(0))
        variances, directions = np.linalg.eigh(whole.rest.of_features)
        if variances[0] < -0.01 * variances[-1] - 1e-4:
            raise np.linalg.LinAlgError
        added, along = _RIDGES[:, None] * whole.mean_variance, whole.rest.with_truth[0] @ directions
        solved = along / (variances.clip(0) + added)
        heads = [whole.linear(weights) for weights in solved @ directions.T]
        usual = _RIDGES[whole.rest.likeliest_ridge(variances, directions, added[:, 0], whole.cases)]
        # It only centres a prior of one decade, which a small validation set cannot outweigh.
        scored = [Moments.of(one) for one in sites.validate(Candidates.of(heads), False)]
        losses = [one.cases * math.log(max(one.squared, 1e-12)) for one in scored] or [0.0]
        place = int(np.argmin(np.log10(_RIDGES / usual) ** 2 + losses))

        def refit(sums: Sequence[Array]) -> Linear:
            own = self._covariances(sums[0])
            # The ridge stands for a prior, which weighs more against fewer cases.
            ridge = added[place] * whole.cases / own.cases * np.eye(self.features)
            return own.linear(np.linalg.solve(own.rest.of_features + ridge, own.rest.with_truth[0]))

        return Fit(heads[place], float(_RIDGES[place]), bool(scored), np.array([whole.cases > 1]), refit)

    def method(self, ridge: float, validated: bool) -> str:
        tuned = "the squared error on validation cases, with a prior about the best " * validated
        return (
            "It is a ridge regression from the sites' summed Gram matrices, and so the same as pooled data would give. "
            f"The ridge ({ridge:.2g} times the mean variance) was chosen by {tuned}marginal likelihood."
        )

    def tallies(self, truth: Array) -> Array:
        return (self._standardised(truth) / _TALLIED).clip(-1, 1)

    def start(self, units: float, tallies: Array, noise: float) -> Array:
        return _TALLIED * (tallies / units).clip(-1, 1)

    def errors(self, logits: Array, truth: Array) -> Array:
        return logits - self._standardised(truth)

    def _standardised(self, truth: Array) -> Array:
        return (truth.reshape(-1, 1) - self.centre) / self.deviation

    def _covariances(self, sums: Array) -> _Covariances:
        gram, (weighted,) = read_moments(sums[:-1], self.width)
        cases, mean, of_features = mean_and_covariance(gram)
        mean_truth = float(weighted[-1] / cases)
        with_truth = weighted[:-1] / cases - mean * mean_truth
        of_truth = np.array([max(sums[-1] / cases - mean_truth**2, 0)])
        rest = Partialled.of(of_features, with_truth[None], of_truth, self.predictors, cases)
        return _Covariances(cases, mean, mean_truth, rest)
