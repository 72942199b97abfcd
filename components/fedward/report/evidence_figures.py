"""Forest plots of gains over the baselines, of folds and of subgroups."""

from collections.abc import Sequence

from fedward.evaluation.subgroups import Subgroups
from fedward.evaluation.subruns import Baseline, Folds
from fedward.report.plots import Bar, Forest, forest
from fedward.study import Study

_AGAINST = {"local": "Gain from joining", "pooled": "Federated less pooled"}


def compared_metrics(study: Study) -> list[str]:
    return list(dict.fromkeys((study.target.main_metric, study.target.fairness_metric)))


def gain_forests(study: Study, baseline: Baseline) -> list[Forest]:
    forests = []
    for key in compared_metrics(study):
        metric, gains = study.metrics[key], {site: own[key] for site, own in baseline.gains.items() if key in own}
        bars = [Bar(site, *gain, metric.interval(gain)) for site, gain in gains.items()]
        if len(bars) > 1:
            bars.append(Bar("Mean", *baseline.mean_gain[key], metric.interval(baseline.mean_gain[key]), pooled=True))
        forests.append(forest(f"{_AGAINST[baseline.name]}: {metric.name}", "Difference and 95% CI", bars, zero=True))
    return [one for one in forests if one]


def fold_forests(study: Study, folds: Folds) -> list[Forest]:
    forests = []
    for key in (key for key in compared_metrics(study) if key in folds.means):
        metric, (mean, deviation) = study.metrics[key], folds.means[key]
        scored = ((one.name, one.intervals.get(key)) for one in folds.cohorts.values() if one)
        bars = [Bar(name, *estimate, metric.interval(estimate)) for name, estimate in scored if estimate]
        if deviation is not None:
            text = f"{metric.text(mean)} ± {metric.text(deviation)}"
            bars.append(Bar("Mean ± SD", mean, mean - deviation, mean + deviation, text, pooled=True))
        forests.append(forest(f"{metric.name} by fold", "Score and 95% CI", bars))
    return [one for one in forests if one]


def subgroup_forests(study: Study, found: Sequence[Subgroups]) -> list[Forest]:
    forests = []
    for key in compared_metrics(study):
        metric = study.metrics[key]
        bars = [
            Bar(f"{one.attribute}: {name}", *estimate, metric.interval(estimate))
            for one in found
            for name, cohort in one.groups.items()
            if (estimate := cohort.intervals.get(key))
        ]
        forests.append(forest(f"{metric.name} by subgroup", "Score and 95% CI", bars))
    return [one for one in forests if one]
