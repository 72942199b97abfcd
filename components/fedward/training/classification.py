"""2D classification, binary or multi-class."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp
from torch import Tensor, nn

from fedward.data.cache import Sample
from fedward.data.cases import Case
from fedward.data.patches import jitter, mirrored_axes
from fedward.data.preprocess import prepare_picture
from fedward.metrics.classification import tally_classes
from fedward.study.signature import Signature
from fedward.training.workload import Workload
from fedward.update import Array


class Classification(Workload):
    def _prepare(self, case: Case) -> Sample:
        return prepare_picture(case, self.study)

    def labels(self, cases: Sequence[Case]) -> Array:
        return labels_of(self.signature, cases)

    def batch(self, cases: Sequence[Case], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        augment = self.study.augment
        if len(cases) == 1:
            # BatchNorm cannot train on one value a channel; two copies give the same gradient elsewhere.
            cases = [*cases, *cases]
        pictures = np.stack([np.flip(self.samples[case][0], mirrored_axes(2, augment, random)) for case in cases])
        return self.device.images(jitter(pictures, augment, random)), self.device.tensor(self.labels(cases))

    def epoch(self, cases: Sequence[Case], random: np.random.Generator) -> Iterator[list[Case]]:
        batches = list(super().epoch(cases, random))
        # A step on a few left-over images would be the noisiest of the round, and the last.
        if len(batches) > 1 and 4 * len(batches[-1]) <= len(batches[0]):
            batches[-2:] = [batches[-2] + batches[-1]]
        return iter(batches)

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return self._loss(logits, targets) * weights[targets]

    def output_weights(self, cases: Sequence[Case]) -> Tensor:
        if self.study.training.class_weights != "balanced":
            return super().output_weights(cases)
        counts = np.bincount(self.labels(cases), minlength=len(self.signature.outputs))
        return self.device.tensor((len(cases) / np.count_nonzero(counts) / counts.clip(1)).astype(np.float32))

    @torch.no_grad()
    def logits(self, module: nn.Module, cases: Sequence[Case]) -> Array:
        module.eval()
        size, outputs = self.study.training.batch_size, []
        for start in range(0, len(cases), size):
            with self.device.computing():
                outputs.append(
                    module(self.device.images(np.stack([self.samples[c][0] for c in cases[start : start + size]])))
                )
        return torch.cat(outputs).float().cpu().numpy()

    def _tally(self, module: nn.Module, cases: Sequence[Case], final: bool) -> Array:
        return tally_classes(self.unit_logits(module, cases), self.units(cases)[1], final, self.patients(cases))

    def unit_logits(self, module: nn.Module, cases: Sequence[Case]) -> Array:
        logits = self.logits(module, cases)
        if not np.isfinite(logits).all():
            raise FloatingPointError("the model's outputs are not finite")
        units, _ = self.units(cases)
        if len(units) < len(cases):
            # The mean of a patient's probabilities, in logarithms so that none rounds to zero.
            logits = np.array([logsumexp(log_softmax(logits[unit], axis=1), axis=0) for unit in units])
        return logits

    def patients(self, cases: Sequence[Case]) -> Array:
        """The patient of each unit."""
        return np.array([cases[unit[0]].patient for unit in self.units(cases)[0]])

    def units(self, cases: Sequence[Case]) -> tuple[list[list[int]], Array]:
        return scored_units(self.signature, cases)


def labels_of(signature: Signature, cases: Sequence[Case]) -> Array:
    return np.array([signature.outputs.index(case.label or "") for case in cases])


def scored_units(signature: Signature, cases: Sequence[Case]) -> tuple[list[list[int]], Array]:
    """Patients or images: the places of each one's cases, and its label."""
    places: dict[str, list[int]] = {}
    for place, case in enumerate(cases):
        places.setdefault(case.patient if signature.per_patient else case.id, []).append(place)
    return list(places.values()), labels_of(signature, [cases[unit[0]] for unit in places.values()])
