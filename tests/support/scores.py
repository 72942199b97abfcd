"""A target's statistics and scores of plain arrays."""

import numpy as np

from fedward.targets import TARGETS, Results


def results_of(logits, truth, patients=None):
    return Results(np.asarray(logits), np.asarray(truth), np.arange(len(truth)) if patients is None else patients)


def statistics_of(logits, truth, patients=None, task="classification"):
    return TARGETS[task].statistics(results_of(logits, truth, patients), final=True)


def score_of(statistics, task="classification"):
    return TARGETS[task].score(statistics, [str(place) for place in range(len(statistics.table))])
