"""What a strategy adds to a site's loss or steps."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedward.study.strategy import Strategy
from fedward.training.device import Device
from fedward.training.layers import bottleneck_of, head_of
from fedward.training.losses import model_contrastive
from fedward.training.network import Network
from fedward.update import Vector, Weights, split


class Objective:
    """Made while the network holds the shared model. With no argument it adds nothing."""

    def __init__(
        self,
        network: Network,
        device: Device,
        strategy: Strategy | None = None,
        previous: Weights | None = None,
        correction: Vector | None = None,
    ) -> None:
        """`previous` is the site's last local model; `correction` is SCAFFOLD's whole move for this round."""
        self._module, self._strategy = network.module, strategy or Strategy()
        self._parameters = network.shared_parameters()
        self._anchors = [parameter.detach().clone() for parameter in self._parameters if self._strategy.proximal]
        pieces = () if correction is None else split(correction, network.layout.shapes)
        self._corrections = [device.tensor(piece) for piece in pieces]
        self._references: list[nn.Module] = []
        # In a site's first round both references are the shared model, and the term is constant.
        if self._strategy.contrastive and previous:
            shared = network.read(network.layout)
            for weights in (previous, shared):
                network.write(network.layout, weights)
                self._references.append(copy.deepcopy(network.module).eval())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        """The logits, and what to add to each sample's loss."""
        if not self._references:
            return self._module(images), self._proximal()
        logits, own = with_features(self._module, images)
        with torch.no_grad():
            previous, shared = (with_features(module, images)[1] for module in self._references)
        contrast = model_contrastive(own, shared, previous, self._strategy.temperature)
        return logits, self._strategy.contrastive * contrast + self._proximal()

    @torch.no_grad()
    def after_step(self, steps: int) -> None:
        """Outside the optimiser, so that momentum and Adam's scaling leave the correction as it is."""
        for parameter, correction in zip(self._parameters, self._corrections, strict=False):
            parameter.add_(correction.view(parameter.shape), alpha=1 / steps)

    def _proximal(self) -> Tensor | float:
        """FedProx (Li et al., 2020): μ/2·‖w − w_shared‖²."""
        distance = sum((now - then).square().sum() for now, then in zip(self._parameters, self._anchors, strict=False))
        return self._strategy.proximal / 2 * distance


def with_features(module: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and what the head sees or, in a segmentation network, the pooled bottleneck."""
    _, head = head_of(module)
    linear = isinstance(head, nn.Linear)
    with _recording(head if linear else bottleneck_of(module), its_input=linear) as seen:
        logits = module(images)
    return logits, seen[-1].float().reshape(*seen[-1].shape[:2], -1).mean(dim=2)


@contextmanager
def _recording(layer: nn.Module, its_input: bool) -> Iterator[list[Tensor]]:
    seen: list[Tensor] = []
    with layer.register_forward_hook(lambda _, inputs, output: seen.append(inputs[0] if its_input else output)):
        yield seen
