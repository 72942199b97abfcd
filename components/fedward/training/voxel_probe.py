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

    def forward(self, features: Tensor) -> Tensor:
        """Takes and gives (batch, channels, voxels). Calling the layers would first copy all of that."""
        weights, width = torch.cat([self.hidden.weight, self.shortcut.weight]), self.hidden.out_features
        # One pass over the features takes half the time of two.
        both = torch.bmm(weights.expand(features.shape[0], -1, -1), features)
        hidden = nn.functional.leaky_relu(both[:, :width] + self.hidden.bias[:, None], -LEAK)
        logits = torch.bmm(self.head.weight.expand(features.shape[0], -1, -1), hidden)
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
            features = self.inputs_of(len(self.stages) - 1, images.float())
            return _on_grid(self.stages[-1](features), images)

    def inputs_of(self, stage: int, images: Tensor) -> Tensor:
        """Returns (batch, features, voxels). They depend only on the stages before that one."""
        described = ImageFeatures(images)
        local = described.local()
        features = _by_voxel([*described.wide(), *local])
        for earlier in itertools.islice(self.stages, stage):
            features = _by_voxel([*described.context(_on_grid(earlier(features), images)), *local])
        return features

    def read(self) -> list[Stage]:
        return [Stage(*(one.numpy(force=True).copy() for one in layers.parameters())) for layers in self.stages]

    @torch.no_grad()
    def write(self, stages: Sequence[Stage]) -> None:
        """Sets as many of the first stages as are given."""
        for layers, stage in zip(self.stages, stages, strict=False):
            for parameter, values in zip(layers.parameters(), stage, strict=True):
                parameter.copy_(torch.from_numpy(np.array(values, np.float32)))


def _by_voxel(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(maps), dim=1).flatten(2)


def _on_grid(logits: Tensor, images: Tensor) -> Tensor:
    return logits.unflatten(2, images.shape[2:])
