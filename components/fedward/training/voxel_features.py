"""The fixed features of each voxel, on which the probe for segmentation is fitted.

Each comes from one image alone, and has about unit size by construction, so none of them costs privacy budget.
Noise harms a fit less along small features, so those that seldom matter are scaled down.
Images are batches with their channels first. The filters are matrices, which every export format can hold.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from fedward.wire.update import Array

_MINOR, _FINE = 0.6, 0.85
_SURE = 4.0
"""The logit to which a region's likeliest place is raised, so that a later stage sees even a faint guess."""
GUESS_SCALE, GUESS_OFFSET = 3.0, 0.5
"""The first feature of each region's context is the earlier logit, so scaled and shifted."""


class ImageFeatures:
    """`local` describes what lies at a voxel and right beside it, and `wide` where in the image that is."""

    def __init__(self, images: Tensor) -> None:
        self.images, self._axes = images, _space(images)
        self._standard = _centred(images)
        self._blurs = {sigma: _blurred(self._standard, sigma) for sigma in (1, 2, 4, 8)}
        self._tissue = self._by_tissue()

    def local(self) -> list[Tensor]:
        tissue, blurs, smooth = self._tissue, self._blurs, _blurred(self._tissue, 1)
        grey = self._standard.mean(1, keepdim=True)
        shades = torch.cat([torch.exp(-2 * (grey - level).square()) for level in (-1, 0, 1)], dim=1)
        texture = [
            _centred((_blurred((tissue - smooth).square(), 1.5) + 1e-4).sqrt()),
            *(_scaled(kind(tissue.mean(1, keepdim=True), axis, 1)) for kind in _EDGES for axis in self._axes),
            *self._edges(1),
        ]
        bands = [_scaled(blurs[sigma] - blurs[2 * sigma]) for sigma in (1, 2, 4)]
        place = _coordinates(self.images)
        return [
            *(self._standard.clamp(-4, 4), tissue, smooth, *bands, place, 0.85 * (math.pi * place).cos()),
            *(_MINOR * _centred(one) for one in (shades, _blurred(shades, 1))),
            *(_FINE * one for one in texture),
        ]

    def wide(self) -> list[Tensor]:
        smooth, place = self._blurs[2], _coordinates(self.images)
        # Left and right are a volume's first axis, and a picture's last.
        mirrored = smooth.flip(2 if len(self._axes) == 3 else 3)
        products = torch.cat(
            [place[:, axis : axis + 1] * place[:, axis + 1 :] for axis in range(place.shape[1] - 1)], 1
        )
        return [
            _scaled(smooth - mirrored),
            3 * _over_greatest(smooth.relu()) ** 4,
            *(_MINOR * one for sigma in (2, 4) for one in self._edges(sigma)),
            *(2.4 * place, 2 * (math.pi * place).cos(), 2 * (math.pi * place).sin(), 4.5 * products),
        ]

    def context(self, logits: Tensor) -> list[Tensor]:
        """Describes each voxel by an earlier stage's guess: how near it lies to each region, and how alike it looks."""
        axes = self._axes
        peak = _blurred(logits.clamp(-12, 6), 1).amax(axes, keepdim=True)
        raised = (logits + (_SURE - peak).relu()).clamp(-6, 6)
        guess = raised.sigmoid()
        smooth, near, around = _blurred(guess, 1), *(_over_greatest(_blurred(guess, sigma)) for sigma in (2, 4))
        # These weights pick out the region's main part. The new axis is that of the images' channels.
        core = (near**4 * guess)[:, :, None]
        core, space = core / (core.mean(_space(core, 3), keepdim=True) + 1e-9), _space(core, 3)
        apart = self._standard[:, None] - (core * self._standard[:, None]).mean(space, keepdim=True)
        apart = apart * ((core * apart.square()).mean(space, keepdim=True) + 0.02).rsqrt()
        alike = torch.exp(-apart.square().mean(2) / 4)
        place = _coordinates(self.images)[:, None]
        from_centre = (2 * (place - (core * place).mean(space, keepdim=True))).tanh().flatten(1, 2)
        planes = (guess.mean([other for other in axes if other != axis], keepdim=True) for axis in axes)
        outline = [
            *(kind(smooth, axis, 2) for kind in _EDGES for axis in axes),
            *(_slope(near, axis, 4) for axis in axes),
            *(_over_greatest(one).expand_as(guess) - 0.6 for one in planes),
            from_centre,
        ]
        # Differences and offsets leave these uncorrelated and near zero at a region's edge, which speeds the fit.
        rings = [4 * (inner - outer) for inner, outer in itertools.pairwise((guess, smooth, near, around.square()))]
        return [
            raised / GUESS_SCALE + GUESS_OFFSET,
            *(*rings, 2 * around.square() - 0.7, (peak / _SURE).tanh().expand_as(guess) - 0.8),
            *(2 * alike - 0.8, 3 * _over_greatest(_blurred(alike * around, 1)) - 0.8),
            2 * (apart / 3).tanh().flatten(1, 2),
            *(2 * _FINE * one for one in outline),
        ]

    def _by_tissue(self) -> Tensor:
        """Scales by the body's usual tissue. Air and bone would otherwise leave soft tissue no contrast."""
        images = self._standard
        body = (4 * (images.mean(1, keepdim=True) + 0.3)).sigmoid()
        deep = _over_greatest(_blurred(body, 4)) ** 8 * body
        usual = deep / (1 + (_centred(images, deep) / 2) ** 4)
        return 2 * (_centred(images, usual) / 3).tanh()

    def _edges(self, sigma: int) -> list[Tensor]:
        grey = self._blurs[sigma].mean(1, keepdim=True)
        return [_scaled(kind(grey, axis, 2 * sigma)) for kind in _EDGES for axis in self._axes]


