"""`linear` with a `ratio`: each layer along a few directions that all sites share, so that the parts still add up.

A round's first sum is of the layers along mixtures of their input channels, which change little from round to round.
It shows which mixtures of output channels matter now, and the second sum is of what remains along those. That is a
step of subspace iteration, as in PowerSGD (Vogels et al., 2019), and the weaker directions send fewer frequencies.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Final, Literal, NamedTuple

import numpy as np
from pydantic import Field

from fedward.compression.adaptive.kernels import BASIS_BITS, kernel_of, taps_of, to_frequencies, to_taps
from fedward.compression.entropy import Symbols, decode_symbols, encode_symbols
from fedward.compression.wire import read_array, require
from fedward.wire.update import Array, Shapes, Vector, size_of, split

Axis = Literal[0, 1]
OUTPUTS: Final = 0
INPUTS: Final = 1

_WHOLE_UP_TO = 4096
"""A tensor of so many values is not worth its directions. It travels whole, in the second sum."""
_SIZE_EXPONENT = -0.6
"""One value matters less in a large tensor, as in `adaptive`."""
_USUAL_RANK, _RANK_OVER_SHARE = 32, 4
_LEAST_STRENGTH = 1e-3
_LEVELS_PER_DEVIATION, _LEAST_LENGTH = 3, 32
"""A direction is rounded this finely, which costs 1% of what it holds and leaves it independent of the others."""
_ZERO = 127


class Directions(NamedTuple):
    axis: Axis
    ranks: tuple[Annotated[int, Field(ge=0)], ...]
    """How many directions each tensor has."""
    depths: bytes
    """How many of a kernel's frequencies each direction sends."""
    levels: Symbols
    """The directions, as whole numbers around `_ZERO`."""


class _Layer(NamedTuple):
    shape: tuple[int, ...]
    frame: Vector
    """Orthonormal rows."""
    sent: Array
    """Marks the values that travel, by direction, channel of the other axis and frequency."""


class Projection:
    """An orthogonal projection whatever the directions are, so that no server can make a site's residual grow."""

    def __init__(self, shapes: Shapes, directions: Directions, random: np.random.PCG64) -> None:
        self._shapes, self._axis = shapes, directions.axis
        self._layers = list(_read(shapes, directions))
        self.counts = [
            int(np.count_nonzero(layer.sent)) if layer else math.prod(shape) * (self._axis == OUTPUTS)
            for shape, layer in zip(shapes, self._layers, strict=True)
        ]
        signs = 1 - 2 * (random.random_raw(sum(self.counts)) % 2).astype(np.float32)
        self._signs = list(split(signs, [(count,) for count in self.counts]))

    def take(self, delta: Vector) -> Vector:
        taken = []
        for tensor, layer, signs in zip(split(delta, self._shapes), self._layers, self._signs, strict=True):
            if layer and signs.size:
                along = layer.frame @ _unfolded(tensor, layer.shape, self._axis)
                tensor = to_frequencies(along, kernel_of(layer.shape)).reshape(layer.sent.shape)[layer.sent]
            taken.append(_mixed(tensor * signs) if signs.size else signs)
        return np.concatenate(taken)

    def put(self, values: Vector) -> Vector:
        delta, taken = np.zeros(size_of(self._shapes), np.float32), split(values, [(n,) for n in self.counts])
        for tensor, own, layer, signs in zip(split(delta, self._shapes), taken, self._layers, self._signs, strict=True):
            if layer and signs.size:
                along = np.zeros(layer.sent.shape, np.float32)
                along[layer.sent] = _mixed(own) * signs
                along = (to_taps(along, kernel_of(layer.shape)) / 2**BASIS_BITS).astype(np.float32)
                folded = tensor.reshape(_sides(layer.shape)).swapaxes(0, self._axis)
                folded[:] = np.tensordot(layer.frame.T, along, 1)
            elif signs.size:
                tensor[:] = _mixed(own) * signs
        return delta


