"""From a case's files to what a network takes. Nothing here is random, so the results can be cached."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from fedward.data.cases import Case, FileError, file_of
from fedward.data.formats.pictures import read_picture
from fedward.data.formats.volumes import read_volume
from fedward.errors import InputError
from fedward.study import Study
from fedward.study.signature import Signature
from fedward.update import Array

MAX_RESAMPLED_VOXELS = 512**3
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
RAS_LABELS = (("L", "R"), ("P", "A"), ("I", "S"))
_FOREGROUND_POINTS = 2000
# Each network's published weights expect its own mean and deviation.
_IMAGENET = {"rgb": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), "grey": ([0.449], [0.226])}
_CENTRED = ([0.5], [0.5])


class PreparedVolume(NamedTuple):
    image: Array
    """(channels, R, A, S), in half precision to double what the cache holds."""
    mask: Array
    spacing: Array
    foreground: Array
    """Some labelled voxels' coordinates."""


def prepare_picture(case: Case, study: Study) -> tuple[Array]:
    return (fit_picture(read_picture(case), study).astype(np.float16),)


def fit_picture(picture: Array, study: Study) -> Array:
    if study.image.colour == "grey" and len(picture) == 3:
        picture = np.tensordot(LUMA, picture, axes=1)[None]
    if picture.shape[1:] != study.shape:
        picture = interpolate(torch.tensor(picture)[None], study.shape, mode="bilinear", antialias=True)[0].numpy()
    if study.image.colour == "rgb":
        picture = np.broadcast_to(picture, (3, *study.shape))
    if study.image.intensity != "range":
        return scale_intensity(picture, study.image.intensity)
    mean, deviation = np.array(picture_statistics(study), np.float32)[..., None, None]
    return (picture - mean) / deviation


def picture_statistics(study: Study) -> tuple[list[float], list[float]]:
    """The mean and the deviation by which `range` scales: one of each, or one for each channel."""
    return _CENTRED if study.model.name in ("vit_b16", "mobilenet_v2") else _IMAGENET[study.image.colour]


def prepare_volume(case: Case, study: Study, signature: Signature) -> PreparedVolume:
    volume = read_volume(case)
    if undeclared := _undeclared(volume.mask, signature):
        raise InputError(f"{case.mask}: the mask holds {undeclared}, which no region of the study declares.")
    image, affine = fit_volume(volume.image, volume.affine, study, file_of(case))
    mask = _on_grid(volume.mask, volume.affine, study, "nearest").numpy()[0]
    mask = mask.astype(np.min_scalar_type(int(volume.mask.max())))
    labelled = np.argwhere(mask)
    return PreparedVolume(
        image, mask, np.linalg.norm(affine[:3, :3], axis=0), labelled[:: len(labelled) // _FOREGROUND_POINTS + 1].copy()
    )


def fit_volume(
    image: Array, affine: Array, study: Study, name: str, dtype: type[np.floating] = np.float16
) -> tuple[Array, Array]:
    """The scaled channels along R, A and S at the study's spacing, and the affine of that grid."""
    sides = np.array(image.shape[1:]) * np.linalg.norm(affine[:3, :3], axis=0)
    if study.image.spacing and np.prod(sides) / np.prod(study.image.spacing) > MAX_RESAMPLED_VOXELS:
        message = f"would have more than {MAX_RESAMPLED_VOXELS:,} voxels at the study's image.spacing"
        raise FileError(name, message, "Crop it, or check the spacing in its header")
    channels = []
    for channel in image:
        placed = _on_grid(channel, affine, study, "bilinear")
        channels.append(scale_intensity(placed.numpy(), study.image.intensity).astype(dtype))
    return np.concatenate(channels), placed.affine.numpy()


def _on_grid(channel: Array, affine: Array, study: Study, mode: str) -> Any:
    from monai.data import MetaTensor
    from monai.transforms import Orientation, Spacing

    tensor: Any = MetaTensor(np.array(channel[None], np.float32), affine=torch.tensor(affine))
    tensor = Orientation("RAS", labels=RAS_LABELS)(tensor)
    return Spacing(study.image.spacing, mode=mode, dtype=np.float32)(tensor) if study.image.spacing else tensor


def scale_intensity(image: Array, method: str) -> Array:
    if method == "minmax":
        return (image - image.min()) / (np.ptp(image) or 1)
    # An empty background would make the statistics depend on how much of it the scanner saved.
    tissue = image[image != 0] if image.any() else image
    return (image - tissue.mean()) / (tissue.std() or 1)


def _undeclared(mask: Array, signature: Signature) -> list[int]:
    declared = {0, *(value for values in signature.mask_values for value in values)}
    return sorted(set(np.unique(mask).tolist()) - declared)
