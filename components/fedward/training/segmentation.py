"""3D segmentation of one or several regions, which may be nested."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from fedward.data.cache import Sample
from fedward.data.cases import Case
from fedward.data.patches import cut_patch, jitter, mirrored_axes
from fedward.data.preprocess import PreparedVolume, prepare_volume
from fedward.data.splits import MIN_PATIENTS
from fedward.metrics.segmentation import LEAST_FOR_SPREAD, columns, flatten_spread, histograms_in, tally_case
from fedward.training.windows import window_logits
from fedward.training.workload import Workload
from fedward.update import Array


class Segmentation(Workload):
    def _prepare(self, case: Case) -> Sample:
        return prepare_volume(case, self.study, self.signature)

    def batch(self, cases: Sequence[Case], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        augment, images, masks = self.study.augment, [], []
        for case in cases:
            image, mask = cut_patch(PreparedVolume(*self.samples[case]), self.study.shape, augment.foreground, random)
            axes = mirrored_axes(3, augment, random)
            images.append(np.flip(image, axes))
            masks.append(self._regions(np.flip(mask, axes)))
        return self.device.images(jitter(np.stack(images), augment, random)), self.device.images(np.stack(masks))

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return self._loss(logits, targets) @ weights / weights.sum()

    def predict(self, module: nn.Module, image: Array) -> Array:
        """Each region's mask for a whole volume."""
        return window_logits(module, image, self.study.shape, self.device) > 0

    def _tally(self, module: nn.Module, cases: Sequence[Case], final: bool) -> Array | None:
        return sum_cases(cases, self.case_tallies(module, cases, final))

    def case_tallies(self, module: nn.Module, cases: Sequence[Case], final: bool) -> Array:
        """These never leave the site."""
        tallies = []
        for case in cases:
            volume = PreparedVolume(*self.samples[case])
            spacing = volume.spacing if final else None
            tallies.append(tally_case(self.predict(module, volume.image), self._regions(volume.mask), spacing))
        return np.array(tallies)

    def _regions(self, mask: Array) -> Array:
        return np.stack([np.logical_or.reduce([mask == v for v in values]) for values in self.signature.mask_values])


def sum_cases(cases: Sequence[Case], tallies: Array) -> Array | None:
    total = tallies.sum(axis=0)
    for region, row in enumerate(total):
        scored = {case.patient for case, tally in zip(cases, tallies, strict=True) if tally[region, 0]}
        # A region that one patient alone has would give that patient's score away.
        if len(scored) < MIN_PATIENTS:
            row[:] = 0
        elif len(scored) < LEAST_FOR_SPREAD and len(row) == columns(final=True):
            flatten_spread(row)
            histograms_in(row)[:] = 0
    return total if total.any() else None
