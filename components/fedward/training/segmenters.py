"""The segmentation networks that need more than MONAI's arguments."""

from monai.networks.nets import DynUNet
from torch import Tensor, nn

from fedward.study import Study
from fedward.study.defaults import DEFAULT_CHANNELS
from fedward.study.levels import levels_of
from fedward.training.monai_networks import NORMS

_DEEP_HEADS = 2


class SupervisedDynUNet(DynUNet):
    """In training, with deep supervision, it gives a list of logits, the finest first.

    MONAI's forward pass registers each block a second time, which would double the model's file. It also keeps
    the last outputs in the module, which then cannot be copied for a contrastive loss.
    """

    def __init__(self, study: Study, inputs: int, outputs: int) -> None:
        model = study.model
        channels = model.channels or DEFAULT_CHANNELS["dynunet"]
        strides, kernels, _ = zip(*levels_of(study.shape, study.image.spacing, len(channels)), strict=True)
        super().__init__(
            len(strides[0]),
            inputs,
            outputs,
            kernels,
            strides,
            strides[1:],
            channels,
            norm_name=tuple(norm) if isinstance(norm := NORMS[model.norm or "instance"], list) else norm,
            deep_supervision=model.deep_supervision,
            deep_supr_num=min(_DEEP_HEADS, len(channels) - 2),
        )
        del self.skip_layers
        # A network's head is its last layer.
        self._modules["output_block"] = self._modules.pop("output_block")

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        skips = [self.input_block(images)]
        for block in self.downsamples:
            skips.append(block(skips[-1]))
        maps, coarser = self.bottleneck(skips[-1]), list[Tensor]()
        for block in self.upsamples:
            maps = block(maps, skips.pop())
            if self.training and self.deep_supervision and 0 < len(skips) <= self.deep_supr_num:
                coarser.insert(0, self.deep_supervision_heads[len(skips) - 1](maps))
        return [self.output_block(maps), *coarser] if coarser else self.output_block(maps)


class Slicewise(nn.Module):
    """A 2D network for patches that are one slice thick."""

    def __init__(self, network: nn.Module, axis: int) -> None:
        super().__init__()
        self.network, self._axis = network, axis + 2

    def forward(self, patches: Tensor) -> Tensor | list[Tensor]:
        logits = self.network(patches.squeeze(self._axis))
        return (
            [one.unsqueeze(self._axis) for one in logits] if isinstance(logits, list) else logits.unsqueeze(self._axis)
        )
