"""2D images at the depth at which they were saved."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from fedward.data.cases import Case, FileError, file_of
from fedward.data.formats.archives import read_rows
from fedward.data.formats.files import is_dicom, is_nifti, reading, require_file
from fedward.data.limits import MAX_PIXELS, require_pixels_within_limit

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_PLANES = 258, 262, 284
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}

# Pillow's warnings name no file. A picture that is too large or cannot be decoded gets a message that does.
warnings.filterwarnings("ignore", module="PIL")


def read_picture(case: Case) -> NDArray[np.float32]:
    """(1 or 3, height, width), from 0 for black to 1 for the brightest value that the file can hold."""
    return to_unit_range(read_pixels(case))


def read_mask_picture(case: Case) -> NDArray[Any]:
    """(height, width)."""
    assert case.mask
    return _read_file(case.mask)


def read_pixels(case: Case) -> NDArray[Any]:
    """(1 or 3, height, width), in the file's own type of number."""
    path = case.images[0]
    pixels = read_rows(path, case.array, case.index[0]) if case.array else _read_file(path)
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif pixels.shape[2] <= 4:
        pixels = pixels.transpose(2, 0, 1)
    if not pixels.size:
        raise FileError(file_of(case), "has no pixels", "Export it again, or remove it")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise FileError(file_of(case), "has pixels that are NaN or infinite", "Replace them, or remove it")
    return pixels[: 3 if len(pixels) >= 3 else 1]


def to_unit_range(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Unsigned 8 and 16 bits have a range of their own. Other numbers are stretched, unless they lie in [0, 1]."""
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        return pixels.astype(np.float32, order="C") / np.float32(256**pixels.dtype.itemsize - 1)
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 0 and high <= 1:
        return pixels.astype(np.float32, order="C")
    return ((pixels.astype(np.float64) - low) / (high - low or 1)).astype(np.float32, order="C")


def _read_file(path: Path) -> NDArray[Any]:
    if is_nifti(path.name) or os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        raise FileError(path, "is a volume or a folder, and classification takes 2D pictures", "List single pictures")
    require_file(path)
    if is_dicom(path):
        from fedward.data.formats.dicom import read_dicom_picture

        return read_dicom_picture(path)
    with reading(path, "a picture"):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                return _decode(path, image)
        except Image.UnidentifiedImageError:
            message = "cannot be read: it is empty, damaged or not a picture"
            raise FileError(path, message, "Export it again as PNG, JPEG, TIFF or DICOM, or remove it") from None
        except Image.DecompressionBombError:
            raise FileError(path, f"has more than the limit of {MAX_PIXELS:,} pixels", "Reduce or tile it") from None


def _decode(path: Path, image: ImageFile.ImageFile) -> NDArray[Any]:
    require_pixels_within_limit(path, *image.size)
    tags = getattr(image, "tag_v2", {})
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        raise FileError(path, "is a TIFF of several pages", "Save the page to use as a file of its own")
    bits = max(tags.get(_TIFF_BITS, (16 if image.format == "PNG" and ";16" in _raw_mode(image.tile[0]) else 8,)))
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        pixels = _upright(image)
        if bits == 12:
            return pixels / np.float32(4095)
        # Pillow turns white-is-zero round only up to 8 bits.
        return ~pixels if tags.get(_TIFF_PHOTOMETRIC) == 0 and pixels.dtype.kind == "u" else pixels
    if bits > 8:
        low = _low_bytes(path)
        return _upright(image).astype(np.uint16) << 8 | low
    if image.mode in ("L", "LA", "RGB", "RGBA"):
        return _upright(image)
    return _upright(image.convert({"1": "L", "P": "RGBA"}.get(image.mode, "RGB")))


def _upright(image: Image.Image) -> NDArray[Any]:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _raw_mode(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]


def _low_bytes(path: Path) -> NDArray[np.uint8]:
    """Pillow keeps the high byte of 16-bit colour. Told that the byte order is the other one, it keeps the low."""
    with Image.open(path, formats=_FORMATS) as image:
        mode = _raw_mode(image.tile[0])
        if getattr(image, "tag_v2", {}).get(_TIFF_PLANES) == 2 or mode[:-1] not in ("RGB;16", "RGBA;16", "RGBX;16"):
            remedy = "Save it as plain grey or RGB, with 16 bits and without transparency or separate planes"
            raise FileError(path, "has 16-bit channels in a form that could be read only with 8", remedy)
        other = mode[:-1] + _OTHER_BYTE[mode[-1]]
        image.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *(tile.args or ())[1:]))
            for tile in image.tile
        ]
        return _upright(image)
