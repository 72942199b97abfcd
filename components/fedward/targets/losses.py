"""The built-in losses. Each gives a value for each sample, and only `batch_dice_ce` mixes the samples of a batch.

MONAI's DiceLoss and FocalLoss give the same values, which a test checks, but their gradients differ in the last bits,
so a seeded study would no longer give its model. MONAI also takes seconds to import, at each site.
"""

import torch
from torch import Tensor
from torch.nn import functional

_SMOOTHING = 1.0


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def binary_cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")


def focal(entropy: Tensor, gamma: float) -> Tensor:
    """−(1 − p)^γ·log p (Lin et al., 2017), from −log p."""
    # Below γ = 1 the gradient at p = 1 would be infinite.
    return (-torch.expm1(-entropy)).clamp_min(1e-12) ** gamma * entropy


def ranked_probability_score(logits: Tensor, grades: Tensor) -> Tensor:
    """The squared distance between the predicted and the true cumulative distribution, so a far miss costs more."""
    reached = torch.arange(logits.shape[1], device=logits.device) >= grades[:, None]
    return (logits.softmax(dim=1).cumsum(dim=1) - reached.float()).square().sum(dim=1)


def soft_dice(probabilities: Tensor, masks: Tensor, of_batch: bool = False) -> Tensor:
    """`of_batch` takes the batch as one image, so that a slice without the region is no case of its own."""
    space = (*[0] * of_batch, *range(2, masks.ndim))
    overlap, sizes = (probabilities * masks).sum(space), probabilities.sum(space) + masks.sum(space)
    return 1 - (2 * overlap + _SMOOTHING) / (sizes + _SMOOTHING)


def over_space(values: Tensor) -> Tensor:
    return values.mean(tuple(range(2, values.ndim)))
