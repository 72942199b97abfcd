"""The probe's arithmetic, on synthetic features."""

import itertools

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from fedward.errors import PayloadError
from fedward.heads.ridge import RidgeHead
from fedward.metrics.diagnostics import calibration
from fedward.metrics.histograms import histograms_of
from fedward.probe.head import centred
from fedward.probe.queries import FeatureSums
from fedward.probe.shapley import shapley_values
from fedward.targets import TARGETS, Results
from support.heads import Pooled, predicted, rows

TASKS = ["classification", "multilabel", "ordinal"]


def draw(task, cases, seed=0, width=24, outputs=3, signal=0.5):
    """Like real features, they lie close together on the unit sphere."""
    random, means = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(outputs, width))
    if task == "multilabel":
        truth = (random.random((cases, outputs)) < np.linspace(0.1, 0.4, outputs)).astype(np.float32)
    else:
        truth = random.choice(outputs, cases, p=np.arange(1, outputs + 1) / sum(range(outputs + 1)))
    marks = TARGETS[task].head(width, outputs).marks(truth)
    shifts = truth[:, None] * means[0] if task == "ordinal" else marks @ means
    features = 4 + signal * shifts + random.normal(size=(cases, width)) * np.linspace(0.5, 2, width)
    return centred(features, np.zeros(width)), truth, marks


def fitted(task, features, truth):
    sites = Pooled(TARGETS[task], 3, rows(features, truth))
    return sites.head.discriminant(sites.sum(0))


def cosine(first, second):
    return first.ravel() @ second.ravel() / np.linalg.norm(first) / np.linalg.norm(second)


@given(st.sampled_from(TASKS), st.lists(st.integers(0, 60), max_size=4))
def test_the_sites_sums_add_up_to_those_of_the_pooled_cases(task, cuts):
    whole = rows(*draw(task, 60)[:2])
    parts = (Pooled(TARGETS[task], 3, whole.only(own)).sum(0) for own in np.split(np.arange(60), sorted(cuts)))
    assert sum(parts) == approx(Pooled(TARGETS[task], 3, whole).sum(0))


def test_classes_get_scikit_learns_discriminant():
    features, truth, _ = draw("classification", 500)
    weights = fitted("classification", features, truth).direction(1e-9).weights
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(features, truth).coef_
    assert cosine(weights - weights[0], theirs - theirs[0]) == approx(1, abs=1e-6)


def test_grades_and_findings_lie_along_scikit_learns_ridge_regression():
    for task in ("ordinal", "multilabel"):
        features, truth, _ = draw(task, 300)
        ridge = Ridge(alpha=2 * features.var(axis=0).mean() * 300).fit(
            features, truth if task == "ordinal" else truth[:, -1]
        )
        assert cosine(fitted(task, features, truth).direction(2).weights[-1], ridge.coef_) == approx(1, abs=1e-6)


def test_unknown_labels_are_not_taken_for_absent_ones():
    features, _, marks = draw("multilabel", 4000)
    whole = fitted("multilabel", features, marks).direction(0.1)
    marks[:3000, 1] = -1
    partial = fitted("multilabel", features, marks).direction(0.1)
    assert partial.prior[1] == approx(whole.prior[1], abs=0.15) and cosine(partial.weights[1], whole.weights[1]) > 0.95


@pytest.mark.parametrize("task", TASKS)
def test_validation_calibrates_a_head_with_as_many_features_as_cases(task):
    target, sizes = TARGETS[task], {"width": 200, "signal": 0.15}
    own, held, test = (rows(*draw(task, cases, seed, **sizes)[:2]) for seed, cases in enumerate((250, 600, 4000)))
    fit = Pooled(target, 3, own, held).fit()
    statistics = target.statistics(predicted(fit.linear, test), True)
    found = calibration(histograms_of(statistics))
    assert fit.validated and found.error < 0.04 and found.slope == approx(1, abs=0.15)
    assert target.score(statistics, "abc").metrics["auc"] > 0.75


