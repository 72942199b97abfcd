"""A study's preprocessing, inference and postprocessing, in the language of MONAI's configuration files."""

from typing import Any

from fedward.modalities.pictures import LUMA, picture_statistics
from fedward.modalities.volumes import RAS_LABELS
from fedward.study import Study
from fedward.training.windows import OVERLAP

# MONAI's own transforms differ: they blur before they shrink, and leave a z-scored image's zeros at zero.
_SCALINGS = {
    "minmax": "lambda x: (x - x.min()) / (float(x.max() - x.min()) or 1)",
    "zscore": "lambda x: (x - x[x != 0].mean()) / (float(x[x != 0].std(correction=0)) or 1) if x.any() else x",
}
_UPRIGHT = "lambda p: ImageOps.exif_transpose(p if p.mode.startswith('I;16') else p.convert('RGB'))"


def classification_steps(study: Study) -> dict[str, Any]:
    mean, deviation = (f"torch.tensor({values})[:, None, None]" for values in picture_statistics(study))
    greying = [_apply(f"lambda x: (x * torch.tensor({LUMA.tolist()})[:, None, None]).sum(0, keepdim=True)")]
    resize = f"torch.nn.functional.interpolate(x[None], {study.shape}, mode='bilinear', antialias=True)[0]"
    return {
        "imports": ["$from PIL import ImageOps"],
        "preprocessing": _compose(
            _step(
                "LoadImaged",
                reader=f"$monai.data.PILReader({_UPRIGHT}, reverse_indexing=False)",
                ensure_channel_first=True,
            ),
            _apply("lambda x: x.expand(3, -1, -1) / (255 if len(x) == 3 else 65535)"),
            *(greying if study.image.colour == "grey" else []),
            _apply(f"lambda x: {resize}"),
            _apply(_SCALINGS.get(study.image.intensity, f"lambda x: (x - {mean}) / {deviation}")),
        ),
        "inferer": {"_target_": "SimpleInferer"},
        "postprocessing": _compose(
            _step("Activationsd", "pred", softmax=True),
            _step("FromMetaTensord"),
            _step(
                "SaveClassificationd", "pred", meta_keys="image_meta_dict", output_dir="@output_dir", overwrite=False
            ),
        ),
    }


def segmentation_steps(study: Study) -> dict[str, Any]:
    spacing = study.image.spacing
    return {
        "imports": [],
        "preprocessing": _compose(
            _step("LoadImaged", ensure_channel_first=True),
            _step("Orientationd", axcodes="RAS", labels=RAS_LABELS),
            *([_step("Spacingd", pixdim=spacing, mode="bilinear", dtype="$torch.float32")] if spacing else []),
            _apply(f"lambda image: torch.cat([({_SCALINGS[study.image.intensity]})(one) for one in image.split(1)])"),
        ),
        "inferer": {
            "_target_": "SlidingWindowInferer",
            "roi_size": study.shape,
            "overlap": OVERLAP,
            "mode": "gaussian",
        },
        "postprocessing": _compose(
            _step("Invertd", "pred", transform="@preprocessing", orig_keys="image", nearest_interp=False),
            _step("Activationsd", "pred", sigmoid=True),
            _step("AsDiscreted", "pred", threshold=0.5),
            _step("SaveImaged", "pred", output_dir="@output_dir", output_postfix="mask", output_dtype="uint8"),
        ),
    }


def _compose(*steps: dict[str, Any]) -> dict[str, Any]:
    return {"_target_": "Compose", "transforms": steps}


def _step(target: str, key: str = "image", **arguments: Any) -> dict[str, Any]:
    return {"_target_": target, "keys": key, **arguments}


def _apply(function: str) -> dict[str, Any]:
    return _step("Lambdad", func=f"${function}", track_meta=False)
