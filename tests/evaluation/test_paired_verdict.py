"""How often the paired test names a model, where the sites' classes are mixed alike and where not. All is synthetic."""

import numpy as np
import pytest

from fedward.evaluation.paired import better_model
from fedward.metrics.intervals import around
from fedward.metrics.paired import pool_contrasts
from fedward.metrics.summands import Results
from fedward.targets import TARGETS

TARGET = TARGETS["classification"]
ALIKE, SKEWED = [(40, 40), (60, 60), (30, 30)], [(160, 0), (40, 40), (20, 60)]
"""Each site's patients of the two classes."""


def verdicts(sites, recalls, smallest_cell=1, by_pooled_scores=True):
    """Returns the shares of 100 draws that name model A and model B, which have these recalls."""
    named = []
    for random in map(np.random.default_rng, range(100)):
        contrasts, confusions = [], np.zeros((2, 2, 2))
        for counts in sites:
            truth, models = np.repeat([0, 1], counts), []
            for own, confusion in zip(recalls, confusions, strict=True):
                said = np.where(random.random(len(truth)) < np.array(own)[truth], truth, 1 - truth)
                models.append(results := Results(np.eye(2)[said], truth, np.arange(len(truth))))
                TARGET.suppress(statistics := TARGET.statistics(results, False), results, smallest_cell)
                confusion += statistics["confusion"]
            contrasts += TARGET.main_contrast(models, smallest_cell, suppressed=True)
        (test,) = pool_contrasts(contrasts)
        scores = [np.mean(np.diag(one) / one.sum(axis=1)) for one in confusions] * by_pooled_scores
        interval = around(test.difference, test.error, test.patients - 1)[1:]
        named.append(better_model(TARGET.main, test.difference, interval, scores))
    return named.count(0) / len(named), named.count(1) / len(named)


@pytest.mark.parametrize("smallest_cell", [1, 5])
def test_a_better_model_is_named_and_one_of_two_equal_ones_seldom(smallest_cell):
    assert sum(verdicts(ALIKE, [(0.9, 0.9), (0.9, 0.9)], smallest_cell)) <= 0.1
    first, second = verdicts(ALIKE, [(0.7, 0.7), (0.88, 0.88)], smallest_cell)
    assert first == 0 and second > 0.9


def test_a_model_is_not_named_for_favouring_the_class_of_a_large_site():
    equal = [(0.65, 0.95), (0.95, 0.65)]
    assert verdicts(SKEWED, equal, by_pooled_scores=False)[1] > 0.9
    assert sum(verdicts(SKEWED, equal)) <= 0.1
