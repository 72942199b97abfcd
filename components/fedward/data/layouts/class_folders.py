"""A folder for each class, by itself or under train, val and test."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedward.data.cases import Case, Dataset, FileError, Problem
from fedward.data.formats.files import is_picture
from fedward.data.names import fold, part_named, some
from fedward.study import Study


def read_class_folders(root: Path, files: Sequence[str], study: Study | None) -> Dataset:
    pictures = {file: path for file in files if is_picture(path := root / file)}
    is_split = any(part_named(file.partition("/")[0]) and file.count("/") > 1 for file in pictures)
    cases, unlabelled, outside = [], [], []
    subfolders: dict[str, set[str]] = defaultdict(set)
    for file, path in pictures.items():
        *folders, _ = file.split("/")
        part = part_named(folders.pop(0)) if is_split and folders else None
        if not folders:
            unlabelled.append(file)
        elif is_split and not part:
            outside.append(file)
        else:
            cases.append(Case(file, file, (path,), folders[0].strip(), part=part))
            subfolders[folders[0]].add(folders[1] if len(folders) > 1 else "")
    problems = [
        Problem(str(root / folder), "lies beside the folders of a split", "Move it into train, val or test, or away")
        for folder in sorted({file.partition("/")[0] for file in outside})
    ]
    left_out = {
        "in no class's folder": unlabelled,
        "not PNG, JPEG, TIFF, BMP, WebP or DICOM": [file for file in files if file not in pictures],
    }
    warnings = [
        Problem(str(root), f"left out, as {why}: {some(names, 3)}", "Move or convert any that belong to the dataset")
        for why, names in left_out.items()
        if names
    ]
    warnings += _doubt_depth(root, subfolders, study)
    return Dataset(tuple(cases), problems=tuple(problems), warnings=tuple(warnings), layout="class folders")


def _doubt_depth(root: Path, subfolders: dict[str, set[str]], study: Study | None) -> Iterator[Problem]:
    """Notice where the classes seem to lie one level further down."""
    classes = {fold(name) for name in (study and study.classes) or ()}
    if not subfolders or any("" in inner or fold(name) in classes for name, inner in subfolders.items()):
        return
    if len(subfolders) == 1:
        [(name, inner)] = subfolders.items()
        message = f"has its pictures in one folder, {name!r}, which holds the folders {some(sorted(inner))}"
        raise FileError(root, message, f"If those are the classes, give {root / name}")
    if len(shared := set.intersection(*subfolders.values())) > 1:
        message = f"the classes are taken to be {some(sorted(subfolders))}, and each holds {some(sorted(shared))}"
        yield Problem(str(root), message, "If the inner folders are the classes, list the files in a manifest")
