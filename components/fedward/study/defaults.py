"""The built-in networks, and the defaults that come with a foundation model."""

from typing import Any

from fedward.settings import fold_choice
from fedward.targets import Target

DEFAULT_CHANNELS = {"unet": [16, 32, 64, 128, 256], "dynunet": [16, 32, 64, 128], "segresnet": [8, 16, 32, 64]}
PROBE_GRIDS = {2: [96], 3: [48]}
PROBE_WIDTHS, PROBE_STEPS = [32, 32], 60
BACKBONES = ("dinov2_small", "transformers")
LINEAR = "linear"
"""The model of `image: none`, which takes the predictors alone."""
VOXEL_PROBE = "voxel_probe"
"""The model of `strategy.name: probe` for segmentation."""
DINOV2_SMALL = "facebook/dinov2-small"
_BACKBONE_SIZES = {2: [224], 3: [112, 112, 16]}
"""A volume is seen slice by slice, so each must be large enough to be a picture."""
_LEARNING_RATES = {False: 1e-5, True: 2e-4}
"""For whole blocks, and for LoRA. The usual rate would undo the pretraining."""


def networks_for(target: Target, dimensions: int) -> tuple[str, ...]:
    return (*target.pairings[dimensions].networks, *((*BACKBONES, LINEAR) if target.has_probe else (VOXEL_PROBE,)))


def backbone_defaults(model: dict[str, Any], probe_only: bool, dimensions: int) -> dict[str, dict[str, Any]]:
    """For a study whose `model` keys, as typed, name a foundation model, or leave it to `strategy.name: probe`."""
    implied = "transformers" if model.get("pretrained") not in (None, DINOV2_SMALL) else "dinov2_small"
    if (name := fold_choice(str(model.get("name", implied if probe_only else "")))) == LINEAR:
        return {"model": {"from_probe": True}, "training": {"rounds": 1, "select": "last"}}
    if name not in BACKBONES:
        return {}
    tuned = {"lr": _LEARNING_RATES[bool(model.get("lora"))]} if not model.get("head_only") else {}
    return {
        "image": {"size": _BACKBONE_SIZES[dimensions]},
        "model": {"name": name, "from_probe": True} | ({"pretrained": DINOV2_SMALL} if name == BACKBONES[0] else {}),
        "training": {"rounds": 1, "select": "last"} if probe_only else tuned,
    }


def voxel_probe_defaults(model: dict[str, Any], probe_only: bool, dimensions: int) -> dict[str, dict[str, Any]]:
    """For a segmentation whose keys, as typed, ask for the probe by its model's name or by its strategy's."""
    if fold_choice(str(model.get("name", VOXEL_PROBE if probe_only else ""))) != VOXEL_PROBE:
        return {}
    return {
        "image": {"size": PROBE_GRIDS[dimensions]},
        "model": {"name": VOXEL_PROBE, "channels": PROBE_WIDTHS, "from_probe": True},
        "training": {"rounds": 1, "select": "last", "local_steps": PROBE_STEPS},
        "augment": {"intensity": 0.0},
        "strategy": {"name": "probe"},
    }
