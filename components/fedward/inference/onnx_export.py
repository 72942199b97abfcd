"""A trained model as one ONNX file that goes from intensities to probabilities."""

import json

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fedward.inference.classifier import classifier_of
from fedward.inference.description import describe_model
from fedward.inference.onnx_graph import to_onnx
from fedward.inference.trained import TrainedModel
from fedward.modalities.pictures import LUMA, picture_statistics
from fedward.study import Study

OUTPUT = "probabilities"
# The exporter takes two axes of one length for the same axis, and skips a resizing that changes nothing.
_ODD_SIDES = (2053, 2063)


def onnx_model(model: TrainedModel) -> bytes:
    study, metadata = model.study, {"fedward": json.dumps(describe_model(model))}
    if study.task == "classification":
        whole = nn.Sequential(_Fitting(study), classifier_of(model), nn.Softmax(dim=1))
        return to_onnx(whole, (3, *_ODD_SIDES), [OUTPUT], {2: "height", 3: "width"}, metadata)
    channels = len(model.signature.channels)
    network = to_onnx(model.module, (channels, *study.shape), ["logits"])
    scaling = to_onnx(
        _Scaling(study.image.intensity, (2, 3, 4)), (channels, 19, 23, 29), ["scaled"], dict(enumerate("RAS", 2))
    )
    # Only now, as `to_onnx` says what to install where onnx is absent.
    from fedward.inference.onnx_windows import over_windows

    return over_windows(scaling, network, (channels, *study.shape), len(model.signature.outputs), metadata)


class _Fitting(nn.Module):
    """`fit_picture`, for a batch in colour."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._grey, self._shape, self._luma = study.image.colour == "grey", study.shape, torch.tensor(LUMA)
        self._mean, self._deviation = torch.tensor(picture_statistics(study))[..., None, None].clone().unbind()
        self._scaling = None if study.image.intensity == "range" else _Scaling(study.image.intensity, (1, 2, 3))

    def forward(self, images: Tensor) -> Tensor:
        if self._grey:
            images = (images * self._luma[:, None, None]).sum(dim=1, keepdim=True)
        images = interpolate(images, self._shape, mode="bilinear", antialias=True)
        return self._scaling(images) if self._scaling else (images - self._mean) / self._deviation


class _Scaling(nn.Module):
    """`scale_intensity` over these axes."""

    def __init__(self, method: str, axes: tuple[int, ...]) -> None:
        super().__init__()
        self._method, self._axes = method, axes

    def forward(self, images: Tensor) -> Tensor:
        if self._method == "minmax":
            origin = images.amin(self._axes, keepdim=True)
            unit = images.amax(self._axes, keepdim=True) - origin
        else:
            tissue = (images != 0).float()
            count = self._sum(tissue).clamp(min=1)
            origin = self._sum(images) / count
            unit = (self._sum((images - origin).square() * tissue) / count).sqrt()
        return (images - origin) / torch.where(unit > 0, unit, 1)

    def _sum(self, values: Tensor) -> Tensor:
        # A runtime may add millions of voxels one after another.
        return values.double().sum(self._axes, keepdim=True).float()
