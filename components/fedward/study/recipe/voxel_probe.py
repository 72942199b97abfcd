"""The rules for the probe for segmentation: when it is used, on which grid, and how large it is."""

import math
from collections.abc import Sequence

from fedward.metrics.fingerprint import Fingerprint
from fedward.study.coherence import conflicts
from fedward.study.defaults import PROBE_GRIDS, PROBE_STEPS, PROBE_WIDTHS, VOXEL_PROBE
from fedward.study.model import Study
from fedward.study.probe_rules import probe_of
from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Needs, Resources
from fedward.study.recipe.images import choose_region_rules
from fedward.study.subruns import count_runs

_MOST_VOXELS = {2: 96**2, 3: 56**3}
"""The widest feature must span a good part of the image."""
_SIZES = ((200, [32, 32, 32], 40), (100, [20, 20, 20], 30), (40, [12, 12], 40), (0, [8, 8], 30))
"""From each signal-to-noise ratio on: the stages' hidden units, and the steps of each."""
_NOISED_SPARE = 1.12
_FEW_CASES, _FEW_MINUTES = 100, 10
_VOXEL_SECONDS, _CASE_STEP_SECONDS, _STEP_SECONDS = 4e-7, 5e-4, 0.5
_PROCESS_MEGABYTES, _CASE_MEGABYTES = 1200, 1.0


def plan_voxel_probe(
    choices: Choices, found: Fingerprint, resources: Resources, names: Sequence[str]
) -> tuple[Choices, Needs] | None:
    """Returns None where the study should train a network, or its own keys allow nothing else."""
    study, trial = choices.study, choices.copy()
    asked = study.model.is_voxel_probe
    if not (asked or study.privacy.in_training):
        return None
    reason = "Under differential privacy, a few thousand parameters learn where a U-Net would drown in noise."
    trial.choose("model.name", VOXEL_PROBE, "The study asks for the probe." if asked else reason)
    trial.choose("strategy.name", "probe", "It is fitted by full-batch steps, on sums over all patients.")
    _choose_grid(trial, found)
    _choose_size(trial, found, len(resources.machines))
    if not study.privacy.differential:
        choose_region_rules(trial, found, names)
    planned = trial.planned()
    if not asked and (not planned.model.is_voxel_probe or any(conflicts(planned))):
        return None
    return trial, _needs(planned, resources)


def weigh_probe(choices: Choices, found: Fingerprint, resources: Resources, needs: Needs) -> Needs:
    """Where a network may learn too little, the probe is fitted too, and validation chooses."""
    few_cases = (found.cases or 0) < _FEW_CASES
    few_minutes = resources.minutes < _FEW_MINUTES and not resources.machines[0].gpu_memory
    # A lead who states the network or its schedule means to train that.
    left_open = all(map(choices.is_open, ("model.name", "training.rounds", "training.local_steps")))
    if not ((few_cases or few_minutes) and left_open and choices.study.holdout.validation):
        return needs
    few = "training cases" if few_cases else "minutes"
    reason = f"With so few {few} the probe may do better, so it is fitted too, and kept if validation prefers it."
    (trial := choices.copy()).choose("model.from_probe", True, reason)
    if any(conflicts(planned := trial.planned())):
        return needs
    if (own := _needs(probe_of(planned), resources)).minutes > resources.minutes:
        return needs
    choices.choose("model.from_probe", True, reason)
    return needs._replace(megabytes=max(needs.megabytes, own.megabytes)) if planned.weighs_probe else needs


def _choose_grid(choices: Choices, found: Fingerprint) -> None:
    dimensions = found.dimensions
    if dimensions == 2:
        reason = "Some pictures may have colour." if found.colour else "Nearly all pictures are grey."
        choices.choose("image.colour", "rgb" if found.colour else "grey", reason)
    if not choices.stated("image.window"):
        choices.choose("image.intensity", "zscore", "The probe scales each image by its own tissue.")
    own = (1.0, 1.0) if dimensions == 2 else found.spacing
    if not (found.extent and own):
        choices.choose("image.size", PROBE_GRIDS[dimensions], "The usual grid, as the fingerprint shows no size.")
        return
    spacing = [stated or mm for stated, mm in zip(choices.stated("image.spacing") or own, own, strict=True)]
    # A noised histogram's bins are wide, and too fine a grid costs less accuracy than too coarse a one.
    spare = _NOISED_SPARE if choices.study.privacy.differential else 1
    sides = [spare * mm / step for mm, step in zip(found.extent, spacing, strict=False)]
    # The finest axes are coarsened first, so that voxels come near to cubes.
    while math.prod(sides) > _MOST_VOXELS[dimensions]:
        finest = min(range(dimensions), key=lambda axis: found.extent[axis] / sides[axis])  # type: ignore[index]
        sides[finest] /= 1.02
    reason = f"The images' usual shape, within {_MOST_VOXELS[dimensions]:,} voxels. Each is stretched to it whole."
    choices.choose("image.size", [min(max(round(side), 8), 2048) for side in sides], reason)


def _choose_size(choices: Choices, found: Fingerprint, sites: int) -> None:
    if not choices.study.privacy.in_training:
        widths, steps, reason = PROBE_WIDTHS, PROBE_STEPS, "Without noise, only time limits the probe's size."
    else:
        ratio = _signal_to_noise(choices.study, found.cases, sites) if found.cases else 0
        widths, steps = next((widths, steps) for least, widths, steps in _SIZES if ratio >= least)
        counted = f"about {found.cases:,} patients, by a noised count," if found.cases else "too few patients to count"
        reason = f"Noise allows this many, with {counted} at this ε and number of sites."
    choices.choose("model.channels", widths, reason)
    choices.choose("training.local_steps", steps, "More steps pay only where noise is low. Each is shorter with more.")


def _signal_to_noise(study: Study, patients: int, sites: int) -> float:
    """Is the length of the patients' summed gradients, if all agreed, over the noise that the whole ε leaves."""
    from dp_accounting import get_sigma_gaussian

    privacy = study.privacy
    doses = sites / max((study.strategy.quorum or sites) - privacy.colluding, 1) if privacy.noise == "shared" else sites
    return patients / get_sigma_gaussian(privacy.epsilon, privacy.delta) / math.sqrt(doses * count_runs(study, sites))


def _needs(study: Study, resources: Resources) -> Needs:
    stages, cases = len(study.model.channels or ()), resources.cases_at_a_site
    steps = stages * (study.training.local_steps or 0)
    work = cases * (math.prod(study.shape) * stages**2 * _VOXEL_SECONDS + steps * _CASE_STEP_SECONDS)
    seconds = work / min(min(one.cores, 1) for one in resources.machines) + steps * _STEP_SECONDS
    cache = min(_CASE_MEGABYTES * resources.cases, 2 * max(one.cache for one in resources.machines))
    return Needs(
        round(seconds / 60, 1), math.ceil(_PROCESS_MEGABYTES + cache), 1000 * bool(resources.machines[0].gpu_memory)
    )
