"""The layers that have a role, found by their kind and order, so that a plugin needs to declare nothing."""

import math

from torch import nn

from fedward.errors import InputError

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm)


def drop_batch_statistics(module: nn.Module) -> None:
    """They mix a batch's images, and would travel without noise. GroupNorm takes over a BatchNorm's scale and shift."""
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            channels = layer.num_features
            # At least two channels a group, as a deep layer's map may be a single value.
            group_norm = nn.GroupNorm(math.gcd(32, channels, max(channels // 2, 1)), channels, affine=layer.affine)
            group_norm.weight, group_norm.bias = layer.weight, layer.bias
            module.set_submodule(name, group_norm)


def head_of(module: nn.Module) -> tuple[str, nn.Module]:
    """The last linear or convolutional layer, with its name."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, (nn.Linear, *CONVOLUTIONS))]
    if not layers:
        raise InputError("model.name: the model has no linear or convolutional layer.")
    return layers[-1]


def heads_of(module: nn.Module) -> list[nn.Module]:
    """The head, and those of deep supervision."""
    deep = (layer for name, layer in module.named_modules() if "deep_supervision_heads" in name)
    return [head_of(module)[1], *(layer for layer in deep if isinstance(layer, CONVOLUTIONS))]


def bottleneck_of(module: nn.Module) -> nn.Module:
    """The last of the widest convolutions."""
    return max(reversed(convolutions_of(module)), key=lambda layer: layer.out_channels)


def convolutions_of(module: nn.Module) -> list[nn.modules.conv._ConvNd]:
    """Without a ResNet's shortcuts, which leaves ResNet-18 the 3,904 maps of the FedCMC paper."""
    return [
        layer for name, layer in module.named_modules() if isinstance(layer, CONVOLUTIONS) and "downsample" not in name
    ]
