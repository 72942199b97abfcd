"""Classification scores from tallies, which add up across sites and name no case.

A tally has a row for each class: its row of the confusion matrix, and then, for test cases,
histograms of that class's log-odds among its own cases and among the others.
"""

import numpy as np

from fedward.ledger import Score
from fedward.update import Array

BINS = 256
# Bins are even in asinh(log-odds): fine where models hesitate, and still apart where they are sure.
_WIDEST = np.arcsinh(40.0)


def tally_classes(logits: Array, labels: Array, with_histograms: bool) -> Array:
    classes = logits.shape[1]
    confusion = np.bincount(labels * classes + logits.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
    if not with_histograms:
        return confusion
    histograms = []
    for own in range(classes):
        log_odds = logits[:, own] - np.logaddexp.reduce(np.delete(logits, own, axis=1), axis=1)
        bins = ((np.arcsinh(log_odds) / _WIDEST + 1) / 2 * BINS).clip(0, BINS - 1).astype(int)
        histograms.append(np.bincount(bins + BINS * (labels != own), minlength=2 * BINS))
    return np.hstack([confusion, histograms])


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
    areas = [
        _auc(own, others) for own, others in tally[:, classes:].reshape(classes, 2, BINS) if own.any() and others.any()
    ]
    metrics["auc"] = float(np.mean(areas)) if areas else None
    return Score(count=int(actual.sum()), metrics=metrics, confusion=confusion.tolist())


def _auc(positives: Array, negatives: Array) -> float:
    """The chance that a positive outscores a negative; a shared bin counts half."""
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / positives.sum() / negatives.sum())
