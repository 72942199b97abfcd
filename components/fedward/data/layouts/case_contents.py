"""Which folders are cases, and which volumes and masks each holds. DICOM files are told apart by their headers."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedward.data.formats.files import is_dicom, is_volume_file, without_suffix
from fedward.data.names import is_mask_word

# A folder of more DICOM files than this is a series, and is searched for a mask only if there is none near it.
_FEW_FILES = 8


@dataclass
class Contents:
    """Paths from the dataset's folder."""

    volumes: list[str] = field(default_factory=list)
    """Files and DICOM series, of which only the names can tell whether they are images or masks."""
    structures: list[str] = field(default_factory=list)
    """DICOM-SEG and RTSTRUCT files, and folders with a file for each structure."""


def find_contents(root: Path, files: Sequence[str], *, search_dicom: bool) -> dict[str, Contents]:
    found: dict[str, Contents] = defaultdict(Contents)
    dicoms = defaultdict(list)
    for file in files:
        if is_volume_file(file):
            found[posixpath.dirname(file)].volumes.append(file)
        elif is_dicom(root / file):
            dicoms[posixpath.dirname(file)].append(file)
    series, multiframes = _sort_dicom(root, dicoms, found) if dicoms and search_dicom else (list(dicoms), {})
    around_series = {above for folder in series for above in _upwards(folder)}
    for folder, own in list(found.items()):
        parent = posixpath.dirname(folder)
        if not own.volumes and folder not in around_series:
            # Archives give a DICOM-SEG a folder of its own, near its series.
            home = next((one for one in _upwards(parent) if one in around_series or one in found), folder)
            if home and home != folder:
                found[home].structures += found.pop(folder).structures
        elif parent and is_mask_word(posixpath.basename(folder)) and (parent in found or parent in around_series):
            found.pop(folder)
            found[parent].structures.append(folder)
    for folder in sorted(series, key=lambda folder: folder in found):
        if folder in found:
            has_image = any(not is_mask_word(without_suffix(posixpath.basename(v))) for v in found[folder].volumes)
            found[folder].volumes += multiframes.get(folder) or ([] if has_image else [folder])
        elif (case := next((one for one in _upwards(folder) if one in found), None)) is not None:
            found[case].volumes.append(folder)
    # The dataset's own folder is a case only where it has nothing but one scan and its DICOM masks.
    return {name: own for name, own in found.items() if name or (len(found) == 1 and own.structures)}


def _sort_dicom(
    root: Path, dicoms: Mapping[str, Sequence[str]], found: dict[str, Contents]
) -> tuple[list[str], dict[str, list[str]]]:
    """The folders that hold images, and their enhanced files. Adds the DICOM masks to `found`."""
    from fedward.data.formats.dicom import kind_of

    series, multiframes = [], {}
    parents = {posixpath.dirname(folder) for folder in found if is_mask_word(posixpath.basename(folder))}
    for folder, own in sorted(dicoms.items(), key=lambda item: len(item[1]) > _FEW_FILES):
        parent = posixpath.dirname(folder)
        if len(own) > _FEW_FILES and parent and (parent in found or parent in parents) and folder not in found:
            series.append(folder)
            continue
        kinds = {file: kind_of(root / file) for file in own}
        masks = [file for file, kind in kinds.items() if kind == "structures"]
        multiframes[folder] = [file for file, kind in kinds.items() if kind == "frames"]
        if masks:
            found[folder].structures += masks
        if {"slice", "frames"} & set(kinds.values()):
            series.append(folder)
        elif masks:
            parents.add(parent)
    return series, multiframes


def _upwards(folder: str) -> Iterator[str]:
    """The folder, and each that holds it, up to the dataset's own."""
    yield folder
    while folder:
        yield (folder := posixpath.dirname(folder))
