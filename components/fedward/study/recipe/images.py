"""The rules for the images' grid and intensities, their augmentation, and what is done with a prediction."""

import re
from collections.abc import Sequence

from fedward.metrics.fingerprint import Fingerprint, Region
from fedward.study.image import axis_names
from fedward.study.levels import ANISOTROPIC
from fedward.study.recipe.choices import Choices

THICK_SLICES = 3.9
"""In mm, and just below a thickness that scanners use. From here on, a 2D network learns more in the same time."""
_SIDED = re.compile(r"(?<![a-z])(left|right|l|r|lt|rt)(?![a-z])")
_HIDDEN = "the fingerprint does not show it"


def choose_spacing(choices: Choices, found: Fingerprint) -> tuple[list[float | None] | None, int | None]:
    """The spacing, and the axis across which volumes are cut into slices, if they are."""
    size = choices.stated("image.size")
    axis = size.index(1) if size and 1 in size else None
    if found.dimensions == 2:
        return None, None
    if not (found.spacing and found.fine_spacing):
        return choices.choose("image.spacing", None, f"Each volume keeps its own, as {_HIDDEN}."), axis
    spacing: list[float | None] = [float(f"{mm:.3g}") for mm in found.spacing]
    finest, coarse = min(found.spacing), found.spacing.index(max(found.spacing))
    # Under DP-SGD a volume gives one clipped gradient, and one slice would waste it.
    if not (size or choices.study.privacy.in_training):
        axis = _thick_axis(found.mean_spacing or found.spacing)
    reason = "The median of the training cases."
    if axis is not None:
        spacing[axis], reason = None, "The median within a slice. Slices are kept as they are."
    elif found.spacing[coarse] > ANISOTROPIC * finest:
        spacing[coarse] = float(f"{max(found.fine_spacing[coarse], finest):.3g}")
        reason = "The median, and along the much coarser axis the 10th percentile."
    return choices.choose("image.spacing", spacing, reason), axis


def _thick_axis(means: Sequence[float]) -> int | None:
    """Goes by the mean, since the median of mixed protocols leaps from one to another with a few patients."""
    *_, within, across = sorted(means)
    return means.index(across) if across >= THICK_SLICES and across > 1.1 * within else None


def choose_intensities(choices: Choices, found: Fingerprint, sequences: int) -> int:
    """Returns the network's input channels."""
    if found.dimensions == 2:
        reason = "Some pictures may have colour." if found.colour else "Nearly all pictures are grey."
        sequences = 3 if choices.choose("image.colour", "rgb" if found.colour else "grey", reason) == "rgb" else 1
    windows = choices.stated("image.window")
    if found.ct and choices.is_open("image.intensity"):
        windows = choices.choose("image.window", *_ct_windows(found.regions))
    if not windows:
        choices.choose("image.intensity", "zscore", "The images' values have no fixed unit, so each is scaled alone.")
    return sequences * len(windows or [None])


def _ct_windows(regions: Sequence[Region | None]) -> tuple[list[object], str]:
    ranges = [region.intensities for region in regions if region and region.intensities]
    if not ranges or len(ranges) < len(regions):
        return ["soft_tissue", {"level": 250, "width": 2500}], f"CT. Soft tissue, and air to bone, as {_HIDDEN}."

    def spanning(ranges: Sequence[tuple[float, float]]) -> dict[str, float]:
        low, high = min(low for low, _ in ranges) - 20, max(high for _, high in ranges) + 20
        return {"level": (low + high) / 2, "width": max(high - low, 100)}

    whole = spanning(ranges)
    narrow = [(low, high) for low, high in ranges if 4 * (high - low) < whole["width"]]
    if narrow and 2 * spanning(narrow)["width"] < whole["width"]:
        return [whole, spanning(narrow)], "CT. The range of all regions, and that of those which would look flat in it."
    return [whole], "CT. The 0.5th to the 99.5th percentile of the regions' voxels."


def choose_augmentation(choices: Choices, found: Fingerprint, names: Sequence[str], slice_axis: int | None) -> None:
    regions = [region for region in found.regions if region]
    known = len(regions) == len(names)
    sided = any(_SIDED.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()) for name in names)
    axes = [
        name
        for axis, name in enumerate(axis_names(found.dimensions))
        if known and axis != slice_axis and all(one.two_sided[axis] for one in regions) and not (sided and name == "x")
    ]
    why = (
        "Every region is found on both sides of these axes."
        if axes
        else "A mirror image could move a region to where it never lies."
    )
    flip: object = choices.choose("augment.flip", axes, why)
    mirrored = [name for name in axes if (name in flip if isinstance(flip, list) else flip)]
    choices.choose("prediction.mirror", mirrored, "Along the axes that training mirrors." if mirrored else why)

    for key, value, reason in (
        ("rotation", 15, "Patients do not lie alike."),
        ("scale", 0.15, "Patients differ in size."),
        ("intensity", 0.03 if found.ct else 0.1, "CT is calibrated." if found.ct else "Scanners differ in brightness."),
        ("gamma", 0.1 if found.ct else 0.4, "CT is calibrated." if found.ct else "Scanners differ in contrast."),
        ("noise", 0.1, "Scanners differ in noise."),
        ("blur", 1.0, "Scanners differ in sharpness."),
    ):
        choices.choose(f"augment.{key}", value, reason)
    if found.dimensions == 3:
        choices.choose("augment.foreground", 0.5, "Half of the patches lie on a region, and half anywhere.")


def choose_region_rules(choices: Choices, found: Fingerprint, names: Sequence[str]) -> None:
    known = {name: region for name, region in zip(names, found.regions, strict=False) if region}
    priors = dict.fromkeys(names, 0.02) | {
        name: float(f"{min(max(2 * region.drawn * region.sizes[1], 1e-3), 0.5):.2g}") for name, region in known.items()
    }
    if not choices.planned().model.is_voxel_probe:
        choices.choose(
            "model.priors", priors, "About each region's share of a patch." if known else "Regions are rare."
        )
    # A lesion may truly be absent, and an image without it is the best lesson against false alarms.
    organs = [
        name
        for name, region in known.items()
        if len(names) > 1 and region.sizes[2] <= 6 * region.sizes[0] and not any(region.two_sided)
    ]
    # Also where all masks seem to have them: a fingerprint hides the few that do not.
    if organs:
        reason = "These have a steady size and place, as organs do, so a mask without one leaves it undrawn."
        choices.choose("regions_may_be_missing", organs, reason)
    if choices.study.holdout.validation:
        choices.choose("prediction.largest_component", "validated", "Kept for the regions whose validation Dice rises.")
