"""What a reader should know before trusting a run's figures.

Warnings are made from the summary's data whenever they are shown. So those of `seen_by` name no other site.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fedward.evaluation.coefficients import coefficients_of, predictors_of
from fedward.evaluation.headline import has_own_models
from fedward.evaluation.results import POPULATIONS, SiteSummary, Skill
from fedward.evaluation.summary import RunSummary
from fedward.machine.resources import UNUSABLE_GPU
from fedward.study import Study
from fedward.study.predictors import columns_of
from fedward.wire.data_warnings import DataWarning

_LEAST_USEFUL = 0.1
"""A model is of no use until it has come this share of the way from chance to a perfect score."""


class RunWarning(NamedTuple):
    text: str
    grave: bool = False
    """Whether it says that the model is not shown to be of any use. These come first wherever a run is shown."""


def warnings_of(summary: RunSummary) -> list[RunWarning]:
    doubts = {(one.model, one.part): text for one in summary.findings.skills if (text := _at_chance(summary, one))}
    if (0, "folds") in doubts:
        doubts.pop((0, "test"), None)
    grave = [RunWarning(text, True) for text in doubts.values()]
    kinds = (
        _standing_out,
        _different_models,
        _subgroups,
        _protection,
        _earlier_runs,
        _left_out,
        _unused_predictors,
        _unscored,
        _out_of_fold,
        _of_the_data,
        unusable_gpus,
    )
    return grave + [RunWarning(text) for kind in kinds for text in kind(summary)]


def _at_chance(summary: RunSummary, skill: Skill) -> str | None:
    study, metric = summary.study, summary.study.metrics[summary.metric]
    name = f"Model {'AB'[skill.model]}" if len(summary.evaluated) > 1 else "The model"
    # The folds judge the study on far more patients, so beside them the test cases speak only of a clear failure.
    second = skill.part == "test" and summary.findings.out_of_fold
    on_test = " on its test cases" if second else ""
    where = {"test": on_test, "external": " at the evaluation-only sites", "folds": " in cross-validation"}[skill.part]
    if skill.value is None and second:
        return None
    if skill.value is None and not skill.cases and study.privacy.unit == "site":
        return f"{name} is untested{where}, since no score leaves under privacy.unit: site. {_remedy(study)}"
    if skill.value is None:
        alike = "have no outcomes that can be ranked" if study.target.fixed_outputs else "all have the same label"
        why = f"the scored cases {alike}" if skill.cases else "no site released a test score"
        return f"{name} is untested{where}, and may have learned nothing: {why}. Raise holdout.test, or add patients."
    ends = skill.interval or (skill.value, skill.value)
    worst, best = sorted(metric.progress(end, skill.chance) for end in ends)
    greatest = skill.chance if skill.greatest_chance is None else skill.greatest_chance
    if worst >= max(_LEAST_USEFUL, metric.progress(greatest, skill.chance)) or (second and best >= _LEAST_USEFUL):
        return None
    apart = has_own_models(summary, skill.part) and not study.target.averages_cases
    score = f"{'the mean of its scores at the sites' if apart else 'its score'} ({metric.name})"
    chance = metric.text(greatest) if greatest == skill.chance else f"up to {metric.text(greatest)} on some images"
    interval = f", with a 95% interval of {metric.span(ends)}" * bool(skill.interval)
    remedy = _remedy(study) if best - worst < 0.6 or best < _LEAST_USEFUL else _wide_remedy(summary.noised, skill.part)
    return (
        f"{name} {'is' if best < _LEAST_USEFUL else 'may be'} at chance{where}, or too near it to be of use: "
        f"{score} is {metric.text(skill.value)}{interval}, "
        f"and a model that has learned nothing can score {chance}. {remedy}"
    )


def _earlier_runs(summary: RunSummary) -> Iterator[str]:
    study = summary.study
    for run in summary.started_from:
        start = f"The model started from the run {run.name}"
        if study.privacy.differential and not run.privacy:
            yield f"{start}, which had no differential privacy, so it has no guarantee for that run's patients."
        if run.dataset != study.dataset:
            yield f"{start}, on {run.dataset}. If that has any of these test patients, the scores may be too good."


def _wide_remedy(noised: bool, part: str) -> str:
    keys = " or ".join(["privacy.epsilon"] * noised + ["holdout.test"] * (part == "test"))
    return f"The interval is too wide to tell. {f'Raise {keys}, or add' if keys else 'Add'} patients."


def _remedy(study: Study) -> str:
    if study.evaluation.runs:
        return (
            f"Check that these {'images' if study.uses_images else 'patients'} are like those that it was trained on."
        )
    if study.privacy.unit == "site":
        return "Noise for whole sites swamps the updates unless there are very many. Use privacy.unit: patient."
    if not study.uses_images:
        return (
            "Raise privacy.epsilon, or use fewer predictors." if study.privacy.differential else "Try other predictors."
        )
    if study.strategy.probe_only:
        shared = ", or use privacy.noise: shared" * (study.privacy.noise == "own")
        more = f"Raise privacy.epsilon{shared}." if study.privacy.differential else "Or fine-tune."
        if study.target.dense:
            return (
                f"Add patients, or choose fewer regions. {more}" if study.privacy.differential else "Train a network."
            )
        return f"Try a greater image.size or another model.pretrained. {more}"
    if study.privacy.differential:
        return (
            "Noise has likely swamped the updates. Use the probe, or a small model with large"
            " batches and `optimizer: sgd` as in jobs/private, or raise privacy.epsilon."
        )
    return "Train for more rounds, try another training.lr, and check the labels with `fedward data check`."


def _standing_out(summary: RunSummary) -> Iterator[str]:
    found = summary.explored.distances if summary.explored else {}
    if sites := ", ".join(sorted(site for site, own in found.items() if own.stands_out)):
        yield (
            f"The images at {sites} differ from other sites' by more than chance and the mix of outcomes explain. "
            "Compare their scanners, staining and export, since a model can learn the site instead of the disease."
        )


def _different_models(summary: RunSummary) -> Iterator[str]:
    key, found = summary.metric, summary.findings.out_of_fold
    metric = summary.study.metrics[key]
    test = found if found and has_own_models(summary, "folds") else summary.parts().get("test")
    if test and summary.pools_different_models and test.site_count > 1:
        yield (
            "Each site scored a model of its own, so the pooled score also rewards knowing a site's mix of labels. "
            f"To compare with a shared model, use the mean of the sites' scores "
            f"({metric.name}, {metric.text(test.site_mean[key])})."
        )


def _subgroups(summary: RunSummary) -> Iterator[str]:
    found, metric = summary.findings, summary.study.metrics[summary.metric]
    scored = summary.finished and found.concluded and summary.study.readiness != "only"
    for name in (one.name for one in summary.study.evaluation.attributes if scored):
        gaps = {key: own[name].gap for key, own in found.subgroups.items() if name in own}
        if not gaps:
            yield f"No site gave scores by {name}: its groups are too small, or too like some that were scored before."
        for key, gap in [(key, gap) for key, gap in gaps.items() if gap and gap.interval[0] > 0][:1]:
            yield (
                f"The model does worse where {name} is {gap.worst} than where it is {gap.best}: "
                f"{metric.name} differs by {metric.text(gap.size, gap.interval)}, on {POPULATIONS[key]}."
            )


def _sites_where(summary: RunSummary, holds: Callable[[SiteSummary], object]) -> str:
    return ", ".join(sorted(site for site, own in summary.sites.items() if holds(own)))


def _protection(summary: RunSummary) -> Iterator[str]:
    where = partial(_sites_where, summary)
    if summary.study.readiness == "only":
        return
    if summary.study.privacy.unit == "patient" and (sites := where(lambda own: own.privacy_unit == "sample")):
        yield f"The data at {sites} has no patient ids, so privacy there covers each image and not each patient."
    if sites := where(lambda own: own.noised):
        yield (
            f"Counts and scores from {sites} carry noise, and their scores count each patient once. "
            "The intervals allow for that."
        )
    if sites := where(lambda own: own.protection and own.protection.smallest_cell > 1 and not own.noised):
        yield (
            f"Scores from {sites} may be approximate: a policy there leaves out what too few patients share, "
            "or merges it with its neighbours."
        )


def _left_out(summary: RunSummary) -> Iterator[str]:
    for site, own in sorted(summary.sites.items()):
        if own.left_out:
            yield f"{site} was left out of training and of all scores: {own.left_out}."
    fit = "the probe" if summary.study.uses_images else "the fit"
    few = "patients" + " or events" * ("event" in summary.study.target.columns)
    if sites := _sites_where(summary, lambda own: own.left_out_of_probe):
        if summary.study.weighs_probe and not summary.kept_probe:
            yield f"The probe that the network was compared with has not learned from {sites}: too few {few} are there."
        else:
            yield f"The model has not learned from {sites}: there are too few {few} there to give {fit} their sums."
    if summary.probed and summary.study.privacy.secure_aggregation and len(summary.probed.sites) == 1:
        yield f"Only one site gave {fit} its sums, so secure aggregation did not hide them from the server."
    if summary.probed and (labels := ", ".join(summary.probed.labels_left_out)):
        yield f"The probe has not learned {labels}: no site has enough training patients with it."


def _unused_predictors(summary: RunSummary) -> Iterator[str]:
    if summary.predictors and (columns := ", ".join(summary.predictors.left_out)):
        yield (
            f"The model does not take {columns}: the sites do not all have them in one form, or name too few of their "
            "categories. To use one, list it under predictors, with its categories."
        )
    fitted = {one.predictor for one in coefficients_of(summary)}
    if fitted and (columns := ", ".join(one for one in columns_of(predictors_of(summary)) if one not in fitted)):
        yield f"There is no coefficient for {columns}: too few training patients differ in that."


def _of_the_data(summary: RunSummary) -> Iterator[str]:
    for kind in DataWarning:
        if sites := ", ".join(site for site, own in summary.sites.items() if kind.name.lower() in own.data_warnings):
            yield f"The check of the data at {sites} warns: {kind}. `fedward data check` there has the details."


def _unscored(summary: RunSummary) -> Iterator[str]:
    """Sites with the same gap for the same reason share a sentence."""
    study, probe_only = summary.study, summary.study.strategy.probe_only
    # Under `unit: site` no score is expected, and the first warning says so.
    if not summary.finished or (study.privacy.unit == "site" and study.privacy.scores == "noised"):
        return
    # Under differential privacy, validation has no say in the probe.
    tunes = study.training.select == "best"
    if probe_only:
        of_features = study.uses_images and study.target.has_probe
        tunes = not study.privacy.differential and of_features and study.label_target.head(1, 1).validates
    trainers = {site for site, own in summary.sites.items() if own.role == "trains"} - set(study.browsers.sites)
    tunes = tunes and bool(study.holdout.validation and trainers)
    choice = "The model was tuned" if probe_only else "The best round was chosen"
    if tunes and not any(own.validated for own in summary.sites.values()):
        tunes, lost = False, "the model was not tuned on held-out cases" if probe_only else "no best round was chosen"
        remedy = "A site gives none for too few patients, so raise holdout.validation."
        yield f"No site gave a validation score, so {lost}. {remedy}"
    lacking = defaultdict[tuple[str, str, str], list[str]](list)
    for site, own in summary.sites.items():
        trains = site in trainers
        if trains and tunes and not own.validated:
            lacking[f"{choice} without", "validation", _why_unscored(own.validation_cases)].append(site)
        if ((trains and study.holdout.test) or own.role == "evaluates") and not own.test:
            both = summary.findings.out_of_fold and trains and site not in summary.findings.out_of_fold.sites
            effect = "The cross-validated and test scores leave out" if both else "The test score leaves out"
            lacking[effect, "test", _why_unscored(own.test_cases)].append(site)
    for (effect, part, why), sites in sorted(lacking.items(), key=lambda item: item[0][1]):
        yield f"{effect} {', '.join(sorted(sites))}, which gave no {part} score: {why}."


def _out_of_fold(summary: RunSummary) -> Iterator[str]:
    found, folds = summary.findings, summary.study.holdout.folds
    scored = Counter(site for fold in found.folds.values() for site in fold.sites)
    due = folds if isinstance(folds, int) else 1
    short = {site: own for site, own in summary.sites.items() if own.role == "trains" and scored[site] < due}
    # `_unscored` names a site that gave no score of any kind.
    lacking = sorted(site for site, own in short.items() if scored[site] or own.test or not summary.study.holdout.test)
    if found.out_of_fold and lacking:
        yield f"The cross-validated score lacks some or all folds of {', '.join(lacking)}: {_why_unscored(None)}."


def _why_unscored(cases: int | None) -> str:
    if cases == 0:
        return "there are too few patients to hold some out"
    return "a site gives none if it has too few patients, withholds its scores, or has dropped out"


def unusable_gpus(summary: RunSummary) -> list[str]:
    sites = _sites_where(summary, lambda own: own.unusable_gpu)
    return [f"Training at {sites} runs on the CPU: {UNUSABLE_GPU}"] * bool(sites)
