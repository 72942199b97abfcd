"""DICOM: one file as a picture, or a folder of slices as a volume."""

import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import apply_color_lut, apply_modality_lut

from fedward.data.cases import FileError
from fedward.data.formats.files import entries, is_dicom, reading
from fedward.data.formats.grids import Grid, require_voxels_within_limit
from fedward.data.limits import require_pixels_within_limit

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
_CONVERT = "Convert the series to NIfTI"
_DECODE = "Export it again, uncompressed, or remove it"
# As a share of the gap between slices. One missing slice moves its neighbours by a third of a gap or more.
_POSITION_TOLERANCE = 0.1

# pydicom's warnings quote header values, which can name a patient.
warnings.filterwarnings("ignore", module="pydicom")


def read_dicom_picture(path: Path) -> NDArray[Any]:
    """Grey as a viewer shows it, from 0 to 1: rescaled, in its window or else between its extremes, and white high."""
    with reading(path, "DICOM", _DECODE):
        file = pydicom.dcmread(path, defer_size="1 MB")
        pixels = _stored_pixels(path, file)
        if file.PhotometricInterpretation == "PALETTE COLOR":
            return apply_color_lut(pixels, file)
        if pixels.ndim == 3:
            return pixels / np.float32(2**file.BitsStored - 1)
        values = apply_modality_lut(pixels, file).astype(np.float64)
        low, high = _window(file) or (values.min(), values.max())
        grey = np.clip((values - low) / (high - low or 1), 0, 1).astype(np.float32)
        return 1 - grey if file.PhotometricInterpretation == "MONOCHROME1" else grey


def read_dicom_series(folder: Path) -> Grid:
    """Rescaled values, with slices in the order of their positions, whatever their names and numbers."""
    if not folder.is_dir():
        raise FileError(folder, "is one DICOM file, not a volume", "Give the folder of its series, or a NIfTI file")
    headers = {path: _slice_header(path) for path in map(Path, entries(folder)) if is_dicom(path)}
    with reading(folder, "a DICOM series", _CONVERT):
        first = _require_one_series(folder, list(headers.values()))
        shape = (first.Columns, first.Rows, len(headers))
        require_voxels_within_limit(folder, shape)
        along_row, along_column = np.array(first.ImageOrientationPatient, float).reshape(2, 3)
        normal = np.cross(along_row, along_column)
        position = {path: np.array(header.ImagePositionPatient, float) for path, header in headers.items()}
        paths = sorted(position, key=lambda path: position[path] @ normal)
        between_rows, between_columns = map(float, first.PixelSpacing)
        step = _even_step(folder, paths, np.array([position[path] for path in paths]))
        affine = np.eye(4)
        affine[:3] = np.column_stack(
            [along_row * between_columns, along_column * between_rows, step, position[paths[0]]]
        )
        voxels = np.empty((*shape, 1), np.float32, order="F")
    for place, path in enumerate(paths):
        with reading(path, "DICOM", _DECODE):
            file = pydicom.dcmread(path)
            voxels[:, :, place, 0] = apply_modality_lut(_stored_pixels(path, file), file).T
    if first.get("PhotometricInterpretation") == "MONOCHROME1":
        np.subtract(voxels.min() + voxels.max(), voxels, out=voxels)
    return Grid(folder, voxels, _LPS_TO_RAS @ affine)


def is_series(folder: Path) -> bool:
    """Whether the folder's first two DICOM files are slices of one volume."""
    try:
        paths = list(islice(filter(is_dicom, map(Path, entries(folder))), 2))
        _require_one_series(folder, [_slice_header(path) for path in paths])
    except FileError:
        return False
    return True


def _stored_pixels(path: Path, file: pydicom.Dataset) -> NDArray[Any]:
    if "Rows" not in file:
        raise FileError(path, "is a DICOM file without an image", "Remove it")
    require_pixels_within_limit(path, file.Columns, file.Rows)
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise FileError(path, f"has {frames} frames", "Export one frame as a picture, or all as a NIfTI volume")
    return file.pixel_array


def _window(file: pydicom.Dataset) -> tuple[float, float] | None:
    """The ends of the first window, as the standard's linear function has them."""
    if file.get("WindowCenter") is None or file.get("WindowWidth") is None:
        return None
    centre, width = (float(np.ravel(value)[0]) for value in (file.WindowCenter, file.WindowWidth))
    return (centre - width / 2, centre + width / 2 - 1) if width > 1 else None


def _slice_header(path: Path) -> pydicom.Dataset:
    with reading(path, "DICOM"):
        header = pydicom.dcmread(path, specific_tags=[*_GEOMETRY, "SeriesInstanceUID", "PhotometricInterpretation"])
        if absent := [tag for tag in _GEOMETRY if not header.get(tag)]:
            remedy = f"Remove it if it is no slice of the series. Otherwise: {_CONVERT.lower()}"
            raise FileError(path, f"has no {', '.join(absent)}, so it cannot be placed in a volume", remedy)
        return header


def _require_one_series(folder: Path, headers: Sequence[pydicom.Dataset]) -> pydicom.Dataset:
    if len(headers) < 2:
        raise FileError(folder, "holds fewer than two DICOM slices", "Give the folder that directly holds the series")
    if (series := len({header.get("SeriesInstanceUID") for header in headers})) > 1:
        raise FileError(folder, f"holds {series} DICOM series", "Give each series a folder of its own")
    for tag in _GEOMETRY[1:]:
        values = np.array([header.get(tag) for header in headers], float)
        if not np.allclose(values, values[0], rtol=0, atol=1e-3):
            raise FileError(folder, f"has slices that differ in {tag}", "Remove any localiser or stray slice")
    return headers[0]


def _even_step(folder: Path, paths: Sequence[Path], positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """The vector from one slice to the next, which a tilted gantry turns away from the slices' normal."""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = np.median(gaps)
    if gaps.min() <= _POSITION_TOLERANCE * usual:
        place = int(gaps.argmin())
        message = f"has {paths[place].name} and {paths[place + 1].name} at one position"
        raise FileError(folder, message, "Remove the copy, or give each time point or echo a folder of its own")
    step = (positions[-1] - positions[0]) / len(gaps)
    even = positions[0] + np.arange(len(positions))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > _POSITION_TOLERANCE * usual:
        place = int(np.abs(gaps - usual).argmax())
        between = f"{paths[place].name} and {paths[place + 1].name}"
        message = f"has uneven slices: {between} are {gaps[place]:.3g} mm apart, and most are {usual:.3g} mm"
        raise FileError(folder, message, "Restore the missing slices, or resample the series to NIfTI")
    return step
