"""Paired tests of two models on the same cases. A site computes them, and sends each difference with its error.

Every statistic here is a mean over a class's own cases plus a mean over the others. Its variance adds up each
patient's influence, so for patients with one image it is that of DeLong et al. (1988) and Pencina et al. (2008),
and for patients with several it allows for their likeness, as Obuchowski (1997) does.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fedward.metrics.clustering import influence, placements
from fedward.metrics.segmentation import means_of
from fedward.metrics.statistics import Statistics
from fedward.metrics.values import Contrast, PairedStatistic
from fedward.text.wording import Metric
from fedward.wire.update import Array

_LEAST_PATIENTS = 3
"""A mean of two with its error would give both away."""
SCORE_METRICS = {
    "auc": Metric("AUC"),
    "nri": Metric("NRI", proportion=False, relative=True),
    "continuous_nri": Metric("Continuous NRI", proportion=False, relative=True),
    "idi": Metric("IDI", proportion=False, relative=True),
}
"""Those that `contrast_scores` tests."""
REGION_STATISTICS: tuple[PairedStatistic, ...] = ("dice", "hd95")


def greatest_difference(metric: Metric) -> float:
    """NRI and IDI each add up two differences of shares."""
    return 2.0 if metric.relative else 1.0 if metric.proportion else math.inf


class _Effect(NamedTuple):
    first: float | None
    difference: float
    influence: Array
    """Each patient's; the squares add up to the variance."""


def contrast_scores(
    log_odds: Sequence[Array],
    thresholds: Sequence[Sequence[float | None]],
    truth: Array,
    patients: Array,
    smallest_cell: int,
    with_mean: bool,
) -> list[Contrast]:
    """For each output with enough patients on both sides, and then for their mean.

    `log_odds` and `thresholds` are the two models'. `truth` is 1, 0 or, if unknown, −1, for each case and output.
    """
    first, second = log_odds
    patients = np.unique(patients, return_inverse=True)[1]
    contrasts, by_statistic = [], defaultdict(list)
    for own in range(first.shape[1]):
        known = truth[:, own] >= 0
        events, whose = truth[known, own] == 1, patients[known]
        behind = [len(np.unique(whose[side])) for side in (events, ~events)]
        if min(behind) < max(smallest_cell, _LEAST_PATIENTS):
            continue
        cuts = [one[own] if one else None for one in thresholds]
        for statistic, effect in _class_effects(first[known, own], second[known, own], cuts, events, whose):
            contrasts.append(_contrast(own, statistic, behind[0], behind[1], effect))
            everyone = np.pad(effect.influence, (0, patients.max() - whose.max()))
            by_statistic[statistic].append(effect._replace(influence=everyone))
    means = (_mean(statistic, effects) for statistic, effects in by_statistic.items() if with_mean)
    return [*contrasts, *means]


def _mean(statistic: PairedStatistic, effects: Sequence[_Effect]) -> Contrast:
    firsts, differences, influences = zip(*effects, strict=True)
    mean = _Effect(None if None in firsts else np.mean(firsts), np.mean(differences), np.mean(influences, axis=0))
    return _contrast(None, statistic, len(mean.influence), 0, mean)


def _class_effects(
    first: Array, second: Array, cuts: Sequence[float | None], events: Array, patients: Array
) -> Iterator[tuple[PairedStatistic, _Effect]]:
    def of_both(values: Array) -> Array:
        return influence(values, events, patients) + influence(values, ~events, patients)

    def net(values: Array) -> float:
        return float(values[events].mean() - values[~events].mean())

    def improvement(before: Array | None, change: Array) -> _Effect:
        """Events should rise and the others fall."""
        return _Effect(None if before is None else net(before), net(change), of_both(np.where(events, change, -change)))

    before, after = placements(first, events), placements(second, events)
    yield "auc", _Effect(before[events].mean(), (after - before)[events].mean(), of_both(after - before))
    if cuts[0] is not None and cuts[1] is not None:
        called = [(scores >= cut).astype(float) for scores, cut in zip((first, second), cuts, strict=True)]
        yield "nri", improvement(called[0], called[1] - called[0])
    yield "continuous_nri", improvement(None, np.sign(second - first))
    yield "idi", improvement(scipy.special.expit(first), scipy.special.expit(second) - scipy.special.expit(first))


def contrast_regions(
    first: Sequence[Statistics], second: Sequence[Statistics], patients: Array, smallest_cell: int
) -> list[Contrast]:
    """From two models' final statistics of each case, over the cases that both scored. Last is the mean Dice."""
    patients = np.unique(patients, return_inverse=True)[1]
    contrasts, dices = [], []
    by_both = np.array([one["scored"] & other["scored"] for one, other in zip(first, second, strict=True)], bool)
    before, after = ([means_of(case) for case in cases] for cases in (first, second))
    for region, scored in enumerate(by_both.T):
        if (behind := len(np.unique(patients[scored]))) < max(smallest_cell, _LEAST_PATIENTS):
            continue
        for statistic in REGION_STATISTICS:
            start, end = (np.array([means[statistic][region] for means in cases]) for cases in (before, after))
            change = end - start
            effect = _Effect(start[scored].mean(), change[scored].mean(), influence(change, scored, patients))
            contrasts.append(_contrast(region, statistic, behind, 0, effect))
            dices += [effect] * (statistic == "dice")
    return [*contrasts, _mean("dice", dices)] if dices and by_both.shape[1] > 1 else contrasts


def _contrast(output: int | None, statistic: PairedStatistic, patients: int, others: int, effect: _Effect) -> Contrast:
    first, error = None if effect.first is None else float(effect.first), float(np.linalg.norm(effect.influence))
    return Contrast(output, statistic, patients, others, first, float(effect.difference), error)


def pool_contrasts(contrasts: Iterable[Contrast]) -> list[Contrast]:
    """Stratified by site, with Mantel and Haenszel's weights. Inverse variances would favour sites at the ceiling."""
    groups = defaultdict(list)
    for contrast in contrasts:
        groups[contrast.output, contrast.statistic].append(contrast)
    pooled = []
    for (output, statistic), group in groups.items():
        _, _, patients, others, firsts, differences, errors = zip(*group, strict=True)
        weights = np.array([m * n / (m + n) if n else m for m, n in zip(patients, others, strict=True)])
        weights = weights / weights.sum()
        effect = _Effect(None if None in firsts else weights @ firsts, weights @ differences, weights * errors)
        pooled.append(_contrast(output, statistic, sum(patients), sum(others), effect))
    return pooled
