"""The defaults and the networks for each pairing of images (pictures or volumes) with truth (labels or masks)."""

from typing import Any, NamedTuple

from fedward.targets import Target

DEFAULT_CHANNELS = {"unet": [16, 32, 64, 128, 256], "dynunet": [16, 32, 64, 128], "segresnet": [8, 16, 32, 64]}


class _Pairing(NamedTuple):
    size: int
    batch_size: int
    networks: tuple[str, ...]
    """The first is the default."""


_PAIRINGS = {
    (2, False): _Pairing(224, 32, ("resnet18", "small_cnn", "resnet50", "efficientnet_b0", "mobilenet_v2", "vit_b16")),
    (3, False): _Pairing(48, 16, ("small_cnn", "resnet18", "resnet50")),
    (2, True): _Pairing(256, 8, ("unet", "dynunet", "segresnet")),
    (3, True): _Pairing(96, 2, ("unet", "dynunet", "segresnet")),
}


def default_dimensions(target: Target) -> int:
    return 3 if target.dense else 2


def networks_for(target: Target, dimensions: int) -> tuple[str, ...]:
    return _PAIRINGS[dimensions, target.dense].networks


def task_defaults(target: Target, dimensions: int) -> dict[str, dict[str, Any]]:
    pairing = _PAIRINGS[dimensions, target.dense]
    return {
        "image": {"size": pairing.size, "intensity": "range" if dimensions == 2 else "zscore"},
        "model": {"name": pairing.networks[0]},
        "training": {"loss": target.losses[0], "batch_size": pairing.batch_size},
        "augment": {"flip": target.dense, "intensity": 0.1 if target.dense else 0.0},
    }
