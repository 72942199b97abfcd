"""Histograms of each output's log-odds among its positive and its negative cases. AUC and curves come from them."""

from typing import NamedTuple

import numpy as np

from fedward.metrics.statistics import Schema, Statistic, Statistics
from fedward.update import Array


def edges_of(bins: int) -> Array:
    """In log-odds, and even in their asinh: fine where models hesitate, and still apart where they are sure.

    The outermost bins take all that lies beyond.
    """
    widest = np.arcsinh(40.0)
    return np.sinh(np.linspace(-widest, widest, bins + 1))


class Histograms(NamedTuple):
    """One class against the rest, or one finding."""

    own: Array
    others: Array
    own_patients: int
    other_patients: int

    @property
    def two_sided(self) -> bool:
        return bool(self.own.any() and self.others.any())

    @property
    def edges(self) -> Array:
        return edges_of(len(self.own))

    @property
    def area(self) -> float:
        """Under the ROC curve. It needs both sides."""
        return float(self.own @ share_below(self.others) / self.own.sum())


def histogram_schema(outputs: int, bins: int, positives: int | None = None) -> Schema:
    """`positives` is the most outputs that one case is positive for."""
    return (
        Statistic("positive_scores", (outputs, bins), rows=positives),
        Statistic("negative_scores", (outputs, bins)),
        Statistic("positive_patients", (outputs,), rows=positives),
        Statistic("negative_patients", (outputs,)),
    )


def count_scores(log_odds: Array, truth: Array, patients: Array, bins: int) -> dict[str, Array]:
    """The values of `histogram_schema`. Both arrays are (cases, outputs), and `truth` is 1, 0 or, if unknown, −1."""
    places = np.searchsorted(edges_of(bins)[1:-1], log_odds.T, side="right")
    values = {}
    for side, chosen in (("positive", truth.T == 1), ("negative", truth.T == 0)):
        pairs = zip(places, chosen, strict=True)
        values[f"{side}_scores"] = np.array([np.bincount(own[cases], minlength=bins) for own, cases in pairs])
        values[f"{side}_patients"] = np.array([len(np.unique(patients[cases])) for cases in chosen])
    return values


def histograms_of(statistics: Statistics) -> list[Histograms]:
    """For each output, or none where the statistics have no histograms. The arrays are views."""
    if "positive_scores" not in statistics:
        return []
    scores = statistics["positive_scores"], statistics["negative_scores"]
    patients = statistics["positive_patients"].tolist(), statistics["negative_patients"].tolist()
    return [Histograms(*one) for one in zip(*scores, *patients, strict=True)]


def mean_area(statistics: Statistics) -> float | None:
    """The mean AUC of the outputs that have both positive and negative cases."""
    areas = [one.area for one in histograms_of(statistics) if one.two_sided]
    return float(np.mean(areas)) if areas else None


def share_below(histogram: Array) -> Array:
    """For each bin, the share of cases that score lower; those in the bin count half."""
    return (np.cumsum(histogram) - histogram / 2) / histogram.sum()
