"""What a run's baselines and folds show."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fedward.evaluation.cohorts import Cohort, cohort_of
from fedward.evaluation.results import BASELINE_NAMES, OUT_OF_FOLD, Baseline, BaselineAtSite, Gain
from fedward.evaluation.scoring import Scoring, site_mean
from fedward.evaluation.summary import RunSummary
from fedward.metrics.intervals import Estimate, around, difference, mean_of_independent, summed_error
from fedward.metrics.operating_points import Thresholds
from fedward.metrics.statistics import Statistics, total
from fedward.storage.ledger import PairedErrors, SubrunScored
from fedward.targets import Target


class _Pair(NamedTuple):
    """The federated model's score and a baseline's, in one metric at one site."""

    cohort: Cohort
    federated: Estimate
    baseline: Estimate
    error: float | None


def baselines_of(summary: RunSummary, test: Cohort | None) -> dict[str, Baseline]:
    federated = {site.name: site for site in test.sites} if test else {}
    rows = (row for row in summary.rows_of(SubrunScored) if row.name in BASELINE_NAMES)
    return {row.name: _baseline(summary, row, federated) for row in rows}


def _baseline(summary: RunSummary, row: SubrunScored, federated: Mapping[str, Cohort]) -> Baseline:
    whole = cohort_of(summary, row.name, row.sites)
    errors = {site: own.get(row.name, {}) for one in summary.rows_of(PairedErrors) for site, own in one.sites.items()}
    sites, by_key = {}, dict[str, list[_Pair]]()
    for own in whole.sites if whole else ():
        sites[own.name] = BaselineAtSite(test=own.score.metrics, gain={})
        for key in own.scores.intervals if own.name in federated else ():
            cohort = federated[own.name]
            if (ours := cohort.scores.estimate(key)) and (theirs := own.scores.estimate(key)):
                by_key.setdefault(key, []).append(_Pair(cohort, ours, theirs, errors.get(own.name, {}).get(key)))
                sites[own.name].gain[key] = _gain(key, by_key[key][-1:])
    mean = site_mean({own.name: own.score for own in whole.sites}) if whole else {}
    matrix = {owner: {site: one.metrics for site, one in own.items()} for owner, own in row.matrix.items() if own}
    return Baseline(
        test=whole.score.metrics if whole and row.name != "local" else mean or None,
        site_mean=mean,
        gain={key: _gain(key, pairs) for key, pairs in by_key.items()},
        means={key: _means(pairs) for key, pairs in by_key.items()},
        sites=sites,
        matrix={owner: own | ({owner: sites[owner].test} if owner in sites else {}) for owner, own in matrix.items()},
    )


def gain_at_site(key: str, ours: Cohort, theirs: Cohort, error: float | None) -> Gain | None:
    """`error` is that of the difference, if both models were scored on the same cases."""
    first, second = ours.scores.estimate(key), theirs.scores.estimate(key)
    return _gain(key, [_Pair(ours, first, second, error)]) if first and second else None


def _gain(key: str, pairs: Sequence[_Pair]) -> Gain:
    """Each site weighs by its test cases. Without their errors, the scores are taken as independent."""
    weights = [one.cohort.score.count for one in pairs]
    gain = mean_of_independent([difference(one.federated, one.baseline) for one in pairs], weights)
    paired = [
        (one.error * weight / sum(weights), design.patients)
        for one, weight in zip(pairs, weights, strict=True)
        if one.error is not None and (design := one.cohort.statistics.design)
    ]
    if len(paired) == len(pairs):
        gain = around(gain.value, *summed_error(*zip(*paired, strict=True)))
    limits = pairs[0].cohort.scoring.target.range_of(key, pairs[0].cohort.statistics)
    return Gain(value=gain.value, interval=gain.within_differences(*limits)[1:])


def _means(pairs: Sequence[_Pair]) -> tuple[float, float]:
    weights = [one.cohort.score.count for one in pairs]
    ours, theirs = [one.federated.value for one in pairs], [one.baseline.value for one in pairs]
    return statistics.fmean(ours, weights), statistics.fmean(theirs, weights)


def folds_of(summary: RunSummary) -> dict[str, Cohort | None]:
    """A fold is None where no site gave a score."""
    rows = (row for row in summary.rows_of(SubrunScored) if row.name not in BASELINE_NAMES)
    return {row.name: cohort_of(summary, fold_title(row.name), row.sites) for row in rows}


def out_of_fold(summary: RunSummary, folds: Iterable[Cohort | None] | None = None) -> Cohort | None:
    """All cases together, each as scored by the model that had not seen it. A run that stopped short has none."""
    if not summary.finished:
        return None
    scored, by_site = list(filter(None, folds_of(summary).values() if folds is None else folds)), {}
    for site in sorted({site for fold in scored for site in fold.by_site}):
        by_site[site] = total(fold.by_site[site] for fold in scored if site in fold.by_site)
    cohort = pool_of_folds(scored[0].scoring, by_site, summary.study.holdout.folds == "sites") if scored else None
    return cohort if cohort and cohort.score.count else None


def inflation_by_folds(target: Target) -> float:
    """Each case trains the models that score the others, so two that are alike move each other's score.

    Such a pair counts twice, which doubles the variance where the model has learned little. Overlap with a mask depends
    little on other cases.
    """
    return 1.0 if target.dense else 2.0


def pool_of_folds(scoring: Scoring, by_site: Mapping[str, Statistics], sites_are_folds: bool = False) -> Cohort:
    """A site has its share of the pairs that inflate the variance, and none if it is itself a fold."""
    cases = {site: own.design.cases for site, own in by_site.items() if own.design}
    whole = inflation_by_folds(scoring.target) if len(cases) == len(by_site) else 1.0
    at_sites = {site: 1 + (whole - 1) * count / sum(cases.values()) for site, count in cases.items()}
    return Cohort(OUT_OF_FOLD, scoring, by_site, Thresholds(), whole, {} if sites_are_folds else at_sites)


def fold_title(name: str) -> str:
    kind, _, rest = name.partition("-")
    return f"Fold {rest}" if kind == "fold" else f"Tested at {rest}"
