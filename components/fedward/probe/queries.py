"""The sums that the private probe asks of a site. Whatever the parameters, one unit adds at most length 1 to each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from fedward.probe.discriminant import upper_half
from fedward.probe.head import centred, unpack_floats
from fedward.targets import Target
from fedward.update import Array

Query = Literal["counts", "centre", "gram", "gradient"]
DISTANCE_WEIGHT = 0.2
"""One number needs less of a unit's length than a whole direction does."""
DIRECTION_WEIGHT = math.sqrt(1 - DISTANCE_WEIGHT**2)
GRAM_CLIP = 0.55
"""Four equal blocks of a unit vector's outer product have length 0.5."""
BIAS_INPUT = 0.15
DIRECTIONS = 16
"""Of each block of the features, that whitening may shrink."""
_GRADIENT_CLIP = 0.1
_CONTRAST_WEIGHT = 0.95
_MOST_WHITENED = 256


class Conditioning(NamedTuple):
    """How the sites scale their gradients."""

    whitening: Array
    gain: float
    """It brings whitened features back to about unit length."""
    class_weights: Array
    contrasting: bool
    """Too few patients to find the centre: one with images of several labels contrasts those with each other."""


@dataclass(frozen=True)
class Shapes:
    """What server and sites both derive from the study."""

    target: Target
    width: int
    outputs: int

    @property
    def blocks(self) -> tuple[int, int]:
        """Their number and width. Each depth of the backbone is whitened alone, which needs a quarter of the values."""
        return (count := math.gcd(4, self.width)), self.width // count

    @cached_property
    def basis(self) -> Array:
        """(outputs, heads). Grades share one direction, so their gradient needs noise in only that one."""
        grades = np.arange(self.outputs) - (self.outputs - 1) / 2
        return (grades / np.linalg.norm(grades))[:, None] if self.target.ordered else np.eye(self.outputs)

    @property
    def labels_bound(self) -> float:
        return math.sqrt(2 * self.outputs if self.target.several else 2)

    def of_parameters(self, query: Query) -> list[tuple[int, ...]]:
        """A gradient's are the centre, the head's weights and bias, and then the fields of `Conditioning`."""
        centre, (count, side) = (self.width,), self.blocks
        head = [(self.outputs, self.width), (self.outputs,)]
        gradient = [centre, *head, (count, min(DIRECTIONS, side), side), (), (self.outputs,), ()]
        return {"counts": [], "gradient": gradient}.get(query, [centre])

    def of_sum(self, query: Query) -> int:
        count, side = self.blocks
        sizes = {"counts": 1 + self.outputs, "centre": 1 + self.width, "gram": count * side * (side + 1) // 2}
        return sizes.get(query) or self.basis.shape[1] * self.width + self.outputs


def whitened(rows: Array, whitening: Array) -> Array:
    """Shrunk along each block's directions, by each one's squared length."""
    blocks = rows.reshape(len(rows), *whitening.shape[::2]).swapaxes(0, 1)
    return (blocks - blocks @ whitening.mT @ whitening).swapaxes(0, 1).reshape(rows.shape)


def _contrasts(rows: Array) -> Array:
    """One patient's images, centred and whitened among themselves. That needs no noise, as it uses no one else's."""
    rows = rows - rows.mean(axis=0)
    if len(rows) > _MOST_WHITENED:
        return rows
    gram = rows @ rows.T
    return np.linalg.solve(gram + (gram.diagonal().mean() + 1e-12) * np.eye(len(rows)), rows)


@dataclass(frozen=True)
class Units:
    """A site's training cases. Each image or patient counts once, by the mean of its cases."""

    shapes: Shapes
    features: Array
    marks: Array
    whose: Array
    """Each case's unit, numbered from 0."""

    def sum(self, query: Query, parameters: bytes) -> Array:
        answer: Callable[..., Array] = getattr(self, f"_{query}")
        # In double precision nothing that a server can send overflows, so no one unit can make the sum fail.
        return answer(*(one.astype(float) for one in unpack_floats(parameters, *self.shapes.of_parameters(query))))

    @cached_property
    def _shares(self) -> Array:
        return 1 / np.bincount(self.whose)[self.whose]

    def _centred(self, centre: Array) -> Array:
        return centred(self.features.astype(float), centre)

    def _counts(self) -> Array:
        return np.array(
            [self._shares.sum() / math.sqrt(2), *self._shares @ (self.marks == 1) / self.shapes.labels_bound]
        )

    def _centre(self, centre: Array) -> Array:
        distances = np.linalg.norm(self.features - centre, axis=1).clip(max=1)
        directions = self._shares @ self._centred(centre)
        return np.append(DIRECTION_WEIGHT * directions, DISTANCE_WEIGHT * self._shares @ distances)

    def _gram(self, centre: Array) -> Array:
        count, side = self.shapes.blocks
        blocks = self._centred(centre).reshape(-1, count, side).swapaxes(0, 1)
        lengths = np.linalg.norm(np.square(blocks).sum(axis=2), axis=0)
        grams = (blocks * (self._shares / lengths.clip(GRAM_CLIP))[:, None]).mT @ blocks
        # Each value off the diagonal stands for two.
        return (grams * np.where(np.eye(side), 1, math.sqrt(2)))[:, upper_half(side)].ravel()

    def _gradient(self, centre: Array, weights: Array, bias: Array, *conditioning: Array) -> Array:
        whitening, gain, class_weights, contrasting = conditioning
        rows, several = self._centred(centre), self.shapes.target.several
        logits = rows @ weights.T + bias
        errors = ((expit(logits) if several else softmax(logits, axis=1)) - self.marks) * (self.marks >= 0)
        inputs = gain.clip(0, 100) * whitened(rows, whitening.clip(-1, 1))
        along, of_bias = errors @ self.shapes.basis, BIAS_INPUT * errors
        importance = np.ones(len(rows)) if several else self.marks @ class_weights.clip(0, 1)
        squares = np.square(along).sum(axis=1) * np.square(inputs).sum(axis=1) + np.square(of_bias).sum(axis=1)
        factors = importance / np.sqrt(squares).clip(_GRADIENT_CLIP)
        for own in self._patients:
            if contrasting and np.ptp(self.marks[own], axis=0).any():
                inputs[own], factors[own] = _contrasts(inputs[own]), 1
                along[own] *= _CONTRAST_WEIGHT / max(np.linalg.norm(along[own].T @ inputs[own]), 1e-9)
                mean = importance[own] @ errors[own] / max(importance[own].sum(), 1e-9)
                of_bias[own] = math.sqrt(1 - _CONTRAST_WEIGHT**2) * mean / max(np.linalg.norm(mean), 0.3) / len(own)
                continue
            # A patient's images mostly cancel. What is left is scaled to full length, so none of the bound is wasted.
            parts = (along[own] * importance[own, None]).T @ inputs[own], importance[own] @ of_bias[own]
            length = math.hypot(*map(np.linalg.norm, parts))
            factors[own] = importance[own] * importance[own].max() / max(length, _GRADIENT_CLIP)
        return np.append((along * factors[:, None]).T @ inputs, factors @ of_bias)

    @cached_property
    def _patients(self) -> list[Array]:
        """The cases of each unit that has several."""
        every = np.split(np.argsort(self.whose, kind="stable"), np.cumsum(np.bincount(self.whose))[:-1])
        return [own for own in every if len(own) > 1]
