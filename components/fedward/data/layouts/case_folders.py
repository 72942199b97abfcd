"""A folder for each case, with a volume for each sequence and a mask, as BraTS and FeTS have it."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedward.data.cases import Case, Dataset, Problem
from fedward.data.formats.files import entries, is_dicom, is_nifti, without_suffix
from fedward.data.names import fold_sequence, natural_order, part_named, some
from fedward.data.source import Source
from fedward.study import Study

_MASK = "seg"
MASK_NAMES = (_MASK, "mask", "label", "segmentation")
# BraTS 2023 ends a case's name with the number of the patient's visit.
_BRATS_VISIT = re.compile(r"(BraTS-[A-Z]+-\d{5})-\d{3}")

Volumes = dict[str, list[Path]]


def read_case_folders(source: Source, files: Sequence[str], study: Study | None) -> Dataset | None:
    """None where no folder has a mask and an image."""
    root = source.path
    folders = {folder: _by_sequence(root / folder, names, source.rename) for folder, names in _volumes(root, files)}
    counts = Counter(sequence for volumes in folders.values() for sequence in volumes)
    if not counts.pop(_MASK, 0) or not counts:
        return None
    usual = natural_order(sequence for sequence, count in counts.items() if 2 * count >= max(counts.values()))
    stated = study and study.image.channels
    channels = stated or usual
    cases: list[Case] = []
    rejected: list[Case] = []
    problems = []
    for folder, found in folders.items():
        faults = _faults(root / folder, found, channels)
        name = posixpath.basename(folder)
        case = Case(
            id=folder,
            patient=visit[1] if (visit := _BRATS_VISIT.fullmatch(name)) else name,
            identified=bool(visit),
            images=tuple(found[key][0] for key in map(fold_sequence, channels) if key in found),
            mask=found[_MASK][0] if _MASK in found else None,
            part=part_named(folder.partition("/")[0]) if "/" in folder else None,
        )
        (rejected if faults else cases).append(case)
        problems += faults
    warnings = _folders_without_volumes(root, list(folders))
    if not stated and (rare := natural_order(counts.keys() - set(usual))):
        message = f"few cases have the sequence {some(rare)}, which is left out"
        warnings.append(Problem(str(root), message, "List the sequences to use under image.channels in the study"))
    return Dataset(
        tuple(cases),
        channels=tuple(channels),
        problems=tuple(problems),
        warnings=tuple(warnings),
        rejected=tuple(rejected),
        task="segmentation",
        dimensions=3,
        layout="case folders",
    )


def _volumes(root: Path, files: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each folder that has a NIfTI file, with the names of those files and of its folders of DICOM slices."""
    volumes = defaultdict(set)
    for file in filter(is_nifti, files):
        if "/" in file:
            volumes[posixpath.dirname(file)].add(posixpath.basename(file))
    for file in files:
        folder, series = posixpath.split(posixpath.dirname(file))
        if folder in volumes and series not in volumes[folder] and is_dicom(root / file):
            volumes[folder].add(series)
    return [(folder, sorted(names)) for folder, names in volumes.items()]


def _by_sequence(folder: Path, names: Sequence[str], rename: Mapping[str, str]) -> Volumes:
    stems = [without_suffix(name) for name in names]
    shared = re.sub(r"[^-_]*$", "", os.path.commonprefix(stems))  # noqa: RUF071 (names, not paths)
    volumes: Volumes = defaultdict(list)
    for name, stem in zip(names, stems, strict=True):
        own = stem.lower().startswith(folder.name.lower())
        ending = stem[len(folder.name) :].lstrip("-_. ") if own else stem.removeprefix(shared)
        sequence = fold_sequence(ending or "image", rename)
        volumes[_MASK if sequence in MASK_NAMES else sequence].append(folder / name)
    return dict(volumes)


def _faults(folder: Path, found: Volumes, channels: Sequence[str]) -> list[Problem]:
    faults = []
    for name in (*channels, _MASK):
        what = "the mask (seg)" if name == _MASK else f"the sequence {name}"
        paths = found.get(fold_sequence(name), [])
        if not paths:
            message = f"{what} is missing; the case has {some(natural_order(found))}"
            faults.append(Problem(str(folder), message, f"Add {folder.name}_{name}.nii.gz, or move the case away"))
        elif len(paths) > 1:
            faults.append(Problem(str(folder), f"{what} could be {some([path.name for path in paths])}", "Keep one"))
    return faults


def _folders_without_volumes(root: Path, folders: Sequence[str]) -> list[Problem]:
    used = {parent.as_posix() for folder in folders for parent in (Path(folder), *Path(folder).parents)}
    return [
        Problem(entry.path, "has no NIfTI file, so it is left out", "If it is a case, add its volumes and its mask")
        for parent in sorted({posixpath.dirname(folder) for folder in folders})
        for entry in entries(root / parent)
        if Path(entry).is_dir() and posixpath.join(parent, entry.name) not in used
    ]
