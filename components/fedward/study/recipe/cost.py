"""The time and memory that a segmentation study needs, from its network's levels and the size of its images.

`benchmarks/recipe.py` checks the constants for a CPU. Those for a GPU are nominal.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedward.machine.resources import Machine
from fedward.study.levels import levels_of

_PROCESS_BYTES = 1000e6
"""Python, torch, MONAI and FLARE. A GPU's context takes about as much of its memory."""
_USABLE_MEMORY = 0.9
_COPIES_OF_WEIGHTS = 16
"""Gradients, Adam's moments, the versions that a site holds, and its messages."""
_BYTES_PER_ACTIVATION = 60
"""For each value of a level's feature maps: what its five layers keep for the backward pass, and the gradients."""


class _Speed(NamedTuple):
    """Seconds on one core or one GPU, forwards and backwards."""

    multiplication: float
    activation: float
    voxel: float
    """For each region and channel: augmentation and loss."""
    step: float


_FLOAT32 = _Speed(8e-11, 6e-8, 4e-8, 8e-3)
_BFLOAT16 = _Speed(6e-11, 6e-8, 4e-8, 8e-3)
_GPU = _Speed(4e-13, 2e-10, 1e-8, 2e-2)


class Needs(NamedTuple):
    minutes: float
    megabytes: int
    gpu_megabytes: int


@dataclass(frozen=True)
class Design:
    """All that the cost of a study depends on."""

    patch: tuple[int, ...]
    spacing: Sequence[float | None] | None
    channels: Sequence[int]
    batch: int
    inputs: int
    regions: int
    image: tuple[float, ...]
    """The median shape, on the network's grid."""
    mixed: bool = True
    one_by_one: bool = False
    """As DP-SGD takes a batch's patches."""

    @property
    def dimensions(self) -> int:
        """The network's."""
        return len(self.patch) - self.patch.count(1)

    @property
    def parameters(self) -> float:
        """Of a DynUNet."""
        return self._sizes()[2]

    def step_seconds(self, machine: Machine) -> float:
        multiplications, activations, _ = self._sizes()
        speed = _GPU if machine.gpu_memory else _BFLOAT16 if machine.bfloat16 and self.mixed else _FLOAT32
        voxels = math.prod(self.patch) * (self.inputs + self.regions)
        if self.dimensions == 3:
            # A volume's feature maps outgrow the processor's caches.
            activations *= 2
        patch = multiplications * speed.multiplication + activations * speed.activation + voxels * speed.voxel
        # Cores beyond the first add less than their share.
        power = machine.gpu_share if machine.gpu_memory else min(machine.cores, machine.cores**0.7)
        return (self.batch * patch + speed.step * (self.batch if self.one_by_one else 1)) / power

    def scoring_steps(self) -> float:
        """How many training steps take as long as predicting one image."""
        strides = (max(side // 2, 1) for side in self.patch)
        windows = (
            1 + math.ceil(max(n - side, 0) / step)
            for n, side, step in zip(self.image, self.patch, strides, strict=True)
        )
        return math.prod(windows) / self.batch / 3

    def memory(self, machine: Machine, cases: int) -> tuple[int, int]:
        """In megabytes: the site's own, and its GPU's."""
        _, activations, parameters = self._sizes()
        voxels = math.prod(self.patch) * (self.inputs + 8 * self.regions) * 4
        each = _BYTES_PER_ACTIVATION / (2 if machine.gpu_memory and self.mixed else 1)
        training = (1 if self.one_by_one else self.batch) * (activations * each + voxels)
        # Images vary, so allow for one of twice the median size. Reading, resampling and scoring hold several copies.
        image = 2 * math.prod(self.image)
        whole = image * (24 + 12 * self.inputs + 16 * self.regions)
        cache = min(machine.cache * 1e6, cases * image * (2 * self.inputs + 2))
        host = _PROCESS_BYTES + 4 * _COPIES_OF_WEIGHTS * parameters + cache + whole
        if machine.gpu_memory:
            return math.ceil(host / 1e6), math.ceil((_PROCESS_BYTES + 16 * parameters + training) / 1e6)
        return math.ceil((host + training) / 1e6), 0

    def shortage(self, machine: Machine, cases: int) -> str | None:
        """What it needs and the machine lacks, in words."""
        owned = (machine.memory, machine.gpu_memory)
        for kind, needed, has in zip(("memory", "GPU memory"), self.memory(machine, cases), owned, strict=True):
            if needed > _USABLE_MEMORY * has:
                return f"{needed:,} MB of {kind}, and a site has {has:,} MB"
        return None

    def _sizes(self) -> tuple[float, float, float]:
        """Multiplications and activations for one patch, and parameters. Other U-Nets need less than a DynUNet."""
        multiplications = activations = parameters = 0.0
        levels, before = list(levels_of(self.patch, self.spacing, len(self.channels))), self.inputs
        for level, width in zip(levels, self.channels, strict=True):
            decoded = level is not levels[-1]
            weights = math.prod(level.kernel) * width * (before + width + 3 * width * decoded)
            multiplications += math.prod(level.shape) * (weights + 2 * width**2 * decoded)
            activations += math.prod(level.shape) * width
            parameters, before = parameters + weights + 16 * width**2 * decoded, width
        return multiplications, activations, parameters


@dataclass(frozen=True)
class Resources:
    machines: Sequence[Machine]
    """One for each site that trains."""
    cases: int
    """For training, at all sites. One site may have them all."""
    minutes: float

    @property
    def cases_at_a_site(self) -> float:
        return self.cases / len(self.machines)

    def fit(self, design: Design) -> bool:
        return not any(design.shortage(machine, self.cases) for machine in self.machines)

    def steps(self, design: Design) -> float:
        """How many the slowest site can take in the time."""
        return 60 * self.minutes / max(design.step_seconds(machine) for machine in self.machines)

    def needs(self, design: Design, steps: float) -> Needs:
        host, gpu = zip(*(design.memory(machine, self.cases) for machine in self.machines), strict=True)
        return Needs(round(self.minutes * steps / self.steps(design), 1), max(host), max(gpu))
