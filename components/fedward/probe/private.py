"""The head under differential privacy, after DP-FC (Mehta et al., 2023). It sees only noised sums.

Features are centred, scaled and whitened, and the target's head then takes a few full-batch steps of clipped gradients.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fedward.heads.labels import ClassHead
from fedward.heads.moments import symmetric
from fedward.probe.calibration import calibrate, noise_of_confidence
from fedward.probe.head import Head, pack_floats
from fedward.probe.queries import (
    BIAS_INPUT,
    COUNT_WEIGHT,
    DIRECTION_WEIGHT,
    DISTANCE_WEIGHT,
    LEAST_DISTANCE,
    Conditioning,
    Shapes,
    SumKind,
    conditioned,
)
from fedward.wire.update import Array

_COUNTS, _CENTRING, _GRAM, _STEPS, _CALIBRATING = 0.01, (0.02, 0.025, 0.025), 0.1, 20, (0.0075,) * 4
_STEP = (1 - _COUNTS - sum(_CENTRING) - _GRAM - sum(_CALIBRATING)) / _STEPS
STAGE_SHARES = (_COUNTS, *_CENTRING, _GRAM, *[_STEP] * _STEPS, *_CALIBRATING)
"""Of the probe's part of μ², for each release in turn. They are fixed; only what each one asks may follow the data."""

_MOMENTUM, _RATE_OVER_NOISE = 0.8, 0.1
_USEFUL_CENTRE, _ROUGH_CENTRE = 0.26, 0.05
"""Of the noise's length on a mean that took the whole budget. Above the first, no centre can be found. Above the
second, the Gram matrix's share is better spent on the centre."""
_USEFUL_GRAM = 0.03
"""Above this noise in its eigenvalues, a Gram matrix shows too few directions to pay for itself."""
_LEAST_VARIANCE = 3.0
"""Whitening brings no direction below this many times the mean variance."""
_USEFUL_CALIBRATION = 0.08
"""The greatest noise on the head's mean overconfidence at which it is still worth measuring."""
_GREATEST_CALIBRATED_RATE = 0.035
"""With longer steps a case moves its own logits so far that training cases no longer stand for new ones."""


class Noised(NamedTuple):
    values: Array
    noise: float
    """The deviation on each value."""


Ask = Callable[[int, SumKind, bytes], Noised]
"""From a stage, the kind of sum and its parameters, to the sum over the sites."""


class _Pace(NamedTuple):
    greatest_rate: float
    """Of a step along the mean gradient, however little noise there is."""
    averaged: float
    """The fit is the mean over this share of the last steps."""

    def rate(self, units: float, noise: float) -> float:
        """Each step adds its noise to every logit, so steps are shorter where there is more of it."""
        return min(self.greatest_rate / units, _RATE_OVER_NOISE / max(noise, 1e-9))


_CAREFUL, _BOLD = _Pace(25, 1 / 3), _Pace(80, 0.1)
"""The second tells more classes apart and leaves the head too sure of them, so calibration must follow it."""


class PrivateFit(NamedTuple):
    head: Head
    prior: Array
    """The part of the bias that is due to how common each class is."""
    calibrated: bool


def fit_privately(shapes: Shapes, ask: Ask) -> PrivateFit:
    """A release that would drown in its noise is not asked for, and its share goes to one more step."""
    stages, head = list(range(len(STAGE_SHARES))), shapes.head
    counted, noise = ask(stages.pop(0), "counts", b"")
    # A count far below the truth would make every step too long.
    units = max(counted[0], noise, 1e-3) / COUNT_WEIGHT
    prior = head.start(units, counted[1:] / COUNT_WEIGHT, noise / COUNT_WEIGHT)
    noise_of_mean = noise * math.sqrt(_COUNTS) / units

    centre, conditioning = _condition(shapes, ask, stages, units, noise_of_mean)
    first = Head(centre, np.zeros((head.outputs, head.width)), prior)
    if (
        not isinstance(head, ClassHead)
        or noise_of_confidence(head, noise_of_mean / math.sqrt(_CALIBRATING[0])) > _USEFUL_CALIBRATION
        or _BOLD.rate(units, noise * math.sqrt(_COUNTS / _STEP)) > _GREATEST_CALIBRATED_RATE
    ):
        return PrivateFit(_descend(shapes, ask, stages, first, conditioning, units, _CAREFUL), prior, False)

    def mean_of(stage: int, fitted: Head, shares: Array) -> tuple[Array, float]:
        summed, noise = ask(stage, "calibration", pack_floats(*fitted, shares))
        return summed / units, noise / units

    fitted = _descend(shapes, ask, stages[: -len(_CALIBRATING)], first, conditioning, units, _BOLD)
    return PrivateFit(calibrate(head, fitted, prior, stages[-len(_CALIBRATING) :], mean_of), prior, True)


