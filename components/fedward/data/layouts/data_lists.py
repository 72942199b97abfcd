"""A dataset.json: that of the Medical Segmentation Decathlon, of nnU-Net v1 or v2, or a MONAI data list."""

import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, NonNegativeInt, ValidationError

from fedward.data.cases import Case, Dataset, FileError, Part, Problem
from fedward.data.formats.files import PICTURE_SUFFIXES, entries, reading, require_file, without_suffix
from fedward.data.layouts.locator import Locator
from fedward.data.limits import MAX_CASES, MAX_TABLE_BYTES
from fedward.data.names import fold_sequence, some
from fedward.data.source import Source
from fedward.settings import Label
from fedward.study import Study
from fedward.targets.segmentation import IGNORED

_KEYS = (
    *("modality", "channel_names", "labels", "file_ending", "dataset", "image", "images", "label"),
    *("training", "validation", "val", "test", "testing"),
)
_IMAGES, _LABELS = "imagesTr", "labelsTr"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _by_number(names: Any) -> Any:
    return names if isinstance(names, dict) else dict(enumerate(_as_list(names)))


def _labelled(listed: Any) -> Any:
    """A test set usually lists images alone, and those cannot be scored."""
    return [entry for entry in _as_list(listed) if isinstance(entry, dict) and "label" in entry]


class _Entry(BaseModel):
    image: Annotated[list[str], BeforeValidator(_as_list)] = Field(
        min_length=1, validation_alias=AliasChoices("image", "images")
    )
    label: str | int
    """A mask's file, or a class."""


class _Description(BaseModel):
    modality: Annotated[dict[NonNegativeInt, Label], BeforeValidator(_by_number)] = Field(
        default_factory=dict, validation_alias=AliasChoices("channel_names", "modality")
    )
    labels: dict[NonNegativeInt, Label] | dict[Label, NonNegativeInt | list[NonNegativeInt]] = Field(
        default_factory=dict, union_mode="left_to_right"
    )
    training: list[_Entry] = Field(default_factory=list, max_length=MAX_CASES)
    validation: list[_Entry] = Field(default_factory=list, validation_alias=AliasChoices("validation", "val"))
    test: Annotated[list[_Entry], BeforeValidator(_labelled)] = Field(
        default_factory=list, validation_alias=AliasChoices("test", "testing")
    )
    file_ending: str | None = None
    dataset: dict[str, _Entry] | str | None = None

    def values_by_name(self) -> dict[str, list[int]]:
        values: dict[str, list[int]] = {}
        for key, value in sorted(self.labels.items(), key=lambda item: item[0] if isinstance(item[0], int) else 0):
            name, own = (value, [key]) if isinstance(key, int) else (key, _as_list(value))
            values.setdefault(str(name), []).extend(filter(None, own))
        return {name: own for name, own in values.items() if own}


class _Channels(NamedTuple):
    names: tuple[str, ...]
    places: tuple[int, ...]
    """Where the study's channels lie among the dataset's. Empty where it takes all."""


def read_data_list(path: Path, source: Source, study: Study | None) -> Dataset:
    description = _read_description(path)
    locator = Locator(source.images or path.parent)
    listed = list(_entries(path, description, locator.root))
    are_pictures = listed[0][2].image[0].lower().endswith(PICTURE_SUFFIXES)
    channels = _select_channels(path, description.modality, source, (study and study.image.channels) or ())
    cases: list[Case] = []
    rejected: list[Case] = []
    problems: list[Problem] = []
    seen: Counter[str] = Counter()
    regions = description.values_by_name()
    classes = {number: str(name) for number, name in description.labels.items() if isinstance(number, int)}
    for where, part, entry in listed:
        before = len(problems)
        written = _channel_files(entry.image, description, locator.root, are_pictures)
        if are_pictures and len(written) > 1:
            problems.append(Problem(where, "has several pictures for one case", "Save them as one colour picture"))
        elif len(written) > 1 and channels.places:
            written = [written[place] for place in channels.places if place < len(written)]
        images = [file for name in written if (file := _find(locator, name, where, problems))]
        mask = _find(locator, entry.label, where, problems) if isinstance(entry.label, str) else None
        # A case of several files is named by its mask, whichever of them a study takes.
        is_one_file = len(entry.image) == 1 and written == entry.image
        name = without_suffix(next(iter(images), entry.image[0]) if is_one_file or not mask else mask)
        name = name.removeprefix(f"{_IMAGES}/").removeprefix(f"{_LABELS}/")
        seen[name] += 1
        case = Case(
            id=name if seen[name] == 1 else f"{name}#{seen[name]}",
            patient=name,
            images=tuple(locator.root / file for file in images),
            label=classes.get(entry.label, str(entry.label)) if isinstance(entry.label, int) else None,
            mask=locator.root / mask if mask else None,
            part=part,
            index=channels.places if is_one_file else (),
            renumber=tuple((value, IGNORED) for value in regions.get("ignore", ())),
        )
        (cases if len(problems) == before else rejected).append(case)
    if len(kinds := {isinstance(entry.label, str) for _, _, entry in listed}) > 1:
        raise FileError(path, "gives some cases a mask and others a class", "Give all of them the same kind of label")
    return Dataset(
        tuple(cases),
        channels=() if are_pictures else channels.names,
        regions={name: values for name, values in regions.items() if name != "ignore" and True in kinds},
        problems=tuple(problems),
        rejected=tuple(rejected),
        task="segmentation" if True in kinds else "classification",
        dimensions=2 if are_pictures else 3,
        layout="nnU-Net" if description.file_ending else "Decathlon",
    )


