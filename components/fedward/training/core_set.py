"""Experiments on a site's cases, for a method that chooses which of them to train on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from torch.nn.functional import interpolate, normalize

from fedward.data.cases import Case
from fedward.data.splits import grouped, hold_out
from fedward.metrics.histograms import mean_area
from fedward.strategies.method import HeldOut
from fedward.targets import Results
from fedward.training.labels import LabelWorkload
from fedward.training.trainer import Trainer

_SAME_PICTURE = 0.999
_THUMBNAIL = 16
_ROWS = 1024


@dataclass(frozen=True)
class ClassifierTrials:
    """Implements `strategies.method.Trials`."""

    trainer: Trainer
    workload: LabelWorkload
    random: np.random.Generator

    def distinct(self, cases: Sequence[Case]) -> list[Case]:
        by_class = grouped(cases, lambda case: case.label).values()
        return [case for own in by_class for case in _distinct(self.workload, own)]

    def hold_out(self, cases: Sequence[Case], epochs: int) -> HeldOut[Case] | None:
        network, workload = self.trainer.network, self.workload
        parts = grouped(hold_out(cases, {"validation": 0.2}, self.random), lambda case: case.part)
        if not (held := parts.get("validation")):
            return None
        before = network.read(network.whole)
        self.trainer.fit(parts["train"], epochs, workload.study.training.lr, self.random)
        logits, labels = workload.logits(network.module, held), workload.labels(held)
        network.write(network.whole, before)
        auc = mean_area(workload.target.statistics(Results(logits, labels, np.arange(len(held))), final=True))
        return HeldOut(held, 1 - softmax(logits, axis=1)[np.arange(len(held)), labels], auc)


def _distinct(workload: LabelWorkload, cases: Sequence[Case]) -> list[Case]:
    """One of each picture, also where a copy was saved again or at another size."""
    images = (torch.tensor(workload.samples[case][0]).float()[None] for case in cases)
    small = torch.cat([interpolate(image, _THUMBNAIL, mode="area") for image in images]).flatten(2)
    # The constant keeps blank pictures alike.
    prints = normalize((small - small.mean(dim=2, keepdim=True)).flatten(1) + 1e-4)
    copies = [
        (prints[start : start + _ROWS] @ prints[: start + _ROWS].T > _SAME_PICTURE).tril(start - 1).any(dim=1)
        for start in range(0, len(cases), _ROWS)
    ]
    return [case for case, is_copy in zip(cases, torch.cat(copies).tolist(), strict=True) if not is_copy]
