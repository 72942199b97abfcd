"""Segmentation scores from tallies, which add up across sites and name no case.

A tally has a row for each region: the cases scored, those where both masks are empty, those where
the region was missed altogether, and then fixed-point sums of each metric over the scored cases.
"""

from collections.abc import Sequence

import numpy as np

from fedward.ledger import Score
from fedward.update import Array

METRICS = ("dice", "iou", "precision", "sensitivity", "hd95")
COUNTS = ("scored", "both_empty", "missed")
_UNITS = np.array([1e-4, 1e-4, 1e-4, 1e-4, 1e-2])


def columns(with_distances: bool) -> int:
    return len(COUNTS) + len(METRICS) - (not with_distances)


def tally_case(predicted: Array, true: Array, spacing: Array | None) -> Array:
    """One case's tally from boolean masks, (regions, X, Y, Z). Without a spacing, HD95 is left out."""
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
        row[:] = [1, 0, not found_size, *np.rint(values / _UNITS[: len(values)])]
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
    metrics = METRICS[: tally.shape[1] - len(COUNTS)]
    scored = tally[:, 0] > 0
    means = tally[:, len(COUNTS) :] * _UNITS[: len(metrics)] / np.maximum(tally[:, :1], 1)
    regions: dict[str, dict[str, int | float | None]] = {
        name: dict(zip(metrics, mean.tolist() if row[0] else [None] * len(metrics), strict=True))
        | dict(zip(COUNTS, row.tolist(), strict=False))
        for name, row, mean in zip(names, tally, means, strict=True)
    }
    overall = means[scored].mean(axis=0).tolist() if scored.any() else [None] * len(metrics)
    return Score(
        count=int(tally[:, :2].sum(axis=1).max()), metrics=dict(zip(metrics, overall, strict=True)), regions=regions
    )
