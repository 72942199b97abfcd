"""3D images, which are turned to lie along R, A and S, and resampled to the study's `image.spacing` if it has one.

A network for masks sees patches of a volume, which keeps its extent. For any other model it is brought to `image.size`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from scipy.ndimage import affine_transform

from fedward.data.cases import Case, FileError, file_of
from fedward.data.formats.volumes import read_case
from fedward.data.formats.windows import in_windows
from fedward.modalities.base import CaseError, Fitted, Modality, Scan, scale_intensity, spacing_of
from fedward.study import Study
from fedward.wire.update import Array

MAX_RESAMPLED_VOXELS = 512**3
RAS_LABELS = (("L", "R"), ("P", "A"), ("I", "S"))


class Volumes(Modality):
    def read(self, case: Case) -> Scan:
        reading = read_case(case, in_units=bool(self.study.windows), plain=self.study.image.dicom == "plain")
        if reading.problems:
            raise CaseError(reading.problems)
        mask = np.ascontiguousarray(reading.mask.voxels[..., 0]) if reading.mask else None
        return Scan(file_of(case), reading.image(), mask, reading.images[0].affine)

    def upright(self, scan: Scan) -> Scan:
        turn = io_orientation(scan.affine)
        image = np.moveaxis(apply_orientation(np.moveaxis(scan.image, 0, -1), turn), -1, 0)
        mask = None if scan.mask is None else apply_orientation(scan.mask, turn)
        return Scan(scan.name, image, mask, scan.affine @ inv_ornt_aff(turn, scan.image.shape[1:]))

    def _fit(self, scan: Scan) -> Fitted:
        self._require_usable(scan)
        channels, windows = [], self.study.windows
        for channel in in_windows(scan.image, windows) if windows else scan.image:
            placed = self._on_grid(channel, scan.affine, "bilinear")
            if not windows:
                placed.array = scale_intensity(placed.numpy(), self.study.image.intensity)
            placed = self._to_size(placed, "trilinear")
            channels.append(placed.numpy().astype(np.float16))
        return Fitted(np.concatenate(channels), np.linalg.inv(placed.affine.numpy()) @ scan.affine)

    def fit_mask(self, mask: Array, scan: Scan) -> Array:
        return self._to_size(self._on_grid(mask, scan.affine, "nearest"), "nearest-exact").numpy()[0]

    def restore(self, maps: Array, placement: Array, shape: Sequence[int]) -> Array:
        if maps.shape[1:] == tuple(shape) and np.allclose(placement, np.eye(4)):
            return maps
        return np.stack([affine_transform(one, placement, output_shape=shape, order=1, mode="nearest") for one in maps])

    def _require_usable(self, scan: Scan) -> None:
        found, wanted, spacing = len(scan.image), self.spec.channels, self.study.image.spacing
        if found != len(wanted):
            message = f"has {found} channel{'s' * (found > 1)}, and the model takes {', '.join(wanted)}"
            remedy = "Give the case's folder, with a file for each sequence, or one file with just those in that order"
            raise FileError(scan.name, message, remedy)
        own = spacing_of(self.upright(scan).affine)
        growth = np.prod([before / after for before, after in zip(own, spacing or (), strict=False) if after])
        if spacing and scan.image[0].size * growth > MAX_RESAMPLED_VOXELS:
            message = f"would have more than {MAX_RESAMPLED_VOXELS:,} voxels at the study's image.spacing"
            raise FileError(scan.name, message, "Crop it, or check the spacing in its header")

    def _on_grid(self, channel: Array, affine: Array, mode: str) -> Any:
        from monai.data import MetaTensor
        from monai.transforms import Orientation, Spacing

        tensor: Any = MetaTensor(np.array(channel[None], np.float32), affine=torch.tensor(affine))
        tensor, spacing = Orientation("RAS", labels=RAS_LABELS)(tensor), monai_spacing(self.study)
        return Spacing(spacing, mode=mode, dtype=np.float32)(tensor) if spacing else tensor

    def _to_size(self, tensor: Any, mode: str) -> Any:
        """A stated spacing must hold, so then the volume is cropped or padded about its centre."""
        from monai.transforms import Resize, ResizeWithPadOrCrop

        shape = self.study.shape
        if tensor.shape[1:] == shape or self.study.in_patches:
            return tensor
        if self.study.keeps_spacing:
            return ResizeWithPadOrCrop(shape, mode="edge")(tensor)
        return Resize(shape, mode=mode, anti_aliasing=mode == "trilinear")(tensor)


def monai_spacing(study: Study) -> list[float]:
    """MONAI keeps an axis whose spacing is negative."""
    return [mm or -1.0 for mm in study.image.spacing or ()]
