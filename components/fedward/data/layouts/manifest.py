"""A table that names each case's files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedward.data.cases import Case, Dataset, FileError
from fedward.data.formats.files import entries, has_image_suffix, is_dicom, is_volume_file
from fedward.data.formats.tables import Table
from fedward.data.layouts.columns import find_columns
from fedward.data.layouts.label_columns import find_labels, has_labels
from fedward.data.layouts.locator import Locator
from fedward.data.layouts.manifest_rows import Rows, box_columns
from fedward.data.layouts.wanted import wanted_by
from fedward.data.names import fold_heading, fold_sequence, is_sequence, natural_order, some
from fedward.data.source import Role, Source
from fedward.study import Study


def is_manifest(table: Table, source: Source) -> bool:
    """Says whether it lists images with their labels or masks."""
    columns = _columns_present(table, source)
    return _mask_column(table, columns) is not None or (lists_images(table, source) and has_labels(table, columns))


def has_own_labels(table: Table, source: Source) -> bool:
    return has_labels(table, _columns_present(table, source))


def lists_folders(table: Table, source: Source, study: Study | None) -> bool:
    """Says whether its paths are folders with images in them, where a manifest's are the images themselves."""
    columns = _columns_present(table, source)
    if "path" not in columns or _mask_column(table, columns) is not None:
        return False
    root = source.images or table.path.parent
    paths = (root / text.replace("\\", "/") for text in table.values(columns["path"])[:9] if text)
    if not (folder := next(filter(os.path.isdir, paths), None)):
        return False
    if not any(is_dicom(Path(entry)) for entry in entries(folder)):
        return True
    from fedward.data.formats.dicom_series import is_series

    # A study in 2D takes a folder's radiographs. It would be a guess that it means each slice of a volume.
    is_flat = study is not None and study.dimensions == 2 and "image.dimensions" not in study.open_keys
    return is_flat and not is_series(folder)


def lists_images(table: Table, source: Source) -> bool:
    cells = (cell for row in table.rows.values() for cell in row)
    return "path" in _columns_present(table, source) or any(map(is_volume_file, cells))


def _columns_present(table: Table, source: Source) -> dict[Role, int]:
    headings = set(map(fold_heading, table.headings))
    named = {role: heading for role, heading in source.columns.items() if fold_heading(heading) in headings}
    return find_columns(table, named, needs_label=False)


def read_manifest(table: Table, source: Source, study: Study | None) -> Dataset:
    wanted = wanted_by(study)
    columns = find_columns(table, source.columns, needs_label=wanted != "images")
    mask = _mask_column(table, columns)
    if mask is None and wanted == "masks":
        mask = columns.get("mask")
    if mask is not None and wanted in ("labels", "images"):
        others = {role: column for role, column in columns.items() if role != "label" or column != mask}
        unused, mask = mask, None if wanted == "images" or has_labels(table, others) else mask
        columns = others | {"mask": unused}
    stated = study is not None and study.dimensions == 3
    by_sequence = "path" not in columns or stated or (mask is not None and not study)
    channels = _channel_columns(table, source, study, columns.get("mask", mask)) if by_sequence else {}
    if not channels and "path" not in columns:
        remedy = "Head that column `path`, or name it with `--column path=HEADING`"
        if "patient_id" in columns and wanted in ("labels", "anything"):
            remedy += ". Or write the patients' ids as the images' files or folders are named"
        if "site" in columns:
            remedy += ". A table of sites alone goes with a folder of cases, as `--partition`"
        raise table.lacks("column of file names", remedy)
    if not table.rows:
        raise FileError(table.path, "has a header and no rows", "Add a row for each case")
    labels = find_labels(table, columns, source, study) if mask is None and wanted != "images" else None
    images = list(channels.values()) or [columns["path"]]
    if not (example := next(filter(None, table.values(images[0])), None)):
        raise FileError(table.path, f"has nothing under {table.headings[images[0]]!r}", "Fill in the files' names")
    rows = Rows(table, columns, Locator(source.images or table.path.parent))
    for number in table.rows:
        rows.add(number, images, mask, labels)
    # With `image.crop: mask`, each row is a lesion with a label of its own.
    if mask is None and not (study and study.image.crop == "mask"):
        rows.merge(labels, multilabel=study.target.multilabel if study else bool(box_columns(table)))
    if not (rows.cases or rows.rejected or rows.found_others):
        counts = Counter(rows.names)
        understood = some([f"{label} {counts[label]:,}" for label in natural_order(counts)])
        message = (
            f"lists {len(table.rows):,} cases{f' ({understood})' if counts else ''}, but none of their files, "
            f"such as {example!r:.200}, is in {rows.locator.root.absolute()}"
        )
        raise FileError(table.path, message, "Put the table beside the images, or give their folder with `--images`")
    return Dataset(
        tuple(rows.cases),
        classes=tuple(natural_order(labels.findings)) if labels else (),
        channels=tuple(channels),
        problems=tuple(rows.problems),
        rejected=tuple(rows.rejected),
        unlabelled=labels is None and mask is None,
        task="segmentation" if mask is not None else "multilabel" if labels and labels.findings else "classification",
        dimensions=_dimensions(rows.cases or rows.rejected, study),
        layout="manifest",
        manifest=table.path,
    )


