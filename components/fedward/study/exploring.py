"""What a run says of its patients, and what exploring adds to that. The server and the sites derive both alike."""

import math
from collections.abc import Sequence

from fedward.metrics.traits import ATTRIBUTE, IMAGE, OUTCOME, trait_of
from fedward.study.attributes import MISSING, Attribute, attribute_key, outcome_columns
from fedward.study.cohort import Criterion
from fedward.study.defaults import BACKBONES, DINOV2_SMALL
from fedward.study.model import Study
from fedward.study.model_spec import ModelSpec, dimensions_of
from fedward.study.predictors import Predictor, stated_predictors
from fedward.study.recipe import provisional
from fedward.study.written import with_stated

SCANNER_ATTRIBUTES = ("Scanner", "Manufacturer", "Manufacturer model name", "Magnetic field strength")
"""Exploring reads them as it does any attribute: from a table or a DICOM header, and only if the policy allows."""
UNGROUPED = (math.inf,)
"""The `cuts` of a number that the study does not divide into groups."""
NO_AND_YES = ("no", "yes")
_OF_PICTURES = (
    *("Height, pixels", "Width, pixels", "Pixel spacing, mm"),
    *(f"{name}, % of white" for name in ("Brightness", "Contrast (SD)", "Red", "Green", "Blue")),
)
_MOST_SEQUENCES = 4
_COMPARED_SIZES = {2: [112], 3: [112, 112, 8]}
_LEAST_SIDE = 28


def as_exploration(study: Study) -> Study:
    """Returns the same study, which stops once the sites have described their data."""
    return with_stated(study.model_copy(update={"readiness": "only"}), dict.fromkeys((*study.stated, "readiness")))


def described_attributes(study: Study, predictors: Sequence[Predictor] = ()) -> list[Attribute]:
    """Returns Table 1's attributes: the subgroups, the cohort's columns and the predictors. A number has `cuts`."""
    others = [_of_criterion(one) for one in study.criteria if not one.is_of_label(study.target)]
    found, outcome = study.evaluation.attributes, set(map(attribute_key, outcome_columns(study.target).values()))
    for one in (*others, *map(attribute_of, predictors)):
        found += [one] * (one.key not in {*outcome, *(earlier.key for earlier in found)})
    return found


def _of_criterion(criterion: Criterion) -> Attribute:
    numeric = bool(criterion.limits) or (attribute_key(criterion.name) == "age" and not criterion.listed)
    listed = tuple(name for name in criterion.listed if name.casefold() != MISSING)
    return Attribute(criterion.name, UNGROUPED * numeric, listed)


def attribute_of(predictor: Predictor) -> Attribute:
    listed = NO_AND_YES if predictor.kind == "flag" else predictor.levels
    return Attribute(predictor.name, UNGROUPED * (predictor.kind == "number"), listed)


def measures_images(study: Study) -> bool:
    return study.readiness != "none" and study.uses_images


def outcome_numbers(study: Study) -> dict[str, int]:
    """Returns the outcome's traits that are numbers, each with its place among a case's `values`."""
    kinds = study.target.columns.items()
    return {trait_of(OUTCOME, key): n for n, (key, kind) in enumerate(kinds) if kind in ("number", "duration")}


def image_traits(study: Study, spec: ModelSpec) -> list[str]:
    """They are in the order in which `fedward.site.traits` measures them."""
    if not measures_images(study):
        return []
    names = list(_OF_PICTURES)
    if dimensions_of(study, spec) == 3:
        names = [f"{what} along {axis}, mm" for what in ("Spacing", "Extent") for axis in "RAS"]
        names += [f"{what} of {one:.100}" for one in spec.channels[:_MOST_SEQUENCES] for what in ("Mean", "SD")]
    return [trait_of(IMAGE, name) for name in names]


def stated_numbers(study: Study, spec: ModelSpec) -> list[str]:
    """Returns the traits that are numbers whatever the data holds. Under noise only these have quartiles."""
    attributes = [trait_of(ATTRIBUTE, one.name) for one in described_attributes(study, spec.predictors) if one.cuts]
    return [*outcome_numbers(study), *attributes, *image_traits(study, spec)]


def has_numbers(study: Study) -> bool:
    """Says whether Table 1 may have any, before the sites have said which kinds their predictors are."""
    numeric = any(not one.levels and one.key != "sex" for one in stated_predictors(study.predictors))
    numeric |= study.predictors == "all" or any(one.cuts for one in described_attributes(study))
    return numeric or bool(outcome_numbers(study)) or measures_images(study)


def why_not_compared(study: Study) -> str | None:
    """Says what keeps an exploration from comparing the sites' images."""
    if study.privacy.differential:
        return "the noise of differential privacy would hide how they differ"
    if study.privacy.secure_aggregation:
        return "that takes each site's own sums of features, which secure aggregation hides"
    if "privacy.secure_aggregation" in study.open_keys and study.readiness == "first":
        return "that takes each site's own sums of features, which the recipe may hide by secure aggregation"
    if "image.size" not in study.open_keys and max(study.shape) < _LEAST_SIDE:
        return f"the study's image.size is below the {_LEAST_SIDE} pixels that a foundation model takes"
    return None


def compares_images(study: Study) -> bool:
    return measures_images(study) and not why_not_compared(study)


def comparing_probe(study: Study, spec: ModelSpec) -> Study:
    """Returns the probe in whose features images are compared. A study's own probe then finds them computed."""
    dimensions = dimensions_of(study, spec)
    design = provisional(study.in_dimensions(dimensions))
    own, model = design.model.is_backbone, {"name": BACKBONES[0], "pretrained": DINOV2_SMALL}
    image = design.image.model_dump(mode="json", include=None if own else {"channels", "window"})
    if not own or "image.size" in study.open_keys:
        image["size"] = _COMPARED_SIZES[dimensions]
    return Study.model_validate(
        {
            "name": study.name,
            "task": "classification",
            "dataset": study.dataset,
            "image": image | {"dimensions": dimensions},
            "model": design.model.model_dump(include=set(model)) if own else model,
            "strategy": {"name": "probe"},
        }
    )
