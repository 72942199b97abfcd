"""The rules for tasks with a label: a probe on a foundation model and, where sites have GPUs, fine-tuning from it."""

import math
from collections.abc import Sequence

from fedward.machine.resources import Machine
from fedward.metrics.fingerprint import Fingerprint
from fedward.study.coherence import conflicts
from fedward.study.defaults import BACKBONES, DINOV2_SMALL
from fedward.study.model import Study
from fedward.study.probe_rules import probe_conflicts
from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Needs, Resources

_SIDES = (112, 168, 224, 336, 448)
_GREATEST_ON_CPUS = 224
_SLICES = (8, 32)
_CORE_SECONDS, _GPU_SECONDS = 0.05, 2e-4
"""For DINOv2-small's features of one picture of 112 pixels. The GPU's figure is nominal."""
_LEAST_TUNED_CASES = 500
_TUNING_ROUNDS, _LORA_RANK = 20, 8
_ALL_OVER_TRAINING = 1 / 0.7
_PROCESS_MEGABYTES, _FEATURE_MEGABYTES = 1500, 0.04


def plan_labels(choices: Choices, found: Fingerprint, resources: Resources) -> tuple[Choices, Needs]:
    if found.ct and choices.is_open("image.intensity"):
        choices.choose("image.window", ["lung", "soft_tissue", "bone"], "CT. One window for each colour channel.")
    plain = choices.copy()
    plain.choose("model.name", choices.study.model.name, "The study states keys that no foundation model takes.")
    name = "transformers" if choices.stated("model.pretrained") not in (None, DINOV2_SMALL) else BACKBONES[0]
    name = choices.choose("model.name", name, "Its features need no training, and suit most kinds of image.")
    if name in BACKBONES:
        _choose_method(choices, found, resources.machines)
        _choose_size(choices, found, resources)
    choices = min(choices, plain, key=lambda one: len(list(conflicts(one.planned()))))
    study = choices.planned()
    gpu = 1000 + study.training.batch_size * 40 * _pictures(study.shape) if resources.machines[0].gpu_memory else 0
    megabytes = _PROCESS_MEGABYTES + _FEATURE_MEGABYTES * resources.cases
    return choices, Needs(round(_minutes(study, study.shape, resources), 1), math.ceil(megabytes), math.ceil(gpu))


def _choose_method(choices: Choices, found: Fingerprint, machines: Sequence[Machine]) -> None:
    if choices.study.privacy.differential:
        reason = "Under differential privacy, noise costs a head on frozen features far less than it costs training."
    elif not all(machine.gpu_memory for machine in machines):
        reason = "Not every site has a GPU, and a head on frozen features needs each image only once."
    elif (found.cases or 0) < _LEAST_TUNED_CASES:
        reason = f"With fewer than {_LEAST_TUNED_CASES} training cases, fine-tuning would mostly overfit."
    else:
        reason = ""
    trial = choices.copy()
    trial.choose("strategy.name", "probe", reason)
    fits = not any(probe_conflicts(trial.planned()))
    why = reason if fits else "The study states keys that need training."
    why = why or "Every site has a GPU, so the probe's head is fine-tuned, and kept if validation prefers it."
    if choices.choose("strategy.name", "probe" if reason and fits else "fedavg", why) == "probe":
        return
    choices.choose("training.rounds", _TUNING_ROUNDS, "The probe's head leaves little to learn.")
    if choices.is_open("model.blocks") and not choices.study.model.head_only:
        choices.choose("model.lora", _LORA_RANK, "Adapters are about 3% of the weights, and keep what is pretrained.")


def _choose_size(choices: Choices, found: Fingerprint, resources: Resources) -> None:
    voxels = [
        mm / (step if found.dimensions == 3 else 1)
        for mm, step in zip(found.extent or (), found.spacing or (1, 1), strict=False)
    ]
    # The fingerprint is of whole images, and a lesion seldom spans more than half of one.
    cropped = choices.study.image.crop == "mask"
    voxels = [count / 2 if cropped else count for count in voxels]
    side = max(voxels[:2], default=_GREATEST_ON_CPUS)
    slices = [min(max(round(voxels[2]) if voxels[2:] else 16, _SLICES[0]), _SLICES[1])] * (found.dimensions == 3)
    greatest = _SIDES[-1] if all(machine.gpu_memory for machine in resources.machines) else _GREATEST_ON_CPUS
    sides = [one for one in _SIDES if one <= greatest]
    wanted = next((one for one in sides if one >= 0.9 * side), sides[-1])
    study = choices.planned()
    affordable = (one for one in sides if _minutes(study, (one, one, *slices), resources) <= resources.minutes)
    chosen = min(wanted, max(affordable, default=sides[0]))
    if chosen < wanted:
        reason = f"The largest that the slowest site can afford in {resources.minutes:g} minutes."
    elif voxels and cropped:
        reason = f"The nearest from {sides[0]} to {sides[-1]} to half the images' own, as only a region is seen."
    elif voxels:
        reason = f"The nearest from {sides[0]} to {sides[-1]} to the images' own, which is about {side:.0f} pixels."
    else:
        reason = "The usual size, as the fingerprint does not show the images'."
    choices.choose("image.size", [chosen, chosen, *slices] if slices else [chosen], reason)


def _pictures(shape: Sequence[int]) -> float:
    """Of 112 pixels, that take as long. Attention makes the cost grow a little faster than the area."""
    return (shape[0] * shape[1] / 112**2) ** 1.05 * math.prod(shape[2:])


def _minutes(study: Study, shape: Sequence[int], resources: Resources) -> float:
    """An epoch of training takes about three times as long as computing the features."""
    passes = (
        _ALL_OVER_TRAINING + (not study.strategy.probe_only) * 3 * study.training.rounds * study.training.local_epochs
    )
    seconds = max(
        _GPU_SECONDS / one.gpu_share if one.gpu_memory else _CORE_SECONDS / min(one.cores, one.cores**0.7)
        for one in resources.machines
    )
    return resources.cases_at_a_site * passes * _pictures(shape) * seconds / 60
