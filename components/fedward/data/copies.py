"""Cases whose images are copies of one another, found without decoding them. A split keeps them together."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import TypeVar

from fedward.data.cases import Case, FileError
from fedward.data.formats.files import entries, is_dicom, is_picture, reading
from fedward.data.formats.pictures import read_pixels
from fedward.data.patients import joined

_SAMPLE_BYTES = 256

Key = TypeVar("Key")


def with_copies_joined(cases: Sequence[Case]) -> list[Case]:
    """Where a part is still to be drawn, the patients who share an image count as one."""
    if {"validation", "test"} <= {case.part for case in cases}:
        return list(cases)
    free = [case for case in cases if case.images and case.part in (None, "train")]
    # Each key costs more than the last, and is asked only of the cases that still have a twin.
    groups = [
        copies
        for size, same_size in _alike(free, _size).items()
        for similar in _alike(same_size, partial(_sample, size=size)).values()
        for copies in _alike(similar, _content).values()
    ]
    return joined(cases, (group for group in groups if not _is_blank(group[0])))


def _alike(cases: Sequence[Case], key: Callable[[Case], Key]) -> dict[Key, list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        try:
            groups[key(case)].append(case)
        except (OSError, FileError):
            continue  # The check, or training, reports it.
    return {own: group for own, group in groups.items() if len({case.patient for case in group}) > 1}


def _size(case: Case) -> int | None:
    """None for a folder, a row of an array, and a DICOM file, whose size depends on its header too."""
    status = case.images[0].stat()
    return None if case.array or not S_ISREG(status.st_mode) or is_dicom(case.images[0]) else status.st_size


def _sample(case: Case, size: int | None) -> Hashable:
    path = case.images[0]
    if size is not None:
        with path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), _SAMPLE_BYTES, size // 2)
    if case.array:
        return hashlib.sha256(case.array.read(case.index[0]).tobytes()).digest()
    return sum(is_dicom(Path(entry)) for entry in entries(path)) if path.is_dir() else _pixel_digest(path)


def _content(case: Case) -> Hashable:
    path = case.images[0]
    if case.array or is_dicom(path):
        return None  # The sample was all of it.
    if path.is_dir():
        from fedward.data.formats.dicom_series import find_series

        frames = find_series(path).frames
        return tuple(_pixel_digest(frames[len(frames) * quarter // 4].path) for quarter in (1, 2, 3))
    # A MetaImage or NRRD header can keep its voxels in another file.
    if path.suffix.lower() in (".mhd", ".nhdr"):
        return path
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _pixel_digest(path: Path) -> bytes:
    from fedward.data.formats.dicom import open_dicom

    with reading(path, "DICOM"):
        return hashlib.sha256(open_dicom(path).PixelData).digest()


def _is_blank(case: Case) -> bool:
    """Many patients have a black slice, and it tells nothing of any of them."""
    try:
        pixels = read_pixels(case) if case.array or is_picture(case.images[0]) else None
    except FileError:
        return False
    return pixels is not None and pixels.min() == pixels.max()
