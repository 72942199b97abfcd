"""The segments of a DICOM-SEG and the contours of an RTSTRUCT, drawn on an image's grid.

Both are placed by position alone, since anonymising often changes the UIDs that they cite.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from fedward.data.cases import FileError, Structure
from fedward.data.formats import dicom
from fedward.data.formats.files import reading
from fedward.data.formats.grids import LPS_TO_RAS, Grid
from fedward.data.limits import MAX_VOXELS
from fedward.data.names import fold

_KIND = "a DICOM-SEG or an RTSTRUCT"
_OTHER_SERIES = "Check that it was drawn on this series, or resample it to a NIfTI mask on the image's grid"
# In voxels.
_TOLERANCE = 0.25
_EDGE = 0.01
_UID = re.compile(r"\d+(\.\d+){4}")


def list_structures(path: Path) -> list[Structure]:
    file = dicom.open_dicom(path)
    with reading(path, _KIND):
        patient = [str(file.get("PatientID") or ""), *re.split(r"[\^ =]", str(file.get("PatientName") or ""))]
        words = [fold(word) for word in patient if len(word) > 2]
        return [
            Structure(path, name, names_patient=bool(_UID.search(name)) or any(word in fold(name) for word in words))
            for name in _numbers(file)
        ]


def draw_structures(path: Path, names: Collection[str], grid: Grid) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """One at a time, each (X, Y, Z)."""
    file = dicom.open_dicom(path)
    with reading(path, _KIND, dicom.DECODE):
        to_voxels = np.linalg.inv(grid.affine) @ LPS_TO_RAS
        draw = _draw_segments if file.Modality == "SEG" else _draw_contours
        for name, numbers in _numbers(file).items():
            if name in names:
                inside = np.zeros(grid.shape, bool, order="F")
                for number in numbers:
                    draw(path, file, number, to_voxels, inside)
                yield name, inside


def _numbers(file: pydicom.Dataset) -> dict[str, list[int]]:
    """The segments or ROIs of each name. An ROI of points or lines, or with nothing drawn, is no structure."""
    if file.Modality == "SEG":
        named = [(one.get("SegmentLabel"), one.SegmentNumber) for one in file.SegmentSequence if one.SegmentNumber]
    else:
        rois = file.StructureSetROISequence
        named = [(roi.get("ROIName"), roi.ROINumber) for roi in rois if next(_contours(file, roi.ROINumber), None)]
    numbers = defaultdict(list)
    for name, number in named:
        numbers[str(name or "").strip()[:100] or f"structure {number}"].append(int(number))
    return numbers


def _draw_segments(
    path: Path, file: pydicom.Dataset, number: int, to_voxels: NDArray[np.float64], inside: NDArray[np.bool_]
) -> None:
    """Frames may be cropped, turned, in any order, or left out where they are empty."""
    count, kind = dicom.count_frames(file), file.get("SegmentationType")
    if count * file.Rows * file.Columns * file.BitsAllocated > 8 * MAX_VOXELS:
        raise FileError(path, f"has frames of more than the limit of {MAX_VOXELS:,} bytes", "Export fewer segments")
    is_map = kind == "LABELMAP"
    frames = [n for n in range(count) if is_map or dicom.frame_value(file, n, "ReferencedSegmentNumber") == number]
    least = file.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 1
    for frame, stored in zip(frames, dicom.stored_frames(path, file, frames), strict=False):
        rows, columns = np.nonzero(stored == number if is_map else stored >= least)
        if not len(rows):
            continue
        plane = dicom.plane_of(path, file, frame)
        origin, steps = (to_voxels @ [*plane.origin, 1])[:3], plane.steps @ to_voxels[:3, :3].T
        exact = origin[:, None] + steps.T @ np.array([columns, rows])
        voxels = np.rint(exact).astype(np.intp)
        is_same_size = np.allclose(np.abs(steps).sum(axis=1), 1, atol=0.02)
        if not is_same_size or np.abs(exact - voxels).max() > _TOLERANCE:
            raise FileError(path, "has frames whose pixels do not lie on the image's voxels", _OTHER_SERIES)
        if voxels.min() < 0 or (voxels.max(axis=1) >= inside.shape).any():
            raise FileError(path, "marks voxels outside the image", _OTHER_SERIES)
        inside[tuple(voxels)] = True


def _contours(file: pydicom.Dataset, number: int) -> Iterator[pydicom.Dataset]:
    for roi in file.get("ROIContourSequence") or ():
        if roi.ReferencedROINumber == number:
            yield from (one for one in roi.get("ContourSequence") or () if "CLOSED" in one.ContourGeometricType)


def _draw_contours(
    path: Path, file: pydicom.Dataset, number: int, to_voxels: NDArray[np.float64], inside: NDArray[np.bool_]
) -> None:
    outlines = [
        np.array(contour.ContourData, float).reshape(-1, 3) @ to_voxels[:3, :3].T + to_voxels[:3, 3]
        for contour in _contours(file, number)
    ]
    # The slices' axis, which need not be the last in a converted image.
    axis = 2 - int(np.max([np.ptp(outline, axis=0) for outline in outlines], axis=0)[::-1].argmin())
    slices = np.moveaxis(inside, axis, 0)
    polygons = defaultdict(list)
    for outline in outlines:
        level = round(float(outline[:, axis].mean()))
        if np.abs(outline[:, axis] - level).max() > _TOLERANCE or not 0 <= level < len(slices):
            raise FileError(path, "has contours that lie on no slice of the image", _OTHER_SERIES)
        polygon = np.delete(outline, axis, axis=1)
        if (polygon.max(axis=0) < -1).any() or (polygon.min(axis=0) > slices.shape[1:]).any():
            raise FileError(path, "has contours that lie outside the image", _OTHER_SERIES)
        polygons[level].append(polygon)
    for level, own in polygons.items():
        corners = np.concatenate(own)
        low = np.floor(corners.min(axis=0)).clip(0).astype(int)
        high = np.ceil(corners.max(axis=0)).astype(int) + 1
        box = slices[level, low[0] : high[0], low[1] : high[1]]
        # Some tools draw through the centres of the outermost voxels, so a centre on the line counts as inside.
        shifts = product((-_EDGE, _EDGE), repeat=2)
        box |= np.any([_filled([polygon - low + shift for polygon in own], box.shape) for shift in shifts], axis=0)


def _filled(polygons: list[NDArray[np.float64]], shape: tuple[int, ...]) -> NDArray[Any]:
    """The pixels whose centres lie inside an odd number of the polygons, so that an inner contour is a hole.

    Pillow rounds the corners to whole pixels, and matplotlib tests each pixel against each edge.
    """
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    lines = np.arange(shape[0])[:, None]
    line, edge = np.nonzero((starts[:, 0] <= lines) != (ends[:, 0] <= lines))
    start, along = starts[edge], ends[edge] - starts[edge]
    crossings = start[:, 1] + (line - start[:, 0]) / along[:, 0] * along[:, 1]
    switches = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(switches, (line, np.ceil(crossings).clip(0, shape[1]).astype(np.intp)), True)
    return np.logical_xor.accumulate(switches, axis=1)[:, :-1]
