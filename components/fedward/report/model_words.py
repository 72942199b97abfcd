"""Sentences on a study's images, network and training. They need only the study, and so serve a bare model's card."""

import re
from collections.abc import Iterator, Sequence

from fedward.report.strategy_words import describe_personalisation, describe_strategy
from fedward.settings import PLUGIN_PREFIX
from fedward.study import Study
from fedward.study.compression import Link
from fedward.study.defaults import DEFAULT_CHANNELS, DINOV2_SMALL
from fedward.study.image import axis_names
from fedward.study.loss import STRUCTURE, loss_of
from fedward.study.predictors import Predictor, stated_predictors
from fedward.study.probe_rules import probe_of
from fedward.text.wording import byte_size, counted, listed, percent

_SEQUENCES = {"t1": "T1-weighted", "t1ce": "contrast-enhanced T1-weighted", "t2": "T2-weighted"} | {
    name: name.upper() for name in ("flair", "adc", "dwi", "swi", "ct", "pet")
}
_UNNAMED = re.compile(r"(image|channel)?_?\d*|mri?")
_NETWORKS = {
    "small_cnn": "a small convolutional network",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "efficientnet_b0": "EfficientNet-B0",
    "mobilenet_v2": "MobileNetV2",
    "vit_b16": "a vision transformer (ViT-B/16)",
    "unet": "a U-Net",
    "dynunet": "a U-Net in the style of nnU-Net (DynUNet)",
    "segresnet": "SegResNet",
    "dinov2_small": "the vision transformer DINOv2-small",
    "transformers": "a pretrained vision network",
}
_OPTIMISERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_SCALINGS = {
    "range": "scaled by the file's bit depth",
    "depth": "scaled by the bit depth in use",
    "minmax": "scaled to each image's own range",
    "zscore": "standardised (z-score) within each image",
}


def describe_model(study: Study) -> Iterator[str]:
    yield from describe_sequences(study, study.image.channels or ())
    yield from describe_preprocessing(study)
    yield from describe_predictors(study, stated_predictors(study.predictors))
    yield from describe_network(study)
    yield from describe_training(study)
    yield from describe_class_weights(study)
    yield from describe_personalisation(study)


def describe_sequences(study: Study, channels: Sequence[str]) -> Iterator[str]:
    """Says nothing where the data does not name what it shows, as pictures and lone volumes do not."""
    if study.uses_images and study.dimensions == 3 and not all(_UNNAMED.fullmatch(name) for name in channels):
        yield f"The model took each case's {listed([_SEQUENCES.get(name, name) for name in channels])} imaging."


def describe_preprocessing(study: Study) -> Iterator[str]:
    if not study.uses_images:
        return
    image, volumes = study.image, study.dimensions == 3
    steps = [] if volumes or study.windows else [f"read in {'colour' if image.colour == 'rgb' else 'greyscale'}"]
    if resampled := image.spacing and any(image.spacing):
        spacing = " × ".join(f"{mm:g}" if mm else "their own" for mm in image.spacing or ())
        steps.append(f"resampled to {spacing} mm")
    size, cropped = f"{' × '.join(map(str, study.shape))} {'voxels' if volumes else 'pixels'}", image.crop == "mask"
    if study.in_patches:
        steps.append(f"cut into patches of {size}")
    elif resampled and study.keeps_spacing:
        steps.append(f"cropped or padded to {size}" + " about the centre of the outlined region" * cropped)
    else:
        box = f"cropped to a box around the outlined region (with a margin of {percent(image.margin)} of its size)"
        steps += [*[box] * cropped, f"resized to {size}"]
    windows = ", ".join(f"{one.level:g}/{one.width:g}" for one in study.windows)
    scaling = f"windowed at {windows} HU (level/width)" if windows else _SCALINGS[image.intensity]
    yield f"{'Volumes' if volumes else 'Images'} were {listed(steps)}. Their intensities were {scaling}."
    if cropped:
        yield "The model therefore needs an outline of each case, and cases with an empty outline were left out."


