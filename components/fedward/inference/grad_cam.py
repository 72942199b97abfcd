"""Grad-CAM (Selvaraju et al., 2017): where in a picture the evidence for a class lies."""

import math

import torch
from torch import Tensor, nn

from fedward.inference.classifier import watching
from fedward.update import Array

# The side of a ResNet's last maps at 224 pixels. Coarser ones locate nothing.
_LEAST_SIDE = 7


def grad_cam(classifier: nn.Module, image: Tensor, chosen: int) -> Array:
    """For the log-odds of `chosen` against the other classes, from 0 to 1. All zero where nothing speaks for it.

    The layer is the last that bears on the result and has fine enough maps, so a plugin needs to name none.
    """
    seen: list[Tensor] = []

    def keep(layer: nn.Module, _: object, output: object) -> Tensor | None:
        if not isinstance(output, Tensor) or not (output.ndim == 4 or _has_patch_tokens(layer, output)):
            return None
        seen.append(output)
        # The next layer may work in place.
        return output.clone()

    image = image[None].clone().requires_grad_()
    with torch.enable_grad(), watching((layer for layer in classifier.modules() if not [*layer.children()]), keep):
        logits = classifier(image)[0]
        others = torch.cat([logits[:chosen], logits[chosen + 1 :]])
        gradients = torch.autograd.grad(logits[chosen] - others.logsumexp(0), [image, *seen], allow_unused=True)
    pairs = [(_maps(a), _maps(g)) for a, g in zip([image, *seen], gradients, strict=True) if g is not None]
    least = min(_LEAST_SIDE, *image.shape[2:])
    maps, gradient = next(((a, g) for a, g in reversed(pairs) if min(a.shape[1:]) >= least and g.any()), pairs[0])
    heat = (gradient.mean(dim=(1, 2), keepdim=True) * maps.detach()).sum(dim=0).relu()
    return (heat / heat.max().clamp(1e-30)).cpu().numpy()


def _has_patch_tokens(layer: nn.Module, output: Tensor) -> bool:
    """A vision transformer's class token, followed by a square of patches."""
    patches = output.shape[1] - 1 if output.ndim == 3 else 0
    return isinstance(layer, nn.LayerNorm) and patches > 0 and math.isqrt(patches) ** 2 == patches


def _maps(output: Tensor) -> Tensor:
    return output[0] if output.ndim == 4 else output[0, 1:].T.unflatten(1, (math.isqrt(output.shape[1] - 1), -1))
