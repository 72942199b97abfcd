"""Refusals that need more than one part of a study to see."""

from collections.abc import Iterator

from fedward.settings import PLUGIN_PREFIX
from fedward.study.defaults import BACKBONES, DEFAULT_CHANNELS, VOXEL_PROBE, networks_for
from fedward.study.image import Image, Prediction
from fedward.study.model import Study, holder_of
from fedward.study.privacy_rules import privacy_conflicts
from fedward.study.probe_rules import predictor_conflicts, probe_conflicts
from fedward.study.strategy import PRESETS
from fedward.study.subruns import subrun_conflicts

_TARGET_METHODS = ("core_set", "focal", "sbelm", "structure")
"""The keys of `strategy` that only some targets take."""
_FOR_MASKS = (
    "regions_may_be_missing",
    "model.priors",
    "evaluation.nsd_tolerance",
    *(f"prediction.{key}" for key in Prediction.model_fields),
)
_BATCH_NORM_NETWORKS = ("resnet18", "resnet50", "efficientnet_b0", "mobilenet_v2")


def design_conflicts(study: Study) -> Iterator[str]:
    """Yields those that concern the network and its images, and not how it is trained."""
    yield from _task_conflicts(study)
    yield from _outcome_conflicts(study)
    yield from _image_conflicts(study)
    yield from _model_conflicts(study)
    yield from probe_conflicts(study)
    yield from predictor_conflicts(study)
    yield from _segmentation_conflicts(study)


def conflicts(study: Study) -> Iterator[str]:
    yield from design_conflicts(study)
    yield from _training_conflicts(study)
    yield from _browser_conflicts(study)
    yield from _strategy_conflicts(study)
    yield from privacy_conflicts(study)
    yield from _evaluation_conflicts(study)
    yield from subrun_conflicts(study)


def _task_conflicts(study: Study) -> Iterator[str]:
    target, strategy = study.target, study.strategy
    particular = {
        "classes": study.classes,
        "regions": study.image.crop == "none" and study.regions,
        **{f"strategy.{key}": getattr(strategy, key) for key in _TARGET_METHODS},
    }
    for key, value in particular.items():
        if value and key not in target.keys:
            from_preset = key.removeprefix("strategy.") in PRESETS[strategy.name]
            preset = f" (it comes with strategy.name: {strategy.name})" if from_preset else ""
            yield f"{key}: {value} does not apply to {study.task}{preset}"
    if study.scores_patients and target.dense:
        yield f"per_patient: it pools the labels of a patient's images, so it does not apply to {study.task}"
    if {study.per_patient, strategy.per_patient} >= {True, False}:
        yield "strategy.per_patient: it is another spelling of per_patient, and says the opposite; leave it out"
    if study.training.class_weights == "balanced" and "training.class_weights: balanced" not in target.keys:
        yield f"training.class_weights: 'balanced' does not apply to {study.task}; give a table of weights"
    if study.classes and len(study.classes) < target.least_outputs:
        yield f"classes: got {study.classes}; {study.task} takes at least {target.least_outputs}"
    for name in (name for name in study.classes or () if target.names_in(name) != [name]):
        yield f"classes: {name!r} names several findings; list each by itself"
    for key, name, known, subject in (
        (
            "model.name",
            study.model.name,
            networks_for(target, study.dimensions),
            f"{study.task} in {study.dimensions}D",
        ),
        ("training.loss", study.training.loss, target.losses, study.task),
    ):
        if name not in known and not name.startswith(PLUGIN_PREFIX):
            yield f"{key}: got {name!r}; {subject} takes {', '.join(known)} or {PLUGIN_PREFIX}NAME"


def _outcome_conflicts(study: Study) -> Iterator[str]:
    target, stated = study.target, study.outcome.model_dump(exclude_none=True)
    form = "{" + ", ".join(f"{key}: COLUMN" for key in target.columns) + "}" if len(target.columns) > 1 else "COLUMN"
    for key in (key for key in stated if key not in target.columns and f"outcome.{key}" != target.scale_key):
        remedy = f"; write `outcome: {form}`" if target.columns else ""
        yield f"outcome.{key}: it does not apply to {study.task}{remedy}"
    # Only one column can be the dataset's own labels.
    if len(target.columns) > 1 and not stated.keys() >= target.columns.keys():
        yield f"outcome: {study.task} needs `outcome: {form}`"
    if study.evaluation.runs and target.scale_key and target.scale_key.removeprefix("outcome.") not in stated:
        yield f"{target.scale_key}: with evaluation.runs, state that of the run's plan, as `fedward evaluate` does"


