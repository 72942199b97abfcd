"""A whole image through a network that was trained on patches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fedward.training.device import Device
from fedward.update import Array, finite

OVERLAP = 0.5


@torch.no_grad()
def window_logits(
    module: nn.Module, image: Array, patch: Sequence[int], device: Device, mixed: bool = True, strict: bool = True
) -> Array:
    """Regions first, by overlapping windows whose middles count most."""
    from monai.inferers import sliding_window_inference

    def window(patches: Tensor) -> Tensor:
        with device.computing(mixed):
            return module(patches).float()

    volume = torch.tensor(image[None]).float()
    logits = sliding_window_inference(
        volume, patch, 1, window, overlap=OVERLAP, mode="gaussian", sw_device=device.name, device="cpu"
    )
    assert isinstance(logits, Tensor)
    return finite(logits[0].numpy(), strict)
