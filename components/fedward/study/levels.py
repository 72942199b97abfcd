"""The levels of a DynUNet, which follow from its patch and spacing as in nnU-Net (Isensee et al., 2021)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

LEAST_POOLED_SIDE = 8
ANISOTROPIC = 3
"""An axis that is this many times coarser than the finest is treated apart."""


class Level(NamedTuple):
    stride: tuple[int, ...]
    kernel: tuple[int, ...]
    shape: tuple[int, ...]
    """Of its feature maps."""


def levels_of(patch: Sequence[int], spacing: Sequence[float | None] | None, count: int) -> Iterator[Level]:
    """A slice's side of 1 is left out. A coarse axis is pooled and convolved only once the others have caught up."""
    shape = [side for side in patch if side > 1]
    known = [mm for side, mm in zip(patch, spacing or (), strict=False) if side > 1 and mm]
    sizes, stride = known if len(known) == len(shape) else [1.0] * len(shape), [1] * len(shape)
    for _ in range(count):
        poolable = [side >= LEAST_POOLED_SIDE and side % 2 == 0 for side in shape]
        finest = min((mm for mm, can in zip(sizes, poolable, strict=True) if can), default=max(sizes, default=1))
        fine = [mm < 2 * finest for mm in sizes]
        yield Level(tuple(stride), tuple(3 if near else 1 for near in fine), tuple(shape))
        stride = [2 if can and near else 1 for can, near in zip(poolable, fine, strict=True)]
        shape = [side // step for side, step in zip(shape, stride, strict=True)]
        sizes = [mm * step for mm, step in zip(sizes, stride, strict=True)]