def _image_conflicts(study: Study) -> Iterator[str]:
    image, dimensions = study.image, study.dimensions
    if len(study.shape) != dimensions:
        yield f"image.size: got {image.size}; with image.dimensions: {dimensions} it takes one number or {dimensions}"
    if study.shape.count(1) > study.in_patches:
        yield f"image.size: got {image.size}; only a patch of a volume may have a side of 1, and only one"
    if dimensions == 3 and not image.scales_each:
        yield f"image.intensity: {image.intensity!r} is for pictures; volumes take minmax or zscore"
    if image.crop == "mask" and study.target.dense:
        yield f"image.crop: it takes each case's mask as known, so it does not apply to {study.task}"
    if image.margin != Image().margin and (image.crop == "none" or image.spacing):
        yield "image.margin: it needs image.crop: mask, and no image.spacing, with which image.size sets the box"
    for key in ("channels", "spacing") if dimensions == 2 else ():
        if value := getattr(image, key):
            yield f"image.{key}: {value} does not apply to pictures; for volumes, set image.dimensions: 3"


def _model_conflicts(study: Study) -> Iterator[str]:
    model = study.model
    if model.channels and model.name not in (layered := (*DEFAULT_CHANNELS, VOXEL_PROBE)):
        yield f"model.channels: {model.channels} applies to {', '.join(layered)}, not to {model.name}"
    if model.norm and model.name not in ("small_cnn", *DEFAULT_CHANNELS):
        yield f"model.norm: {model.norm!r} applies to small_cnn, {', '.join(DEFAULT_CHANNELS)}, not to {model.name}"
    if model.options and not model.name.startswith(PLUGIN_PREFIX):
        yield f"model.options: only a plugin takes options, and {model.name} is built in"
    if model.deep_supervision and model.name != "dynunet":
        yield f"model.deep_supervision: it applies to dynunet, not to {model.name}"
    if model.name == "dynunet" and model.channels and len(model.channels) < 3:
        yield f"model.channels: got {model.channels}; dynunet takes three levels or more"
    if model.name in ("unet", "segresnet"):
        channels = model.channels or DEFAULT_CHANNELS[model.name]
        stride = 2 ** (len(channels) - 1)
        if any(side % stride for side in study.shape if side > 1) or max(study.shape) == stride:
            yield f"image.size: got {study.image.size}; this {model.name} takes multiples of {stride}, above {stride}"
        if model.name == "segresnet" and channels != [channels[0] * 2**level for level in range(len(channels))]:
            yield f"model.channels: got {channels}; segresnet doubles them at each level, as in [8, 16, 32, 64]"
    if model.name in _BATCH_NORM_NETWORKS and min(study.shape) < 28:
        yield f"image.size: got {study.image.size}; {model.name} takes 28 or more"
    if model.name == "vit_b16" and len(study.windows) not in (0, 1, 3):
        yield f"image.window: got {len(study.windows)} windows; vit_b16 takes one or three"
    if model.name == "vit_b16" and (study.shape != (224, 224) or study.image.colour != "rgb"):
        yield f"image: got size {study.image.size} in {study.image.colour}; vit_b16 takes 224 in rgb"


def _segmentation_conflicts(study: Study) -> Iterator[str]:
    if not study.target.dense:
        stated = study.model_dump(exclude_defaults=True)
        for key in _FOR_MASKS:
            holder, name = holder_of(stated, key)
            yield from [f"{key}: it applies to segmentation, not to {study.task}"] * (name in holder)
        return
    for key, axes in (("augment.flip", study.augment.flip), ("prediction.mirror", study.prediction.mirror)):
        if study.dimensions == 2 and isinstance(axes, list) and "z" in axes:
            yield f"{key}: got {axes}; pictures have x and y"
    if not set(study.axes(study.prediction.mirror)) <= set(study.flipped):
        yield "prediction.mirror: augment.flip must have each of its axes, or the model has never seen such an image"
    if study.prediction.largest_component == "validated" and not study.holdout.validation:
        yield "prediction.largest_component: 'validated' needs validation cases, and holdout.validation is 0"


def _training_conflicts(study: Study) -> Iterator[str]:
    training = study.training
    if training.local_steps and training.local_epochs != 1:
        yield "training.local_steps: it takes the place of training.local_epochs; state one of them"
    if training.minutes and study.recipe != "auto":
        yield "training.minutes: only `recipe: auto` goes by it; without that, state training.rounds"


