"""What is random in a training batch: where a patch is cut, mirroring, and intensity.

MONAI's transforms took 105 ms on a batch of 32 small pictures, where these take under 1 ms.
"""

import numpy as np

from fedward.modalities.base import MaskedSample
from fedward.study.model import Augment
from fedward.update import Array


def cut_patch(
    sample: MaskedSample, shape: tuple[int, ...], foreground: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """An image patch and its mask. An image smaller than the patch lands anywhere in it, padded with zeros."""
    sides, size = np.array(sample.mask.shape), np.array(shape)
    first, last = np.minimum(sides - size, 0), np.maximum(sides - size, 0)
    if len(sample.foreground) and random.random() < foreground:
        # Anywhere in the patch's middle half, or the network would learn that lesions lie at the centre.
        corner = random.choice(sample.foreground) - random.integers(size // 4, size - size // 4)
    else:
        corner = random.integers(first, last + 1)
    corner = corner.clip(first, last)
    window = tuple(slice(max(start, 0), start + side) for start, side in zip(corner, size, strict=True))
    padding = list(zip(np.maximum(-corner, 0), np.maximum(corner + size - sides, 0), strict=True))
    return np.pad(sample.image[:, *window], [(0, 0), *padding]), np.pad(sample.mask[window], padding)


def mirrored_axes(dimensions: int, augment: Augment, random: np.random.Generator) -> tuple[int, ...]:
    """Counted from the end, so that they fit an image with channels and a mask without."""
    return tuple(axis for axis in range(-dimensions, 0) if augment.flip and random.random() < 0.5)


def jitter(images: Array, augment: Augment, random: np.random.Generator) -> Array:
    """Scale and shift each channel of each image in a batch."""
    if not augment.intensity:
        return images
    shape = (2, *images.shape[:2], *[1] * (images.ndim - 2))
    scale, shift = random.uniform(-augment.intensity, augment.intensity, shape).astype(np.float32)
    return images * (1 + scale) + shift
