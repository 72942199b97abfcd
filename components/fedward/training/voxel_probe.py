"""The probe for segmentation as a network: small voxel-wise stages on fixed features of the whole image.

Each later stage sees what the one before it found, as in auto-context (Tu and Bai, 2010).
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedward.probe.voxels import LEAK, Stage
from fedward.training.voxel_features import GUESS_OFFSET, GUESS_SCALE, ImageFeatures, count_features
from fedward.wire.update import Array

_KEPT = 0.5
"""A later stage starts from this share of the earlier logits."""


class _StageLayers(nn.Module):
    """Its parameters are those of a `Stage`, in order."""

    def __init__(self, features: int, width: int, regions: int, first: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, width)
        self.shortcut = nn.Linear(features, regions, bias=False)
        self.head = nn.Linear(width, regions)
        # With mostly negative weights the units start as walls around a region, which is quickly learned.
        nn.init.normal_(self.hidden.weight, std=features**-0.5)
        nn.init.normal_(self.head.weight, -0.15, 0.25)
        nn.init.zeros_(self.hidden.bias)
        nn.init.constant_(self.head.bias, -1 if first else 1 - _KEPT * GUESS_SCALE * GUESS_OFFSET)
        nn.init.eye_(self.shortcut.weight).data.mul_(0 if first else _KEPT * GUESS_SCALE)

    def forward(self, own: Tensor, local: Tensor) -> Tensor:
        """Takes its features in two parts, and gives (batch, regions, voxels). Copying them costs more than this."""
        weights = torch.cat([self.hidden.weight, self.shortcut.weight]).expand(own.shape[0], -1, -1)
        first, width = own.shape[1], self.hidden.out_features
        both = torch.baddbmm(torch.bmm(weights[..., :first], own), weights[..., first:], local)
        hidden = nn.functional.leaky_relu(both[:, :width] + self.hidden.bias[:, None], -LEAK)
        logits = torch.bmm(self.head.weight.expand(own.shape[0], -1, -1), hidden)
        return logits + both[:, width:] + self.head.bias[:, None]


class VoxelProbe(nn.Module):
    def __init__(self, dimensions: int, inputs: int, regions: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            _StageLayers(count_features(dimensions, inputs, regions, not place), width, regions, not place)
            for place, width in enumerate(widths)
        )

    def forward(self, images: Tensor) -> Tensor:
        # Half precision is too coarse for means over a whole image.
        with torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
            own, local = self._inputs(len(self.stages) - 1, images.float())
            return _on_grid(self.stages[-1](_joined(own), local), images)

    def inputs_at(self, places: Array, stage: int, images: Tensor) -> Tensor:
        """Returns (batch, features, places). They depend only on the stages before that one."""
        own, local = self._inputs(stage, images)
        return torch.cat([one.flatten(2)[..., places] for one in (*own, local)], dim=1)

    def _inputs(self, stage: int, images: Tensor) -> tuple[list[Tensor], Tensor]:
        described = ImageFeatures(images)
        own, local = described.wide(), _joined(described.local())
        for earlier in itertools.islice(self.stages, stage):
            own = described.context(_on_grid(earlier(_joined(own), local), images))
        return own, local

    def read(self) -> list[Stage]:
        return [Stage(*(one.numpy(force=True).copy() for one in layers.parameters())) for layers in self.stages]

    @torch.no_grad()
    def write(self, stages: Sequence[Stage]) -> None:
        """Sets as many of the first stages as are given."""
        for layers, stage in zip(self.stages, stages, strict=False):
            for parameter, values in zip(layers.parameters(), stage, strict=True):
                parameter.copy_(torch.from_numpy(np.array(values, np.float32)))


def _joined(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(maps), dim=1).flatten(2)


def _on_grid(logits: Tensor, images: Tensor) -> Tensor:
    return logits.unflatten(2, images.shape[2:])
