"""Refusals that need more than one part of a study to see."""

from collections.abc import Iterator

from fedward.study.browsers import browser_conflicts
from fedward.study.evaluation import evaluation_conflicts
from fedward.study.model import LOSSES, NETWORKS, PLUGIN_PREFIX, Study
from fedward.study.privacy_rules import privacy_conflicts

DEFAULT_CHANNELS = {"unet": [16, 32, 64, 128, 256], "segresnet": [8, 16, 32, 64]}
_BATCH_NORM_NETWORKS = ("resnet18", "resnet50", "efficientnet_b0", "mobilenet_v2")


def conflicts(study: Study) -> Iterator[str]:
    yield from _task_conflicts(study)
    yield from _model_conflicts(study)
    yield from browser_conflicts(study)
    yield from _strategy_conflicts(study)
    yield from privacy_conflicts(study)
    yield from evaluation_conflicts(study)


def _task_conflicts(study: Study) -> Iterator[str]:
    strategy = study.strategy
    if study.task == "classification":
        foreign = {
            "regions": study.regions,
            "image.channels": study.image.channels,
            "image.spacing": study.image.spacing,
            "strategy.structure": strategy.structure,
        }
    else:
        foreign = {
            "classes": study.classes,
            "strategy.core_set": strategy.core_set,
            "strategy.focal": strategy.focal,
            "strategy.sbelm": strategy.sbelm,
            "strategy.per_patient": strategy.per_patient,
        }
        if study.image.intensity == "range":
            yield "image.intensity: 'range' is for pictures; segmentation takes minmax or zscore"
        if study.training.class_weights == "balanced":
            yield "training.class_weights: 'balanced' is for classification; give a weight for each region"
    for key, value in foreign.items():
        if value:
            preset = f" (it comes with strategy.name: {strategy.name})" if key.startswith("strategy") else ""
            yield f"{key}: {value} does not apply to {study.task}{preset if strategy.name != 'fedavg' else ''}"

    dimensions = 2 if study.task == "classification" else 3
    if len(study.shape) != dimensions:
        yield f"image.size: got {study.image.size}; {study.task} takes one number or {dimensions}"
    for key, name, known in (
        ("model.name", study.model.name, NETWORKS),
        ("training.loss", study.training.loss, LOSSES),
    ):
        if name not in known[study.task] and not name.startswith(PLUGIN_PREFIX):
            yield f"{key}: got {name!r}; {study.task} takes {', '.join(known[study.task])} or {PLUGIN_PREFIX}NAME"


def _model_conflicts(study: Study) -> Iterator[str]:
    model = study.model
    if model.channels and model.name not in DEFAULT_CHANNELS:
        yield f"model.channels: {model.channels} applies to unet and segresnet, not to {model.name}"
    if model.norm and model.name not in ("small_cnn", *DEFAULT_CHANNELS):
        yield f"model.norm: {model.norm!r} applies to small_cnn, unet and segresnet, not to {model.name}"
    if model.options and not model.name.startswith(PLUGIN_PREFIX):
        yield f"model.options: only a plugin takes options, and {model.name} is built in"
    if model.name in DEFAULT_CHANNELS:
        channels = model.channels or DEFAULT_CHANNELS[model.name]
        stride = 2 ** (len(channels) - 1)
        if any(side % stride for side in study.shape) or max(study.shape) == stride:
            yield f"image.size: got {study.image.size}; this {model.name} takes multiples of {stride}, above {stride}"
        if model.name == "segresnet" and channels != [channels[0] * 2**level for level in range(len(channels))]:
            yield f"model.channels: got {channels}; segresnet doubles them at each level, as in [8, 16, 32, 64]"
    if model.name in _BATCH_NORM_NETWORKS and min(study.shape) < 28:
        yield f"image.size: got {study.image.size}; {model.name} takes 28 or more"
    if model.name == "vit_b16" and (study.shape != (224, 224) or study.image.colour != "rgb"):
        yield f"image: got size {study.image.size} in {study.image.colour}; vit_b16 takes 224 in rgb"


def _strategy_conflicts(study: Study) -> Iterator[str]:
    strategy, simulation, uplink = study.strategy, study.simulation, study.compression.uplink
    if strategy.combine == "majority_vote" and uplink.codec != "signsgd":
        yield f"strategy.combine: majority_vote counts signs, so the uplink codec must be signsgd, not {uplink.codec}"
    if strategy.combine in ("median", "trimmed_mean") and uplink.codec in ("topk", "randk", "hybrid"):
        yield f"strategy.combine: the {strategy.combine} of sparse {uplink.codec} updates is zero; use clipped_mean"
    if study.model.head_only and (strategy.contrastive or strategy.keep_local == "norms"):
        yield "model.head_only: the contrastive term and local norms act on layers that this freezes"
    if strategy.sbelm and study.model.name == "vit_b16":
        yield "strategy.sbelm: it needs the maps of a convolutional network, which vit_b16 is not"
    if strategy.weights in ("quality", "size_quality", "fedce") and not study.holdout.validation:
        yield f"strategy.weights: {strategy.weights} is measured on validation cases, and holdout.validation is 0"
    if simulation.staleness and strategy.schedule != "buffer":
        yield f"simulation.staleness: {simulation.staleness} needs a buffered strategy such as fedbuff"
    if (simulation.staleness or strategy.mixing) and strategy.server_optimizer != "sgd":
        yield "strategy.server_optimizer: mixing and simulated staleness take sgd"
