"""Where a site computes, and at which precision."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedward.update import Array

_MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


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

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.name, self.half, enabled=self.half is not None)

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
