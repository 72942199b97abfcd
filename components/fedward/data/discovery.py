"""Recognise how a dataset is laid out, and list its cases in a study's terms."""

import os
from dataclasses import replace
from pathlib import Path

from fedward.data.cases import Case, Dataset, FileError, Problem, file_of
from fedward.data.formats.files import TABLE_SUFFIXES, entries, is_dicom, is_nifti, is_picture, walk
from fedward.data.formats.tables import Table
from fedward.data.formats.volumes import count_channels
from fedward.data.layouts.case_folders import read_case_folders
from fedward.data.layouts.class_folders import read_class_folders
from fedward.data.layouts.columns import open_table
from fedward.data.layouts.decathlon import read_decathlon
from fedward.data.layouts.grouping import with_partition, with_partition_beside, with_patients
from fedward.data.layouts.manifest import is_manifest, read_manifest
from fedward.data.layouts.medmnist import read_medmnist
from fedward.data.names import fold, natural_order, renamed, some, usual_spellings
from fedward.data.source import Source
from fedward.study import Study
from fedward.study.model import MAX_CLASSES

_LAYOUTS = "Give a folder of class folders or case folders, a manifest (.csv, .xlsx), an .npz file or a dataset.json"


def find_cases(source: Source, study: Study | None) -> Dataset:
    """List the cases without decoding an image. Faults of single files are returned, and the rest are raised."""
    for path in (source.path, source.images):
        if path and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises where it may not look)
            raise FileError(path, "does not exist, or this user may not see it", "Check the path")
    dataset, tables = (
        _read_folder(source, study) if source.path.is_dir() else (_read_file(source.path, source, study), [])
    )
    if study and study.task != dataset.task:
        message = f"holds {dataset.task} data ({dataset.layout}), and the study's task is {study.task}"
        raise FileError(source.path, message, "Give other data, or another study")
    if not (dataset.cases or dataset.problems):
        raise FileError(source.path, "holds no cases", _LAYOUTS)
    if source.patient_pattern:
        dataset = with_patients(dataset, source.patient_pattern)
    if source.partition:
        dataset = with_partition(dataset, open_table(source.partition, source), source)
    else:
        dataset = with_partition_beside(dataset, tables, source)
    dataset = (_name_classes if dataset.task == "classification" else _name_regions)(dataset, source, study)
    sites = usual_spellings(case.site for case in dataset.cases if case.site)
    cases = (replace(c, site=sites[c.site]) if c.site and sites[c.site] != c.site else c for c in dataset.cases)
    return replace(dataset, cases=tuple(sorted(cases, key=lambda case: case.id)))


def _read_file(path: Path, source: Source, study: Study | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_medmnist(path, source, study)
    if suffix == ".json":
        return read_decathlon(path, source, study)
    if suffix in (*TABLE_SUFFIXES, ".txt"):
        return read_manifest(open_table(path, source), source, study)
    if suffix in (".xls", ".ods", ".numbers"):
        raise FileError(path, "is a kind of spreadsheet that is not read", "Save it as .xlsx or 'CSV UTF-8'")
    raise FileError(path, "is not a dataset", _LAYOUTS)


def _read_folder(source: Source, study: Study | None) -> tuple[Dataset, list[Table]]:
    """The dataset, and the other tables at the top of its folder."""
    root = source.path
    top = [Path(entry) for entry in entries(root)]
    tables = [open_table(p, source) for p in top if p.suffix.lower() in TABLE_SUFFIXES and p != source.partition]
    manifests = [table for table in tables if is_manifest(table, source)]
    others = [path for path in top if path.name.lower() == "dataset.json" or path.suffix.lower() == ".npz"]
    if len(listings := [*others, *(table.path for table in manifests)]) > 1:
        message = f"holds {some([path.name for path in listings])}, and each could be the dataset"
        raise FileError(root, message, "Give the path of one of them")
    if manifests:
        return read_manifest(manifests[0], source, study), []
    if others:
        return _read_file(others[0], source, study), tables
    files = walk(root)
    volumes = sum(map(is_nifti, files))
    if volumes and not (study and study.task == "classification" and any(is_picture(root / file) for file in files)):
        return read_case_folders(source, files, study), tables
    if tables and len({file.partition("/")[0] for file in files if "/" in file}) < 2:
        # Pictures in one folder have their labels in a table, so say what keeps it from being a manifest.
        return read_manifest(tables[0], source, study), []
    dataset = read_class_folders(root, files, study)
    if not dataset.cases and (pictures := [root / file for file in files if is_picture(root / file)]):
        kind = "DICOM files" if is_dicom(pictures[0]) else "pictures"
        remedy = "Sort them into a folder for each class, or list them in a manifest with a label or a mask"
        raise FileError(root, f"holds {len(pictures):,} {kind}, but no labels or masks", remedy)
    return dataset, tables


def _name_classes(dataset: Dataset, source: Source, study: Study | None) -> Dataset:
    names = {label: renamed(label, source.rename) for label in {case.label or "" for case in dataset.cases}}
    if study and study.classes:
        classes = study.classes
    elif dataset.classes:
        classes = list(dict.fromkeys(renamed(name, source.rename) for name in dataset.classes))
    else:
        classes = natural_order(set(usual_spellings(names[case.label or ""] for case in dataset.cases).values()))
    if len(classes) > MAX_CLASSES:
        message = f"has {len(classes):,} classes ({some(classes, 3)}), above the limit of {MAX_CLASSES}"
        raise FileError(source.path, message, "Check that the folders or the label column hold classes, not ids")
    folded = {fold(name): name for name in classes}
    spelled = {label: name if name in classes else folded.get(fold(name)) for label, name in names.items()}
    unknown: dict[str, list[Case]] = {label: [] for label in sorted(names) if not spelled[label]}
    cases = []
    for case in dataset.cases:
        if label := spelled[case.label or ""]:
            cases.append(case if label == case.label else replace(case, label=label))
        else:
            unknown[case.label or ""].append(case)
    problems = [
        Problem(
            file_of(group[0]),
            f"has the class {label!r}{f', as do {len(group) - 1:,} more' if len(group) > 1 else ''}, "
            f"which is not one of the study's ({some(classes, 20)})",
            "Correct or remove those cases, add the class to the study, or use `--rename OLD=NEW`",
        )
        for label, group in unknown.items()
    ]
    return replace(
        dataset,
        cases=tuple(cases),
        classes=tuple(classes),
        problems=(*dataset.problems, *problems),
        rejected=(*dataset.rejected, *(case for group in unknown.values() for case in group)),
    )


def _name_regions(dataset: Dataset, source: Source, study: Study | None) -> Dataset:
    renumber = {int(old): int(new) for old, new in source.rename.items() if old.isdecimal() and new.isdecimal()}
    declared = {name: sorted({renumber.get(v, v) for v in values} - {0}) for name, values in dataset.regions.items()}
    pairs = tuple(sorted(renumber.items()))
    return replace(
        dataset,
        cases=tuple(replace(case, renumber=pairs) for case in dataset.cases),
        rejected=tuple(replace(case, renumber=pairs) for case in dataset.rejected),
        channels=dataset.channels or tuple((study and study.image.channels) or _unnamed_channels(dataset)),
        regions=(study and study.regions) or {name: values for name, values in declared.items() if values},
    )


def _unnamed_channels(dataset: Dataset) -> list[str]:
    for case in dataset.cases:
        try:
            count = count_channels(case.images[0])
        except FileError:
            continue  # The check reports it.
        return ["image"] if count == 1 else [f"image_{number}" for number in range(count)]
    return []
