"""The sums over features that the probe asks of a site."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from fedward.errors import PayloadError
from fedward.heads.base import ExactFit, LinearHead
from fedward.heads.labels import ClassHead
from fedward.heads.newton import exact_fit
from fedward.metrics.disclosure import MIN_PATIENTS
from fedward.metrics.summands import Exact, Outer, Results, Summand
from fedward.probe.calibration import MOMENTS, calibration_vectors
from fedward.probe.head import centred, unpack_floats
from fedward.study import Study
from fedward.study.model_spec import ModelSpec, head_for
from fedward.wire.update import Array

SumKind = Literal["exact", "counts", "centre", "gram", "gradient", "calibration"]
"""The first stands for the sums that a target's head defines. The private probe asks for the others in turn."""
COUNT_WEIGHT = math.sqrt(0.5)
"""The count of units and the head's tallies share one bound."""
DISTANCE_WEIGHT = 0.3
"""A few numbers need less of a unit's length than a whole direction does."""
DIRECTION_WEIGHT = math.sqrt(1 - DISTANCE_WEIGHT**2)
LEAST_DISTANCE = 0.02
"""Distances from this to 1 travel as logarithms from −1 to 1, so that noise hides a short one no more than a long."""
BIAS_INPUT = 0.15
DIRECTIONS = 16
"""Of each block of the features, that whitening may shrink."""
_CONTRAST_WEIGHT = 0.95
_MOST_WHITENED = 256
_LEAST_PREDICTORS = 6
"""Together the predictors get the length of the features. Fewer than this would then take steps that overshoot."""


class Conditioning(NamedTuple):
    """How the sites scale their gradients."""

    whitening: Array
    gains: Array
    """They give each block the same length, and all together about unit length."""
    contrasting: bool
    """Too few patients to find the centre: one with images of several labels contrasts those with each other."""


@dataclass(frozen=True)
class Shapes:
    """What server and sites both derive from the study."""

    head: LinearHead
    penalty: float | None = None

    @classmethod
    def of(cls, study: Study, spec: ModelSpec, features: int) -> Self:
        return cls(head_for(study, spec, features), study.model.penalty)

    @property
    def exact(self) -> ExactFit:
        return exact_fit(self.head, self.penalty)

    @property
    def blocks(self) -> tuple[int, int]:
        """Their number and width. Each depth of the backbone is centred, scaled and whitened alone."""
        return (count := math.gcd(4, self.head.features)), self.head.features // count

    def of_parameters(self, kind: SumKind, stage: int = 0) -> list[tuple[int, ...]]:
        """A gradient's are the centre, the head's weights and bias, and then the fields of `Conditioning`."""
        if kind == "exact":
            return self.exact.parameter_shapes(stage)
        head, (count, side) = self.head, self.blocks
        fitted = [(head.features,), (head.outputs, head.width), (head.outputs,)]
        gradient = [*fitted, (count, min(DIRECTIONS, side), side), (count,), ()]
        return {"counts": [], "gradient": gradient, "calibration": [*fitted, (head.outputs,)]}.get(kind, fitted[:1])

    def of_sum(self, kind: SumKind, stage: int = 0) -> int:
        head, (count, side) = self.head, self.blocks
        if kind == "exact":
            return self.exact.size(stage)
        return {
            "counts": 1 + head.tallied,
            "centre": head.features + count,
            "gram": count * side * (side + 1) // 2,
            "gradient": head.basis.shape[1] * head.width + head.outputs,
            "calibration": head.outputs + MOMENTS,
        }[kind]


def conditioned(rows: Array, whitening: Array, gains: Array) -> Array:
    """Shrinks the features along each block's directions, by each one's squared length, and shortens the predictors."""
    count, _, side = whitening.shape
    features, predictors = np.split(rows, [count * side], axis=1)
    blocks = features.reshape(len(rows), count, side).swapaxes(0, 1)
    whitened = (gains[:, None, None] * (blocks - blocks @ whitening.mT @ whitening)).swapaxes(0, 1)
    shortened = predictors / math.sqrt(max(predictors.shape[1], _LEAST_PREDICTORS))
    return np.hstack([whitened.reshape(features.shape), shortened])


def _evened(features: Array, blocks: tuple[int, int]) -> tuple[Array, Array]:
    """Returns rows of unit length whose blocks are equally long, and what each block was divided by."""
    parts = features.reshape(len(features), *blocks)
    lengths = math.sqrt(blocks[0]) * np.linalg.norm(parts, axis=2).clip(1e-12)
    return (parts / lengths[..., None]).reshape(features.shape), lengths