def describe_predictors(study: Study, predictors: Sequence[Predictor]) -> Iterator[str]:
    if not study.predictors:
        return
    names = [one.name + f" ({', '.join(one.levels)})" * (one.kind == "category") for one in predictors]
    every = "all other columns that every site had and allowed"
    if study.predictors == "all":
        yield f"The clinical predictors were {every}" + (f": {listed(names)}." if names else ".")
    else:
        yield f"The clinical {'predictors were' if names[1:] else 'predictor was'} {listed(names)}."
    if any(one.kind == "category" for one in predictors):
        yield "A category's first value was its reference."


def describe_network(study: Study) -> Iterator[str]:
    model = study.model
    if not study.uses_images:
        ridge = f", with a ridge penalty of {model.penalty:g}" if model.penalty else ""
        yield f"The model was a regression on the predictors{ridge}."
        return
    if study.strategy.probe_only:
        yield f"Predictions came from {_probe_of(study)}."
        return
    widths = model.channels or DEFAULT_CHANNELS.get(model.name)
    traits = {
        f"{listed([str(width) for width in widths or ()])} feature maps": widths,
        f"{model.norm} normalisation": model.norm,
        "deep supervision": model.deep_supervision,
        f"the options {', '.join(f'{key} = {value}' for key, value in model.options.items())}": model.options,
    }
    with_traits = f" with {listed(own)}" if (own := [words for words, has in traits.items() if has]) else ""
    start = f"the pretrained weights {model.pretrained}" if model.pretrained else "random weights"
    parts = {
        "its last layer was": model.head_only,
        f"its head and adapters of rank {model.lora} in its last {model.blocks} blocks were": (
            model.lora and model.blocks
        ),
        f"adapters of rank {model.lora} and its head were": model.lora,
        f"its last {model.blocks} blocks and its head were": model.blocks,
    }
    trained = next((f"; only {part} trained" for part, applies in parts.items() if applies), "")
    yield f"The network was {_NETWORKS.get(model.name, model.name)}{with_traits}, starting from {start}{trained}."
    if study.predictors:
        yield "The standardised predictors were added to its output, through weights that were trained with it."
    if study.weighs_probe:
        yield f"Beside it, a probe was fitted for validation to choose from: {_voxel_probe_of(probe_of(study))}."
    elif model.from_probe:
        yield f"Training began from a probe: {_probe_of(study)}."


def _voxel_probe_of(study: Study) -> str:
    widths, noised = study.model.channels or (), "noised " * study.privacy.differential
    grid = " × ".join(map(str, study.shape))
    return (
        f"a voxel-wise network on fixed features of intensity, texture and position, on a grid of {grid}. "
        f"It had {len(widths)} stages with {listed([str(width) for width in widths])} hidden units, and each later "
        f"stage also saw what the one before it found. Each was fitted in {study.training.local_steps} full-batch "
        f"steps, on {noised}sums of the training cases' normalised gradients of soft Dice loss plus cross-entropy"
    )


def _probe_of(study: Study) -> str:
    if study.target.dense:
        return _voxel_probe_of(study)
    weights = study.model.pretrained
    network = f"DINOv2-small ({weights})" if weights == DINOV2_SMALL else weights
    sums = "noised sums of gradients" if study.privacy.differential else "sums"
    return (
        f"a linear model of {'the predictors and of ' * bool(study.predictors)}image features from the pretrained "
        f"network {network}, whose weights were not changed. "
        f"It was fitted from {sums} over the sites' training cases"
        + ". A volume's features were the mean of its axial slices'"
        * (study.dimensions == 3)
    )


