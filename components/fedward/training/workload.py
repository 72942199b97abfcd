"""What classification and segmentation each have to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from fedward.data.cache import CaseCache, Sample
from fedward.data.cases import Case
from fedward.data.splits import MIN_PATIENTS
from fedward.metrics.disclosure import withhold
from fedward.study import Study
from fedward.study.signature import Signature
from fedward.training.device import Device
from fedward.training.losses import build_loss
from fedward.update import Array


class Workload(ABC):
    def __init__(self, study: Study, signature: Signature, memory_bytes: int, cache_folder: Path) -> None:
        self.study, self.signature = study, signature
        self.device = Device.best(study.training.precision)
        self.samples = CaseCache(self._prepare, memory_bytes, cache_folder)
        self._loss = build_loss(study)
        self.smallest_cell: int | None = 1
        """The fewest cases behind a score that may leave the site. None: no score may."""

    @abstractmethod
    def _prepare(self, case: Case) -> Sample: ...

    @abstractmethod
    def batch(self, cases: Sequence[Case], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Augmented images and their targets."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """One for each sample. `weights` has one for each class or region."""

    @abstractmethod
    def _tally(self, module: nn.Module, cases: Sequence[Case], final: bool) -> Array | None: ...

    def tally(self, module: nn.Module, cases: Sequence[Case], final: bool = False) -> Array | None:
        """Scores summed over the cases, or None where they are too few to hide one patient's."""
        return self.release(self._tally(module.eval(), cases, final)) if self.may_score(cases) else None

    def may_score(self, cases: Sequence[Case]) -> bool:
        return self.smallest_cell is not None and releasable(cases, self.smallest_cell)

    def release(self, tally: Array | None) -> Array | None:
        return None if self.smallest_cell is None else withhold(tally, self.study.task, self.smallest_cell)

    def output_weights(self, cases: Sequence[Case]) -> Tensor:
        stated = self.study.training.class_weights
        weights = [stated.get(name, 1.0) if isinstance(stated, dict) else 1.0 for name in self.signature.outputs]
        return self.device.tensor(np.array(weights, np.float32))

    def epoch(self, cases: Sequence[Case], random: np.random.Generator) -> Iterator[list[Case]]:
        shuffled = [cases[place] for place in random.permutation(len(cases))]
        size = self.study.training.batch_size
        return (shuffled[start : start + size] for start in range(0, len(shuffled), size))


def releasable(cases: Sequence[Case], smallest_cell: int = 1) -> bool:
    return len({case.patient for case in cases}) >= max(MIN_PATIENTS, smallest_cell)
