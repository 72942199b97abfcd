"""Intervals and prediction sets against known truths. benchmarks/evidence.py has every task, and noised scores."""

import numpy as np
import pytest
from pytest import approx

from fedward.metrics.clustering import inflation_of
from support.draws import draw, exact, gain_coverage, interval_coverage, scoring_of, set_coverage


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["two classes", "five findings"])
def test_intervals_cover_with_several_images_for_each_patient(kind):
    for found in (interval_coverage(kind, 7, range(200)), gain_coverage(kind, 7, range(200))):
        assert found == approx(dict.fromkeys(found, 0.95), abs=0.035)


@pytest.mark.parametrize("kind", ["two classes", "four grades"])
def test_a_gain_at_a_site_of_fifteen_patients_is_not_overstated(kind):
    assert min(gain_coverage(kind, 1, range(60), patients=15).values()) >= 0.92


def test_an_auc_that_noise_drowns_has_an_interval_that_says_so():
    assert interval_coverage("five findings", 1, range(12), epsilon=3) == {"auc": 1}


def test_sets_cover_as_aimed():
    assert set_coverage("four classes", 7, range(30)) == approx(0.9, abs=0.02)


@pytest.mark.parametrize("kind", ["two classes", "four grades", "five findings", "two regions"])
def test_copies_of_each_image_make_no_interval_narrower(kind):
    [results] = draw(np.random.default_rng(0), kind, 200, 1)
    once, thrice = exact(kind, results), exact(kind, results.only(np.arange(600) // 3))
    for key, interval in scoring_of(kind).intervals(once).items():
        assert scoring_of(kind).intervals(thrice)[key] == approx(interval, abs=0.006)
    if kind == "two classes":
        assert (inflation_of(once.design, "auc"), inflation_of(thrice.design, "auc")) == approx((1, 3), rel=0.02)
