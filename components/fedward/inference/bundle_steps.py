"""A study's preprocessing, inference and postprocessing, in the language of MONAI's configuration files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fedward.data.formats.masks import WHITE
from fedward.modalities.crop import LEAST_SIDES, ROUNDING
from fedward.modalities.pictures import LUMA, picture_statistics
from fedward.modalities.volumes import RAS_LABELS, monai_spacing
from fedward.study import Study
from fedward.study.model_spec import ModelSpec
from fedward.targets.segmentation import MaskValues
from fedward.training.windows import OVERLAP, single_part_regions

# MONAI's own transforms differ: they blur before they shrink, and leave a z-scored image's zeros at zero.
_SCALINGS = {
    "minmax": "lambda x: (x - x.min()) / (float(x.max() - x.min()) or 1)",
    "zscore": "lambda x: (x - x[x != 0].mean()) / (float(x[x != 0].std(correction=0)) or 1) if x.any() else x",
}
_UPRIGHT = "lambda p: ImageOps.exif_transpose(p if p.mode.startswith('I;16') else p.convert('RGB'))"
_MASK_PICTURE = "lambda p: ImageOps.exif_transpose(p.convert({'1': 'L', 'LA': 'L', 'RGBA': 'RGB'}.get(p.mode, p.mode)))"
_WHITE_BY_DEPTH = "min(white for white in (255, 1023, 4095, 16383, 65535) if x.max() <= white)"
_INTERPOLATE = "torch.nn.functional.interpolate"

Step = dict[str, Any] | str


def label_steps(study: Study) -> dict[str, Any]:
    reading = _read_picture(study) if study.dimensions == 2 else [*_read_volume(study), _to_size(study)]
    return _steps(study, reading, {"_target_": "SimpleInferer"}, _write_row(study))


def mask_steps(study: Study, spec: ModelSpec) -> dict[str, Any]:
    regions = single_part_regions(study, spec)
    largest = [_keep_largest(regions, study.dimensions)] if regions else []
    if study.dimensions == 2:
        loading, *fitting = _read_picture(study)
        reading = [loading, _step("CopyItemsd", names="original"), *fitting]
        steps = _steps(study, reading, {"_target_": "SimpleInferer"}, largest + _write_mask_picture(spec.mask_values))
    else:
        inferer = {"_target_": "SlidingWindowInferer", "roi_size": study.shape, "overlap": OVERLAP, "mode": "gaussian"}
        reading = [*_read_volume(study), *[_to_size(study)] * (not study.in_patches)]
        steps = _steps(study, reading, inferer, largest + _write_mask_volume())
    steps["imports"] += ["$from scipy import ndimage"] * bool(regions)
    return steps


def _steps(study: Study, reading: Iterable[Step], inferer: Step, writing: Iterable[Step]) -> dict[str, Any]:
    return {
        "imports": ["$import numpy", *["$from PIL import ImageOps"] * (study.dimensions == 2)],
        "preprocessing": _compose(reading),
        "inferer": inferer,
        "postprocessing": _compose(writing),
    }


def _read_picture(study: Study) -> Iterator[Step]:
    """The steps of `Pictures.read` and `Pictures.fit`."""
    reader = f"$monai.data.PILReader({_UPRIGHT}, reverse_indexing=False)"
    yield _step("LoadImaged", reader=reader, ensure_channel_first=True)
    white = _WHITE_BY_DEPTH if study.image.intensity == "depth" else 65535
    yield _apply(f"lambda x: x.expand(3, -1, -1) / (255 if len(x) == 3 else {white})")
    if study.image.crop == "mask":
        yield _step(
            "LoadImaged",
            "mask",
            reader=f"$monai.data.PILReader({_MASK_PICTURE}, reverse_indexing=False)",
            ensure_channel_first=True,
        )
        yield from _crop(study, "numpy.ones(2)")
    if study.image.colour == "grey":
        yield _apply(f"lambda x: (x * torch.tensor({LUMA.tolist()})[:, None, None]).sum(0, keepdim=True)")
    yield _apply(f"lambda x: {_INTERPOLATE}(x[None], {study.shape}, mode='bilinear', antialias=True)[0]")
    mean, deviation = (f"torch.tensor({values})[:, None, None]" for values in picture_statistics(study))
    yield _apply(_SCALINGS.get(study.image.intensity, f"lambda x: (x - {mean}) / {deviation}"))


def _read_volume(study: Study) -> Iterator[Step]:
    """The steps of `Volumes.read` and `Volumes.fit`."""
    yield _step("LoadImaged", ensure_channel_first=True)
    if ends := [(window.level - window.width / 2, window.width) for window in study.windows]:
        yield _apply(f"lambda x: torch.cat([((c - low) / w).clamp(0, 1) for c in x.split(1) for low, w in {ends}])")
    yield _step("Orientationd", axcodes="RAS", labels=RAS_LABELS)
    if study.image.crop == "mask":
        yield _step("LoadImaged", "mask", ensure_channel_first=True)
        yield _step("Orientationd", "mask", axcodes="RAS", labels=RAS_LABELS)
        yield from _crop(study, "numpy.array([float(mm) for mm in case['image'].pixdim])")
    if spacing := monai_spacing(study):
        yield _step("Spacingd", pixdim=spacing, mode="bilinear", dtype="$torch.float32")
    if not study.windows:
        yield _apply(f"lambda image: torch.cat([({_SCALINGS[study.image.intensity]})(one) for one in image.split(1)])")


def _crop(study: Study, spacing: str) -> Iterator[Step]:
    """The steps of `box_around`. MONAI's own crop has a margin in pixels, and pads at the image's edge."""

    def let(name: str, value: str) -> str:
        return f"$lambda case: dict(case, {name}={value})"

    # A mask of 0 and 255 is one of 0 and 1.
    mask = f"(lambda m: m // {WHITE} if set(numpy.unique(m)) <= {{0, {WHITE}}} else m)(case['mask'].numpy().max(0))"
    marked = f"numpy.isin({mask}, {study.crop_values})" if study.crop_values else mask
    yield let("places", f"numpy.argwhere({marked})")
    yield _require("case['mask'].shape[1:] == case['image'].shape[1:]", "A mask does not lie on the grid of its image.")
    yield _require("len(case['places'])", "A mask marks no region, and the model sees only that.")
    yield let("spacing", spacing)
    if study.image.spacing:
        stated = f"numpy.array({[mm or 0 for mm in study.image.spacing]})"
        yield let("lengths", f"numpy.where({stated} > 0, {stated}, case['spacing']) * {study.shape}")
    else:
        yield let("lengths", f"(numpy.ptp(case['places'], 0) + 1) * case['spacing'] * {1 + 2 * study.image.margin}")
        yield let("lengths", "numpy.r_[[case['lengths'][:2].max()] * 2, case['lengths'][2:]]")
    shape, least = "numpy.array(case['image'].shape[1:])", LEAST_SIDES[: study.dimensions]
    sides = f"numpy.ceil(case['lengths'] / case['spacing'] - {ROUNDING}).astype(int).clip({least})"
    yield let("sides", f"numpy.minimum({sides}, {shape})")
    ends = "case['places'].min(0) + case['places'].max(0) + 1"
    yield let("corner", f"(({ends} - case['sides']) // 2).clip(0, {shape} - case['sides'])")
    cutting = "monai.transforms.SpatialCrop(roi_start=case['corner'], roi_end=case['corner'] + case['sides'])"
    yield let("image", f"{cutting}(case['image'])")


def _require(condition: str, message: str) -> Step:
    return f"$lambda case: torch._assert(bool({condition}), {message!r}) or case"


def _to_size(study: Study) -> Step:
    if study.keeps_spacing:
        return _step("ResizeWithPadOrCropd", spatial_size=study.shape, mode="edge")
    return _step("Resized", spatial_size=study.shape, mode="trilinear", anti_aliasing=True)


def _keep_largest(regions: Sequence[int], dimensions: int) -> Step:
    """`keep_largest_components`. MONAI's transform takes masks, and these logits have yet to be resampled."""
    parts = f"torch.tensor(ndimage.label(one.numpy() > 0, torch.ones({(3,) * dimensions}).numpy())[0])"
    dropped = "lambda parts: (parts > 0) & (parts != 1 + parts.flatten().bincount(minlength=2)[1:].argmax())"
    signs = f"1 - 2 * (({dropped})({parts}) & (place in {list(regions)}))"
    return _step(
        "Lambdad",
        "pred",
        func=f"$lambda x: x * torch.stack([{signs} for place, one in enumerate(x)])",
        track_meta=False,
    )