def test_without_validation_scores_the_defaults_hold():
    fit = Pooled(TARGETS["classification"], 3, rows(*draw("classification", 50)[:2])).fit()
    assert (fit.ridge, fit.validated) == (1, False)


def worth(coalition):
    return np.sqrt(sum(1 + place for place in coalition)) - (0 in coalition)


def test_exact_shapley_values_are_the_mean_gain_over_all_orders():
    orders, gains = list(itertools.permutations(range(5))), np.zeros(5)
    for order, size in itertools.product(orders, range(5)):
        gains[order[size]] += (worth(order[: size + 1]) - worth(order[:size])) / len(orders)
    values, errors, gain = shapley_values(5, lambda every: list(map(worth, every)), 0)
    assert values == approx(gains) and errors is None and sum(values) == approx(gain) == worth(range(5))


def test_sampled_shapley_values_lie_within_their_errors_of_the_exact_ones(monkeypatch):
    sampled = shapley_values(12, lambda every: list(map(worth, every)), 0)
    monkeypatch.setattr("fedward.probe.shapley.MOST_EXACT", 12)
    exact = shapley_values(12, lambda every: list(map(worth, every)), 0)
    assert (np.abs(np.subtract(sampled.values, exact.values)) < 4 * np.array(sampled.errors)).all()
    assert sum(sampled.values) == approx(exact.gain) and max(sampled.errors) < 0.15


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("noise", "images"), [(0.5, 1), (3, 1), (3, 30)])
def test_the_private_head_learns_and_asks_for_each_stage_once(task, noise, images):
    target, (features, truth, _), test = TARGETS[task], draw(task, 1500, signal=1), draw(task, 500, 1, signal=1)
    head = Pooled(target, 3, Results(features, truth, np.arange(1500) // images)).fit_privately(noise)
    results = rows(head.logits(test[0]), test[1])
    assert target.score(target.statistics(results, True), "abc").metrics["auc"] > (0.9 if images == 1 else 0.75)


def test_under_noise_a_depth_that_varies_little_is_not_drowned_by_the_others():
    def cases(count, seed):
        random = np.random.default_rng(seed)
        truth, features = random.integers(2, size=count), random.normal(size=(count, 4, 64))
        features[:, 1] = (features[:, 1] + 0.5 * np.outer(truth, [1, -1] * 32)) / 10
        return rows(centred(2 + features.reshape(count, -1), np.zeros(256)), truth)

    head, test = Pooled(TARGETS["classification"], 2, cases(1500, 0)).fit_privately(3), cases(1000, 1)
    assert np.mean(head.logits(test.values).argmax(axis=1) == test.truth) > 0.93


@pytest.mark.parametrize("task", TASKS)
def test_the_private_heads_probabilities_are_calibrated_on_new_cases(task):
    sites, (features, _, marks) = Pooled(TARGETS[task], 3, rows(*draw(task, 3000)[:2])), draw(task, 6000, 1)
    logits = sites.fit_privately(1).logits(features)
    claimed = scipy.special.expit(logits) if task == "multilabel" else scipy.special.softmax(logits, axis=1)
    gaps = np.bincount((claimed * 5).astype(int).ravel(), (claimed - marks).ravel())
    assert sites.calibrated and np.abs(gaps).sum() / claimed.size < 0.02
    assert claimed.mean(axis=0) == approx(marks.mean(axis=0), abs=0.02)


@pytest.mark.parametrize("noise", [0.05, 3])
def test_a_private_head_from_few_cases_is_not_called_calibrated(noise):
    """With little noise it has learned its own cases by heart, and with much their sums tell nothing."""
    (sites := Pooled(TARGETS["classification"], 3, rows(*draw("classification", 100)[:2]))).fit_privately(noise)
    assert not sites.calibrated


def test_a_site_calibrates_no_head_but_one_for_labels():
    with pytest.raises(PayloadError, match="only a head for labels"):
        FeatureSums(RidgeHead(8, 1, 0.0, 1.0), (), "calibration")
