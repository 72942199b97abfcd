"""Whether a study's patients suffice for its ε, judged before any budget is spent.

Each of n patients adds at most 1 to a sum, and each of k doses of noise has the deviation 1 ÷ μ, where μ is the
Gaussian parameter of the fit's part of the budget. So the fit's signal-to-noise ratio is n μ ÷ √k. What ratio a model
needs is known only from the benchmarks, so a verdict names them, and promises nothing.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fedward.metrics.fingerprint import fingerprint_schema
from fedward.metrics.statistics import noised_schema
from fedward.privacy.accounting import Steps, calibrate, epsilon_of
from fedward.privacy.plan import FINGERPRINT, PROBE, all_steps, plan_statistics
from fedward.privacy.shared_noise import margin_of
from fedward.study import Study
from fedward.study.model_spec import assumed_spec
from fedward.study.privacy import LEAST_SUMMED_SITES
from fedward.study.recipe import provisional
from fedward.study.subruns import count_runs
from fedward.text.wording import counted, listed

Level = Literal["likely enough", "may be too few", "too few", "not known"]
_ROBUST_HISTOGRAM = 25
"""With this many patients for each deviation of a bin's noise, even a wide histogram stands out of it."""
_GREATEST_ADVISED_EPSILON = 20


class Patients(NamedTuple):
    """What is known of the data without spending anything."""

    training: Mapping[str, int]
    """At each site that trains. Under `unit: sample`, these are images."""
    outputs: int | None = None
    contrasting: bool | None = None
    """Whether most patients have many images with differing labels, which a fit can set against each other."""


class Verdict(NamedTuple):
    level: Level
    lines: list[str]
    """The first stands alone, and the others give its grounds and the remedies."""
    may_stop: bool
    """Whether noise may hide what the run must measure for a key that the study leaves open."""

    @property
    def is_reassuring(self) -> bool:
        return self.level == "likely enough" and not self.may_stop


class _Evidence(NamedTuple):
    """Signal-to-noise ratios from docs/benchmarks.md. A 0 means that no such run was measured."""

    model: str
    failed: float
    worked: float


_CONTRASTING = "patients who each have dozens of images with differing labels"


def _evidence(planned: Study, outputs: int, contrasting: bool | None) -> _Evidence:
    probe, target = planned.model.from_probe, planned.target
    if target.dense:
        if not probe:
            return _Evidence("segmentation by DP-SGD", 0, 0)
        return _Evidence(f"the probe for {counted(outputs, 'region')}", 10 * outputs, 30 * outputs)
    if not planned.uses_images:
        return _Evidence("a linear model of 39 predictors", 0, 240)
    model = "the probe" if probe else "a small network under DP-SGD"
    if contrasting:
        return _Evidence(f"{model}, on {_CONTRASTING},", 0 if probe else 10, 25)
    classes = max(outputs, 2) if target.activation == "softmax" else 2
    failed, worked = (50, 100) if probe else (120, 380)
    task = f"{classes} classes" + " or a number" * (probe and target.activation != "softmax")
    return _Evidence(f"{model} for {task}", failed * classes, worked * classes)


@dataclass(frozen=True)
class _Fit:
    """A planned study at so many sites that train."""

    study: Study
    sites: int

    @property
    def doses(self) -> float:
        if self.study.privacy.noise == "shared":
            return self.sites / margin_of(self.study, self.sites).honest
        return self.sites

    @property
    def runs(self) -> int:
        return count_runs(self.study, self.sites)

    @property
    def noises(self) -> dict[str, float]:
        return plan_statistics(self.study, self.study.privacy.scores == "noised", runs=self.runs)

    @property
    def whole_mu(self) -> float:
        assert self.study.privacy.epsilon
        return 1 / calibrate(self.study.privacy.epsilon, self.study.privacy.delta, 1, 1)

    @property
    def ratio_of_one(self) -> float:
        """What each patient adds to the ratio. A network that goes on from a probe is judged by the probe."""
        squared = sum(noise**-2 for name, noise in self.noises.items() if name.startswith(PROBE))
        if not squared:
            others = sum(one.number / one.noise**2 for one in all_steps(self.noises, self.runs))
            squared = (self.whole_mu**2 - others) / self.runs
        # A model that stays at its site learns from that site's patients alone.
        return math.sqrt(squared) / (self.sites if self.study.strategy.keep_local == "all" else math.sqrt(self.doses))

    def needs(self, ratio: float) -> int:
        return _rounded_up(ratio / self.ratio_of_one)

    def having(self, section: str, **keys: object) -> "_Fit":
        changed = getattr(self.study, section).model_copy(update=keys)
        return replace(self, study=self.study.model_copy(update={section: changed}))


