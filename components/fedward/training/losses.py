"""Losses. Each gives one value for each sample, so that no sample's gradient depends on another's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fedward.study import Study
from fedward.study.model import PLUGIN_PREFIX
from fedward.training.plugins import load_plugin

Loss = Callable[[Tensor, Tensor], Tensor]
"""From logits and targets to a value for each sample or, in segmentation, for each sample and region."""

_SMOOTHING = 1.0


def build_loss(study: Study) -> Loss:
    name, gamma = study.training.loss, study.training.focal_gamma
    if study.strategy.structure:
        return lambda logits, masks: structure(logits.sigmoid(), masks, study.strategy.structure)
    if study.strategy.focal or name == "focal":
        return lambda logits, labels: focal(functional.cross_entropy(logits, labels, reduction="none"), gamma)
    if name.startswith(PLUGIN_PREFIX):
        return load_plugin("fedward.losses", name)
    if name == "cross_entropy":
        return lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none")

    def dice_and_voxels(logits: Tensor, masks: Tensor) -> Tensor:
        # Regions may be nested, so each is a yes or no of its own and there is no softmax.
        dice = soft_dice(logits.sigmoid(), masks)
        if name == "dice":
            return dice
        entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        return dice + _over_space(focal(entropy, gamma) if name == "dice_focal" else entropy)

    return dice_and_voxels


def focal(entropy: Tensor, gamma: float) -> Tensor:
    """−(1 − p)^γ·log p (Lin et al., 2017), from −log p."""
    # Below γ = 1 the gradient at p = 1 would be infinite.
    return (-torch.expm1(-entropy)).clamp_min(1e-12) ** gamma * entropy


def soft_dice(probabilities: Tensor, masks: Tensor) -> Tensor:
    space = tuple(range(2, masks.ndim))
    overlap, sizes = (probabilities * masks).sum(space), probabilities.sum(space) + masks.sum(space)
    return 1 - (2 * overlap + _SMOOTHING) / (sizes + _SMOOTHING)


def structure(probabilities: Tensor, masks: Tensor, weight: float) -> Tensor:
    """FSF3A's, reconstructed: soft Dice + λ·Σ over axes of mean |∇p − ∇y|, by forward differences."""
    error = probabilities - masks
    boundaries = sum(_over_space(error.diff(dim=axis).abs()) for axis in range(2, masks.ndim))
    return soft_dice(probabilities, masks) + weight * boundaries


def model_contrastive(own: Tensor, shared: Tensor, previous: Tensor, temperature: float) -> Tensor:
    """MOON's (Li et al., 2021): towards the shared model's features, and away from the last local model's."""
    near, far = functional.cosine_similarity(own, shared), functional.cosine_similarity(own, previous)
    return functional.softplus((far - near) / temperature)


def _over_space(values: Tensor) -> Tensor:
    return values.mean(tuple(range(2, values.ndim)))
