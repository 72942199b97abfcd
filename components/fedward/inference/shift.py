"""Compares an image with those that a model was trained on, which are all that its scores speak for."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedward.data.formats.grids import by
from fedward.inference.trained import TrainedModel
from fedward.metrics.fingerprint import Measures, Spread, TrainedOn, measure, within_bins
from fedward.modalities import Modality, modality_of
from fedward.modalities.base import Scan, spacing_of
from fedward.study import Study
from fedward.wire.update import Array

# An image may lie so many times beyond either end of the training images.
_CONTRAST, _EXTENT, _PIXELS, _SPACING = 3, 1.5, 2, 1.1
_GREY, _COLOURFUL = 0.005, 0.04
"""A picture whose channels differ by a mean between these passes for either."""
_WITH_AIR = 2


def mismatches(model: TrainedModel, scan: Scan) -> list[str]:
    """Each completes a sentence that starts with the file's name."""
    upright, trained, study = model.modality.upright(scan), model.trained_on, model.study
    if study.dimensions == 3 and len(scan.image) != len(model.spec.channels):
        # Fitting refuses it, whatever the user allows.
        return []
    found = measure(upright.image, (), spacing_of(upright.affine), named_ct=False)
    shifts = _of_picture if study.dimensions == 2 else _of_volume
    return [*shifts(found, trained, study), *_of_contrast(found, trained, study)]


def unchecked(model: TrainedModel) -> list[str]:
    """What would be compared, if the model stored it."""
    study = model.study
    kinds = ["colour" if study.dimensions == 2 else "modality", "extent", *["contrast"] * _keeps_contrast(study)]
    kinds += ["spacing"] * (study.dimensions == 3 and not study.image.spacing)
    features = ["features"] * (study.strategy.probe_only and not (study.target.dense or model.familiar))
    return [kind for kind in kinds if not getattr(model.trained_on, kind)] + features


def foreign(model: TrainedModel, features: Array) -> list[str]:
    """As `mismatches`, from the features that a probe's head takes."""
    if not model.familiar or (distance := model.familiar.distances(features[None])[0]) <= model.familiar.limit[0]:
        return []
    times = math.ceil(10 * math.sqrt(distance / model.familiar.limit[0])) / 10
    return [f"does not look like the model's training images: its features lie {times:g} times as far out as allowed"]


def resampling_modality(model: TrainedModel, scan: Scan) -> Modality:
    """Where a study kept each volume's own spacing, one that no training case had is brought to their median."""
    study, spreads = model.study, model.trained_on.spacing
    if not spreads:
        return model.modality
    unusual = _beyond("spacing", spacing_of(model.modality.upright(scan).affine), model.trained_on, _SPACING)
    spacing = [
        stated or (spreads[axis].median if unusual[axis] and axis != study.slice_axis else None)
        for axis, stated in enumerate(study.image.spacing or [None] * 3)
    ]
    image = study.image.model_copy(update={"spacing": spacing if any(spacing) else None})
    return modality_of(study.model_copy(update={"image": image}), model.spec)


def in_words(trained: TrainedOn) -> str:
    """For a model card or an export. It is empty where nothing is known."""
    pictures = len(trained.extent) == 2 or bool(trained.colour)
    kinds = dict.fromkeys("non-CT" if kind == "other" else kind.removeprefix("cropped ") for kind in trained.modality)
    parts = [f"{' and '.join([*trained.colour, *kinds])} {'pictures' if pictures else 'volumes'}".strip()]
    if trained.extent:
        parts.append(f"of about {_span(trained.extent)} {'pixels' if pictures else 'mm'}")
    if trained.spacing:
        parts.append(f"with voxels of about {_span(trained.spacing)} mm")
    return " ".join(parts) if any(trained) else ""


def _of_picture(found: Measures, trained: TrainedOn, study: Study) -> Iterator[str]:
    if trained.colour == ("colour",) and found["colour"][0] < _GREY:
        yield "is grey, and the model was trained on colour pictures"
    if trained.colour == ("grey",) and found["colour"][0] > _COLOURFUL:
        yield "is in colour, and the model was trained on grey pictures"
    # Detail beyond the network's own size is lost in any case.
    if _beyond("extent", found["extent"], trained, _PIXELS, ceiling=study.shape).any():
        yield f"has {_sides(found['extent'])} pixels, and the model was trained on about {_span(trained.extent)}"


def _of_volume(found: Measures, trained: TrainedOn, study: Study) -> Iterator[str]:
    if trained.modality == ("other",) and found["ct"][0] == _WITH_AIR:
        yield "is a CT, and the model was trained on other volumes"
    if trained.modality == ("CT",) and found["ct"][0] != _WITH_AIR:
        yield "has no air in Hounsfield units, and the model was trained on CT that has"
    unusual = _beyond("extent", found["extent"], trained, _EXTENT)
    # A 2D network sees one slice at a time, however many there are.
    if any(beyond for axis, beyond in enumerate(unusual) if axis != study.slice_axis):
        yield f"covers {_sides(found['extent'])} mm, and the model was trained on about {_span(trained.extent)} mm"


def _of_contrast(found: Measures, trained: TrainedOn, study: Study) -> Iterator[str]:
    if _keeps_contrast(study) and _beyond("contrast", found["contrast"], trained, _CONTRAST).any():
        unit = " of black to white" * (study.dimensions == 2)
        yield (
            f"has values that span {found['contrast'][0]:.3g}{unit}, "
            f"and the model was trained on about {_span(trained.contrast)}"
        )


def _keeps_contrast(study: Study) -> bool:
    """Otherwise each image is scaled by its own values, so their range does not reach the network."""
    return bool(study.windows) or (study.dimensions == 2 and not study.image.scales_each)


def _beyond(name: str, values: Array, trained: TrainedOn, factor: float, ceiling: ArrayLike = np.inf) -> Array:
    """For each axis. A histogram's outermost bin takes all that lies beyond it, and so sets no end."""
    if not (spreads := getattr(trained, name)):
        return np.zeros(len(values), bool)
    (least, _, greatest), (first, last) = np.transpose(spreads), within_bins(name, np.array([0, np.inf]))
    least, greatest = np.where(least < 1.01 * first, 0, least), np.where(greatest > 0.99 * last, np.inf, greatest)
    values, least, greatest = (np.minimum(one, ceiling) for one in (values, least, greatest))
    return (values < least / factor) | (values > greatest * factor)


def _span(spreads: Sequence[Spread]) -> str:
    least, _, greatest = map(_sides, np.transpose(spreads))
    return least if least == greatest else f"{least} to {greatest}"


def _sides(values: Array) -> str:
    """A picture's width comes first."""
    return by([float(f"{value:.3g}") for value in (values[::-1] if len(values) == 2 else values)])
