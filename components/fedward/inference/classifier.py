"""A trained classifier as one module, whether it ends in the network's head or in a site's SBELM."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fedward.inference.trained import TrainedModel
from fedward.training.layers import convolutions_of
from fedward.training.sbelm import Sbelm


@contextmanager
def watching(layers: Iterable[nn.Module], hook: Callable[..., Tensor | None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook))
        yield


class Classifier(nn.Module):
    """Gives logits. A patient's are `decide` of the mean of their images' `evidence`, as the run scored them."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.network = module

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def evidence(self, images: Tensor) -> Tensor:
        # In double precision, so that no probability rounds to zero.
        return self.network(images).double().softmax(dim=1)

    def decide(self, evidence: Tensor) -> Tensor:
        return evidence.log()


class _SbelmClassifier(Classifier):
    mean: Tensor
    scale: Tensor
    projection: Tensor
    weights: Tensor

    def __init__(self, module: nn.Module, machine: Sbelm) -> None:
        super().__init__(module)
        for name, array in asdict(machine).items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return self.decide(self.evidence(images))

    def evidence(self, images: Tensor) -> Tensor:
        layers, means = convolutions_of(self.network), {}
        with watching(layers, lambda layer, _, maps: means.update({layer: maps.mean(dim=(2, 3))})):
            self.network(images)
        return torch.cat([means[layer] for layer in layers if layer in means], dim=1)

    def decide(self, evidence: Tensor) -> Tensor:
        hidden = torch.tanh((evidence - self.mean) / self.scale @ self.projection[:-1] + self.projection[-1])
        return logsigmoid(hidden @ self.weights[:-1] + self.weights[-1])


def classifier_of(model: TrainedModel) -> Classifier:
    return (_SbelmClassifier(model.module, model.sbelm) if model.sbelm else Classifier(model.module)).eval()