def _condition(
    shapes: Shapes, ask: Ask, stages: list[int], units: float, noise_of_mean: float
) -> tuple[Array, Conditioning]:
    """Returns the centre too. It takes the stages that it uses out of the list."""
    features, length = shapes.head.features, noise_of_mean * math.sqrt(shapes.head.features)
    whitening, gains = np.zeros(shapes.of_parameters("gradient")[3]), np.ones(shapes.blocks[0])
    if not features or length > _USEFUL_CENTRE:
        return np.zeros(features), Conditioning(whitening, gains, bool(features))
    passes = [stages.pop(0) for _ in range(len(_CENTRING) + (length > _ROUGH_CENTRE))]
    centre, distances = _find_centre(shapes, ask, passes, units)
    # One depth can vary a twentieth as much as another and tell as much. Noise is alike on all, and would drown it.
    gains = np.sqrt(np.mean(distances**2)) / distances
    if length <= _ROUGH_CENTRE and _edge(shapes, noise_of_mean / math.sqrt(_GRAM)) < _USEFUL_GRAM:
        whitening, gain = _find_whitening(shapes, ask(stages.pop(0), "gram", pack_floats(centre)), units)
        gains *= gain
    return centre, Conditioning(whitening, gains, False)


def _descend(
    shapes: Shapes, ask: Ask, stages: Sequence[int], head: Head, conditioning: Conditioning, units: float, pace: _Pace
) -> Head:
    velocity, iterates = np.zeros(shapes.of_sum("gradient")), []
    for stage in stages:
        gradient, noise = ask(stage, "gradient", pack_floats(*head, *conditioning))
        velocity = _MOMENTUM * velocity + shapes.head.step_scale * pace.rate(units, noise) * gradient
        of_weights = velocity[: -shapes.head.outputs].reshape(-1, shapes.head.width)
        along = conditioned(of_weights, conditioning.whitening, conditioning.gains)
        # Without a centre, each step moves all logits alike, and the bias must keep up.
        of_bias = velocity[-shapes.head.outputs :] * (1 if conditioning.contrasting else BIAS_INPUT)
        iterates.append(head := Head(head.centre, head.weights - shapes.head.basis @ along, head.bias - of_bias))
    last = iterates[-math.ceil(pace.averaged * len(iterates)) :]
    return Head(*(np.mean(own, axis=0) for own in zip(*last, strict=True)))


def _find_centre(shapes: Shapes, ask: Ask, stages: Iterable[int], units: float) -> tuple[Array, Array]:
    """All images' features lie close together, so each pass about a better guess needs less noise than the last.

    It also returns each block's usual distance from the last guess, as if all blocks were like that one.
    """
    count, side = shapes.blocks
    centre, errors, distances = np.zeros((count, side)), np.full(count, 0.9), np.ones(count)
    for later, stage in enumerate(stages):
        summed, noise = ask(stage, "centre", pack_floats(centre))
        if later:
            logs = (summed[-count:] * math.sqrt(count) / DISTANCE_WEIGHT / units).clip(-1, 1)
            distances = np.maximum(LEAST_DISTANCE ** ((1 - logs) / 2), np.sqrt(errors))
        scales = distances / DIRECTION_WEIGHT / units
        # As in a Kalman filter: `errors` are the expected squared distances to the true centre.
        trust = errors / (errors + count * side * (scales * max(noise, 1e-9)) ** 2)
        centre, errors = centre + (trust * scales)[:, None] * summed[:-count].reshape(count, side), errors * (1 - trust)
    return centre.ravel(), distances


def _edge(shapes: Shapes, noise: float) -> float:
    """The greatest eigenvalue of a block that holds nothing but noise, by Wigner's semicircle law."""
    count, side = shapes.blocks
    return noise * math.sqrt(2 * side / count)


def _find_whitening(shapes: Shapes, gram: Noised, units: float) -> tuple[Array, float]:
    """The directions that stand out of the noise, and the gain that brings whitened features back to unit length."""
    (count, directions, side), edge = shapes.of_parameters("gradient")[3], _edge(shapes, gram.noise / units)
    blocks = np.array([symmetric(half, side) for half in gram.values.reshape(count, -1)])
    values, vectors = np.linalg.eigh(blocks / np.where(np.eye(side), 1, math.sqrt(2)) / math.sqrt(count) / units)
    values, vectors = values[:, -directions:], vectors[:, :, -directions:].mT
    # Noise lifts an eigenvalue v to v + (edge / 2)² / v.
    variances = np.where(values > edge, (values + np.sqrt((values**2 - edge**2).clip(0))) / 2, 0)
    floor = max(edge / 2, _LEAST_VARIANCE / shapes.head.features)
    kept = np.sqrt(floor / (variances + floor))
    return vectors * np.sqrt(1 - kept)[..., None], max(1 - (variances * (1 - kept**2)).sum(), 0.05) ** -0.5