def count_features(dimensions: int, channels: int, regions: int, first: bool) -> int:
    """Counts the inputs of the first stage, or of a later one."""
    local = 7 * channels + 6 + 6 * dimensions
    if first:
        return local + 2 * channels + 7 * dimensions + math.comb(dimensions, 2)
    return local + regions * (8 + channels + 5 * dimensions)


def _space(maps: Tensor, first: int = 2) -> list[int]:
    return list(range(first, maps.ndim))


def _scaled(maps: Tensor) -> Tensor:
    return maps * (maps.square().mean(_space(maps), keepdim=True) + 1e-4).rsqrt()


def _centred(maps: Tensor, weights: Tensor | None = None) -> Tensor:
    axes = _space(maps)
    if weights is None:
        return _scaled(maps - maps.mean(axes, keepdim=True))
    weights = weights / (weights.mean(axes, keepdim=True) + 1e-9)
    apart = maps - (weights * maps).mean(axes, keepdim=True)
    return apart * ((weights * apart.square()).mean(axes, keepdim=True) + 1e-4).rsqrt()


def _over_greatest(maps: Tensor) -> Tensor:
    return maps / (maps.amax(_space(maps), keepdim=True) + 1e-3)


def _coordinates(images: Tensor) -> Tensor:
    """Returns a channel for each axis, which runs from −1 to 1 along it."""
    lines = (np.linspace(-1, 1, int(side), dtype=np.float32) for side in images.shape[2:])
    return torch.zeros_like(images[:, :1]) + _beside(np.stack(np.meshgrid(*lines, indexing="ij")), images)


def _blurred(maps: Tensor, sigma: float) -> Tensor:
    for axis in _space(maps):
        maps = _filtered(maps, axis, _gaussian(int(maps.shape[axis]), sigma))
    return maps


def _slope(maps: Tensor, axis: int, reach: int) -> Tensor:
    side = int(maps.shape[axis])
    return _filtered(maps, axis, _shift(side, reach) - _shift(side, -reach))


def _curvature(maps: Tensor, axis: int, reach: int) -> Tensor:
    side = int(maps.shape[axis])
    return _filtered(maps, axis, _shift(side, reach) + _shift(side, -reach) - 2 * _shift(side, 0))


_EDGES = _slope, _curvature


def _filtered(maps: Tensor, axis: int, matrix: Array) -> Tensor:
    """Each row of the matrix gives one new position along the axis."""
    if axis == maps.ndim - 1:
        return maps @ _beside(matrix, maps).T
    return (_beside(matrix, maps) @ maps.flatten(axis + 1)).reshape_as(maps)


def _gaussian(side: int, sigma: float) -> Array:
    apart = np.subtract.outer(np.arange(side), np.arange(side)) / sigma
    # Weights that are nearly zero would make the processor's arithmetic very slow.
    weights = np.exp(-(apart**2) / 2) * (np.abs(apart) <= 5)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _shift(side: int, by: int) -> Array:
    return np.eye(side, dtype=np.float32)[(np.arange(side) + by).clip(0, side - 1)]


def _beside(constant: Array, maps: Tensor) -> Tensor:
    """Unlike `to`, this follows the input's device in a traced network too."""
    return torch.from_numpy(constant).type_as(maps)
