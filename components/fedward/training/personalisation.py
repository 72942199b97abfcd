"""A site's own model, made from the final shared one. It is saved at the site and never sent."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from fedward.data.cases import Case
from fedward.targets import Results
from fedward.training.labels import LabelWorkload
from fedward.training.layers import convolutions_of
from fedward.training.sbelm import Sbelm
from fedward.training.trainer import Trainer
from fedward.update import Array

# Fine-tuning at the full rate would undo what the other sites taught.
_FINE_TUNING_RATE = 0.1


def personalise(
    trainer: Trainer, training: Sequence[Case], parts: Sequence[Sequence[Case]], random: np.random.Generator
) -> tuple[dict[str, Array], list[Results | None]]:
    """The tensors of the site's model, and its final results on each part that has cases."""
    network, workload, study = trainer.network, trainer.workload, trainer.workload.study
    if study.strategy.fine_tune_epochs:
        trainer.fit(training, study.strategy.fine_tune_epochs, _FINE_TUNING_RATE * study.training.lr, random)
    if not (study.strategy.sbelm and isinstance(workload, LabelWorkload)):
        return network.tensors(), [
            workload.results(network.module, cases, final=True) if cases else None for cases in parts
        ]

    features, labels = unit_features(workload, network.module, training)
    machine = Sbelm.fit(features, labels, len(workload.signature.outputs), study.strategy.sbelm_hidden, random)
    tensors = network.tensors() | machine.tensors()

    def results(cases: Sequence[Case]) -> Results:
        features, _ = unit_features(workload, network.module, cases)
        return workload.results_of(machine.log_probabilities(features), cases)

    return tensors, [results(cases) if cases else None for cases in parts]


def unit_features(workload: LabelWorkload, module: nn.Module, cases: Sequence[Case]) -> tuple[Array, Array]:
    """The mean of each convolution's map, averaged over a patient's images where patients are scored; and labels."""
    means: dict[nn.Module, list[Tensor]] = {layer: [] for layer in convolutions_of(module)}
    with ExitStack() as hooks:
        for layer in means:
            hook = layer.register_forward_hook(
                lambda own, _, maps: means[own].append(maps.float().mean(dim=tuple(range(2, maps.ndim))))
            )
            hooks.enter_context(hook)
        workload.logits(module, cases)
    features = torch.cat([torch.cat(batches) for batches in means.values() if batches], dim=1).cpu().numpy()
    units, labels = workload.units(cases)
    return np.array([features[unit].mean(axis=0) for unit in units]), labels
