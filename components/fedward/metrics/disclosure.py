"""What of a tally may leave a site whose policy has a smallest cell.

Every figure that is left is a sum over at least that many cases. A class or region with fewer is withheld, and
histograms are microaggregated: neighbouring scores are put in groups, and each group into one bin.
"""

from collections.abc import Iterator

import numpy as np

from fedward.metrics.classification import histograms_of, share_below
from fedward.metrics.segmentation import LEAST_FOR_SPREAD, columns, flatten_spread, histograms_in
from fedward.study.model import TaskName
from fedward.update import Array


def withhold(tally: Array | None, task: TaskName, smallest_cell: int) -> Array | None:
    """A copy that is fit to leave, or None where nothing would be left. A smallest cell of 1 changes nothing."""
    if tally is None or smallest_cell <= 1:
        return tally
    return (_withhold_classes if task == "classification" else _withhold_regions)(tally.copy(), smallest_cell)


def _withhold_classes(tally: Array, smallest: int) -> Array | None:
    confusion = tally[:, : len(tally)]
    confusion[confusion.sum(axis=1) < smallest] = 0
    for row, one in enumerate(histograms_of(tally) if tally.shape[1] > len(tally) else ()):
        if one.own_patients < smallest:
            confusion[row] = one.own[:] = tally[row, -2] = 0
        if one.other_patients < smallest:
            one.others[:] = tally[row, -1] = 0
        one.own[:] = _gathered(one.own, smallest, against=one.others)
        one.others[:] = _gathered(one.others, smallest, against=one.own)
    return tally if confusion.any() else None


def _withhold_regions(tally: Array, smallest: int) -> Array | None:
    tally[tally[:, 0] < smallest] = 0
    for row in tally if tally.shape[1] == columns(final=True) else ():
        for histogram in histograms_in(row):
            histogram[:] = _gathered(histogram, smallest)
        if row[0] < LEAST_FOR_SPREAD:
            flatten_spread(row)
    return tally if tally.any() else None


def _gathered(histogram: Array, smallest: int, against: Array | None = None) -> Array:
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
