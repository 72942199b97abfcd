"""One picture of a sample of cases, as training will see them. It shows patients, so it stays at the site."""

import io
import posixpath
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedward.data.cases import Case, Dataset
from fedward.data.checks.labellings import labelling_of
from fedward.data.drawing import BACKGROUND, as_colours, colour_of, fitted, printable, shortened, windowed
from fedward.data.formats.pictures import read_mask_picture, read_picture
from fedward.data.formats.volumes import read_case
from fedward.data.formats.windows import in_windows
from fedward.data.layouts.table_only import require_images
from fedward.errors import InputError
from fedward.storage.files import write_atomically
from fedward.targets.segmentation import IGNORED
from fedward.wire.update import Array

_SIDE, _GAP, _LINE, _COLUMNS, _TILES = 160, 8, 15, 8, 48
_MOST_SEQUENCES = 4

Drawn = tuple[Image.Image, str, str]
Predict = Callable[[Case], Array]
"""Gives a case's predicted mask, on its file's grid."""


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    name: str
    note: str = ""


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    require_images(dataset)
    labelling = labelling_of(dataset)
    cases = labelling.sample(_TILES // _tiles_of_a_case(dataset))
    write_sheet(dataset, dict.fromkeys(cases, ""), labelling.title, path)


def write_sheet(
    dataset: Dataset, notes: Mapping[Case, str], title: str, path: Path, predict: Predict | None = None
) -> None:
    """As many of the first cases as fit, each with its note.

    A volume shows its middle axial slice, or that with most regions.
    """
    values: set[int] = set()
    shown, tiles = _tiles_of_a_case(dataset) + bool(predict), list[Tile]()
    columns = shown * max(2, _COLUMNS // shown)
    for case, note in islice(notes.items(), _TILES // shown):
        own = draw_case(case, dataset, values, predict) or [_faulty(case)] * shown
        tiles += [Tile(*tile) for tile in own[:-1]] + [Tile(*own[-1], note)]
    titles = {
        title: title,
        "Axial slices, anterior up, the patient's right on the left.": dataset.dimensions == 3,
        "Mask values:": bool(values),
    }
    title = "   ".join(text for text, applies in titles.items() if applies)
    lines = 2 + any(notes.values())
    width, height = _SIDE + _GAP, _SIDE + lines * _LINE + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, -(-len(tiles) // columns) * height + 3 * _LINE), BACKGROUND)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    draw.text((_GAP, _LINE), title, "white", font)
    left = 2 * _GAP + draw.textlength(title, font)
    for value in sorted(values):
        entry = printable(legend_entry(value, dataset))
        draw.text((left, _LINE), entry, colour_of(value - 1), font)
        left += draw.textlength(entry, font) + 2 * _GAP
    for place, (image, *captions) in enumerate(tiles):
        x, y = _GAP + place % columns * width, 3 * _LINE + place // columns * height
        sheet.paste(image, (x + (_SIDE - image.width) // 2, y + (_SIDE - image.height) // 2))
        for line, (caption, colour) in enumerate(zip(captions, ("white", "#aaaaaa", "#ffb347"), strict=True)):
            draw.text((x, y + _SIDE + 2 + line * _LINE), shortened(caption, font, _SIDE), colour, font)
    sheet.save(content := io.BytesIO(), "PNG")
    write_atomically(path, content.getvalue())


def draw_case(
    case: Case, dataset: Dataset, values: set[int], predict: Predict | None = None, side: int = _SIDE
) -> list[Drawn]:
    """Returns each tile with its caption and name, or none if the case has a problem. Adds to `values` those drawn."""
    return (_picture_tiles if dataset.dimensions == 2 else _volume_tiles)(case, dataset, values, predict, side)


def legend_entry(value: int, dataset: Dataset) -> str:
    regions = ", ".join(name for name, own in dataset.regions.items() if value in own)
    return f"{value} ({regions})" if regions else str(value)


def _tiles_of_a_case(dataset: Dataset) -> int:
    return max(1, min(len(dataset.channels), _MOST_SEQUENCES)) + any(case.mask for case in dataset.cases)


def _caption(case: Case) -> str:
    if case.values or case.findings is None:
        return case.label or ""
    return ", ".join(case.findings) or "no finding"


def _picture_tiles(case: Case, dataset: Dataset, values: set[int], predict: Predict | None, side: int) -> list[Drawn]:
    """The picture, and again under any mask."""
    try:
        pixels = as_colours(
            read_picture(case, dataset.windows[:1], by_depth=dataset.by_depth, plain=dataset.plain_dicom)
        )
        marks = read_mask_picture(case, pixels.shape[:2]) if case.mask else None
    except InputError:
        return []
    height, width, _ = pixels.shape
    name = posixpath.basename(case.id) if case.array else case.images[0].name
    tiles = [(fitted(pixels, side, width, height), _caption(case) or "image", name)]
    if case.mask and marks is not None:
        caption = "mask" if marks.any() else "empty mask"
        tiles.append((fitted(_overlaid(pixels, marks, values), side, width, height), caption, case.mask.name))
    if predict:
        tiles.append((fitted(_overlaid(pixels, predict(case), values), side, width, height), "predicted", name))
    return tiles


def _volume_tiles(case: Case, dataset: Dataset, values: set[int], predict: Predict | None, side: int) -> list[Drawn]:
    """Each sequence, and the first again under any mask."""
    from nibabel import orientations

    reading = read_case(case, plain=dataset.plain_dicom)
    if reading.problems or len(image := reading.image()) != len(dataset.channels):
        return []
    grid = reading.images[0]
    turn = orientations.io_orientation(grid.affine)
    mask = orientations.apply_orientation(reading.mask.voxels[..., 0], turn) if reading.mask else None
    width, height, _ = (grid.spacing * grid.shape)[order := np.argsort(turn[:, 0])]
    level = grid.shape[order[2]] // 2
    if mask is not None and mask.any():
        marks = [plane[plane != 0] for plane in np.moveaxis(mask, 2, 0)]
        level = max(range(len(marks)), key=lambda level: (len(np.unique(marks[level])), len(marks[level])))
    planes = [orientations.apply_orientation(one, turn)[::-1, ::-1, level].T for one in image[:_MOST_SEQUENCES]]
    window = dataset.windows[:1]
    greys = [as_colours(in_windows(plane[None], window)) if window else windowed(plane) for plane in planes]
    names = [name if case.mask or len(image) > 1 else "" for name in dataset.channels]
    tiles = [
        (fitted(grey, side, width, height), ": ".join(filter(None, [_caption(case), name])), case.id)
        for name, grey in zip(names, greys, strict=False)
    ]
    for caption, own in (
        ("mask", mask),
        ("predicted", predict and orientations.apply_orientation(predict(case), turn)),
    ):
        if own is not None:
            overlay = _overlaid(greys[0], own[::-1, ::-1, level].T, values)
            tiles.append((fitted(overlay, side, width, height), caption, case.id))
    return tiles


def _overlaid(pixels: Array, marks: Array, values: set[int]) -> Array:
    """Adds the mask values that it draws to `values`, for the legend."""
    overlay = pixels.copy()
    for value in np.unique(marks[(marks > 0) & (marks != IGNORED)]).tolist():
        overlay[marks == value] = 0.45 * overlay[marks == value] + 0.55 * np.array(colour_of(value - 1))
        values.add(value)
    return overlay


def _faulty(case: Case) -> Drawn:
    return Image.new("RGB", (_SIDE, _SIDE), "#602020"), "has a problem", case.id
