"""What foundation models and the probe do not combine with."""

from collections.abc import Iterator

from fedward.study.attributes import attribute_key, outcome_columns
from fedward.study.defaults import BACKBONES, PROBE_GRIDS, VOXEL_PROBE
from fedward.study.image import Augment
from fedward.study.model import Study
from fedward.study.predictors import stated_predictors
from fedward.study.strategy import Strategy
from fedward.study.training import Training

MOST_SUMS = 1000
_OF_THE_PROBE = {
    "strategy.name",
    "strategy.quorum",
    "strategy.deadline",
    "strategy.per_patient",
    "training.class_weights",
}
_NOT_OF_TRAINING = {"training.rounds", "training.select", "training.batch_size", "training.loss", "training.minutes"}


def probe_conflicts(study: Study) -> Iterator[str]:
    model, probe_only = study.model, study.strategy.probe_only
    wanted = {f"model.{key}": getattr(model, key) for key in ("from_probe", "blocks", "lora")}
    if study.target.dense:
        yield from _of_masks(study)
    elif not study.uses_images:
        yield from _of_the_linear_model(study)
    elif not model.is_backbone:
        for key in (key for key, value in (wanted | {"strategy.name": probe_only}).items() if value):
            yield f"{key}: it needs the foundation model {' or '.join(BACKBONES)}, not {model.name}"
    elif not model.pretrained:
        yield f"model.pretrained: {model.name} needs it, as a Hugging Face repository or a folder"
    elif min(study.shape[:2]) < 28:
        yield f"image.size: got {study.image.size}; {model.name} takes 28 or more, along R and A for volumes"
    if (model.blocks or model.lora) and (model.head_only or probe_only):
        yield "model.blocks, model.lora: they train the backbone, which the probe and model.head_only leave frozen"
    if model.from_probe and study.privacy.unit == "site":
        yield "privacy.unit: the probe protects each sample or patient, not a site; set model.from_probe: false"
    if model.from_probe and study.strategy.keep_local == "all":
        yield "model.from_probe: the probe's head is all sites', so with strategy.keep_local: all, set it to false"
    if study.privacy.noise == "shared" and not probe_only:
        yield "privacy.noise: only the probe's sums can share it. DP-SGD needs all of its noise at each local step"
    if probe_only and (model.is_backbone or model.is_voxel_probe or not study.uses_images):
        yield from _without_training(study)


def _of_masks(study: Study) -> Iterator[str]:
    model, strategy = study.model, study.strategy
    if model.is_voxel_probe != strategy.probe_only and not study.evaluation.runs:
        yield f"strategy.name: for segmentation, probe and model.name: {VOXEL_PROBE} go together; state only one"
    unused = ["blocks", "lora", *["pretrained", "head_only", "priors"] * model.is_voxel_probe]
    for key in (key for key in unused if getattr(model, key)):
        yield f"model.{key}: it does not apply to {model.name}"
    if model.is_voxel_probe and not 0 < (steps := count_steps(study)) <= MOST_SUMS:
        yield f"training.local_steps: all stages together take {steps} steps, and the probe takes 1 to {MOST_SUMS}"
    if study.weighs_probe and (study.privacy.differential or study.training.select != "best"):
        yield "model.from_probe: exact validation scores choose between the probe and the network, so it needs those"
    if study.weighs_probe and strategy.personalised:
        yield "model.from_probe: sites cannot personalise the probe, as this strategy would; set it to false"


def count_steps(study: Study) -> int:
    """Counts the sums that the probe for segmentation asks for."""
    return len(study.model.channels or ()) * (study.training.local_steps or 0)


def probe_of(study: Study) -> Study:
    """Returns the study of the probe for segmentation: this one, or the one that is fitted beside its network."""
    if study.model.is_voxel_probe:
        return study
    document = study.model_dump(mode="json", exclude={"model", "training", "augment", "compression", "strategy"})
    # A patch that is far smaller than the usual grid shows that the images are too.
    document["image"]["size"] = [min(*PROBE_GRIDS[study.dimensions], 2 * max(study.shape))]
    document["prediction"]["mirror"] = []
    strategy = {"name": "probe", "quorum": study.strategy.quorum, "deadline": study.strategy.deadline}
    training = {"class_weights": study.training.class_weights}
    return Study.model_validate(document | {"recipe": "none", "strategy": strategy, "training": training})


def _of_the_linear_model(study: Study) -> Iterator[str]:
    if not study.predictors:
        yield "predictors: with `image: none` the model takes only those, so list them, as in [age, sex]"
    if not study.strategy.probe_only and not study.evaluation.runs:
        yield "strategy.name: with `image: none` the model is fitted from sums, so leave it out"
    for key in (key for key in ("pretrained", "blocks", "lora", "head_only") if getattr(study.model, key)):
        yield f"model.{key}: it does not apply with `image: none`"


def predictor_conflicts(study: Study) -> Iterator[str]:
    outcome = {attribute_key(name) for name in outcome_columns(study.target).values()} or {"label"}
    for one in (one for one in stated_predictors(study.predictors) if one.key in outcome):
        yield f"predictors: {one.name} is what the study predicts"
    if not study.target.has_probe and (study.predictors or not study.uses_images):
        yield f"predictors: they join the image for a label, a number or survival, and not for {study.task}"
    if study.predictors and study.browsers.sites:
        yield "predictors: a browser has no clinical table, so they do not go with browsers.sites"
    if study.model.penalty is not None and (study.uses_images or study.privacy.differential):
        yield "model.penalty: it applies with `image: none`, and without privacy.unit"


def _without_training(study: Study) -> Iterator[str]:
    """A key that would be ignored is refused, so that no one takes it to have had an effect."""
    links, changed = study.compression, dict[str, bool]()
    for name, usual in (("strategy", Strategy()), ("training", Training()), ("augment", Augment())):
        changed |= {f"{name}.{key}": value != getattr(usual, key) for key, value in getattr(study, name)}
    changed = {key: differs for key, differs in changed.items() if key not in _OF_THE_PROBE | _NOT_OF_TRAINING} | {
        "training.rounds": study.training.rounds != 1,
        "training.local_steps": bool(study.training.local_steps) and not study.model.is_voxel_probe,
        "training.loss": study.training.loss != study.target.losses[0],
        "compression": links.downlink.codec != "none" or links.uplink.codec not in ("none", "linear"),
        "privacy.clip": study.privacy.clip != 1,
        "model.from_probe": not study.model.from_probe,
    }
    for key in (key for key, differs in changed.items() if differs):
        yield f"{key}: the probe trains nothing and has one round, so leave it out; to fine-tune, use another strategy"
