"""How evenly a run served its sites, and whether those that gave more gained more."""

import statistics
from collections.abc import Mapping

from fedward.ledger import Fairness, Score


def assess_fairness(
    metric: str,
    scores: Mapping[str, Score],
    contributions: Mapping[str, float],
    alone: Mapping[str, Score] | None = None,
) -> Fairness:
    together, apart = _values(scores, metric), _values(alone or {}, metric)
    gains = {site: together[site] - apart[site] for site in together if site in apart}
    return Fairness(
        metric=metric,
        spread=statistics.stdev(together.values()) if len(together) > 1 else None,
        worst_site=min(together, key=together.__getitem__, default=None),
        contributions=dict(contributions),
        gains=None if alone is None else gains,
        correlation=_correlation(contributions, gains),
    )


def _values(scores: Mapping[str, Score], metric: str) -> dict[str, float]:
    return {site: value for site, score in scores.items() if (value := score.metrics.get(metric)) is not None}


def _correlation(first: Mapping[str, float], second: Mapping[str, float]) -> float | None:
    """None for fewer than three sites, as two points always lie on a line."""
    sites = sorted(first.keys() & second.keys())
    columns = [[column[site] for site in sites] for column in (first, second)]
    if len(sites) < 3 or any(len(set(column)) == 1 for column in columns):
        return None
    return statistics.correlation(columns[0], columns[1])
