"""Classification scores from tallies, which add up across sites and name no case.

A tally has a row for each class: its row of the confusion matrix and then, for the final model, histograms of
that class's log-odds among its own cases and among the others, and the number of patients behind each.
"""

from typing import NamedTuple

import numpy as np

from fedward.ledger import Score
from fedward.update import Array

BINS = 256
FINAL_COLUMNS = 2 * BINS + 2
# Bins are even in asinh(log-odds): fine where models hesitate, and still apart where they are sure.
_WIDEST = np.arcsinh(40.0)
EDGES = np.sinh(np.linspace(-_WIDEST, _WIDEST, BINS + 1))
"""In log-odds. The outermost bins take all that lies beyond."""


class Histograms(NamedTuple):
    """One class against the rest."""

    own: Array
    others: Array
    own_patients: int
    other_patients: int

    @property
    def two_sided(self) -> bool:
        return bool(self.own.any() and self.others.any())


def log_odds(logits: Array) -> Array:
    """Of each class against the rest: (cases, classes)."""
    rest = [np.logaddexp.reduce(np.delete(logits, own, axis=1), axis=1) for own in range(logits.shape[1])]
    return logits - np.transpose(rest)


def tally_classes(logits: Array, labels: Array, with_histograms: bool, patients: Array | None = None) -> Array:
    """Without `patients`, each case is a patient of its own."""
    classes = logits.shape[1]
    confusion = np.bincount(labels * classes + logits.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
    if not with_histograms:
        return confusion
    patients = np.arange(len(labels)) if patients is None else patients
    rows = []
    for own, bins in enumerate(np.searchsorted(EDGES[1:-1], log_odds(logits).T, side="right")):
        behind = [len(np.unique(patients[side])) for side in (labels == own, labels != own)]
        rows.append(np.append(np.bincount(bins + BINS * (labels != own), minlength=2 * BINS), behind))
    return np.hstack([confusion, rows])


def histograms_of(tally: Array) -> list[Histograms]:
    """For each class of a final tally. The arrays are views."""
    rows = tally[:, len(tally) :]
    return [Histograms(row[:BINS], row[BINS : 2 * BINS], int(row[-2]), int(row[-1])) for row in rows]


def score_classes(tally: Array) -> Score:
    """Means are over the classes that have cases, as a site may lack some."""
    classes = len(tally)
    confusion = tally[:, :classes]
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    seen = actual > 0
    metrics: dict[str, float | None] = {
        "balanced_accuracy": float(np.mean(hits[seen] / actual[seen])),
        "macro_f1": float(np.mean(2 * hits[seen] / (actual + predicted)[seen])),
        "accuracy": float(hits.sum() / actual.sum()),
    }
    if tally.shape[1] == classes:
        return Score(count=int(actual.sum()), metrics=metrics)
    areas = [one.own @ share_below(one.others) / one.own.sum() for one in histograms_of(tally) if one.two_sided]
    metrics["auc"] = float(np.mean(areas)) if areas else None
    return Score(count=int(actual.sum()), metrics=metrics, confusion=confusion.tolist())


def share_below(histogram: Array) -> Array:
    """For each bin, the share of cases that score lower; those in the bin count half."""
    return (np.cumsum(histogram) - histogram / 2) / histogram.sum()
