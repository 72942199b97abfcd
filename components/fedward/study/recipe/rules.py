"""From a fingerprint to a plan, after nnU-Net's rules (Isensee et al., 2021), and with a limit on time."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedward.errors import InputError
from fedward.machine.resources import Machine
from fedward.metrics.fingerprint import Fingerprint
from fedward.study.model import Study
from fedward.study.model_spec import ModelSpec, assumed_spec
from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Design, Needs, Resources
from fedward.study.recipe.images import choose_augmentation, choose_intensities, choose_region_rules, choose_spacing
from fedward.study.recipe.network import Images, choose_network, largest_design
from fedward.study.recipe.probe import plan_labels
from fedward.study.recipe.schedule import choose_optimisation, choose_schedule
from fedward.study.recipe.transport import choose_transport
from fedward.study.recipe.voxel_probe import plan_voxel_probe, weigh_probe

_MINUTES_ON_CPUS, _MINUTES_ON_GPUS = 20, 480
_UNKNOWN_CASES, _UNKNOWN_SIDE = 100, 128
_ANY_MACHINE = Machine(memory=10**6, cache=256, cores=4)


@dataclass(frozen=True)
class Plan:
    study: Study
    """With no open key."""
    reasons: dict[str, str]
    needs: Needs | None = None
    """Only `recipe: auto` estimates them."""


def provisional(study: Study) -> Study:
    """The plan for unknown data, by which a study is checked before any site is asked."""
    if not study.open_keys:
        return study
    if not study.awaits_recipe:
        return _without_recipe(study, Fingerprint(study.dimensions)).study
    unknown = assumed_spec(study), Fingerprint(study.dimensions), [_ANY_MACHINE]
    return _nearest_plan(study, *unknown)[0].study


def make_plan(study: Study, spec: ModelSpec, found: Fingerprint, machines: Sequence[Machine]) -> Plan:
    """For `recipe: auto`, `machines` has one for each site that trains."""
    if study.awaits_scale and not found.outcome:
        noise = ", or the noise of differential privacy hides them" * study.privacy.differential
        raise InputError(
            f"{study.target.scale_key}: state it in the study. The sites' counts do not show how large the outcome is: "
            f"there are too few patients, or all have the same value{noise}."
        )
    if not study.awaits_recipe:
        return _with_spacing(_without_recipe(study, found), study, found)
    plan, design, resources = _nearest_plan(study, spec, found, machines)
    _with_spacing(plan, study, found)
    for machine in machines:
        if shortage := design and design.shortage(machine, resources.cases):
            raise InputError(
                f"recipe: the smallest plan needs {shortage}. "
                "State a coarser image.spacing, or a smaller image.size or training.batch_size."
            )
    if study.training.minutes and plan.needs and plan.needs.minutes > round(study.training.minutes, 1):
        raise InputError(
            f"training.minutes: the shortest plan needs {plan.needs.minutes:g} at the slowest site. "
            "Allow more, or state fewer rounds or steps, or a coarser image.spacing."
        )
    return plan


def _with_spacing(plan: Plan, study: Study, found: Fingerprint) -> Plan:
    needed = "image.spacing" in plan.study.measured_keys and "image.spacing" in study.open_keys
    if needed and study.privacy.differential and not found.spacing:
        raise InputError(
            "image.spacing: state it in the study, in mm, as in [1, 1, 3]. The noise of differential privacy hides "
            "the sites' spacing, and a network learns little from volumes that differ in it."
        )
    return plan


def _without_recipe(study: Study, found: Fingerprint) -> Plan:
    """Chooses the study's `measured_keys`."""
    choices = Choices(study)
    choose_spacing(choices, found)
    _choose_scale(choices, found)
    return Plan(choices.planned() if study.open_keys else study, choices.reasons)


def _choose_scale(choices: Choices, found: Fingerprint) -> None:
    if choices.study.awaits_scale and found.outcome:
        target = choices.study.target
        choices.choose(target.scale_key, *target.scale_from(found.outcome))


def _nearest_plan(
    study: Study, spec: ModelSpec, found: Fingerprint, machines: Sequence[Machine]
) -> tuple[Plan, Design | None, Resources]:
    """Where no plan fits the sites, the smallest."""
    choices, names = Choices(study), spec.outputs
    kind = "pictures" if found.dimensions == 2 else "volumes"
    choices.choose("image.dimensions", found.dimensions, f"The sites have {kind}.")
    usual = _MINUTES_ON_GPUS if all(machine.gpu_memory for machine in machines) else _MINUTES_ON_CPUS
    resources = Resources(machines, found.cases or _UNKNOWN_CASES, study.training.minutes or usual)
    _choose_scale(choices, found)
    of_labels = study.target.has_probe
    if (
        probed := plan_labels(choices, found, resources)
        if of_labels
        else plan_voxel_probe(choices, found, resources, names)
    ):
        choices, needs = probed
        choose_transport(choices, len(machines))
        return Plan(choices.planned(), choices.reasons, needs), None, resources

    spacing, slice_axis = choose_spacing(choices, found)
    inputs = choose_intensities(choices, found, len(spec.channels))
    choose_augmentation(choices, found, names, slice_axis)
    choose_region_rules(choices, found, names)

    images = Images(_median_shape(found, spacing), spacing, slice_axis, inputs, len(names))
    design = largest_design(choices, images, resources)
    choose_network(choices, design)
    choose_optimisation(choices, design)
    needs = resources.needs(design, choose_schedule(choices, design, resources))
    needs = weigh_probe(choices, found, resources, needs)
    choose_transport(choices, len(machines), design.parameters)
    return Plan(choices.planned(), choices.reasons, needs), design, resources


def _median_shape(found: Fingerprint, spacing: Sequence[float | None] | None) -> tuple[float, ...]:
    if not (found.extent and (found.spacing or found.dimensions == 2)):
        return (_UNKNOWN_SIDE,) * found.dimensions
    own = found.spacing or (1.0, 1.0)
    return tuple(mm / (new or old) for mm, old, new in zip(found.extent, own, spacing or own, strict=False))
