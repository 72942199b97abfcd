"""Pictures of a prediction over its image."""

from collections.abc import Sequence

import numpy as np
from nibabel import orientations
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import binary_erosion

from fedward.data.drawing import BACKGROUND, as_colours, colour_of, fitted, shortened, windowed
from fedward.update import Array

_SIDE, _GAP, _LINE = 320, 10, 20
_MOST_SEQUENCES = 4
# From dark blue through red to pale yellow, growing lighter throughout.
_HEAT = np.array([(20, 10, 70), (130, 30, 110), (230, 80, 45), (250, 180, 20), (255, 255, 170)])
# Each view's name, the axis that it cuts, and the sides of the patient at its left and its top.
_VIEWS = (("axial", 2, "R", "A"), ("coronal", 1, "R", "S"), ("sagittal", 0, "A", "S"))

Panel = tuple[Image.Image, str]
Legend = Sequence[tuple[str, str | tuple[int, int, int]]]


def heat_picture(picture: Array, heat: Array, name: str, verdict: str) -> Image.Image:
    plain = fitted(as_colours(picture), _SIDE, picture.shape[2], picture.shape[1])
    level = np.asarray(Image.fromarray(heat).resize(plain.size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = np.stack([np.interp(level, np.linspace(0, 1, len(_HEAT)), stops) for stops in _HEAT.T], axis=2)
    mixed = Image.blend(plain.convert("L").convert("RGB"), Image.fromarray(colours.astype(np.uint8)), 0.55)
    caption = "Grad-CAM: lighter speaks more for it" if heat.any() else "Grad-CAM: no region speaks for it"
    return _sheet([[(plain, "image"), (mixed, caption)]], name, [(verdict, "white")])


def mask_picture(
    image: Array, affine: Array, channels: Sequence[str], regions: dict[str, Array], name: str
) -> Image.Image:
    """Three views of each sequence, through the slices that have most of the regions. `regions` has their masks."""
    turn = orientations.io_orientation(affine)
    extent = (np.linalg.norm(affine[:3, :3], axis=0) * image.shape[1:])[np.argsort(turn[:, 0])]
    masks = [orientations.apply_orientation(mask, turn) for mask in regions.values()]
    marked = np.any(masks, axis=0)
    # The larger first, so that a region inside another stays in sight.
    order = sorted(range(len(masks)), key=lambda place: -np.count_nonzero(masks[place]))
    rows: list[list[Panel]] = [[] for _ in channels[:_MOST_SEQUENCES]]
    for view, axis, left, top in _VIEWS:
        across = tuple(other for other in range(3) if other != axis)
        areas = np.count_nonzero(marked, axis=across)
        level = int(areas.argmax()) if areas.any() else len(areas) // 2
        for row, sequence, channel in zip(rows, channels, image, strict=False):
            grey = windowed(_plane(orientations.apply_orientation(channel, turn), axis, level))
            pixels = np.array(fitted(grey, _SIDE, *extent[list(across)]), np.float32)
            for place in order:
                _outline(pixels, _plane(masks[place], axis, level), colour_of(place))
            row.append((Image.fromarray(pixels.astype(np.uint8)), f"{sequence}, {view}: {left} at left, {top} up"))
    millilitres = abs(np.linalg.det(affine[:3, :3])) / 1000
    legend = [f"{region} {np.count_nonzero(mask) * millilitres:,.1f} ml" for region, mask in regions.items()]
    return _sheet(rows, name, [(entry, colour_of(place)) for place, entry in enumerate(legend)])


def _plane(volume: Array, axis: int, level: int) -> Array:
    return volume[(slice(None),) * axis + (level,)][::-1, ::-1].T


def _outline(pixels: Array, mask: Array, colour: tuple[int, int, int]) -> None:
    inside = np.asarray(Image.fromarray(mask).resize((pixels.shape[1], pixels.shape[0]), Image.Resampling.NEAREST))
    pixels[inside] = 0.85 * pixels[inside] + 0.15 * np.array(colour)
    pixels[inside & ~binary_erosion(inside, iterations=2)] = colour


def _sheet(rows: Sequence[Sequence[Panel]], title: str, legend: Legend) -> Image.Image:
    font, width = ImageFont.load_default(14), len(rows[0]) * (_SIDE + _GAP) + _GAP
    words, left, top = [(_GAP, _GAP, shortened(title, font, width - 2 * _GAP), "#aaaaaa")], _GAP, _GAP + _LINE
    entries = []
    for text, colour in legend:
        text = shortened(text, font, width - 2 * _GAP)
        if left + font.getlength(text) > width - _GAP:
            left, top = _GAP, top + _LINE
        entries.append((left, top, text, colour))
        left += round(font.getlength(text)) + 2 * _GAP
    top += _LINE + _GAP // 2
    height = max(panel.height for row in rows for panel, _ in row)
    sheet = Image.new("RGB", (width, top + len(rows) * (height + _LINE + _GAP)), BACKGROUND)
    for row in rows:
        for column, (panel, caption) in enumerate(row):
            left = _GAP + column * (_SIDE + _GAP)
            sheet.paste(panel, (left + (_SIDE - panel.width) // 2, top + (height - panel.height) // 2))
            words.append((left, top + height + 3, shortened(caption, font, _SIDE), "#aaaaaa"))
        top += height + _LINE + _GAP
    draw = ImageDraw.Draw(sheet)
    for left, top, text, colour in (*words, *entries):
        draw.text((left, top), text, colour, font)
    return sheet
