"""`linear`: an update as small integers whose sum over the sites decodes to their weighted mean, for a secure sum.

All sites send the same coordinates on the same grid: a `fraction` of them in turn or, with a `ratio`, those of a
projection. What is left out, clipped or rounded away is biased, and comes later through error feedback.
With the codec `none`, every coordinate is sent in 32 bits.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedward.compression.projection import Directions, Projection
from fedward.compression.wire import require
from fedward.study.compression import Link
from fedward.wire.update import Array, Layout, Shapes, Update, Vector, norm, size_of, split

_FIRST_RANGE = 0.01
_RANGE_IN_DEVIATIONS = 4
_GAUSSIAN_RANGE = 1.8
"""In deviations, at one level. The best range for Gaussian values grows about as the fourth root of the levels."""
LEAST_RANGE = 1e-12
_WHOLE_RANGE = 128.0
"""Of the codec `none`, which then resolves 6·10⁻⁸."""
_LONG_UNIT = 2.0**32
_LONG_RANGE = 2.0**30


def whole_weight(share: float) -> int:
    """A site's share as its weight on the grid."""
    return max(1, round(share * 2**16))


def bits_of(link: Link, members: int) -> int:
    """Of each short integer. They leave room for the sum of all members' levels."""
    return (members * link.levels).bit_length() + 1 if link.levels else 32


def _long_values(layout: Layout) -> int:
    return 1 + len(layout.parameters) + sum(math.prod(spec.shape) for spec in layout.buffers)


def exact_bytes(layout: Layout) -> int:
    """What a round's two sums take beside their short integers. Only the first has the buffers."""
    return 8 * (_long_values(layout) + _long_values(Layout(layout.parameters)))


class _Wheel:
    """Each coordinate has a fixed place on a wheel that turns each round, so that none waits long."""

    def __init__(self, shapes: Shapes, fraction: float, seed: int, update_id: int) -> None:
        size, window = size_of(shapes), math.ceil(fraction * 2**16)
        places = np.random.PCG64(seed).random_raw(-(-size // 4)).astype("<u8").view("<u2")[:size]
        self._chosen = places - np.uint16(update_id * window % 2**16) < window
        for shape, piece in zip(shapes, split(self._chosen, shapes), strict=True):
            # Biases and scales are few, and each matters.
            piece |= len(shape) < 2
        self.counts = [int(np.count_nonzero(piece)) for piece in split(self._chosen, shapes)]

    def take(self, delta: Vector) -> Vector:
        return delta[self._chosen]

    def put(self, values: Vector) -> Vector:
        delta = np.zeros(self._chosen.size, np.float32)
        delta[self._chosen] = values
        return delta


class Grid:
    """One sum's coordinates and steps. The server and each site derive the same from the same terms."""

    def __init__(
        self,
        link: Link,
        layout: Layout,
        seed: int,
        update_id: int,
        weights: Sequence[int],
        ranges: Sequence[float],
        directions: Directions | None = None,
    ) -> None:
        """`weights` has a zero for each site that is out. `ranges` has each tensor's greatest value, or is empty."""
        require(bool(directions) == bool(link.ratio) and len(ranges) in (0, len(layout.parameters)))
        self._link, self._layout = link, layout
        self._shares = np.array(weights) / sum(weights)
        self._members = int(np.count_nonzero(weights))
        self.bits = bits_of(link, self._members)
        self._greatest_sum = 2 ** (self.bits - 1) - 1
        stated = np.array(ranges or [_FIRST_RANGE] * len(layout.parameters), np.float32)
        self._ranges = stated if link.levels else np.full_like(stated, _WHOLE_RANGE)
        self._coordinates = (
            Projection(layout.shapes, directions, np.random.PCG64([seed, update_id]))
            if directions
            else _Wheel(layout.shapes, link.fraction or 1, seed, update_id)
        )
        self._steps = np.repeat(self._ranges.astype(np.float64) / self._greatest_sum, self._coordinates.counts)

    def encode(self, update: Update, place: int) -> tuple[Array, Array, Vector]:
        """Short integers for the parameters; long ones for a check, the spreads and the buffers; and what is sent."""
        share, chosen = self._shares[place], self._coordinates.take(update.delta)
        # The sites' limits add up to no more than the greatest sum, so it cannot wrap around.
        limit = 1 + math.floor(share * (self._greatest_sum - self._members))
        short = np.rint(chosen * share / self._steps).clip(-limit, limit)
        sent = self._coordinates.put((short * self._steps / share).astype(np.float32))
        pieces = split(chosen, [(count,) for count in self._coordinates.counts])
        # A tensor that sends nothing now will need a range later.
        pairs = zip(pieces, split(update.delta, self._layout.shapes), strict=True)
        spreads = [_spread(piece if piece.size else tensor) for piece, tensor in pairs]
        exact = np.concatenate([[0.0], spreads, *(buffer.ravel() for buffer in update.buffers)])
        return short, np.rint(exact.clip(-_LONG_RANGE, _LONG_RANGE) * share * _LONG_UNIT), sent

    def decode(self, short: Array, long: Array, survivors: Sequence[int]) -> tuple[Update, list[float]]:
        """From the sums to the survivors' mean update, and the ranges that would have suited it."""
        share, layout, link = self._shares[list(survivors)].sum(), self._layout, self._link
        delta = self._coordinates.put((short * self._steps / share).astype(np.float32))
        shapes = [(1,), (len(layout.parameters),), *(spec.shape for spec in layout.buffers)]
        _, spreads, *means = split(long / _LONG_UNIT / share, shapes)
        buffers = tuple(
            (mean if spec.dtype.startswith("float") else np.rint(mean)).astype(spec.dtype).reshape(spec.shape)
            for spec, mean in zip(layout.buffers, means, strict=True)
        )
        if not link.levels:
            return Update(delta, buffers), []
        deviations = _GAUSSIAN_RANGE * link.levels**0.25 if link.ratio else _RANGE_IN_DEVIATIONS
        ranges = np.where(spreads > 0, deviations * spreads, self._ranges).clip(LEAST_RANGE)
        return Update(delta, buffers), ranges.astype(np.float32).tolist()

    def zeros(self) -> tuple[Array, Array]:
        return np.zeros(self._steps.size), np.zeros(_long_values(self._layout))


def _spread(values: Array) -> float:
    return norm(values) / math.sqrt(values.size or 1)