def read_unlabelled_manifest(table: Table, source: Source, study: Study) -> Dataset:
    """Any labels, masks, sites and splits are passed over."""
    columns = find_columns(table, source.columns, needs_label=False)
    channels = _channel_columns(table, source, study, _mask_column(table, columns)) if study.dimensions == 3 else {}
    if not channels and "path" not in columns:
        raise table.lacks("column of file names", "Head that column `path`, or name it with `--column path=HEADING`")
    locator = Locator(source.images or table.path.parent)
    rows = Rows(table, {role: column for role, column in columns.items() if role == "patient_id"}, locator)
    for number in table.rows:
        rows.add(number, list(channels.values()) or [columns["path"]], None, None)
    return Dataset(tuple(rows.cases), problems=tuple(rows.problems))


def _dimensions(cases: Sequence[Case], study: Study | None) -> int:
    """What most of the first cases are. The check then reports each case of the other kind."""
    images = [case.images[0] for case in cases[:9] if case.images]
    if not images:
        return study.dimensions if study else 3
    return 3 if 2 * sum(map(_is_volume, images)) > len(images) else 2


def _is_volume(path: Path) -> bool:
    if not is_dicom(path):
        return is_volume_file(path.name) or path.is_dir()
    from fedward.data.formats.dicom_series import is_volume

    return is_volume(path)


def _mask_column(table: Table, columns: dict[Role, int]) -> int | None:
    """The column of mask files. Beside a label, `mask` may only say whether there is one, and `label` may be it."""
    if "label" not in columns:
        return columns.get("mask")
    candidates = (columns[role] for role in ("mask", "label") if role in columns)
    return next((column for column in candidates if any(map(has_image_suffix, set(table.values(column))))), None)


def _channel_columns(table: Table, source: Source, study: Study | None, mask: int | None) -> dict[str, int]:
    """A column for each sequence. Empty where one column of file names holds them all."""
    others = {fold_sequence(name, source.rename): column for column, name in enumerate(table.headings) if name}
    wanted = (study and study.image.channels) or ()
    if any(fold_sequence(name) in others for name in wanted):
        if absent := [name for name in wanted if fold_sequence(name) not in others]:
            raise table.lacks(f"column for the sequence {some(absent)}", "Add it, or use `--rename OLD=NEW`")
        return {name: others[fold_sequence(name)] for name in wanted}
    found = {
        name: others[name]
        for name in natural_order(others)
        if others[name] != mask and (is_sequence(name) or any(map(is_volume_file, table.values(others[name]))))
    }
    path = find_columns(table, source.columns, needs_label=False).get("path")
    if "path" in source.columns or list(found.values()) in ([], [path]):
        return {}
    if wanted:
        raise table.lacks(f"column for the sequence {some(wanted)}", "Add it, or use `--rename OLD=NEW`")
    return found
