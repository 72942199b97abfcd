"""An .npz file as MedMNIST has it: `train_images`, `train_labels`, and the same for `val` and `test`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedward.data.cases import Case, Dataset, FileError
from fedward.data.formats.archives import Header, read_headers, read_rows
from fedward.data.formats.files import reading
from fedward.data.limits import MAX_CASES, MAX_CELLS, require_pixels_within_limit
from fedward.data.names import fold, part_named, renamed, some
from fedward.data.source import Source
from fedward.study import Study


def read_medmnist(path: Path, source: Source, study: Study | None) -> Dataset:
    headers = read_headers(path)
    pictures = _count_pictures(path, headers)
    labels = {prefix: _read_labels(path, f"{prefix}labels", headers, count) for prefix, count in pictures.items()}
    found = {label for column in labels.values() for label in column}
    declared = _declared_classes(path.with_name("classes.txt"), found)
    names = dict(enumerate(declared or _study_classes(found, source, study)))
    cases = []
    for prefix, column in labels.items():
        for row, label in enumerate(column):
            cases.append(_case(path, prefix, row, names.get(label, str(label)) if isinstance(label, int) else label))
    return Dataset(tuple(cases), classes=tuple(declared), layout="MedMNIST")


def read_unlabelled_medmnist(path: Path) -> Dataset:
    pictures = _count_pictures(path, read_headers(path))
    return Dataset(tuple(_case(path, prefix, row, None) for prefix, count in pictures.items() for row in range(count)))


def _case(path: Path, prefix: str, row: int, label: str | None) -> Case:
    name = f"{prefix}images/{row:07}"
    return Case(name, name, (path,), label, part=part_named(prefix[:-1]), index=(row,), array=f"{prefix}images")


def _count_pictures(path: Path, headers: dict[str, Header]) -> dict[str, int]:
    """By the prefix of each array of pictures."""
    prefixes = [prefix for prefix in ("train_", "val_", "test_", "") if f"{prefix}images" in headers]
    if not prefixes:
        message = f"has no array train_images or images; it has {some(list(headers)) or 'none'}"
        raise FileError(path, message, "Save train_images and train_labels, as MedMNIST does")
    for prefix in prefixes:
        _require_pictures(path, f"{prefix}images", headers[f"{prefix}images"])
    return {prefix: headers[f"{prefix}images"].shape[0] for prefix in prefixes}


def _require_pictures(path: Path, array: str, header: Header) -> None:
    shape = header.shape
    if not (len(shape) == 3 or (len(shape) == 4 and (shape[3] <= 4 or shape[1] in (1, 3)))):
        message = f"{array} has the shape {shape}, which is not a stack of 2D pictures"
        raise FileError(path, message, "Save it as (N, height, width) or (N, height, width, 3)")
    if header.dtype.kind not in "buif":
        raise FileError(path, f"{array} holds {header.dtype} values", "Save it as an array of numbers")
    require_pixels_within_limit(path, *sorted(shape[1:])[-2:])
    if shape[0] > MAX_CASES:
        raise FileError(path, f"{array} has {shape[0]:,} rows, above the limit of {MAX_CASES:,}", "Save fewer in it")


def _read_labels(path: Path, array: str, headers: dict[str, Header], pictures: int) -> Sequence[int | str]:
    header = headers.get(array)
    if not header or header.shape[:1] != (pictures,) or len(header.shape) > 2 or header.bytes > 8 * MAX_CELLS:
        found = f"has the shape {header.shape}" if header else "is missing"
        raise FileError(path, f"{array} {found}, for {pictures:,} pictures", "Save one label for each picture")
    if not pictures:
        return []
    values = read_rows(path, array, slice(None)).reshape(pictures, -1)
    if values.dtype.kind == "U" and values.shape[1] == 1:
        return [label.strip() for label in values[:, 0].tolist()]
    if values.dtype.kind not in "buif" or not (np.isfinite(values) & (values >= 0) & (values == values // 1)).all():
        raise FileError(path, f"{array} holds values that are not class numbers", "Number the classes from 0")
    if values.shape[1] == 1:
        return [int(label) for label in values[:, 0].tolist()]
    if (values.sum(axis=1) != 1).any():
        raise FileError(path, f"{array} gives a picture several classes, or none", "Give each exactly one class")
    return values.argmax(axis=1).tolist()


def _declared_classes(path: Path, labels: set[int | str]) -> list[str]:
    if not path.is_file():
        return []
    with reading(path, "UTF-8 text", "Save it as UTF-8"):
        names = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if len(set(map(fold, names))) < len(names):
        raise FileError(path, "names a class twice", "Write each class once, on a line of its own")
    if beyond := sorted(label for label in labels if isinstance(label, int) and label >= len(names)):
        message = f"names {len(names)} classes, and the labels go up to {beyond[-1]}"
        raise FileError(path, message, "Write one name on each line, starting with that of label 0")
    return names


def _study_classes(labels: set[int | str], source: Source, study: Study | None) -> list[str]:
    """Bare numbers count along the study's classes, unless those are numbers too or the site renames them."""
    classes = (study and study.classes) or []
    is_renamed = any(renamed(str(label), source.rename) != str(label) for label in labels)
    return [] if is_renamed or all(name.isdecimal() for name in classes) else classes