def _contrasts(rows: Array) -> Array:
    """One patient's images, centred and whitened among themselves. That needs no noise, as it uses no one else's."""
    rows = rows - rows.mean(axis=0)
    if len(rows) > _MOST_WHITENED:
        return rows
    gram = rows @ rows.T
    return np.linalg.solve(gram + (gram.diagonal().mean() + 1e-12) * np.eye(len(rows)), rows)


class FeatureSums(Summand):
    """The rows' values are features, and then any predictors."""

    tells = "features"
    least_patients = least_of_a_label = MIN_PATIENTS

    def __init__(
        self, head: LinearHead, outputs: Sequence[str], kind: SumKind, parameters: bytes = b"", stage: int = 0
    ) -> None:
        self.head, self.outputs, self.kind, self.stage, self.joint = head, outputs, kind, stage, kind == "gradient"
        if kind == "calibration" and not isinstance(head, ClassHead):
            raise PayloadError("only a head for labels is calibrated")
        # In double precision nothing that a server can send overflows.
        shapes = Shapes(head).of_parameters(kind, stage)
        self._parameters = [one.astype(float) for one in unpack_floats(parameters, *shapes)]

    def exact(self, rows: Results, smallest_cell: int) -> Exact:
        return Exact(Shapes(self.head).exact.sums(rows, self.stage, self._parameters, smallest_cell))

    def vectors(self, rows: Results, units: Array) -> list[Outer]:
        features = rows.values.astype(float)
        if self.kind == "counts":
            return [Outer.of(COUNT_WEIGHT * np.column_stack([np.ones(len(units)), self.head.tallies(rows.truth)]))]
        centre = self._parameters[0]
        if self.kind == "centre":
            directions, distances = _evened(features[:, : len(centre)] - centre, Shapes(self.head).blocks)
            logs = 1 - 2 * np.log(distances.clip(LEAST_DISTANCE, 1)) / math.log(LEAST_DISTANCE)
            return [Outer.of(DIRECTION_WEIGHT * directions), Outer.of(DISTANCE_WEIGHT * logs / logs.shape[1] ** 0.5)]
        return self._of_directions(centred(features, centre), rows.truth, units)

    def _of_directions(self, directions: Array, truth: Array, units: Array) -> list[Outer]:
        if self.kind == "gram":
            count, side = Shapes(self.head).blocks
            blocks = np.split(_evened(directions[:, : count * side], (count, side))[0], count, axis=1)
            return [Outer(block * math.sqrt(count), block, symmetric=True) for block in blocks]
        _, weights, bias, *rest = self._parameters
        logits = directions @ weights.T + bias
        if self.kind == "gradient":
            return self._gradient(directions, self.head.errors(logits, truth), truth, units, *rest)
        assert isinstance(self.head, ClassHead)
        return [Outer.of(calibration_vectors(self.head, logits, truth, rest[0].clip(0, 1)))]

    def _gradient(self, rows: Array, errors: Array, truth: Array, units: Array, *conditioning: Array) -> list[Outer]:
        head, (whitening, gains, contrasting) = self.head, conditioning
        inputs = conditioned(rows, whitening.clip(-1, 1), gains.clip(0, 100))
        along, of_bias = errors @ head.basis, BIAS_INPUT * errors
        squares = np.square(along).sum(axis=1) * np.square(inputs).sum(axis=1) + np.square(of_bias).sum(axis=1)
        factors = 1 / np.sqrt(squares).clip(head.gradient_clip)
        for own in (np.flatnonzero(units == unit) for unit in np.flatnonzero(np.bincount(units) > 1)):
            if contrasting and np.ptp(truth[own], axis=0).any():
                inputs[own], factors[own] = _contrasts(inputs[own]), 1
                along[own] *= _CONTRAST_WEIGHT / max(float(np.linalg.norm(along[own].T @ inputs[own])), 1e-9)
                mean = errors[own].mean(axis=0)
                of_bias[own] = math.sqrt(1 - _CONTRAST_WEIGHT**2) * mean / max(math.hypot(*mean), 0.3) / len(own)
                continue
            # A patient's images mostly cancel. What is left is scaled to full length, so none of the bound is wasted.
            parts = along[own].T @ inputs[own], of_bias[own].sum(axis=0)
            factors[own] = 1 / max(math.hypot(*map(np.linalg.norm, parts)), head.gradient_clip)
        return [Outer(along * factors[:, None], inputs), Outer.of(of_bias * factors[:, None])]