def judge_patients(study: Study, sites: int, known: Patients | None = None) -> Verdict | None:
    """`sites` counts those that train. Without `known`, it says how many patients the study needs.

    Returns None for a study that fits no model under noise for patients or images.
    """
    if not (sites and study.privacy.in_training) or study.evaluation.runs or study.readiness == "only":
        return None
    fit, stated = _Fit(provisional(study), sites), len(assumed_spec(study).outputs)
    outputs, contrasting = (known.outputs or stated, known.contrasting) if known else (stated, None)
    evidence, have = _evidence(fit.study, outputs, contrasting), sum(known.training.values()) if known else None
    level = _level(evidence, None if have is None else have * fit.ratio_of_one)
    lines = list(_figures(fit, evidence, have))
    if level != "likely enough":
        lines += _remedies(fit, evidence, known) if evidence.worked else ()
        lines += _other_models(fit.study, outputs, contrasting)
    if study.target.activation == "softmax" and not (study.classes or (known and known.outputs)):
        level = "not known" if level == "likely enough" else level
        lines += ["That is for two classes, and the need grows in step with their number. List them under `classes`."]
    if study.target.dense and evidence.worked and not (study.regions or (known and known.outputs)):
        level = "not known" if level == "likely enough" else level
        lines += ["The need grows in step with the number of regions. List them under `regions`."]
    hidden = list(_hidden_keys(study, fit, have))
    return Verdict(level, [f"Patients: {f'{level}. ' * bool(known)}{lines[0]}", *lines[1:], *hidden], bool(hidden))


def _level(evidence: _Evidence, ratio: float | None) -> Level:
    if ratio is None or not evidence.worked:
        return "not known"
    return "likely enough" if ratio >= evidence.worked else "too few" if ratio < evidence.failed else "may be too few"


def _figures(fit: _Fit, evidence: _Evidence, have: int | None) -> Iterator[str]:
    study = fit.study
    unit = "training patient" if study.privacy.unit == "patient" else "training case"
    where = f"at {counted(fit.sites, 'site')} and ε = {study.privacy.epsilon:g}"
    if not evidence.worked:
        yield f"No benchmark shows how many {unit}s {evidence.model} needs."
        return
    needed, share = fit.needs(evidence.worked), 1 - study.holdout.test - study.holdout.validation
    whole = f" ({_rounded_up(needed / share):,} before some are held out)" * (share < 1)
    has = "" if have is None else f", and has {have:,}"
    yield f"The study needs about {counted(needed, unit)}{whole} {where}{has}."
    own = "" if have is None else f" This study's is {math.floor(have * fit.ratio_of_one):,}."
    failed = f", and poorly below {evidence.failed:,g}" * bool(evidence.failed)
    if failed and have is None:
        failed += f", which here is {counted(fit.needs(evidence.failed), unit)}"
    yield (
        f"Going by the benchmarks, {evidence.model} does well from a signal-to-noise ratio of {evidence.worked:,g}"
        f"{failed}.{own} Other data can need more, above all where an outcome is rare."
    )


