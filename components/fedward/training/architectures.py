"""The built-in networks. MONAI and transformers take seconds to import, so only those that need them do."""

from contextlib import suppress
from pathlib import Path

from torch import Tensor, nn

from fedward.machine.garbage import importing_libraries
from fedward.settings import PLUGIN_PREFIX
from fedward.study import Study
from fedward.study.defaults import LINEAR
from fedward.study.recipe import provisional
from fedward.training.monai_networks import monai_network
from fedward.training.plugins import load_plugin
from fedward.training.predictors import Intercepts
from fedward.training.pretrained import import_transformers, load_backbone, load_published
from fedward.training.voxel_probe import VoxelProbe

_FROM_TRANSFORMERS = ("vit_b16", "mobilenet_v2")


def load_libraries(study: Study) -> None:
    """For a job's start, so that the server and the sites load them at the same time and not one after the other."""
    # What fails here fails again where the network is built, and is reported there.
    with importing_libraries(), suppress(Exception):
        model = provisional(study).model
        if model.is_backbone or model.name in _FROM_TRANSFORMERS:
            import transformers.modeling_utils  # noqa: F401
        elif model.name not in ("small_cnn", LINEAR) and not model.name.startswith(PLUGIN_PREFIX):
            import monai  # noqa: F401


def build_module(study: Study, inputs: int, outputs: int, pretrained: Path | None) -> nn.Module:
    """Draws on torch's global generator. `pretrained` is a folder with model.safetensors."""
    model, axis = study.model, study.slice_axis
    if not study.uses_images:
        return Intercepts(outputs)
    if model.is_voxel_probe:
        return VoxelProbe(study.dimensions, inputs, outputs, model.channels or ())
    if model.name in _FROM_TRANSFORMERS:
        return _from_transformers(model.name, inputs, outputs, pretrained)
    if model.name.startswith(PLUGIN_PREFIX):
        module = load_plugin("fedward.models", model.name)(inputs, outputs, **model.options)
    elif model.name == "dynunet":
        from fedward.training.segmenters import SupervisedDynUNet

        module = SupervisedDynUNet(study, inputs, outputs)
    elif definition := monai_network(model, inputs, outputs, study.dimensions if axis is None else 2):
        from monai.networks import nets

        module = _with_usual_momentum(getattr(nets, definition[0])(**definition[1]))
    else:
        module = _small_cnn(inputs, outputs, model.norm or "group", study.shape)
    if axis is not None:
        from fedward.training.segmenters import Slicewise

        module = Slicewise(module, axis)
    if pretrained:
        load_backbone(module, pretrained, needs_statistics=model.head_only or not study.privacy.differential)
    return module


def _small_cnn(inputs: int, outputs: int, norm: str, shape: tuple[int, ...]) -> nn.Module:
    """The compression paper's four layers: 61,256 parameters for eight classes in colour."""
    convolution, maximum, batch_norm, average = (
        getattr(nn, f"{kind}{len(shape)}d") for kind in ("Conv", "MaxPool", "BatchNorm", "AdaptiveAvgPool")
    )
    layers: list[nn.Module] = []
    for before, after in ((inputs, 32), (32, 64), (64, 64)):
        scaling = batch_norm(after) if norm == "batch" else nn.GroupNorm(8 if norm == "group" else after, after)
        layers += [convolution(before, after, 3, padding=1), maximum(2), scaling, nn.ReLU()]
    # Pooling a map to the size that it has would take 5% of a step.
    pooling = nn.Identity() if all(side // 8 == 3 for side in shape) else average(3)
    return nn.Sequential(*layers, pooling, nn.Flatten(), nn.Linear(64 * 3 ** len(shape), outputs))


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.network = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


def _from_transformers(name: str, inputs: int, outputs: int, pretrained: Path | None) -> nn.Module:
    transformers = import_transformers()
    if name == "vit_b16":
        kind, config = transformers.ViTForImageClassification, transformers.ViTConfig(num_labels=outputs)
    else:
        kind = transformers.MobileNetV2ForImageClassification
        config = transformers.MobileNetV2Config(num_labels=outputs, num_channels=inputs, classifier_dropout_prob=0.2)
    module = load_published(kind, pretrained, config, "classifier.") if pretrained else kind(config)
    return _with_usual_momentum(_Logits(module))


def _with_usual_momentum(module: nn.Module) -> nn.Module:
    """The momenta of EfficientNet and MobileNet never settle in a short round, or remember one batch alone."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = 0.1
    return module
