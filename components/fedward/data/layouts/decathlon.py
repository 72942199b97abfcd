"""The Medical Segmentation Decathlon's dataset.json. Its `test` cases have no masks, and are not used."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from fedward.data.cases import Case, Dataset, FileError
from fedward.data.formats.files import reading, require_file, without_suffix
from fedward.data.layouts.locator import Locator
from fedward.data.limits import MAX_TABLE_BYTES
from fedward.data.names import fold_sequence, some
from fedward.data.source import Source
from fedward.settings import Label
from fedward.study import Study


class _Pair(BaseModel):
    image: str
    label: str


class _Description(BaseModel):
    modality: dict[NonNegativeInt, Label] = Field(default_factory=dict)
    labels: dict[NonNegativeInt, Label] = Field(default_factory=dict)
    training: list[_Pair] = Field(min_length=1)


def read_decathlon(path: Path, source: Source, study: Study | None) -> Dataset:
    description = _read_description(path)
    channels, index = _select_channels(path, description.modality, source, (study and study.image.channels) or ())
    locator = Locator(source.images or path.parent)
    cases: list[Case] = []
    rejected: list[Case] = []
    problems = []
    seen: Counter[str] = Counter()
    for number, pair in enumerate(description.training, 1):
        files: list[str | None] = []
        for written in (pair.image, pair.label):
            try:
                files.append(locator.find(written.strip(), f"{path}, training case {number}"))
            except FileError as error:
                problems.append(error.problem)
                files.append(None)
        image, mask = files
        name = without_suffix(image or pair.image).removeprefix("imagesTr/")
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}#{seen[name]}"
        images = (locator.root / image,) if image else ()
        case = Case(unique, name, images, mask=locator.root / mask if mask else None, index=index)
        (cases if image and mask else rejected).append(case)
    regions: dict[str, list[int]] = {}
    for value, name in sorted(description.labels.items()):
        if value:
            regions.setdefault(name, []).append(value)
    return Dataset(
        tuple(cases),
        channels=channels,
        regions=regions,
        problems=tuple(problems),
        rejected=tuple(rejected),
        task="segmentation",
        dimensions=3,
        layout="Decathlon",
    )


def declared_channels(path: Path, source: Source, wanted: Sequence[str]) -> tuple[int, ...]:
    """Where the study's channels lie in this dataset's 4D files."""
    return _select_channels(path, _read_description(path).modality, source, wanted)[1]


def _read_description(path: Path) -> _Description:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise FileError(path, f"gives the key {repeated[0]!r} twice", "Keep one")
        return {key.strip().lower(): value for key, value in pairs}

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
        raise FileError(path, f"is not a Decathlon description ({some(faults, 3)})", remedy) from None


def _select_channels(
    path: Path, modality: dict[int, str], source: Source, wanted: Sequence[str]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    if sorted(modality) != list(range(len(modality))):
        raise FileError(path, f"numbers its modalities {some(sorted(modality))}", "Number them from 0, without gaps")
    declared = [modality[number] for number in sorted(modality)]
    if not (declared and wanted):
        return tuple(declared), ()
    keys = [fold_sequence(name, source.rename) for name in declared]
    if absent := [name for name in wanted if fold_sequence(name) not in keys]:
        message = f"has the sequences {some(declared)}, and the study asks for {some(absent)}"
        raise FileError(path, message, "Change image.channels in the study, or use `--rename OLD=NEW`")
    return tuple(wanted), tuple(keys.index(fold_sequence(name)) for name in wanted)
