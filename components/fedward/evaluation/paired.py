"""Paired tests of two models on the same cases. A site computes them, and sends each difference with its error.

Every statistic here is a mean over a class's own cases plus a mean over the others. Its variance adds up each
patient's influence, so for patients with one image it is that of DeLong et al. (1988) and Pencina et al. (2008),
and for patients with several it allows for their likeness, as Obuchowski (1997) does.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import expit

from fedward.evaluation.findings import COHORT_NAMES
from fedward.ledger import Agreed, Contrast, Paired, Statistic
from fedward.metrics.classification import log_odds
from fedward.metrics.intervals import Estimate, around, p_value
from fedward.metrics.segmentation import METRICS, means_in
from fedward.update import Array

if TYPE_CHECKING:
    from fedward.evaluation.record import RunRecord

_LEAST_PATIENTS = 3
"""A mean of two with its error would give both away."""
_REGION_STATISTICS: tuple[Statistic, ...] = ("dice", "hd95")


class _Effect(NamedTuple):
    first: float | None
    difference: float
    influence: Array
    """Each patient's; the squares add up to the variance."""


def contrast_classes(
    logits: Sequence[Array],
    thresholds: Sequence[Sequence[float | None]],
    labels: Array,
    patients: Array,
    smallest_cell: int,
) -> list[Contrast]:
    """For each class with enough patients on both sides. `logits` and `thresholds` (log-odds) are the two models'."""
    first, second = (log_odds(one.astype(np.float64)) for one in logits)
    patients = np.unique(patients, return_inverse=True)[1]
    contrasts, by_statistic = [], defaultdict(list)
    for own in range(first.shape[1]):
        events = labels == own
        behind = [len(np.unique(patients[side])) for side in (events, ~events)]
        if min(behind) < max(smallest_cell, _LEAST_PATIENTS):
            continue
        cuts = [one[own] for one in thresholds]
        for statistic, effect in _class_effects(first[:, own], second[:, own], cuts, events, patients):
            contrasts.append(_contrast(own, statistic, behind[0], behind[1], effect))
            by_statistic[statistic].append(effect)
    for statistic, effects in by_statistic.items() if first.shape[1] > 2 else ():
        firsts, differences, influences = zip(*effects, strict=True)
        mean = _Effect(None if None in firsts else np.mean(firsts), np.mean(differences), np.mean(influences, axis=0))
        contrasts.append(_contrast(None, statistic, int(patients.max()) + 1, 0, mean))
    return contrasts


def _class_effects(
    first: Array, second: Array, cuts: Sequence[float | None], events: Array, patients: Array
) -> Iterator[tuple[Statistic, _Effect]]:
    def influence(values: Array) -> Array:
        return _influence(values, events, patients) + _influence(values, ~events, patients)

    def net(values: Array) -> float:
        return float(values[events].mean() - values[~events].mean())

    def improvement(before: Array | None, change: Array) -> _Effect:
        """Events should rise and the others fall."""
        return _Effect(
            None if before is None else net(before), net(change), influence(np.where(events, change, -change))
        )

    before, after = _placements(first, events), _placements(second, events)
    yield "auc", _Effect(before[events].mean(), (after - before)[events].mean(), influence(after - before))
    if cuts[0] is not None and cuts[1] is not None:
        called = [(scores >= cut).astype(float) for scores, cut in zip((first, second), cuts, strict=True)]
        yield "nri", improvement(called[0], called[1] - called[0])
    yield "continuous_nri", improvement(None, np.sign(second - first))
    yield "idi", improvement(expit(first), expit(second) - expit(first))


def _placements(scores: Array, events: Array) -> Array:
    """For each case, the share of the other side that it is rightly ordered against. Ties count half."""

    def below(side: Array) -> Array:
        ordered = np.sort(scores[side])
        return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2 / len(ordered)

    return np.where(events, below(~events), 1 - below(events))


def _influence(values: Array, chosen: Array, patients: Array) -> Array:
    """Of each patient on the mean of the chosen values."""
    own, count = values[chosen], len(np.unique(patients[chosen]))
    sums = np.bincount(patients[chosen], own - own.mean(), minlength=patients.max() + 1)
    return sums / len(own) * np.sqrt(count / (count - 1))


def contrast_regions(first: Array, second: Array, patients: Array, smallest_cell: int) -> list[Contrast]:
    """From two models' final tallies of each case, (cases, regions, columns), over the cases that both scored."""
    patients = np.unique(patients, return_inverse=True)[1]
    contrasts = []
    for region in range(first.shape[1]):
        scored = (first[:, region, 0] > 0) & (second[:, region, 0] > 0)
        if (behind := len(np.unique(patients[scored]))) < max(smallest_cell, _LEAST_PATIENTS):
            continue
        before, after = (np.array([means_in(row) for row in one[:, region]]) for one in (first, second))
        for statistic in _REGION_STATISTICS:
            start, change = (values[:, METRICS.index(statistic)] for values in (before, after - before))
            effect = _Effect(start[scored].mean(), change[scored].mean(), _influence(change, scored, patients))
            contrasts.append(_contrast(region, statistic, behind, 0, effect))
    return contrasts


def _contrast(output: int | None, statistic: Statistic, patients: int, others: int, effect: _Effect) -> Contrast:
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


class PairedTest(NamedTuple):
    cohort: str
    """A site, or a group of them."""
    pooled: bool
    output: str | None
    statistic: Statistic
    patients: int
    first: float | None
    difference: Estimate
    p: float | None

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"difference": self.difference.value, "interval": list(self.difference[1:])}


def paired_tests(record: "RunRecord") -> list[PairedTest]:
    """Each site's, and the pool of the test cases apart from that of the evaluation-only sites."""
    if not ((paired := record.last(Paired)) and (agreed := record.last(Agreed))):
        return []
    evaluation, tests = record.study.evaluation, []
    for external, name in ((False, COHORT_NAMES["test"]), (True, COHORT_NAMES["external"])):
        sites = {site: own for site, own in paired.sites.items() if evaluation.only_at(site) == external}
        groups = [(site, len(sites) == 1, own) for site, own in sites.items()]
        if len(sites) > 1:
            groups.append((name, True, pool_contrasts(one for own in sites.values() for one in own)))
        for cohort, pooled, contrasts in groups:
            for one in contrasts:
                # The first of two classes is the second's mirror image.
                if one.output == 0 and len(agreed.outputs) == 2 and one.statistic not in _REGION_STATISTICS:
                    continue
                freedom = max(one.patients - 1, 1) if one.statistic in _REGION_STATISTICS else np.inf
                test = around(one.difference, one.error, freedom), p_value(one.difference, one.error, freedom)
                output = None if one.output is None else agreed.outputs[one.output]
                tests.append(PairedTest(cohort, pooled, output, one.statistic, one.patients, one.first, *test))
    return tests