def _write_row(study: Study) -> list[Step]:
    activation = study.target.activation
    return [
        _step("Activationsd", "pred", softmax=activation == "softmax", sigmoid=activation == "sigmoid"),
        _step("FromMetaTensord"),
        _step("SaveClassificationd", "pred", meta_keys="image_meta_dict", output_dir="@output_dir", overwrite=False),
    ]


def _write_mask_picture(mask_values: MaskValues) -> list[Step]:
    """The steps of `Pictures.restore` and `label_map`. A PNG cannot hold a channel for each region."""
    values = [0, *sorted({value for own in mask_values for value in own})]
    membership = [[float(value in own) for own in mask_values] for value in values]
    logits = f"{_INTERPOLATE}(case['pred'][None], case['original'].shape[1:], mode='bilinear')[0]"
    # MONAI's writer takes the width first.
    best = f"torch.einsum('vr,rhw->vwh', torch.tensor({membership}), {logits}).argmax(0, keepdim=True)"
    mask = f"monai.data.MetaTensor(torch.tensor({values})[{best}], meta=case['original'].meta)"
    return [
        f"$lambda case: dict(case, pred={mask})",
        # MONAI writes eight bits if it is given the name of a type, and not the type itself.
        _save_mask(output_ext=".png", output_dtype=f"$numpy.{np.min_scalar_type(values[-1])}", resample=False),
    ]


def _write_mask_volume() -> list[Step]:
    return [
        _step("Invertd", "pred", transform="@preprocessing", orig_keys="image", nearest_interp=False),
        _step("Activationsd", "pred", sigmoid=True),
        _step("AsDiscreted", "pred", threshold=0.5),
        _save_mask(output_dtype="uint8"),
    ]


def _save_mask(**arguments: Any) -> Step:
    return _step("SaveImaged", "pred", output_dir="@output_dir", output_postfix="mask", **arguments)


def _compose(steps: Iterable[Step]) -> dict[str, Any]:
    return {"_target_": "Compose", "transforms": list(steps)}


def _step(target: str, key: str = "image", **arguments: Any) -> dict[str, Any]:
    return {"_target_": target, "keys": key, **arguments}


def _apply(function: str) -> dict[str, Any]:
    return _step("Lambdad", func=f"${function}", track_meta=False)
