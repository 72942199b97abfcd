"""Segmentation scores from tallies, which add up across sites and name no case.

A tally has a row for each region: the cases scored, those where both masks are empty, those where
the region was missed altogether, and then fixed-point sums of each metric over the scored cases.
For the final model each metric's sum of squares follows, and then its histogram.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedward.ledger import Score
from fedward.update import Array

METRICS = ("dice", "iou", "precision", "sensitivity", "hd95")
COUNTS = ("scored", "both_empty", "missed")
_UNITS = np.array([1e-4, 1e-4, 1e-4, 1e-4, 1e-2])
_SQUARE_UNITS = np.array([1e-5, 1e-5, 1e-5, 1e-5, 1e-1])
BINS = 100
# Distances get bins that widen with them: 0.07 mm at first, and 7% of the distance later.
_EDGES = np.array([*[np.linspace(0, 1, BINS + 1)] * 4, np.sinh(np.linspace(0, np.arcsinh(600), BINS + 1))])
_SUMS = slice(len(COUNTS), len(COUNTS) + len(METRICS))
_SQUARES = slice(_SUMS.stop, _SUMS.stop + len(METRICS))
LEAST_FOR_SPREAD = 3
"""The sum and the sum of squares of two scores give both away."""


def columns(final: bool) -> int:
    return _SQUARES.stop + len(METRICS) * BINS if final else _SUMS.stop - 1


def histograms_in(row: Array) -> Array:
    """A view of a final row's: (metrics, bins)."""
    return row[_SQUARES.stop :].reshape(len(METRICS), BINS)


def means_in(row: Array) -> Array:
    sums = row[_SUMS]
    return sums * _UNITS[: len(sums)] / max(row[0], 1)


def flatten_spread(row: Array) -> None:
    """Make a final row's squares those of cases that all scored the mean."""
    row[_SQUARES] = np.rint(row[0] * means_in(row) ** 2 / _SQUARE_UNITS)


def tally_case(predicted: Array, true: Array, spacing: Array | None) -> Array:
    """One case's tally from boolean masks, (regions, X, Y, Z). With a spacing it is a final one."""
    tally = np.zeros((len(true), columns(spacing is not None)), np.int64)
    for row, found, real in zip(tally, predicted, true, strict=True):
        shared, found_size, real_size = (int(np.count_nonzero(mask)) for mask in (found & real, found, real))
        if not found_size + real_size:
            row[1] = 1
            continue
        values = [
            2 * shared / (found_size + real_size),
            shared / (found_size + real_size - shared),
            shared / max(found_size, 1),
            shared / max(real_size, 1),
            *([] if spacing is None else [hd95(found, real, spacing)]),
        ]
        row[: _SUMS.stop] = [1, 0, not found_size, *np.rint(values / _UNITS[: len(values)])]
        if spacing is not None:
            flatten_spread(row)
            for histogram, edges, value in zip(histograms_in(row), _EDGES, values, strict=True):
                histogram[np.searchsorted(edges[1:-1], value, side="right")] = 1
    return tally


def hd95(found: Array, real: Array, spacing: Array) -> float:
    """In mm. Where one mask is empty it is the image's diagonal, so that a miss is the worst result and not a gap."""
    if not (found.any() and real.any()):
        return float(np.linalg.norm(np.array(real.shape) * spacing))
    import torch
    from monai.metrics import compute_hausdorff_distance

    first, second = (torch.tensor(mask)[None, None] for mask in (found, real))
    return float(compute_hausdorff_distance(first, second, True, percentile=95, spacing=spacing.tolist()))


def score_regions(tally: Array, names: Sequence[str]) -> Score:
    """Each metric's mean over a region's cases, and then over the regions."""
    scored, means = tally[:, 0] > 0, np.array([means_in(row) for row in tally])
    metrics = METRICS[: means.shape[1]]
    regions: dict[str, dict[str, int | float | None]] = {
        name: dict(zip(metrics, mean.tolist() if row[0] else [None] * len(metrics), strict=True))
        | dict(zip(COUNTS, row.tolist(), strict=False))
        for name, row, mean in zip(names, tally, means, strict=True)
    }
    overall = means[scored].mean(axis=0).tolist() if scored.any() else [None] * len(metrics)
    return Score(
        count=int(tally[:, :2].sum(axis=1).max()), metrics=dict(zip(metrics, overall, strict=True)), regions=regions
    )


class Spread(NamedTuple):
    """Of one metric over one region's cases. The quartiles are read from its histogram."""

    cases: int
    mean: float
    deviation: float | None
    quartiles: tuple[float, ...] | None


def spreads_in(row: Array) -> dict[str, Spread]:
    """Of a final row; empty if it has no scored case."""
    cases, means, spreads = int(row[0]), means_in(row), {}
    for place, metric in enumerate(METRICS if cases else ()):
        mean, histogram, edges = float(means[place]), histograms_in(row)[place], _EDGES[place]
        if cases < LEAST_FOR_SPREAD or not histogram.any():
            spreads[metric] = Spread(cases, mean, None, None)
            continue
        squares = row[_SQUARES][place] * _SQUARE_UNITS[place] - cases * mean**2
        # The value at each rank is its bin's centre, and quartiles lie between ranks as NumPy's do.
        ranks = np.array([0.25, 0.5, 0.75]) * (histogram.sum() - 1)
        centres, ends = (edges[:-1] + edges[1:]) / 2, np.cumsum(histogram)
        low, high = (centres[np.searchsorted(ends, near, side="right")] for near in (np.floor(ranks), np.ceil(ranks)))
        quartiles = tuple((low + (high - low) * (ranks % 1)).tolist())
        spreads[metric] = Spread(cases, mean, float(np.sqrt(max(squares, 0) / (cases - 1))), quartiles)
    return spreads