def _strategy_conflicts(study: Study) -> Iterator[str]:
    strategy, simulation, uplink = study.strategy, study.simulation, study.compression.uplink
    if strategy.combine == "majority_vote" and uplink.codec != "signsgd":
        yield f"strategy.combine: majority_vote counts signs, so the uplink codec must be signsgd, not {uplink.codec}"
    if strategy.combine in ("median", "trimmed_mean") and uplink.codec in ("topk", "randk", "hybrid"):
        yield f"strategy.combine: the {strategy.combine} of sparse {uplink.codec} updates is zero; use clipped_mean"
    if study.model.head_only and (strategy.contrastive or strategy.keep_local == "norms"):
        yield "model.head_only: the contrastive term and local norms act on layers that this freezes"
    if strategy.sbelm and study.model.name in ("vit_b16", *BACKBONES):
        yield f"strategy.sbelm: it needs a built-in convolutional network, which {study.model.name} is not"
    if strategy.weights in ("quality", "size_quality", "fedce") and not study.holdout.validation:
        yield f"strategy.weights: {strategy.weights} is measured on validation cases, and holdout.validation is 0"
    if simulation.staleness and strategy.schedule != "buffer":
        yield f"simulation.staleness: {simulation.staleness} needs a buffered strategy such as fedbuff"
    if (simulation.staleness or strategy.mixing) and strategy.server_optimizer != "sgd":
        yield "strategy.server_optimizer: mixing and simulated staleness take sgd"


def _browser_conflicts(study: Study) -> Iterator[str]:
    if not study.browsers.sites:
        return
    strategy, privacy, links = study.strategy, study.privacy, study.compression
    refusals = {
        "a browser labels and trains on 2D pictures, so the task must be classification": (
            "browsers.sites" not in study.target.keys or study.dimensions != 2
        ),
        "no one waits in step with a browser, so the strategy must be fedbuff or fedasync": (
            strategy.schedule != "buffer"
        ),
        "a browser trains by epochs and mirrors both axes or none, so leave out local_steps and a list of flips": (
            bool(study.training.local_steps) or isinstance(study.augment.flip, list)
        ),
        "a browser neither turns, zooms, blurs nor adds noise or gamma, so leave those out of augment": any(
            getattr(study.augment, key) for key in ("rotation", "scale", "noise", "blur", "gamma")
        ),
        "a browser has no masks, which image.crop needs": study.image.crop == "mask",
        "a browser cannot read DICOM, which image.window needs": bool(study.windows),
        "a browser trains the last layer alone, so model.head_only must be true": not study.model.head_only,
        "a browser offers the study's own classes, so `classes` must list them": not study.classes,
        "a browser has no clinical table, so leave out `outcome`": bool(study.outcome.column),
        "a browser trains on all its pictures, so leave out `cohort`": bool(study.cohort),
        "a browser cannot run a foundation model": study.model.is_backbone,
        "a browser cannot run a plugin's model or loss": ":" in study.model.name + study.training.loss,
        "a browser holds no certificate to sign with, so it cannot meet privacy.secure_aggregation": (
            privacy.secure_aggregation
        ),
        f"a browser cannot meet privacy.unit: {privacy.unit}; it can meet site": privacy.unit in ("sample", "patient"),
        "simulation.staleness has the sites take turns, which browsers do not": bool(study.simulation.staleness),
    }
    yield from (f"browsers.sites: {reason}" for reason, applies in refusals.items() if applies)
    for_sites = {
        "readiness": study.readiness != "none",
        "strategy.quorum": strategy.quorum,
        "compression": {links.uplink.codec, links.downlink.codec} != {"none"},
    }
    for key in (key for key, value in for_sites.items() if value and study.browsers.alone):
        yield f"browsers.alone: {key} is for FLARE sites, and none takes part"


def _evaluation_conflicts(study: Study) -> Iterator[str]:
    evaluation = study.evaluation
    if evaluation.sites == "all" and not evaluation.runs:
        yield "evaluation.sites: with 'all' no site would train; it is for `fedward evaluate`"
    if len(set(evaluation.runs)) < len(evaluation.runs):
        yield "evaluation.runs: both are the same run"
    if evaluation.runs and (study.browsers.sites or study.readiness != "none" or study.recipe != "none"):
        yield "evaluation.runs: it scores finished models, and so takes neither browsers nor readiness, nor a recipe"
    if set(study.browsers.sites) & set(evaluation.sites) or (study.browsers.alone and evaluation.sites):
        yield "evaluation.sites: they must be FLARE sites, in a study that FLARE sites take part in"
    if evaluation.sites and study.strategy.keep_local != "none":
        yield "evaluation.sites: under strategy.keep_local there is no whole model for them to score"
    if study.training.patience and (not study.holdout.validation or study.browsers.alone):
        yield "training.patience: it goes by the sites' validation cases, and this study has none"