def declared_channels(path: Path, source: Source, wanted: Sequence[str]) -> tuple[int, ...]:
    """Where the wanted channels lie among this dataset's."""
    return _select_channels(path, _read_description(path).modality, source, wanted).places


def _entries(path: Path, description: _Description, root: Path) -> Iterator[tuple[str, Part | None, _Entry]]:
    """Each case, with its place in the file for messages, and its part."""
    training = description.training
    if isinstance(description.dataset, dict):
        training = training or list(description.dataset.values())
    if not training and (ending := description.file_ending):
        # nnU-Net v2 lists no cases. An image without a mask, or the reverse, is then reported as missing.
        masks, images = ([e.name for e in entries(root / f) if e.name.endswith(ending)] for f in (_LABELS, _IMAGES))
        names = {name.removesuffix(ending) for name in masks} | {name.rpartition("_")[0] for name in images}
        training = [_Entry(image=[f"{_IMAGES}/{n}{ending}"], label=f"{_LABELS}/{n}{ending}") for n in sorted(names)]
    if not training:
        raise FileError(path, "lists no cases", 'It needs "training": [{"image": ..., "label": ...}], or "file_ending"')
    lists: dict[Part, list[_Entry]] = {"validation": description.validation, "test": description.test}
    part: Part | None = "train" if any(lists.values()) else None
    yield from ((f"{path}, training case {number}", part, entry) for number, entry in enumerate(training, 1))
    for part, own in lists.items():
        yield from ((f"{path}, {part} case {number}", part, entry) for number, entry in enumerate(own, 1))


def _channel_files(written: list[str], description: _Description, root: Path, are_pictures: bool) -> list[str]:
    """nnU-Net keeps `case.nii.gz` as `case_0000.nii.gz`, `case_0001.nii.gz` and so on."""
    name = posixpath.normpath(written[0].strip().replace("\\", "/"))
    stem = without_suffix(name)
    files = [f"{stem}_{number:04}{name[len(stem) :]}" for number in range(len(description.modality) or 1)]
    exists = [os.path.exists(root / file) for file in (name, *files)]  # noqa: PTH110 (Path.exists can raise)
    if len(written) > 1 or exists[0] or not (any(exists) or description.file_ending):
        return written
    # One colour picture holds three of nnU-Net's channels.
    return files[:1] if are_pictures and not any(exists[2:]) else files


def _find(locator: Locator, written: str, where: str, problems: list[Problem]) -> str | None:
    try:
        return locator.find(written.strip(), where)
    except FileError as error:
        problems.append(error.problem)
        return None


def _read_description(path: Path) -> _Description:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise FileError(path, f"gives the key {repeated[0]!r} twice", "Keep one")
        # nnU-Net v2's labels are keys, and keep their spelling.
        return {key.strip().lower() if key.strip().lower() in _KEYS else key.strip(): value for key, value in pairs}

    require_file(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise FileError(path, f"is larger than the limit of {MAX_TABLE_BYTES:,} bytes", "List fewer cases")
    with reading(path, "JSON", "Correct it there, and save it as UTF-8"):
        document = json.loads(path.read_bytes(), object_pairs_hook=refuse_repeats)
    try:
        return _Description.model_validate(document)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc'])) or 'the file'}: {e['msg']}" for e in error.errors()]
        remedy = 'It needs "training": [{"image": ..., "label": ...}], and "labels" and "modality" by number'
        raise FileError(path, f"is no Decathlon, nnU-Net or MONAI description ({some(faults, 3)})", remedy) from None


def _select_channels(path: Path, modality: dict[int, str], source: Source, wanted: Sequence[str]) -> _Channels:
    if sorted(modality) != list(range(len(modality))):
        raise FileError(path, f"numbers its modalities {some(sorted(modality))}", "Number them from 0, without gaps")
    # nnU-Net v2 names a channel for how it is normalised, so several can be called `zscore` or `CT`.
    repeats = Counter(map(fold_sequence, modality.values()))
    declared = [name if repeats[fold_sequence(name)] == 1 else f"{name}_{n}" for n, name in sorted(modality.items())]
    if not (declared and wanted):
        return _Channels(tuple(declared), ())
    keys = [fold_sequence(name, source.rename) for name in declared]
    if absent := [name for name in wanted if fold_sequence(name) not in keys]:
        message = f"has the sequences {some(declared)}, and the study asks for {some(absent)}"
        raise FileError(path, message, "Change image.channels in the study, or use `--rename OLD=NEW`")
    return _Channels(tuple(wanted), tuple(keys.index(fold_sequence(name)) for name in wanted))
