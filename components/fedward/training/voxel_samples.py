"""The voxels that each case gives a stage of the probe for segmentation."""

import numpy as np
import torch

from fedward.modalities.base import MaskedSample
from fedward.probe.voxels import Voxels, draw_voxels
from fedward.study import Study
from fedward.study.model_spec import ModelSpec
from fedward.targets.segmentation import IGNORED, regions_in
from fedward.training.voxel_probe import VoxelProbe


@torch.no_grad()
def voxels_of(sample: MaskedSample, module: VoxelProbe, stage: int, study: Study, spec: ModelSpec) -> Voxels:
    """Depends on no other case, so that one patient more or less moves a sum by their own gradient alone."""
    regions = regions_in(sample.mask, spec.mask_values)
    places, weights = draw_voxels(regions, np.random.default_rng([study.seed, stage]))
    truth = regions.reshape(len(regions), -1)[:, places].T.astype(np.int8)
    truth[sample.mask.ravel()[places] == IGNORED] = truth[:, sample.undrawn] = -1
    image = torch.tensor(sample.image[None], dtype=torch.float32, device=next(module.parameters()).device)
    return Voxels(module.inputs_at(places, stage, image)[0].T.half().contiguous().cpu().numpy(), truth, weights)
