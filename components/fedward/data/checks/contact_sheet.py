"""One picture of a sample of cases, as training will see them. It shows patients, so it stays at the site."""

import io
import posixpath
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedward.data.cases import Case, Dataset
from fedward.data.drawing import BACKGROUND, as_colours, colour_of, fitted, printable, shortened, windowed
from fedward.data.formats.pictures import read_picture
from fedward.data.formats.volumes import read_volume
from fedward.errors import InputError
from fedward.storage import write_atomically

_SIDE, _GAP, _LINE, _COLUMNS, _TILES = 160, 8, 15, 8, 48
_MOST_SEQUENCES = 4

Tile = tuple[Image.Image, str, str]


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Pictures are drawn from every class. Volumes show the axial slice that has most of the mask."""
    values: set[int] = set()
    if dataset.task == "classification":
        columns, tiles = _COLUMNS, list(map(_picture_tile, _from_each_class(dataset)))
        title = "A sample of each class"
    else:
        shown = min(len(dataset.channels), _MOST_SEQUENCES) + 1
        columns = shown * max(2, _COLUMNS // shown)
        tiles = [
            t for case in _spaced(dataset.cases, _TILES // shown) for t in _volume_tiles(case, dataset, shown, values)
        ]
        title = "Axial slices, anterior up, the patient's right on the left.   Mask values:"
    width, height = _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, -(-len(tiles) // columns) * height + 3 * _LINE), BACKGROUND)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    draw.text((_GAP, _LINE), title, "white", font)
    left = 2 * _GAP + draw.textlength(title, font)
    for value in sorted(values):
        regions = ", ".join(name for name, own in dataset.regions.items() if value in own)
        entry = printable(f"{value} ({regions})" if regions else str(value))
        draw.text((left, _LINE), entry, colour_of(value - 1), font)
        left += draw.textlength(entry, font) + 2 * _GAP
    for place, (image, *captions) in enumerate(tiles):
        x, y = _GAP + place % columns * width, 3 * _LINE + place // columns * height
        sheet.paste(image, (x + (_SIDE - image.width) // 2, y + (_SIDE - image.height) // 2))
        for line, (caption, colour) in enumerate(zip(captions, ("white", "#aaaaaa"), strict=True)):
            draw.text((x, y + _SIDE + 2 + line * _LINE), shortened(caption, font, _SIDE), colour, font)
    sheet.save(content := io.BytesIO(), "PNG")
    write_atomically(path, content.getvalue())


def _spaced(cases: Sequence[Case], count: int) -> list[Case]:
    return [cases[place * len(cases) // min(count, len(cases))] for place in range(min(count, len(cases)))]


def _from_each_class(dataset: Dataset) -> list[Case]:
    classes = [own for name in dataset.classes if (own := [case for case in dataset.cases if case.label == name])]
    samples = [_spaced(own, -(-_TILES // len(classes))) for own in classes]
    turns = [case for turn in zip_longest(*samples) for case in turn if case][:_TILES]
    return sorted(turns, key=lambda case: dataset.classes.index(case.label or ""))


def _picture_tile(case: Case) -> Tile:
    try:
        picture = read_picture(case)
    except InputError:
        return _faulty(case)
    return (
        fitted(as_colours(picture), _SIDE, picture.shape[2], picture.shape[1]),
        case.label or "",
        posixpath.basename(case.id),
    )


def _volume_tiles(case: Case, dataset: Dataset, shown: int, values: set[int]) -> Iterator[Tile]:
    """Each sequence, and the first again under the mask. Adds the mask values that it draws to `values`."""
    from nibabel import orientations

    try:
        volume = read_volume(case)
    except InputError:
        volume = None
    if not volume or len(volume.image) != len(dataset.channels):
        yield from [_faulty(case)] * shown
        return
    turn = orientations.io_orientation(volume.affine)
    mask = orientations.apply_orientation(volume.mask, turn)
    extent = np.linalg.norm(volume.affine[:3, :3], axis=0) * volume.mask.shape
    width, height, _ = extent[np.argsort(turn[:, 0])]
    level = int(np.count_nonzero(mask, axis=(0, 1)).argmax()) if mask.any() else mask.shape[2] // 2
    greys = []
    for name, channel in zip(dataset.channels[: shown - 1], volume.image, strict=False):
        plane = orientations.apply_orientation(channel, turn)[::-1, ::-1, level].T
        greys.append(windowed(plane))
        yield fitted(greys[-1], _SIDE, width, height), name, case.id
    overlay, marks = greys[0], mask[::-1, ::-1, level].T
    for value in np.unique(marks[marks > 0]).tolist():
        overlay[marks == value] = 0.45 * overlay[marks == value] + 0.55 * np.array(colour_of(value - 1))
        values.add(value)
    yield fitted(overlay, _SIDE, width, height), "mask", case.id


def _faulty(case: Case) -> Tile:
    return Image.new("RGB", (_SIDE, _SIDE), "#602020"), "has a problem", case.id
