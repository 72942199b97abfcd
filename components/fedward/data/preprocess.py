"""From a case's files to what a network takes. Nothing here is random, so the results can be cached."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from fedward.data.cases import Case
from fedward.data.pictures import read_picture
from fedward.data.volumes import read_volume
from fedward.errors import InputError
from fedward.study import Study
from fedward.study.signature import Signature
from fedward.update import Array

MAX_RESAMPLED_VOXELS = 512**3
_FOREGROUND_POINTS = 2000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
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
    picture = read_picture(case)
    if study.image.colour == "grey" and len(picture) == 3:
        picture = np.tensordot(_LUMA, picture, axes=1)[None]
    if picture.shape[1:] != study.shape:
        picture = interpolate(torch.tensor(picture)[None], study.shape, mode="bilinear", antialias=True)[0].numpy()
    if study.image.colour == "rgb":
        picture = np.broadcast_to(picture, (3, *study.shape))
    if study.image.intensity != "range":
        return (scale_intensity(picture, study.image.intensity).astype(np.float16),)
    centred = study.model.name in ("vit_b16", "mobilenet_v2")
    mean, deviation = np.array(_CENTRED if centred else _IMAGENET[study.image.colour], np.float32)[..., None, None]
    return (((picture - mean) / deviation).astype(np.float16),)


def prepare_volume(case: Case, study: Study, signature: Signature) -> PreparedVolume:
    from monai.data import MetaTensor
    from monai.transforms import Orientation, Spacing

    volume = read_volume(case)
    if undeclared := _undeclared(volume.mask, signature):
        raise InputError(f"{case.mask}: the mask holds {undeclared}, which no region of the study declares.")
    sides = np.array(volume.mask.shape) * np.linalg.norm(volume.affine[:3, :3], axis=0)
    if study.image.spacing and np.prod(sides) / np.prod(study.image.spacing) > MAX_RESAMPLED_VOXELS:
        raise InputError(f"{case.mask}: image.spacing would give it more than {MAX_RESAMPLED_VOXELS:,} voxels.")

    def on_grid(channel: Array, mode: str) -> Any:
        tensor: Any = MetaTensor(np.array(channel[None], np.float32), affine=torch.tensor(volume.affine))
        tensor = Orientation("RAS", labels=(("L", "R"), ("P", "A"), ("I", "S")))(tensor)
        if study.image.spacing:
            tensor = Spacing(study.image.spacing, mode=mode, dtype=np.float32)(tensor)
        return tensor

    channels = [
        scale_intensity(on_grid(channel, "bilinear").numpy(), study.image.intensity) for channel in volume.image
    ]
    placed = on_grid(volume.mask, "nearest")
    mask = placed.numpy()[0].astype(np.min_scalar_type(int(volume.mask.max())))
    labelled = np.argwhere(mask)
    return PreparedVolume(
        np.concatenate(channels, dtype=np.float16),
        mask,
        np.linalg.norm(placed.affine[:3, :3].numpy(), axis=0),
        labelled[:: len(labelled) // _FOREGROUND_POINTS + 1].copy(),
    )


def scale_intensity(image: Array, method: str) -> Array:
    if method == "minmax":
        return (image - image.min()) / (np.ptp(image) or 1)
    # An empty background would make the statistics depend on how much of it the scanner saved.
    tissue = image[image != 0] if image.any() else image
    return (image - tissue.mean()) / (tissue.std() or 1)


def _undeclared(mask: Array, signature: Signature) -> list[int]:
    declared = {0, *(value for values in signature.mask_values for value in values)}
    return sorted(set(np.unique(mask).tolist()) - declared)
