"""The ONNX graphs of a model, which go from intensities to its answers."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, interpolate

from fedward.inference.classifier import LastStep, classifier_of
from fedward.inference.onnx_graph import to_onnx
from fedward.inference.trained import TrainedModel
from fedward.modalities.pictures import LUMA, picture_statistics
from fedward.study import Study
from fedward.study.model_spec import count_inputs
from fedward.study.predictors import columns_of, scaling_of
from fedward.training.windows import as_predicting, single_part_regions

PROBABILITIES = "probabilities"
# The lengths of the example input's free axes. The exporter takes two axes of one length for the same axis,
# and skips a resizing that changes nothing, so these are lengths that no study uses.
_PICTURE_SIDES, _VOLUME_SIDES = (2053, 2063), (19, 23, 29)
_PICTURE_AXES, _VOLUME_AXES = {2: "height", 3: "width"}, {2: "R", 3: "A", 4: "S"}


def label_graph(model: TrainedModel, output: str, metadata: dict[str, str]) -> bytes:
    study, columns = model.study, len(columns_of(model.spec.predictors))
    if not study.uses_images:
        return to_onnx(_OfPredictors(model, nn.Identity(), classifier_of(model)), (), [output], None, metadata, columns)
    if study.dimensions == 2:
        whole = _OfImages(model, _PictureFitting(study), classifier_of(model))
        return to_onnx(whole, (3, *_PICTURE_SIDES), [output], _PICTURE_AXES, metadata, columns)
    fitting = nn.Sequential(_scaling(study), _VolumeSizing(study))
    whole = _OfImages(model, fitting, _with_plain_pooling(classifier_of(model)))
    return to_onnx(whole, (len(model.spec.channels), *_VOLUME_SIDES), [output], _VOLUME_AXES, metadata, columns)


class _OfImages(nn.Module):
    """Any predictors come in the data's own units, with NaN for what is missing."""

    def __init__(self, model: TrainedModel, fitting: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.fitting, self.classifier, self.ending = fitting, classifier, LastStep(model.target)
        self._centres, self._scales = (torch.tensor(one).float() for one in scaling_of(model.spec.predictors))

    def forward(self, images: Tensor, predictors: Tensor | None = None) -> Tensor:
        if predictors is not None:
            predictors = torch.where(predictors.isnan(), 0, (predictors - self._centres) / self._scales)
        return self.ending(self.classifier(self.fitting(images), predictors))


class _OfPredictors(_OfImages):
    def forward(self, predictors: Tensor) -> Tensor:  # type: ignore[override]
        """The intercepts take only the length of the batch from their input."""
        return super().forward(predictors, predictors)


def mask_graph(model: TrainedModel, metadata: dict[str, str]) -> bytes:
    study, channels, predicting = model.study, len(model.spec.channels), as_predicting(model.module, model.study)
    if study.dimensions == 2:
        whole = nn.Sequential(_AtInputSize(nn.Sequential(_PictureFitting(study), predicting)), LastStep(model.target))
        content = to_onnx(whole, (3, *_PICTURE_SIDES), [PROBABILITIES], _PICTURE_AXES, metadata)
        return _with_largest_components(content, model, before="Resize")
    if not study.in_patches:
        fitted = nn.Sequential(_scaling(study), _VolumeSizing(study), predicting)
        whole = nn.Sequential(_AtInputSize(fitted, "trilinear"), LastStep(model.target))
        content = to_onnx(whole, (channels, *_VOLUME_SIDES), [PROBABILITIES], _VOLUME_AXES, metadata)
        return _with_largest_components(content, model, before="Resize")
    network = to_onnx(predicting, (count_inputs(study, model.spec), *study.shape), ["logits"])
    scaled = to_onnx(_scaling(study), (channels, *_VOLUME_SIDES), ["scaled"], _VOLUME_AXES)
    # This import comes after `to_onnx`, which tells the user what to install if onnx is absent.
    from fedward.inference.onnx_windows import over_windows

    content = over_windows(scaled, network, (channels, *study.shape), len(model.spec.outputs), metadata)
    return _with_largest_components(content, model, before="Sigmoid")


def _scaling(study: Study) -> nn.Module:
    return _Windowing(study) if study.windows else _Scaling(study.image.intensity, (2, 3, 4))


def _with_largest_components(content: bytes, model: TrainedModel, before: str) -> bytes:
    """They are found on the network's grid, in the logits that the graph's last operator of that type takes."""
    if not (regions := single_part_regions(model.study, model.spec)):
        return content
    import onnx

    from fedward.inference.onnx_components import insert_largest_components

    whole, chosen = onnx.load_from_string(content), [place in regions for place in range(len(model.spec.outputs))]
    logits = [node for node in whole.graph.node if node.op_type == before][-1].input[0]
    insert_largest_components(whole.graph, logits, chosen, model.study.dimensions)
    return whole.SerializeToString()


class _AtInputSize(nn.Module):
    """Stretches the logits that `inner` gives back to its input's grid, as a modality's `restore` does."""

    def __init__(self, inner: nn.Module, mode: str = "bilinear") -> None:
        super().__init__()
        self.inner, self._mode = inner, mode

    def forward(self, images: Tensor) -> Tensor:
        return interpolate(self.inner(images), images.shape[2:], mode=self._mode)


class _VolumeSizing(nn.Module):
    """The last step of `Volumes.fit`, as one matrix for each axis.

    MONAI's transforms work out their kernels and margins in Python, which would fix the graph to one input size.
    """

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._shape, self._keeps_spacing = study.shape, study.keeps_spacing

    def forward(self, volumes: Tensor) -> Tensor:
        for side in self._shape:
            # Each axis in turn moves to the end, so after the third they are in order again.
            volumes = volumes.movedim(2, -1)
            volumes = volumes @ self._matrix(torch.arange(volumes.shape[-1]).float(), side)
        return volumes

    def _matrix(self, old: Tensor, side: int) -> Tensor:
        """How much each old position adds to each of `side` new ones."""
        length, new = old[-1:] + 1, torch.arange(side).float()
        if self._keeps_spacing:
            start = torch.where(length > side, (length / 2).floor() - side // 2, ((length - side) / 2).ceil())
            return _interpolation(old, new + start)
        # Before it shrinks an axis, MONAI's Resize blurs it with this Gaussian.
        width = math.sqrt(2) * ((length / side - 1) / 2).clamp(min=1e-6)
        apart = old[:, None] - old
        blur = (torch.erf((apart + 0.5) / width) - torch.erf((apart - 0.5) / width)) / 2
        return blur @ _interpolation(old, (new + 0.5) * length / side - 0.5)


def _interpolation(old: Tensor, positions: Tensor) -> Tensor:
    """Linear weights. A position beyond either end takes the value at that end."""
    return (1 - (old[:, None] - positions.relu().minimum(old[-1:])).abs()).relu()


def _with_plain_pooling(module: nn.Module) -> nn.Module:
    """A copy without AdaptiveAvgPool3d, which torch cannot export."""
    module = copy.deepcopy(module)
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.AdaptiveAvgPool3d):
            module.set_submodule(name, _MatrixPooling(layer.output_size))
    return module


class _MatrixPooling(nn.Module):
    """AdaptiveAvgPool3d, as one matrix for each axis."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self._size = (size,) * 3 if isinstance(size, int) else size

    def forward(self, maps: Tensor) -> Tensor:
        for side in self._size:
            maps = maps.movedim(2, -1)
            maps = maps @ adaptive_avg_pool1d(torch.eye(maps.shape[-1]), side or maps.shape[-1])
        return maps


class _PictureFitting(nn.Module):
    """`fit_picture`, for a batch in colour."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._grey, self._shape, self._luma = study.image.colour == "grey", study.shape, torch.tensor(LUMA)
        self._mean, self._deviation = torch.tensor(picture_statistics(study))[..., None, None].clone().unbind()
        self._scaling = _Scaling(study.image.intensity, (1, 2, 3)) if study.image.scales_each else None

    def forward(self, images: Tensor) -> Tensor:
        if self._grey:
            images = (images * self._luma[:, None, None]).sum(dim=1, keepdim=True)
        images = interpolate(images, self._shape, mode="bilinear", antialias=True)
        return self._scaling(images) if self._scaling else (images - self._mean) / self._deviation


class _Windowing(nn.Module):
    """`in_windows`, for a batch of volumes."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._ends = [(window.level - window.width / 2, window.width) for window in study.windows]

    def forward(self, volumes: Tensor) -> Tensor:
        channels = [(one - low) / width for one in volumes.split(1, dim=1) for low, width in self._ends]
        return torch.cat(channels, dim=1).clamp(0, 1)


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
        # A runtime may add millions of voxels one by one, which single precision would round badly.
        return values.double().sum(self._axes, keepdim=True).float()
