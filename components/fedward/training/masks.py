"""Training on images that have masks, patch by patch."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from fedward.data.cases import Case
from fedward.metrics.segmentation import compare_masks
from fedward.modalities.base import MaskedSample
from fedward.targets import Results
from fedward.targets.segmentation import IGNORED, label_map, regions_in
from fedward.training.augmentation import cut_patch, jitter, mirrored_axes
from fedward.training.cache import Sample
from fedward.training.windows import window_logits
from fedward.training.workload import Workload
from fedward.update import Array


class MaskWorkload(Workload):
    def _prepare(self, case: Case) -> Sample:
        return self.modality.prepare_masked(case)

    def batch(self, cases: Sequence[Case], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        augment, images, masks = self.study.augment, [], []
        for case in cases:
            image, mask = cut_patch(MaskedSample(*self.samples[case]), self.study.shape, augment.foreground, random)
            axes = mirrored_axes(self.study.dimensions, augment, random)
            images.append(np.flip(image, axes))
            mask = np.flip(mask, axes)
            masks.append(regions_in(mask, self.signature.mask_values).astype(np.int8) - (mask == IGNORED))
        return self.device.images(jitter(np.stack(images), augment, random)), self.device.images(np.stack(masks))

    def results(self, module: nn.Module, cases: Sequence[Case], final: bool = False) -> Results:
        tables = [self._compare(module.eval(), MaskedSample(*self.samples[case]), final) for case in cases]
        return Results(np.array(tables), np.empty((len(cases), 0)), np.array([case.patient for case in cases]))

    def _compare(self, module: nn.Module, sample: MaskedSample, final: bool) -> Array:
        logits = window_logits(module, sample.image, self.study.shape, self.device, not final, self.strict)
        values = self.signature.mask_values
        if not final:
            # To rank the rounds, each region on the network's own grid is enough, and much quicker.
            return compare_masks((logits > 0) & (sample.mask != IGNORED), regions_in(sample.mask, values), None).table
        # The mask that `fedward predict` would write.
        mask = label_map(self.modality.restore(logits, sample.placement, sample.file_mask.shape), values)
        mask[sample.file_mask == IGNORED] = 0
        return compare_masks(regions_in(mask, values), regions_in(sample.file_mask, values), sample.file_spacing).table
