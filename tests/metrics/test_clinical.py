"""Clinical statistics, against scikit-learn, SciPy, their textbook definitions and published figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedward.metrics import diagnostics
from fedward.metrics.histograms import histograms_of
from fedward.metrics.intervals import around, cohens_h, p_value, wilson
from fedward.targets import TARGETS
from support.scores import results_of, score_of, statistics_of


def two_models(seed, cases=400):
    random = np.random.default_rng(seed)
    labels, shared = random.random(cases) < 0.35, random.normal(size=cases)
    return labels, *(shared + random.normal(size=cases) + gap * (labels - 0.6) for gap in (1.5, 2.5))


def logits_of(scores):
    return np.column_stack([np.zeros_like(scores), scores])


def counted(labels, scores, patients=None):
    return statistics_of(logits_of(scores), labels.astype(int), patients)


def delong(labels, *models):
    """The areas and their covariance, from every pair of a case and a control."""
    wins = [(1 + np.sign(scores[labels][:, None] - scores[~labels])) / 2 for scores in models]
    parts = (np.cov([won.mean(axis) for won in wins]) / wins[0].shape[1 - axis] for axis in (0, 1))
    return [won.mean() for won in wins], sum(parts)


def contrasts_of(labels, first, second, patients=None):
    models = [results_of(logits_of(scores), labels.astype(int), patients) for scores in (first, second)]
    found = TARGETS["classification"].contrasts(models, [[0, 0], [0, 0]], 1)
    return {one.statistic: one for one in found if one.output == 1}


def test_the_fedcmc_papers_counts_give_its_accuracy_and_f1():
    labels = np.repeat([True, True, False, False], [140, 35, 16, 9])
    scores = np.repeat([2.0, -2, -2, 2], [140, 35, 16, 9])
    one = histograms_of(counted(labels, scores))[1]
    decisions = diagnostics.decide(one, diagnostics.youden_cut(one))
    assert (round(decisions.accuracy, 4), round(decisions.f1, 4)) == (0.7800, 0.8642)
    assert (decisions.sensitivity.value, decisions.specificity.value) == (0.8, 0.64)


@given(st.integers(0, 99))
def test_curves_from_histograms_agree_with_those_from_scores(seed):
    labels, scores, _ = two_models(seed)
    one = histograms_of(counted(labels, scores))[1]
    (area,), variance = delong(labels, scores)
    assert diagnostics.auc_with_error(one) == approx((area, np.sqrt(variance)), abs=0.002)
    assert metrics.auc(*zip(*diagnostics.roc(one), strict=True)) == approx(area, abs=0.002)
    assert diagnostics.average_precision(one) == approx(metrics.average_precision_score(labels, scores), abs=0.01)
    false_alarms, hits, _ = metrics.roc_curve(labels, scores)
    cut = diagnostics.youden_cut(one)
    decisions, called = diagnostics.decide(one, cut), scores >= one.edges[cut]
    assert decisions.sensitivity.value + decisions.specificity.value - 1 == approx(max(hits - false_alarms), abs=0.02)
    assert decisions.ppv == approx(metrics.precision_score(labels, called))
    threshold, benefit = diagnostics.net_benefit(one)[60]
    called = expit(scores) >= threshold
    assert benefit == approx(np.mean(called & labels) - np.mean(called & ~labels) * threshold / (1 - threshold))


def test_the_brier_score_of_many_classes_is_scikit_learns_sum_over_their_number():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=3000)
    logits = random.normal(size=(3000, 4)) + 2 * np.eye(4)[labels]
    found = diagnostics.calibration(histograms_of(statistics_of(logits, labels)))
    assert found.brier == approx(metrics.brier_score_loss(labels, softmax(logits, axis=1)) / 4, abs=0.001)


def test_the_brier_score_of_findings_is_over_all_known_labels():
    findings = [two_models(seed, cases)[:2] for seed, cases in enumerate((3000, 500))]
    found = diagnostics.calibration([histograms_of(counted(*one))[1] for one in findings])
    labels, scores = map(np.concatenate, zip(*findings, strict=True))
    assert found.brier == approx(metrics.brier_score_loss(labels, expit(scores)), abs=0.001)


def test_calibration_agrees_with_scikit_learn():
    labels, scores, _ = two_models(0, 3000)
    found = diagnostics.calibration(histograms_of(counted(labels, scores))[1:])
    assert found.brier == approx(metrics.brier_score_loss(labels, expit(scores)), abs=0.001)
    assert found.slope == approx(LogisticRegression(C=1e9).fit(scores[:, None], labels).coef_[0, 0], abs=0.01)


@given(st.integers(0, 99))
def test_paired_tests_follow_delong_and_pencina(seed):
    labels, first, second = two_models(seed)
    found, ((before, after), covariance) = contrasts_of(labels, first, second), delong(labels, first, second)
    assert found["auc"][-3:] == approx((before, after - before, np.sqrt([1, -1] @ covariance @ [1, -1])))
    changes = {
        "idi": expit(second) - expit(first),
        "continuous_nri": np.sign(second - first),
        "nri": 1.0 * (second >= 0) - (first >= 0),
    }
    for name, change in changes.items():
        sides = change[labels], change[~labels]
        assert found[name][-2:] == approx((sides[0].mean() - sides[1].mean(), np.hypot(*map(stats.sem, sides))))


def test_copies_of_a_patients_image_add_no_certainty():
    once = two_models(0)
    thrice, patients = [np.repeat(values, 3) for values in once], np.repeat(np.arange(400), 3)
    assert contrasts_of(*thrice, patients)["auc"].error == approx(contrasts_of(*once)["auc"].error)
    intervals = [diagnostics.auc(histograms_of(counted(*case))[1]) for case in (once[:2], (*thrice[:2], patients))]
    assert intervals[0] == approx(intervals[1])


@pytest.mark.parametrize(("hits", "cases"), [(0, 9), (16, 25), (175, 175)])
def test_wilsons_interval_is_scipys(hits, cases):
    assert wilson(hits / cases, cases)[1:] == approx(stats.binomtest(hits, cases).proportion_ci(method="wilson"))


def test_students_test_is_scipys_and_cohens_h_is_the_textbooks():
    values = np.random.default_rng(0).normal(0.3, size=12)
    theirs, estimate = stats.ttest_1samp(values, 0), (values.mean(), stats.sem(values), 11)
    assert (p_value(*estimate), *around(*estimate)[1:]) == approx((theirs.pvalue, *theirs.confidence_interval()))
    assert cohens_h(0.75, 0.25) == approx(np.pi / 3)


@given(st.integers(0, 99), st.integers(2, 20))
def test_no_small_cell_of_a_histogram_leaves_and_the_auc_is_kept(seed, smallest):
    labels, scores, _ = two_models(seed)
    exact, released = counted(labels, scores), counted(labels, scores)
    TARGETS["classification"].suppress(released, results_of(logits_of(scores), labels.astype(int)), smallest)
    for one in histograms_of(released):
        assert all(side[side > 0].min() >= smallest for side in (one.own, one.others))
    assert score_of(released).metrics["auc"] == approx(score_of(exact).metrics["auc"], abs=0.005)


@pytest.mark.parametrize("task", ["classification", "ordinal"])
def test_the_main_score_is_tested_as_it_leaves_and_its_rounding_is_no_evidence(task):
    """Two errors leave as none and three as five, which would look like a clear difference."""
    target, truth = TARGETS[task], np.repeat([0, 1], 50)
    models = [results_of(9.0 * np.eye(2)[np.where(np.arange(100) < wrong, 1, truth)], truth) for wrong in (2, 3)]
    exact, told = (target.contrasts(models, [(), ()], smallest)[0] for smallest in (1, 5))
    step = {"classification": 0.01, "ordinal": 0.02}[task]
    assert (exact.statistic, exact.first, exact.difference) == (target.main_metric, approx(1 - 2 * step), approx(-step))
    assert (told.first, told.difference) == approx((1, -5 * step)) and abs(told.difference) < 1.96 * told.error
