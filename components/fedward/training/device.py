"""Where a site computes, and at which precision."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedward.update import Array

_MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


_ONEDNN_BY_ITSELF = 20_480
_LEAST_VOXELS = 512
"""Below this, reordering the weights for oneDNN costs more than it saves."""


class _QuickVolumes(TorchFunctionMode):
    """torch sizes up a lone volume by all but its last axis, and so convolves most without oneDNN, 3 times slower."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv3d and not kwargs:
            volumes, *rest = args
            overlooked = len(volumes) == 1 and math.prod(volumes.shape[:4]) <= _ONEDNN_BY_ITSELF
            if overlooked and math.prod(volumes.shape[2:]) >= _LEAST_VOXELS and not isinstance(rest[3], str):
                with torch.autocast("cpu", enabled=False):
                    return func(volumes.float().contiguous().to_mkldnn(), *rest).to_dense()
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class Device:
    name: str
    half: torch.dtype | None
    """The type of mixed precision, if it is used."""

    @classmethod
    def best(cls, precision: str) -> "Device":
        mixed = precision == "auto"
        if torch.cuda.is_available():
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls("cuda", (torch.bfloat16 if native else torch.float16) if mixed else None)
        # Without these instructions bfloat16 is emulated, and slower than float32.
        return cls("cpu", torch.bfloat16 if mixed and torch.cpu._is_avx512_bf16_supported() else None)

    @contextmanager
    def computing(self, mixed: bool = True) -> Iterator[None]:
        """Around a forward pass."""
        quick = _QuickVolumes() if self.name == "cpu" and torch.backends.mkldnn.is_available() else nullcontext()
        with torch.autocast(self.name, self.half, enabled=mixed and self.half is not None), quick:
            yield

    def scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.name, enabled=self.half == torch.float16)

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.name)

    def images(self, array: Array) -> Tensor:
        return self.tensor(array).to(torch.float32, memory_format=_MEMORY_FORMATS[array.ndim])

    def place(self, module: nn.Module) -> None:
        module.to(self.name)
        for layer in module.modules():
            if self.name == "cpu" and isinstance(layer, nn.GroupNorm):
                # As CUDA's autocast does. The CPU's bfloat16 kernel is several times slower.
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
