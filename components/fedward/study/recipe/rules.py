"""The rules for the network and its training, after nnU-Net's (Isensee et al., 2021), and with a limit on time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedward.errors import InputError
from fedward.machine import Machine
from fedward.metrics.fingerprint import Fingerprint
from fedward.study.defaults import DEFAULT_CHANNELS
from fedward.study.levels import LEAST_POOLED_SIDE, levels_of
from fedward.study.model import Study
from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Design, Needs
from fedward.study.recipe.images import choose_augmentation, choose_intensities, choose_region_rules, choose_spacing
from fedward.study.signature import Signature, assumed_signature

_MINUTES = {"cpu": 20, "gpu": 480}
_MOST_VOXELS = {2: 512**2, 3: 128**3}
_WIDEST = {2: 512, 3: 320}
_ENOUGH_STEPS = 1000
"""At each site. A network that cannot take as many in the time loses to a smaller one that can."""
_MOST_PASSES = 300
_UNKNOWN_CASES, _UNKNOWN_SIDE = 100, 128
_ANY_MACHINE = Machine(memory=10**6, cache=1024, cores=4)


@dataclass(frozen=True)
class Plan:
    study: Study
    """With no open key."""
    reasons: dict[str, str]
    needs: Needs


def provisional(study: Study) -> Study:
    """The plan for unknown data, by which a study is checked before any site is asked."""
    if not (study.open_keys and study.target.dense):
        return study
    return make_plan(study, assumed_signature(study), Fingerprint(study.dimensions), [_ANY_MACHINE], False).study


def make_plan(
    study: Study, signature: Signature, found: Fingerprint, machines: Sequence[Machine], must_fit: bool = True
) -> Plan:
    """`machines` has one for each site that trains."""
    choices, names = Choices(study), signature.outputs
    kind = "pictures" if found.dimensions == 2 else "volumes"
    choices.choose("image.dimensions", found.dimensions, f"The sites have {kind}.")
    spacing, slice_axis = choose_spacing(choices, found)
    inputs = choose_intensities(choices, found, len(signature.channels))
    choose_augmentation(choices, found, names, slice_axis)
    choose_region_rules(choices, found, names)

    sizer = _Sizer(choices, found, machines, _median_shape(found, spacing), slice_axis)
    design = sizer.design(spacing, inputs, len(names), must_fit)
    _choose_network(choices, design)
    minutes = sizer.choose_schedule(design)
    memory = [design.memory(machine, sizer.cases) for machine in machines]
    needs = Needs(round(minutes, 1), max(host for host, _ in memory), max(gpu for _, gpu in memory))
    return Plan(choices.planned(), choices.reasons, needs)


def _median_shape(found: Fingerprint, spacing: Sequence[float | None] | None) -> tuple[float, ...]:
    if not (found.extent and (found.spacing or found.dimensions == 2)):
        return (_UNKNOWN_SIDE,) * found.dimensions
    own = found.spacing or (1.0, 1.0)
    return tuple(mm / (new or old) for mm, old, new in zip(found.extent, own, spacing or own, strict=False))


@dataclass(frozen=True)
class _Sizer:
    """Finds the largest patch and network that fit every site's memory, and the slowest site's time."""

    choices: Choices
    found: Fingerprint
    machines: Sequence[Machine]
    image: tuple[float, ...]
    slice_axis: int | None

    @property
    def cases(self) -> int:
        return self.found.cases or _UNKNOWN_CASES

    @property
    def seconds(self) -> float:
        device = "gpu" if all(machine.gpu_memory for machine in self.machines) else "cpu"
        return 60 * (self.choices.study.training.minutes or _MINUTES[device])

    def design(self, spacing: Sequence[float | None] | None, inputs: int, regions: int, must_fit: bool) -> Design:
        study = self.choices.study
        mixed, private = study.training.precision == "auto", study.privacy.in_training
        candidates = [
            Design(
                patch,
                spacing,
                self._channels(patch, spacing, width),
                self._batch(patch),
                inputs,
                regions,
                self.image,
                mixed,
                private,
            )
            for patch, width in self._patches_and_widths(spacing)
        ]
        fitting = [one for one in candidates if all(one.fits(machine, self.cases) for machine in self.machines)]
        if must_fit and not fitting:
            least = min(self.machines, key=lambda machine: machine.memory)
            raise InputError(
                f"recipe: the smallest plan needs {candidates[-1].memory(least, self.cases)[0]:,} MB, and a site has "
                f"{least.memory:,} MB. State a coarser image.spacing, or a smaller image.size or training.batch_size."
            )
        enough = 0.1 * _ENOUGH_STEPS if private else _ENOUGH_STEPS
        quick = (one for one in fitting if enough * self._step_seconds(one) <= self.seconds)
        return next(quick, (fitting or candidates)[-1])

    def _patches_and_widths(self, spacing: Sequence[float | None] | None) -> Iterator[tuple[tuple[int, ...], int]]:
        """From the largest down. A network first gets narrower, as it learns more from seeing far than from width."""
        patches = list(self._patches(spacing))
        # Noise grows with the number of weights.
        widths = [8] if self.choices.study.privacy.in_training else [32, 24, 16]
        yield from ((patches[0], width) for width in widths)
        yield from ((patch, widths[-1]) for patch in patches[1:])
        yield patches[-1], 8

    def _patches(self, spacing: Sequence[float | None] | None) -> Iterator[tuple[int, ...]]:
        """The median shape, and then ever smaller patches: each cuts the side that is longest in mm."""
        if size := self.choices.stated("image.size"):
            yield tuple(size * len(self.image) if len(size) == 1 else size)
            return
        stated = self.choices.stated("model.name")
        fixed = stated in ("unet", "segresnet") and 2 ** (
            len(self.choices.stated("model.channels") or DEFAULT_CHANNELS[stated]) - 1
        )

        def rounded(side: float) -> int:
            # To a multiple that can be halved until about 4 is left.
            unit = fixed or min(2 ** max(int(math.log2(max(side, 1) / 4)), 1), 32)
            return min(max(math.ceil(side / unit - 0.35) * unit, 2 * fixed, LEAST_POOLED_SIDE), 2048)

        sides = [1.0 if axis == self.slice_axis else min(side, 2048) for axis, side in enumerate(self.image)]
        sizes = [mm or 1.0 for mm in spacing or self.found.spacing or [1.0] * len(sides)]
        free = [axis for axis in range(len(sides)) if axis != self.slice_axis]
        last = None
        while True:
            patch = tuple(rounded(side) if axis in free else 1 for axis, side in enumerate(sides))
            if patch != last and math.prod(patch) <= _MOST_VOXELS[len(free)]:
                yield (last := patch)
            if not (long := [axis for axis in free if sides[axis] > 32]):
                return
            # A picture is resized and not cut, so it keeps its proportions.
            for axis in free if self.found.dimensions == 2 else [max(long, key=lambda n: sides[n] * sizes[n])]:
                sides[axis] *= 0.97

    def _channels(self, patch: tuple[int, ...], spacing: Sequence[float | None] | None, width: int) -> list[int]:
        name = self.choices.stated("model.name")
        if stated := self.choices.stated("model.channels") or (name != "dynunet" and DEFAULT_CHANNELS.get(name)):
            return stated
        levels = list(levels_of(patch, spacing, 7))
        depth = max(3, 1 + sum(max(level.stride) > 1 for level in levels))
        return [
            min(width * 2**level, _WIDEST[len(levels[0].shape)], 8 * width + 64 * (width > 24))
            for level in range(depth)
        ]

    def _batch(self, patch: tuple[int, ...]) -> int:
        if stated := self.choices.stated("training.batch_size"):
            return stated
        if self.choices.study.privacy.in_training:
            return max(min(self.cases // len(self.machines) // 2, 64), 2)
        return 2 if len(patch) - patch.count(1) == 3 else min(max(2**22 // math.prod(patch), 2), 16)

    def _step_seconds(self, design: Design) -> float:
        return max(design.step_seconds(machine) for machine in self.machines)

    def choose_schedule(self, design: Design) -> float:
        """Returns the minutes that it takes."""
        choices, study, sites = self.choices, self.choices.study, len(self.machines)
        affordable = self.seconds / self._step_seconds(design)
        patches = max(math.prod(design.image) / math.prod(design.patch), 1) * self.cases / sites
        passes = 30 if study.privacy.in_training else _MOST_PASSES
        useful = passes * (self.cases / sites if study.privacy.in_training else patches) / design.batch
        useful = useful if study.privacy.in_training else max(useful, _ENOUGH_STEPS / 2)
        # A round's validation counts too.
        scoring = (
            design.scoring_steps()
            * self.cases
            / sites
            * study.holdout.validation
            / (1 - study.holdout.validation - study.holdout.test)
        )
        rounds = min(
            max(round(math.sqrt(min(affordable, useful)) * 1.2), 5), 200, max(int(affordable / (5 * scoring + 1)), 1)
        )
        rounds = choices.choose("training.rounds", rounds, "Enough that the sites' models do not drift apart.")
        steps = max(int(min(affordable / rounds - scoring, useful / rounds)), 1)
        limit = (
            f"{self.seconds / 60:g} minutes at the slowest site"
            if affordable - rounds * scoring < useful
            else f"about {passes} passes over the data"
        )
        if not choices.is_open("training.local_epochs") and choices.is_open("training.local_steps"):
            steps = study.training.local_epochs * math.ceil(self.cases / sites / design.batch)
        else:
            steps = choices.choose("training.local_steps", steps, f"All rounds together make {limit}.") or steps
        return rounds * (steps + scoring) * self._step_seconds(design) / 60


def _choose_network(choices: Choices, design: Design) -> None:
    private, flat = choices.study.privacy.in_training, len(design.patch) - design.patch.count(1) == 2
    whole = all(side >= 0.9 * own for side, own in zip(design.patch, design.image, strict=True) if side > 1)
    reason = "The median shape." if whole else "The most of the median shape that memory and time allow."
    choices.choose(
        "image.size", list(design.patch), reason + " Slices are thick, so the network is 2D." * (1 in design.patch)
    )
    name = choices.choose("model.name", "dynunet", "nnU-Net's network, which follows the patch and the spacing.")
    if name == "dynunet":
        reason = "Narrow, as noise grows with the weights." if private else "As wide as memory and time allow."
        choices.choose("model.channels", list(design.channels), f"{reason} A level for each halving of the patch.")
        choices.choose("model.deep_supervision", True, "The coarser levels learn sooner.")
        if choices.study.privacy.differential:
            choices.choose("model.norm", "instance", "Batch statistics would travel without noise.")
        else:
            choices.choose("model.norm", "batch", "It is the quickest, and keeps what an image's brightness says.")
    batch = (
        "Half of a typical site, so that the gradients outweigh the noise."
        if private
        else "Small batches make many steps."
    )
    choices.choose("training.batch_size", design.batch, batch)
    if flat and not private:
        choices.choose("training.loss", "batch_dice_ce", "Many images lack the region, so Dice spans the batch.")
    else:
        choices.choose("training.loss", "dice_ce", "Dice for rare regions, and cross-entropy for a steady gradient.")
    sgd = choices.choose("training.optimizer", "adamw", "It needs the fewest steps.") == "sgd"
    choices.choose("training.lr", 0.03 if sgd else 0.003, "For a short training with this optimiser.")
