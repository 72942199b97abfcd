"""A case of volumes: its sequences and any mask, on one grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.data.cases import Case, FileError, Problem, file_of
from fedward.data.formats.archives import read_headers, read_rows
from fedward.data.formats.files import is_dicom, is_nifti
from fedward.data.formats.grids import Grid, require_voxels_within_limit
from fedward.data.formats.masks import mask_values
from fedward.errors import InputError


@dataclass(frozen=True)
class Volume:
    image: NDArray[np.float32]
    """(channels, X, Y, Z)."""
    mask: NDArray[np.integer[Any]]
    """(X, Y, Z)."""
    affine: NDArray[np.float64]
    """From voxel indices to RAS+ millimetres. The axes are those of the first sequence's file."""


@dataclass(frozen=True)
class Reading:
    """As much of a case as could be read, and what is wrong with the rest."""

    images: list[Grid]
    mask: Grid | None
    problems: list[Problem]

    def volume(self) -> Volume:
        if self.problems or not self.mask:
            raise InputError("\n".join(map(str, self.problems)) or "A case without a mask cannot be segmented")
        return Volume(self.image(), np.ascontiguousarray(self.mask.voxels[..., 0]), self.images[0].affine)

    def image(self) -> NDArray[np.float32]:
        """(channels, X, Y, Z), of a reading that has no problem."""
        channels = [grid.voxels[..., channel] for grid in self.images for channel in range(grid.voxels.shape[3])]
        return np.stack(channels, out=np.empty((len(channels), *self.images[0].shape), np.float32), casting="unsafe")


def read_volume(case: Case) -> Volume:
    return read_case(case).volume()


def read_case(case: Case) -> Reading:
    """Read every file of a case, whatever is wrong with the others."""
    images: list[Grid] = []
    problems: list[Problem] = []

    def read(path: Path, interpret: Callable[[Grid, Case], Grid]) -> Grid | None:
        grid = None
        try:
            grid = interpret(_read_row(case) if case.array else _read_grid(path), case)
            return grid.laid_on(images[0]) if images else grid
        except FileError as error:
            problems.append(error.problem)
            return grid

    for path in case.images:
        if grid := read(path, _as_image):
            images.append(grid)
    mask = read(case.mask, _as_mask) if case.mask else None
    return Reading(images, mask, problems)


def count_channels(case: Case) -> int:
    """Of the case's first file, from its header alone."""
    from fedward.data.formats.nifti import nifti_channels

    path = case.images[0]
    if case.array:
        return (*read_headers(path)[case.array].shape, 1)[4]
    return nifti_channels(path) if is_nifti(path.name) else 1


def _read_row(case: Case) -> Grid:
    """A row of an .npz file has no place in the world, so its voxels are 1 mm apart along R, A and S."""
    voxels = read_rows(case.images[0], case.array or "", case.index[0])
    return Grid(Path(file_of(case)), voxels.reshape(*voxels.shape[:3], -1), np.eye(4))


def _read_grid(path: Path) -> Grid:
    if is_nifti(path.name):
        from fedward.data.formats.nifti import read_nifti

        return read_nifti(path)
    if path.is_dir() or is_dicom(path):
        from fedward.data.formats.dicom import read_dicom_series

        return read_dicom_series(path)
    raise FileError(path, "is not a volume", "Give a NIfTI file, or a folder that holds one DICOM series")


def _as_image(grid: Grid, case: Case) -> Grid:
    voxels = grid.voxels
    require_voxels_within_limit(grid.path, (*grid.shape, voxels.shape[3] * len(case.images)))
    if case.index and not case.array:
        if max(case.index) >= voxels.shape[3]:
            message = f"has {voxels.shape[3]} channels, and number {max(case.index) + 1} is needed"
            raise FileError(grid.path, message, "Export it with every sequence that the dataset declares")
        voxels = voxels[..., list(case.index)]
    if voxels.dtype.kind == "f":
        with np.errstate(over="ignore"):
            voxels = voxels.astype(np.float32, copy=False)
        if bad := voxels.size - np.count_nonzero(np.isfinite(voxels)):
            remedy = "Replace them, usually with 0, or remove the case"
            raise FileError(grid.path, f"has NaN or infinite values in {bad:,} of its voxels", remedy)
    return replace(grid, voxels=voxels)


def _as_mask(grid: Grid, case: Case) -> Grid:
    voxels = grid.voxels
    if voxels.shape[3] != 1:
        raise FileError(grid.path, f"is a mask with {voxels.shape[3]} channels", "Save one number for each voxel")
    return replace(grid, voxels=mask_values(grid.path, voxels, case))
