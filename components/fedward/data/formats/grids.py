"""Voxels with their place in the world."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.data.cases import FileError, Problem
from fedward.data.limits import MAX_VOXELS

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Headers round positions, in single precision or as decimal text, by far less than this share of a voxel.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Grid:
    path: Path
    voxels: NDArray[Any]
    """(X, Y, Z, channels)."""
    affine: NDArray[np.float64]
    """From voxel indices to RAS+ millimetres."""
    warnings: tuple[Problem, ...] = ()

    def __post_init__(self) -> None:
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise FileError(self.path, "has an affine that places no volume in space", "Export it again")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.voxels.shape[:3]

    @property
    def spacing(self) -> NDArray[np.float64]:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def laid_on(self, reference: "Grid") -> "Grid":
        """These voxels in the axis order of `reference`, or an error if the two do not cover the same points."""
        turned = self._turned_like(reference.affine)
        if turned.shape == reference.shape:
            distance = min(turned._distance(affine) for affine in reference._as_saved())
            if distance <= _TOLERANCE * reference.spacing.min():
                return replace(turned, affine=reference.affine)
        if self.shape != reference.shape:
            ours, theirs = f"the shape {by(self.shape)}", by(reference.shape)
        elif not np.allclose(self.spacing, reference.spacing, rtol=1e-3):
            ours, theirs = f"an affine with the spacing {by(self.spacing)} mm", f"{by(reference.spacing)} mm"
        else:
            ours = "an affine"
            theirs = f"another origin or orientation, up to {self._distance(reference.affine):.3g} mm away"
        message = f"has {ours}, but {reference.path} has {theirs}"
        raise FileError(self.path, message, "Register or resample the case's files to one grid")

    def _turned_like(self, other: NDArray[np.float64]) -> "Grid":
        from nibabel import orientations

        turn = orientations.io_orientation(np.linalg.inv(other) @ self.affine)
        affine = self.affine @ orientations.inv_ornt_aff(turn, self.shape)
        return replace(self, voxels=orientations.apply_orientation(self.voxels, turn), affine=affine)

    def _as_saved(self) -> Iterator[NDArray[np.float64]]:
        """The affine, and what ITK's tools make of it: they stack a tilted gantry's slices straight."""
        yield self.affine
        normal, step = np.cross(self.affine[:3, 0], self.affine[:3, 1]), self.affine[:3, 2]
        along = normal * (normal @ step) / (normal @ normal)
        for third in (along, along * np.linalg.norm(step) / np.linalg.norm(along)):
            straight = self.affine.copy()
            straight[:3, 2] = third
            yield straight

    def _distance(self, affine: NDArray[np.float64]) -> float:
        return farthest_apart(self.affine, affine, self.shape)


def farthest_apart(first: NDArray[np.float64], second: NDArray[np.float64], shape: Sequence[int]) -> float:
    """The greatest distance between the places that two affines give a voxel."""
    corners = np.array(list(itertools.product(*((0, side - 1) for side in shape), (1,))))
    return float(np.linalg.norm(corners @ (first - second).T, axis=1).max())


def by(sides: Sequence[float] | NDArray[Any]) -> str:
    return "×".join(f"{side:.5g}" for side in sides)


def require_voxels_within_limit(path: Path, shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_VOXELS:
        message = f"has {by(shape)} voxels, above the limit of {MAX_VOXELS:,} for a case"
        raise FileError(path, message, "Crop or resample it")
