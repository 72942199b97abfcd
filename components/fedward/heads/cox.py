"""The head for survival: Cox's model from exact sums, and proportional hazards by periods under noise.

Cox's model is stratified by site, so a risk set never spans two sites and its derivatives add up over them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from fedward.heads.base import Fit, Linear, LinearHead, Sites, patient_shares
from fedward.heads.moments import mean_and_covariance, moments_of, read_moments, size_of_moments, symmetric
from fedward.heads.penalties import is_well_determined, likeliest_penalty, likeliest_spread
from fedward.metrics import hazards
from fedward.metrics.disclosure import distinct, group_means
from fedward.metrics.summands import Results
from fedward.wire.update import Array

_MOMENTS, _CURVATURE, _BASELINE = 0, 1, 8
"""The stages. Those between the last two each give a gradient."""
_MOST_COMPONENTS = 128
_LONGEST_STEP = 1.0
"""A step changes the log hazards by no more than this standard deviation."""
_FARTHEST = 4.0
"""A log hazard counts as no farther from its site's mean, or a server could make one patient carry a whole sum."""
_PRIOR_EVENTS = 0.5
"""Each period gets so many more events at the overall rate, so that one with none has a hazard too."""
_LONGEST_TALLIED = 3.0


class _RiskSets(NamedTuple):
    """One site's cases."""

    features: Array
    """These are centred by `mean`."""
    mean: Array
    shares: Array
    time: Array
    event: Array
    patients: Array
    farthest: float

    def ratios(self, weights: Array) -> Array:
        """Returns the cases' hazard ratios times their shares."""
        return self.shares * np.exp((self.features @ weights).clip(-self.farthest, self.farthest))