def describe_training(study: Study, sites: int = 0) -> Iterator[str]:
    if study.strategy.probe_only:
        return
    training, privacy, links = study.training, study.privacy, study.compression
    yield from describe_strategy(study, sites)
    work = counted(training.local_steps, "step") if training.local_steps else counted(training.local_epochs, "epoch")
    settings = [f"learning rate {training.lr:g}", "cosine decay" if training.schedule == "cosine" else "constant"]
    settings += [f"momentum {training.momentum:g}"] * (training.optimizer == "sgd")
    settings += [f"weight decay {training.weight_decay:g}"] * bool(training.weight_decay)
    yield (
        f"Training was set to {counted(training.rounds, 'round')} of {work}, with {_OPTIMISERS[training.optimizer]} "
        f"({', '.join(settings)}) and batches of {training.batch_size}. It minimised {loss_in_words(study)}."
    )
    if training.patience:
        yield f"It was to stop after {counted(training.patience, 'round')} without a better validation score."
    if privacy.differential:
        clipped = f"each {privacy.unit}'s gradient (DP-SGD)" if privacy.in_training else "its whole update"
        yield f"Each site clipped {clipped} to length {privacy.clip:g}, and added Gaussian noise."
    yield from _augmentation(study)
    for what, link in (("The sites' updates were", links.uplink), ("The shared model was", links.downlink)):
        yield from [f"{what} compressed for sending, {_codec(link)}."] * (link.codec != "none")


def loss_in_words(study: Study) -> str:
    focal = f"focal loss (γ = {study.training.focal_gamma:g})"
    words = {
        "cross_entropy": "binary " * study.target.multilabel + "cross-entropy",
        "focal": focal,
        "ce_rps": "cross-entropy plus the ranked probability score",
        "dice": "soft Dice loss",
        "dice_ce": "soft Dice loss plus cross-entropy",
        "dice_focal": f"soft Dice loss plus {focal}",
        "batch_dice_ce": "soft Dice loss over each whole batch plus cross-entropy",
        STRUCTURE: f"soft Dice loss plus a boundary term of weight {study.strategy.structure:g} (CLSL)",
        "huber": "Huber's loss",
        "squared_error": "the squared error",
        "piecewise_exponential": "the negative log-likelihood of a piecewise exponential model",
    }
    return words.get(name := loss_of(study)) or f"the loss “{name.removeprefix(PLUGIN_PREFIX)}”"


def describe_class_weights(study: Study) -> Iterator[str]:
    if (weights := study.training.class_weights) != "none" and study.strategy.probe_only and study.target.has_probe:
        yield "Its intercepts were then shifted by class weights."
    if isinstance(weights, dict):
        yield f"The class weights were {listed([f'{weight:g} for {name}' for name, weight in weights.items()])}."
    elif weights == "balanced" and not study.strategy.probe_only:
        yield "Class weights were balanced at each site."


def _augmentation(study: Study) -> Iterator[str]:
    augment, axes = study.augment, [axis_names(study.dimensions)[axis] for axis in study.flipped]
    changes = {
        f"mirroring along {listed(sorted(axes))}": axes,
        f"rotation by up to {augment.rotation:g}°": augment.rotation,
        f"zoom by up to {percent(augment.scale)}": augment.scale,
        f"intensity scaling and shifts of up to {augment.intensity:g}": augment.intensity,
        f"gamma changes of up to {percent(augment.gamma)}": augment.gamma,
        f"blur of up to σ = {augment.blur:g}": augment.blur,
        f"noise of up to {percent(augment.noise)} of the standard deviation": augment.noise,
    }
    if used := [words for words, amount in changes.items() if amount]:
        yield f"Training images were augmented at random by {listed(used)}."
    if study.target.dense and study.dimensions == 3:
        yield f"Of the training patches, {percent(augment.foreground)} were placed on a labelled voxel."


def _codec(link: Link) -> str:
    aim = f" to {byte_size(link.budget)} in all" if link.budget else f" {link.ratio:g}-fold" if link.ratio else ""
    return f"{aim} by the codec “{link.codec}”".strip()
