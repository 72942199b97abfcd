"""The rules for the patch, the network and the batch: the largest that every site has the memory and time for."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedward.study.defaults import DEFAULT_CHANNELS
from fedward.study.levels import LEAST_POOLED_SIDE, levels_of
from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Design, Resources

ENOUGH_STEPS = 1500
"""At each site. A network that cannot take as many in the time loses to a smaller one that can."""
_ENOUGH_PRIVATE_STEPS = 100
"""DP-SGD takes few steps, with large batches."""
_WIDTHS = (
    (32, 64, 128, 256, 320, 320, 320),
    (24, 48, 96, 192, 192, 192, 192),
    (16, 32, 64, 128, 128, 128, 128),
    (8, 24, 48, 96, 96, 96, 96),
    (8, 16, 32, 64, 64, 64, 64),
)
"""Channels by level, from nnU-Net's down. Processors work on eight at a time."""
_MOST_VOXELS = {2: 512**2, 3: 128**3}
_PIXELS_IN_A_BATCH = 2**22
_SHORTEST_CUT_SIDE, _LONGEST_SIDE = 32, 2048


class Images(NamedTuple):
    """The data as the network will get it."""

    shape: tuple[float, ...]
    """The median."""
    spacing: Sequence[float | None] | None
    slice_axis: int | None
    inputs: int
    regions: int


def largest_design(choices: Choices, images: Images, resources: Resources) -> Design:
    """Memory cuts the patch, as in nnU-Net. Time first narrows the network, which gains more from seeing far."""
    private = choices.study.privacy.in_training
    # Noise grows with the number of weights.
    widths = _WIDTHS[-1:] if private else _WIDTHS

    def design(patch: tuple[int, ...], width: Sequence[int]) -> Design:
        channels, batch = _channels(choices, patch, images, width), _batch(choices, patch, resources)
        mixed = choices.study.training.precision == "auto"
        return Design(
            patch, images.spacing, channels, batch, images.inputs, images.regions, images.shape, mixed, private
        )

    every = list(_patches(choices, images))
    first, *smaller = [patch for patch in every if resources.fit(design(patch, widths[0]))] or every[-1:]
    designs = [design(first, width) for width in widths] + [design(patch, widths[-1]) for patch in smaller]
    enough = _ENOUGH_PRIVATE_STEPS if private else ENOUGH_STEPS
    return next((one for one in designs if resources.fit(one) and resources.steps(one) >= enough), designs[-1])


def _patches(choices: Choices, images: Images) -> Iterator[tuple[int, ...]]:
    """The median shape, and then ever smaller patches: each cuts the side that is longest in mm."""
    dimensions = len(images.shape)
    if size := choices.stated("image.size"):
        # A size of the wrong length is refused with the study's other conflicts.
        yield tuple((size * dimensions)[:dimensions])
        return
    sides = [min(side, _LONGEST_SIDE) for side in images.shape]
    sizes = [mm or 1.0 for mm in images.spacing or [1.0] * dimensions]
    free = [axis for axis in range(dimensions) if axis != images.slice_axis]
    stride, last = _fixed_stride(choices), None
    while True:
        patch = tuple(_poolable(side, stride) if axis in free else 1 for axis, side in enumerate(sides))
        long = [axis for axis in free if sides[axis] > _SHORTEST_CUT_SIDE]
        if patch != last and (math.prod(patch) <= _MOST_VOXELS[len(free)] or not long):
            yield (last := patch)
        if not long:
            return
        # A picture is resized and not cut, so it keeps its proportions.
        for axis in free if dimensions == 2 else [max(long, key=lambda n: sides[n] * sizes[n])]:
            sides[axis] *= 0.97


def _fixed_stride(choices: Choices) -> int:
    """What a stated network needs each side to be a multiple of, or 0. A DynUNet follows its patch."""
    if (name := choices.stated("model.name")) not in ("unet", "segresnet"):
        return 0
    return 2 ** (len(choices.stated("model.channels") or DEFAULT_CHANNELS[name]) - 1)


def _poolable(side: float, stride: int) -> int:
    """The nearest side, and rather a longer one, that can be halved until about 4 is left."""
    unit = stride or min(2 ** max(int(math.log2(max(side, 1) / 4)), 1), 32)
    return min(max(math.ceil(side / unit - 0.35) * unit, 2 * stride, LEAST_POOLED_SIDE), _LONGEST_SIDE)


def _channels(choices: Choices, patch: tuple[int, ...], images: Images, width: Sequence[int]) -> list[int]:
    name = choices.stated("model.name")
    if stated := choices.stated("model.channels") or (name != "dynunet" and DEFAULT_CHANNELS.get(name)):
        return stated
    halvings = sum(2 in level.stride for level in levels_of(patch, images.spacing, len(width)))
    return list(width[: max(1 + halvings, 3)])


def _batch(choices: Choices, patch: tuple[int, ...], resources: Resources) -> int:
    if stated := choices.stated("training.batch_size"):
        return stated
    if choices.study.privacy.in_training:
        return min(max(int(resources.cases_at_a_site / 2), 2), 64)
    return 2 if len(patch) - patch.count(1) == 3 else min(max(_PIXELS_IN_A_BATCH // math.prod(patch), 2), 16)


def choose_network(choices: Choices, design: Design) -> None:
    privacy = choices.study.privacy
    whole = all(side >= 0.9 * own for side, own in zip(design.patch, design.image, strict=True) if side > 1)
    reason = "The median shape." if whole else "The most of the median shape that memory and time allow."
    if 1 in design.patch:
        reason += " Slices are thick, so the network is 2D."
    choices.choose("image.size", list(design.patch), reason)
    name = choices.choose("model.name", "dynunet", "nnU-Net's network, which follows the patch and the spacing.")
    if name != "dynunet":
        return
    width = "Narrow, as noise grows with the weights." if privacy.in_training else "As wide as memory and time allow."
    choices.choose("model.channels", list(design.channels), f"{width} A level for each halving of the patch.")
    choices.choose("model.deep_supervision", True, "The coarser levels learn sooner.")
    if privacy.differential:
        choices.choose("model.norm", "instance", "Batch statistics would travel without noise.")
    else:
        choices.choose("model.norm", "batch", "It is the quickest, and keeps what an image's brightness says.")