@dataclass(frozen=True)
class CoxHead(LinearHead):
    horizon: float

    stages = _BASELINE + 1
    gradient_clip = 0.45
    """This is about the length of the gradient of an event that the model did not expect at all."""
    validates = False
    regression = "Cox's model, stratified by site and with Efron's rule for ties"
    effect = "hazard ratio"
    private_method = (
        "It has proportional hazards that are constant within each period, and was fitted by full-batch steps of "
        "clipped, noised gradients on centred inputs. Its probabilities are not calibrated."
    )

    @property
    def components(self) -> int:
        return min(self.features, _MOST_COMPONENTS) + self.predictors

    def parameter_shapes(self, stage: int) -> list[tuple[int, ...]]:
        """The curvature is asked for along some directions. Later stages get the weights, and the last an offset."""
        shapes: dict[int, list[tuple[int, ...]]] = {_MOMENTS: [], _CURVATURE: [(self.components, self.width)]}
        return shapes.get(stage, [(self.width,), ()] if stage == _BASELINE else [(self.width,)])

    def size(self, stage: int) -> int:
        side = self.components
        sizes = {_MOMENTS: size_of_moments(self.width), _CURVATURE: side * (side + 3) // 2, _BASELINE: 2 * self.outputs}
        return sizes.get(stage, self.width)

    def sums(self, rows: Results, stage: int, parameters: Sequence[Array], smallest_cell: int) -> Array:
        if stage == _MOMENTS:
            return moments_of(rows.values)
        if not (risks := self._risk_sets(rows, smallest_cell)):
            return np.zeros(self.size(stage))
        if stage == _CURVATURE:
            return _derivatives(risks._replace(features=risks.features @ parameters[0].T), risks.shares, curvature=True)
        ratios = risks.ratios(parameters[0])
        if stage != _BASELINE:
            return _derivatives(risks, ratios, curvature=False)
        time, event = risks.time, risks.event
        for own in (event, ~event):
            time[own] = group_means(time[own], risks.patients[own], smallest_cell)
        level = np.exp(np.clip(risks.mean @ parameters[0] + parameters[1], -2 * _FARTHEST, 2 * _FARTHEST))
        return np.r_[risks.shares @ hazards.events_by_period(time, event), level * ratios @ hazards.exposures(time)]

    def _risk_sets(self, rows: Results, smallest_cell: int) -> _RiskSets | None:
        time, event = rows.truth[:, 0] / self.horizon, rows.truth[:, 1] > 0
        if not len(time) or (smallest_cell > 1 and distinct(rows.patients[event]) < smallest_cell):
            return None
        mean, patients = rows.values.mean(axis=0, dtype=float), np.unique(rows.patients, return_inverse=True)[1]
        # The limit would bias the coefficients of a model of predictors alone.
        farthest = _FARTHEST if self.features else hazards.GREATEST_LOG
        return _RiskSets(rows.values - mean, mean, patient_shares(patients), time, event, patients, farthest)

    @property
    def design(self) -> tuple[Array, Array]:
        return np.ones((self.outputs, 1)), np.zeros((self.outputs, 0))

    def effects(self, outputs: Sequence[str]) -> list[str]:
        return [""]

    def null_model(self, patients: float, tallies: Array) -> tuple[Array, Array]:
        return np.zeros(self.outputs), np.full(self.outputs, tallies[0] > 1e-3)

    def derivatives(self, rows: Results, coefficients: Array, smallest_cell: int) -> Array:
        if not (risks := self._risk_sets(rows, smallest_cell)):
            return np.zeros(1 + self.width * (self.width + 3) // 2)
        return np.r_[0, _derivatives(risks, risks.ratios(coefficients), curvature=True)]

    def completed(self, linear: Linear, mean: Array, ask: Callable[..., Array]) -> Linear:
        weights = linear.weights[0]
        return Linear(linear.weights, _baseline(ask(weights, -weights @ mean)) - weights @ mean)

    def fit(self, sites: Sites) -> Fit:
        gram, side = read_moments(sites.sum(_MOMENTS), self.width)[0], self.components
        _, mean, covariance = mean_and_covariance(gram)
        if not np.isfinite(covariance).all():
            raise np.linalg.LinAlgError
        width, leading = self.features, side - self.predictors
        variances, vectors = scipy.linalg.eigh(covariance[:width, :width], subset_by_index=(width - leading, width - 1))
        # With fewer cases than components, the last ones hold nothing but rounding.
        variances = variances.clip(max(1e-5 * variances.max(), 1e-9))
        of_predictors = np.diag(covariance.diagonal()[width:].clip(1e-3) ** -0.5)
        whitening = scipy.linalg.block_diag((vectors / np.sqrt(variances)).T, of_predictors)

        def derivatives(sums: Array) -> tuple[Array, Array]:
            return sums[:side], symmetric(sums[side:], side)

        gradient, curvature = derivatives(sites.sum(_CURVATURE, whitening))
        (ridge, penalty), found = _penalties(gradient, curvature, variances / variances.sum()), np.zeros(side)
        curvature = curvature + np.diag(penalty)
        for stage in range(_CURVATURE + 1, _BASELINE):
            found = found + (step := _step(curvature, gradient))
            before, gradient = gradient, whitening @ sites.sum(stage, found @ whitening) - penalty * found
            curvature = _updated(curvature, step, before - gradient)
        weights = (found + _step(curvature, gradient)) @ whitening
        baseline = _baseline(periods := sites.sum(_BASELINE, weights, -weights @ mean))

        def linear(own: Array) -> Linear:
            if not np.isfinite(bias := baseline - own @ mean).all():
                raise np.linalg.LinAlgError
            return Linear(np.tile(own, (self.outputs, 1)), bias)

        def refit(sums: Sequence[Array]) -> Linear:
            """One Newton step from zero ranks the cases nearly as the whole fit would."""
            own_gradient, own_curvature = derivatives(sums[_CURVATURE])
            return linear(_step(own_curvature + np.diag(penalty), own_gradient) @ whitening)

        return Fit(linear(weights), ridge, False, np.full(self.outputs, periods[: self.outputs].sum() > 0), refit)

    def method(self, ridge: float, validated: bool) -> str:
        return (
            f"It is Cox's model on the first {self.components - self.predictors} principal components"
            f"{' and the predictors' * bool(self.predictors)}, stratified by site, with Efron's "
            "rule for ties and each patient weighing one. It was fitted by quasi-Newton steps on the sites' summed "
            f"derivatives. The ridge ({ridge:.2g} times the components' total variance) was chosen by the marginal "
            "likelihood of the training cases. Each period's baseline hazard is all sites' events over their time at "
            "risk, weighted by the hazard ratios."
        )

    @property
    def basis(self) -> Array:
        return np.full((self.outputs, 1), self.outputs**-0.5)

    @property
    def tallied(self) -> int:
        return 2

    def tallies(self, truth: Array) -> Array:
        time = truth[:, 0] / self.horizon / _LONGEST_TALLIED
        return np.c_[truth[:, 1] * (time <= 1), time.clip(max=1)] / math.sqrt(2)

    def start(self, units: float, tallies: Array, noise: float) -> Array:
        # Where noise drowns the tallies, this leaves one event in three horizons.
        events, time = tallies.clip(0) + max(noise, 1e-3)
        return np.full(self.outputs, math.log(events / time / _LONGEST_TALLIED))

    def errors(self, logits: Array, truth: Array) -> Array:
        time = truth[:, 0] / self.horizon
        return np.exp(logits.clip(max=30)) * hazards.exposures(time) - hazards.events_by_period(time, truth[:, 1])


def _baseline(periods: Array) -> Array:
    events, exposure = np.split(periods.clip(0), 2)
    rate = max(events.sum(), _PRIOR_EVENTS) / max(exposure.sum(), 1e-3)
    return np.log((events + _PRIOR_EVENTS) / (exposure + _PRIOR_EVENTS / rate))


def _penalties(gradient: Array, curvature: Array, shares: Array) -> tuple[float, Array]:
    """Returns the components' ridge, and each coefficient's penalty. The components get what the predictors leave."""
    side, own, of_predictors = len(shares), curvature[len(shares) :, len(shares) :], 1.0
    if own.size and not is_well_determined(own, len(own)):
        of_predictors = likeliest_penalty(gradient[side:], own)
    taken = np.linalg.solve(own + of_predictors * np.eye(len(own)), curvature[side:, :side]).T
    rest = gradient[:side] - taken @ gradient[side:], curvature[:side, :side] - taken @ curvature[side:, :side]
    ridge = likeliest_spread(*rest, shares) ** -2
    return ridge, np.r_[ridge / shares, np.full(len(own), of_predictors)]


def _derivatives(risks: _RiskSets, ratios: Array, curvature: bool) -> Array:
    """Returns the gradient of the log partial likelihood and, if asked, the upper half of its negative Hessian.

    `ratios` are the cases' hazard ratios times their shares. Each patient's event is one of Efron's steps.
    """
    features, _, shares, time, event, patients, _ = risks
    times, places = np.unique(time, return_inverse=True)
    at = np.unique(np.c_[places, patients][event], axis=0)[:, 0]
    tied = np.bincount(at, minlength=len(times))[at]
    gone = (np.arange(len(at)) - np.searchsorted(at, at)) / tied
    weights = np.bincount(places, shares * event)[at] / tied

    def at_risk(values: Array) -> Array:
        """Sums a row for each case over each step's risk set."""
        everyone, ending = np.zeros((2, len(times), values.shape[1]))
        np.add.at(everyone, places, values)
        np.add.at(ending, places[event], values[event])
        return everyone[::-1].cumsum(axis=0)[::-1][at] - gone[:, None] * ending[at]

    totals = at_risk(ratios[:, None])[:, 0]
    whole, spared = (np.bincount(at, own * weights / totals, len(times)) for own in (1, gone))
    expected = ratios * (whole.cumsum()[places] - event * spared[places])
    gradient = (shares * event - expected) @ features
    if not curvature:
        return gradient
    means = at_risk(ratios[:, None] * features) / totals[:, None]
    information = (features.T * expected) @ features - (means.T * weights) @ means
    return np.r_[gradient, information[np.triu_indices(len(gradient))]]


def _step(curvature: Array, gradient: Array) -> Array:
    step = np.linalg.solve(curvature, gradient)
    return step / max(float(np.linalg.norm(step)) / _LONGEST_STEP, 1)


def _updated(curvature: Array, step: Array, change: Array) -> Array:
    """Applies the update of BFGS, which spares the sites a Hessian at each step. A step within rounding is ignored."""
    foreseen = curvature @ step
    if np.linalg.norm(step) < 1e-4 or step @ change <= 0.01 * step @ foreseen:
        return curvature
    return curvature + np.outer(change, change) / (step @ change) - np.outer(foreseen, foreseen) / (step @ foreseen)
