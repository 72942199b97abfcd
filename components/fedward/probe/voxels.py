"""The fit of the probe for segmentation: full-batch steps on sums of the patients' gradients, one stage at a time.

Noise grows with the number of parameters, while a patient's many voxels give a steady gradient. So a network of a
few thousand parameters learns under a budget at which a U-Net learns nothing.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from fedward.metrics.disclosure import MIN_PATIENTS, distinct
from fedward.metrics.summands import Exact, Outer, Results, Summand
from fedward.probe.head import pack_floats, unpack_floats
from fedward.probe.private import Noised
from fedward.wire.update import Array

LEAK = 0.5
"""A hidden unit gives its input where that is positive, and otherwise this share of its magnitude."""
_PIECES, _AT_ONCE = 6, 500
"""Each step takes one piece of a case's sampled voxels."""
_NEAR = 3
"""Half of those voxels lie within this many of a region."""
_EMPTY = 0.01
"""Where a region is absent, marking this share of the image costs half of the greatest Dice loss."""
_SHORTEST = 0.1
"""A gradient is scaled up to full length from this one on. A case that is already right should not push."""
_HEAD_SCALE, _COUNT_WEIGHT = 0.4, 0.1
_MOMENTUM, _AVERAGED = 0.8, 1 / 3
_GREATEST_RATE, _RATE_OVER_NOISE = 0.5, 0.02


class Stage(NamedTuple):
    """One hidden layer beside a linear shortcut. Each matrix has a row for each of its outputs."""

    hidden: Array
    hidden_bias: Array
    shortcut: Array
    head: Array
    bias: Array


_SCALES = Stage(*np.array([1, 1, 1, _HEAD_SCALE, 1], np.float32))
"""The head's gradient would take most of a patient's length, though it has few of the parameters."""


class Voxels(NamedTuple):
    """A sample of one case's voxels."""

    features: Array
    truth: Array
    """(voxels, regions). It is negative where a voxel is ignored, or the region was not drawn."""
    weights: Array
    """They make a mean over the sample stand for one over the whole image."""


def pack_stages(stages: Sequence[Stage]) -> bytes:
    return pack_floats(*(array for stage in stages for array in stage))


def unpack_stages(content: bytes, like: Sequence[Stage]) -> list[Stage]:
    arrays = iter(unpack_floats(content, *(array.shape for stage in like for array in stage)))
    return [Stage(*(next(arrays) for _ in stage)) for stage in like]


def size_of_sum(stage: Stage) -> int:
    """The last value counts the units."""
    return sum(array.size for array in stage) + 1


def draw_voxels(regions: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Returns their flat places and their weights. Each region that the case has gets as many, however small it is."""
    near = [ndimage.maximum_filter(one, 2 * _NEAR + 1).ravel() for one in regions if one.any()]
    uniform = np.full(regions[0].size, 1 / regions[0].size)
    chances = (uniform + np.mean([one / one.sum() for one in near], axis=0)) / 2 if near else uniform
    places = random.choice(len(chances), _PIECES * _AT_ONCE, p=chances)
    return places, (uniform[places] / chances[places]).astype(np.float32)


def gradient_of(stage: Stage, voxels: Voxels, step: int, importance: Array) -> Array:
    """Returns one case's gradient of soft Dice loss plus cross-entropy, scaled for a length of at most 1."""
    piece = slice(start := step % _PIECES * _AT_ONCE, start + _AT_ONCE)
    features, truth = voxels.features[piece].astype(np.float32), voxels.truth[piece]
    weights, real = (truth >= 0) * voxels.weights[piece, None] / _AT_ONCE, (truth > 0).astype(np.float32)
    inner = features @ stage.hidden.T + stage.hidden_bias
    hidden = np.maximum(inner, -LEAK * inner)
    found = expit(hidden @ stage.head.T + features @ stage.shortcut.T + stage.bias)

    smoothing = np.float32(_EMPTY) * ~(truth > 0).any(axis=0)
    overlap, both = 2 * (weights * found * real).sum(0) + smoothing, (weights * (found + real)).sum(0) + smoothing
    errors = importance * weights * ((overlap / both - 2 * real) / both * found * (1 - found) + found - real)
    back = (errors @ stage.head) * ((inner > 0) * np.float32(1 + LEAK) - np.float32(LEAK))
    parts = back.T @ features, back.sum(0), errors.T @ features, errors.T @ hidden, errors.sum(0)
    gradient = np.concatenate([scale * part.ravel() for scale, part in zip(_SCALES, parts, strict=True)], dtype=float)
    length = max(float(np.linalg.norm(gradient)), _SHORTEST) / math.sqrt(1 - _COUNT_WEIGHT**2)
    return np.append(gradient / length, _COUNT_WEIGHT)


@dataclass
class VoxelGradients(Summand):
    """The rows' values number the cases, whose voxels `voxels_of` gives."""

    tells = "features"
    least_patients = MIN_PATIENTS

    voxels_of: Callable[[int], Voxels]
    stage: Stage
    step: int
    importance: Array
    """Each region's weight in the loss."""
    joint: bool = True
    hides_count: bool = False
    """The last value counts the cases. With this, an exact sum is their mean, and the site counts as one."""

    def exact(self, rows: Results, smallest_cell: int) -> Exact:
        """A region that few patients have drawn counts as undrawn, or its weights would be those patients'."""
        drawn = np.array([(self.voxels_of(case).truth > 0).any(axis=0) for case in rows.values], bool)
        shared = [distinct(rows.patients[own]) >= smallest_cell for own in drawn.T]
        summed = np.zeros(size_of_sum(self.stage))
        for case in rows.values:
            summed += gradient_of(self.stage, self.voxels_of(case), self.step, self.importance * shared)
        return Exact(summed / len(rows.values) if self.hides_count else summed)

    def vectors(self, rows: Results, units: Array) -> list[Outer]:
        each = [gradient_of(self.stage, self.voxels_of(case), self.step, self.importance) for case in rows.values]
        return [Outer.of(np.reshape(each, (len(units), size_of_sum(self.stage))))]


Ask = Callable[[int, bytes], Noised]
"""From the number of a step, and the stages up to the one that it moves, to the sum over the sites."""


def fit_stages(first: Sequence[Stage], steps: int, ask: Ask) -> list[Stage]:
    """Takes so many steps for each stage, with Nesterov's momentum, and averages the last iterates."""
    fitted: list[Stage] = []
    counts: list[float] = []
    for place, stage in enumerate(first):
        scales = np.concatenate([np.full(array.size, scale) for scale, array in zip(_SCALES, stage, strict=True)])
        values, velocity, iterates = np.concatenate([array.ravel() for array in stage]), np.zeros(len(scales)), []
        for step in range(place * steps, (place + 1) * steps):
            summed, noise = ask(step, pack_stages(fitted) + pack_floats(values))
            counts.append(summed[-1] / _COUNT_WEIGHT)
            # Each step adds its noise to the weights, so steps are shorter where there is more of it.
            rate = min(_GREATEST_RATE / max(statistics.fmean(counts), 1), _RATE_OVER_NOISE / max(noise, 1e-9))
            velocity = _MOMENTUM * velocity + (move := rate * scales * summed[:-1])
            iterates.append(values := values - _MOMENTUM * velocity - move)
        fitted += unpack_stages(pack_floats(np.mean(iterates[-math.ceil(_AVERAGED * steps) :], axis=0)), [stage])
    return fitted