def _remedies(fit: _Fit, evidence: _Evidence, known: Patients | None) -> Iterator[str]:
    study, privacy = fit.study, fit.study.privacy
    if known and (have := sum(known.training.values())):
        # Every part of the budget is a fixed share of the whole μ².
        mu = fit.whole_mu * evidence.worked / (have * fit.ratio_of_one)
        epsilon = math.ceil(10 * epsilon_of([Steps(1 / min(mu, 10), 1, 1)], privacy.delta)) / 10
        if epsilon <= _GREATEST_ADVISED_EPSILON:
            yield f"With `privacy.epsilon: {epsilon:g}`, which protects less, these would do."
    if study.strategy.probe_only and privacy.noise == "own" and fit.sites >= LEAST_SUMMED_SITES:
        shared = fit.having("privacy", noise="shared", secure_aggregation=True)
        yield (
            "With `privacy: {noise: shared, secure_aggregation: true}`, where the sites' policies allow it, "
            f"about {shared.needs(evidence.worked):,} would do."
        )
    if fit.runs > 1:
        alone = fit.having("holdout", folds=None).having("evaluation", baselines=[])
        yield f"Without folds and baselines, which share the budget, about {alone.needs(evidence.worked):,} would do."
    if known and privacy.noise == "own" and (small := _outweighed(fit, known.training)):
        rest = sum(count for site, count in known.training.items() if site not in small)
        needed = replace(fit, sites=fit.sites - len(small)).needs(evidence.worked)
        yield (
            f"The noise of {listed(small)} outweighs the patients there. With `evaluation.sites: "
            f"[{', '.join(small)}]`, the other sites need about {needed:,}, and have {rest:,}."
        )


def _outweighed(fit: _Fit, training: Mapping[str, int]) -> list[str]:
    """Returns the smallest sites, without which the ratio would be greatest."""
    ranked = sorted(training, key=training.__getitem__, reverse=True)
    least = max(fit.study.strategy.quorum or 2, LEAST_SUMMED_SITES * fit.study.privacy.secure_aggregation)
    ratios = {kept: sum(map(training.__getitem__, ranked[:kept])) / kept**0.5 for kept in range(least, len(ranked) + 1)}
    best = max(ratios, key=ratios.__getitem__, default=len(ranked))
    # A gain of a few per cent is not worth a hospital's absence.
    return sorted(ranked[best:]) if ratios and ratios[best] > 1.05 * ratios[len(ranked)] else []


def _other_models(planned: Study, outputs: int, contrasting: bool | None) -> Iterator[str]:
    target = planned.target
    if not planned.model.from_probe:
        yield "The probe, which `recipe: auto` chooses under privacy, needs far fewer."
    elif target.dense and outputs > 1:
        yield "Fewer `regions` would help, and small ones suffer most."
    elif not planned.uses_images:
        yield "Fewer `predictors` would need fewer."
    if target.activation == "softmax" and outputs > 2 and planned.uses_images and not contrasting:
        yield "Fewer classes would need fewer, in step with their number."
    labelled = planned.uses_images and not (target.dense or target.fixed_outputs or planned.scores_patients)
    if labelled and contrasting is None and planned.privacy.unit == "patient":
        yield f"With {_CONTRASTING}, as slices do, a ratio of 25 has been enough."


def _hidden_keys(study: Study, fit: _Fit, have: int | None) -> Iterator[str]:
    """`make_plan` stops for these where the fingerprint's noise hides them."""
    keys = [study.target.scale_key] * study.awaits_scale
    if "image.spacing" in study.measured_keys and "image.spacing" in study.open_keys and not fit.study.model.from_probe:
        keys.append("image.spacing")
    histograms = len(noised_schema(fingerprint_schema(study.dimensions, 0, study.awaits_scale)))
    for key in keys:
        needed = _rounded_up(_ROBUST_HISTOGRAM * fit.noises[FINGERPRINT] * math.sqrt(fit.doses * histograms))
        if have is None or have < needed:
            where = ", if the images are volumes" * (key == "image.spacing" and "image.dimensions" in study.open_keys)
            yield (
                f"State `{key}` in the study{where}. With fewer than {needed:,} training patients the noise may "
                "hide it, and the run then stops after the sites have spent part of their budgets."
            )


def _rounded_up(count: float) -> int:
    """To two digits, since the benchmarks tell no more."""
    step = 10 ** max(math.floor(math.log10(max(count, 1))) - 1, 0)
    return math.ceil(count / step) * step
