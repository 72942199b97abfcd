"""Fits a target's head on features that are all in one place."""

import numpy as np
from pytest import approx

from fedward.privacy.clipping import clipped_sum
from fedward.probe.private import STAGE_SHARES, Noised, fit_privately
from fedward.probe.queries import FeatureSums, Shapes
from fedward.targets import Results


def rows(values, truth):
    return Results(values, truth, np.arange(len(truth)))


def predicted(linear, cases):
    return cases._replace(values=cases.values @ linear.weights.T + linear.bias)


class Pooled:
    def __init__(self, target, outputs, training, validation=None):
        self.target, self.training, self.validation = target, training, validation
        self.head = target.head(training.values.shape[1], outputs)

    def sum(self, stage, *parameters):
        return self.head.sums(self.training, stage, parameters, 1)

    def validate(self, candidates, final):
        each = candidates.logits(self.validation.values) if self.validation else ()
        return [self.target.statistics(self.validation._replace(values=logits), final) for logits in each]

    def fit(self):
        return self.head.fit(self)

    def fit_privately(self, noise, seed=0):
        """`noise` is that of one release with the whole budget."""
        random, own, asked = np.random.default_rng(seed), self.training, []

        def ask(stage, kind, parameters):
            asked.append(stage)
            deviation, everyone = noise / STAGE_SHARES[stage] ** 0.5, np.ones((len(own.truth), 1))
            (summed,) = clipped_sum(FeatureSums(self.head, (), kind, parameters), own, own.patients, everyone)
            return Noised(random.normal(summed, deviation), deviation)

        head, self.prior, self.calibrated = fit_privately(Shapes(self.head), ask)
        assert asked == list(range(len(STAGE_SHARES))) and sum(STAGE_SHARES) == approx(1)
        return head
