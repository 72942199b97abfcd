"""Histograms without small cells: neighbouring scores are put in groups, and each group into one bin."""

from collections.abc import Iterator

import numpy as np

from fedward.metrics.histograms import histograms_of, share_below
from fedward.metrics.statistics import Statistics
from fedward.update import Array

MIN_PATIENTS = 2
"""The fewest patients whose scores are added up and released. One patient's sum would be that patient's score."""


def suppress_scores(statistics: Statistics, smallest: int) -> None:
    """In place: empty each histogram of log-odds that has too few patients, and microaggregate the others."""
    for output, one in enumerate(histograms_of(statistics)):
        if one.own_patients < smallest:
            one.own[:] = statistics["positive_patients"][output] = 0
        if one.other_patients < smallest:
            one.others[:] = statistics["negative_patients"][output] = 0
        one.own[:] = microaggregated(one.own, smallest, against=one.others)
        one.others[:] = microaggregated(one.others, smallest, against=one.own)


def microaggregated(histogram: Array, smallest: int, against: Array | None = None) -> Array:
    """Each group goes to the bin of its mean or, with `against`, the nearest bin that keeps the AUC between the two."""
    below = share_below(against) if against is not None and against.any() else np.zeros(len(histogram))
    gathered, owed = np.zeros_like(histogram), 0.0
    for group in _groups(np.repeat(np.arange(len(histogram)), histogram), smallest):
        places = np.arange(group[0], group[-1] + 1)
        # What one group cannot keep of the AUC, the next makes up for.
        errors = below[group].sum() + owed - len(group) * below[places]
        best = np.lexsort((np.abs(places - group.mean()), np.abs(errors).round(9)))[0]
        gathered[places[best]] += len(group)
        owed = errors[best]
    return gathered


def _groups(ordered: Array, smallest: int) -> Iterator[Array]:
    count = len(ordered) // smallest
    return iter(np.array_split(ordered, count) if count else ())