def find_directions(seen: Vector, shapes: Shapes, axis: Axis, values: int, random: np.random.Generator) -> Directions:
    """Those along which `seen` is strongest, for one of the two sums of a round that sends so many `values`."""
    whole = size_of([shape for shape in shapes if _is_whole(shape)])
    allowed = max(values - whole, values // 2) // 2
    share = allowed / max(size_of(shapes) - whole, 1)
    places = [place for place, shape in enumerate(shapes) if not _is_whole(shape)]
    tensors, frames, worths = list(split(seen, shapes)), [], []
    for place in places:
        matrix = _unfolded(tensors[place], shapes[place], axis)
        rank = min(*matrix.shape, max(_USUAL_RANK, math.ceil(_RANK_OVER_SHARE * share * len(matrix))))
        frame, strengths = _strongest(matrix, rank, random)
        # A value's variance about halves where its frequency rises by one.
        falling = 0.5 ** np.sort(_frequencies(shapes[place]))
        worth = np.outer(strengths * len(matrix), falling / falling.mean()) * matrix.size**_SIZE_EXPONENT
        # A layer that sent nothing would never show that it has more to send.
        worth[0, 0] = np.inf
        frames.append(frame)
        worths.append(worth)

    # The directions travel down, and may have as many values as travel up.
    lengths, widths = ([_sides(shapes[place])[side] for place in places] for side in (axis, 1 - axis))
    gains = [worth[:, 0] * width / length for worth, width, length in zip(worths, widths, lengths, strict=True)]
    worths = [worth[kept] for worth, kept in zip(worths, _best(gains, lengths, allowed), strict=True)]
    ranks, depths, levels = [0] * len(shapes), [np.empty(0)], [np.empty(0)]
    for place, frame, sent in zip(places, frames, _best(worths, widths, allowed), strict=True):
        ranks[place] = rank = int(sent.any(axis=1).sum())
        depths.append(sent[:rank].sum(axis=1))
        levels.append(np.rint(frame[:rank] * max(_LEVELS_PER_DEVIATION * frame.shape[1] ** 0.5, _LEAST_LENGTH)))
    symbols = (np.concatenate(levels, axis=None).clip(-_ZERO, _ZERO) + _ZERO).astype(np.uint8)
    return Directions(axis, tuple(ranks), np.concatenate(depths).astype(np.uint8).tobytes(), encode_symbols(symbols))


def _best(worths: Sequence[Array], costs: Sequence[int], allowed: int) -> list[Array]:
    """Marks the worthiest items of all tensors that fit together. A tensor's items each have its cost."""
    order = np.argsort(-np.concatenate([np.empty(0), *worths], axis=None), kind="stable")
    fits = np.empty(order.size, bool)
    fits[order] = np.repeat(costs, np.array([one.size for one in worths], int))[order].cumsum() <= allowed
    shapes = [one.shape for one in worths]
    return [own.reshape(shape) for own, shape in zip(split(fits, shapes), shapes, strict=True)]


def _read(shapes: Shapes, directions: Directions) -> Iterator[_Layer | None]:
    """None stands for a tensor that travels whole."""
    axis, ranks = directions.axis, directions.ranks
    lengths = [0 if _is_whole(shape) else _sides(shape)[axis] for shape in shapes]
    require(len(ranks) == len(shapes) and all(rank <= length for rank, length in zip(ranks, lengths, strict=True)))
    sizes = list(zip(ranks, lengths, strict=True))
    depths = split(read_array(directions.depths, "u1", sum(ranks)), [(rank,) for rank in ranks])
    levels = split(decode_symbols(directions.levels, size_of(sizes)).astype(float) - _ZERO, sizes)
    for shape, size, depth, rows in zip(shapes, sizes, depths, levels, strict=True):
        if _is_whole(shape):
            yield None
            continue
        # With its signs fixed, the factorisation differs between machines only by rounding.
        frame, triangle = np.linalg.qr(rows.reshape(size).T)
        frame = (frame * np.where(triangle.diagonal() < 0, -1, 1)).T.astype(np.float32)
        sent = np.argsort(np.argsort(_frequencies(shape), kind="stable")) < depth[:, None, None]
        yield _Layer(shape, frame, np.broadcast_to(sent, (len(frame), _sides(shape)[1 - axis], taps_of(shape))))


def _is_whole(shape: tuple[int, ...]) -> bool:
    return len(shape) < 2 or math.prod(shape) <= _WHOLE_UP_TO


def _sides(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Outputs, inputs and taps."""
    return shape[0], math.prod(shape[1:]) // taps_of(shape), taps_of(shape)


def _unfolded(tensor: Vector, shape: tuple[int, ...], axis: Axis) -> Vector:
    """A row for each channel of that axis."""
    return tensor.reshape(_sides(shape)).swapaxes(0, axis).reshape(_sides(shape)[axis], -1)


def _frequencies(shape: tuple[int, ...]) -> Array:
    return np.indices(kernel_of(shape) or (1,)).sum(axis=0).ravel()


def _mixed(values: Array) -> Vector:
    """Hartley's transform, which is its own inverse.

    After random signs it makes a tensor's values alike and nearly Gaussian, so that one range and few bits suit all.
    """
    spectrum = np.fft.fft(values, norm="ortho")
    return (spectrum.real - spectrum.imag).astype(np.float32)


def _strongest(matrix: Vector, rank: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The leading left singular vectors as rows, by subspace iteration, and the share that each holds."""
    matrix = matrix / (np.abs(matrix).max() or 1)
    frame = random.standard_normal((len(matrix), min(rank + 8, len(matrix))), np.float32)
    for _ in range(2):
        frame = np.linalg.qr(matrix @ (matrix.T @ frame) if matrix.any() else frame)[0]
    within = frame.T @ matrix
    energies, turns = np.linalg.eigh((within @ within.T).astype(float))
    energies = energies[::-1][:rank].clip(0)
    energies = energies / (energies.sum() or 1) + _LEAST_STRENGTH / rank
    return (frame @ turns).T[::-1][:rank], energies / energies.sum()
