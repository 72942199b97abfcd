"""Each formula against values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fedward.strategies.agreement import agreements
from fedward.strategies.combining import combine, combine_buffers, one_vote_each
from fedward.strategies.fedbuff import buffered_weight, discount, draw_staleness, even_repeats
from fedward.strategies.optimizer import ServerOptimizer
from fedward.strategies.shares import Claim, normalised
from fedward.strategies.weighting import Weighting, capped
from fedward.study.strategy import Strategy

CLAIMS = {"a": Claim(100, 20, 0.9), "b": Claim(400, 60, 0.5)}


def weighting_of(**keys):
    strategy = Strategy(**keys)
    return Weighting(strategy, strategy.methods())


def deferred(*rows):
    return [lambda row=row: np.float32(row) for row in rows]


@pytest.mark.parametrize(
    ("keys", "share_of_a"),
    [
        ({}, 0.2),
        ({"weights": "uniform"}, 0.5),
        ({"weights": "size"}, 0.25),
        ({"weights": "quality"}, 9 / 14),
        ({"weights": "size_quality"}, 18 / 48),
        ({"weights": "size_quality", "size_mix": 0.3}, 0.3 * 0.25 + 0.7 * 9 / 14),
        ({"weights": "aswa", "aswa_smoothing": 0}, 1 / 3),
        ({"weights": "aswa", "aswa_smoothing": 0, "aswa_exponent": 1}, 0.2),
    ],
)
def test_weights(keys, share_of_a):
    assert weighting_of(**keys).shares(CLAIMS) == approx({"a": share_of_a, "b": 1 - share_of_a})


def test_aswa_moves_from_equal_weights_towards_its_target():
    weighting = weighting_of(weights="aswa")
    assert [weighting.shares(CLAIMS)["a"] for _ in range(2)] == approx([5 / 12, 9 / 24])


def test_fedce_averages_novelty_and_the_error_without_the_site():
    claims = {"a": Claim(1, 1, error_without=0.3, agreement=0.8), "b": Claim(1, 1, error_without=0.1, agreement=0.4)}
    assert weighting_of(name="fedce").shares(claims) == approx({"a": (0.25 + 0.75) / 2, "b": 0.5})


def test_a_site_with_no_quality_gets_the_others_mean():
    shares = weighting_of(weights="quality").shares(CLAIMS | {"c": Claim(1, 1)})
    assert shares["c"] == approx(0.7 / 2.1)


def test_no_claim_gives_a_site_the_majority():
    claims = {site: Claim(100, 100) for site in "abcd"} | {"liar": Claim(2**30, 2**30)}
    assert weighting_of().shares(claims) == approx({"liar": 0.5} | dict.fromkeys("abcd", 0.125))


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=8), st.floats(0.05, 1))
def test_capped_shares_add_up_to_one(counts, cap):
    shares = capped(normalised(dict(enumerate(counts))), cap)
    assert sum(shares.values()) == approx(1)
    assert max(shares.values()) <= max(cap, 1 / len(counts)) + 1e-9


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"combine": "mean"}, [0.1 * 3 + 0.4 * -30, 0.1 * 4 + 0.2 * 1 + 0.3 * 2 + 0.4 * 40]),
        ({"combine": "clipped_mean", "clip_norm": 5}, [0.3 - 0.4 * 3, 0.4 + 0.2 + 0.6 + 0.4 * 4]),
        ({"combine": "clipped_mean"}, [0.1 * 1.2 - 0.4 * 1.2, 0.1 * 1.6 + 0.2 + 0.6 + 0.4 * 1.6]),
        ({"combine": "median"}, [0, 3]),
    ],
)
def test_combining(keys, expected):
    assert combine(Strategy(**keys), deferred([3, 4], [0, 1], [0, 2], [-30, 40]), [0.1, 0.2, 0.3, 0.4]) == approx(
        expected
    )


def test_trimmed_mean_drops_each_end():
    assert combine(Strategy(combine="trimmed_mean"), deferred([-100], [1], [2], [6], [100]), [0.2] * 5) == approx([3])


def test_majority_vote_takes_the_commoner_sign():
    votes = deferred([1, -1], [1, 1], [-4, -4])
    assert combine(Strategy(combine="majority_vote"), votes, [1 / 3] * 3) == approx([2, -2])


def test_buffers_are_averaged_as_values_and_keep_their_type():
    current = [np.array(0), np.float32([9.0]), np.array([False])]
    updates = [
        [np.array(10), np.float32([0.0]), np.array([True])],
        [np.array(21), np.float32([4.0]), np.array([False])],
    ]
    whole, half = (combine_buffers(Strategy(server_lr=10), current, updates, [0.75, 0.25], pull) for pull in (1, 0.5))
    for combined, expected in zip(whole, (np.array(13), np.float32([1]), np.array([True])), strict=True):
        np.testing.assert_array_equal(combined, expected, strict=True)
    assert half[1] == approx([5])


def test_fedadam():
    optimizer = ServerOptimizer(Strategy(name="fedadam"))
    assert optimizer.step(np.float32([1])) == approx([0.01 * 0.1 / (0.01000099**0.5 + 0.001)])
    assert optimizer.step(np.float32([-1])) == approx([0.01 * -0.01 / (0.01990098**0.5 + 0.001)], rel=1e-4)


def test_agreement_is_the_cosine_with_the_others_whatever_the_length():
    scores = agreements(list(zip("abc", deferred([5, 0], [0, 1e-3], [-1e9, 0]), strict=True)), {})
    assert scores == approx([-(0.5**0.5), None, -(0.5**0.5)])
    assert agreements([("a", deferred([1, 1])[0])], {"b": deferred([2, 0])[0]}) == approx([0.5**0.5])


def test_each_update_of_a_site_is_scored_against_the_other_sites_alone():
    scores = agreements(list(zip("aab", deferred([3, 0], [-1, 0], [1, 0]), strict=True)), {})
    assert scores == approx([1, -1, -1])


def test_under_a_robust_rule_a_site_has_one_vote_however_many_updates_it_sent():
    deltas, shares = one_vote_each("aaaabc", deferred([9], [9], [9], [5], [1], [2]), [0.1] * 4 + [0.3] * 2)
    assert [delta()[0] for delta in deltas] == approx([8, 1, 2])
    assert shares == approx([0.4, 0.3, 0.3])


def test_staleness_discounts():
    assert [discount("polynomial", 3), discount("sqrt", 4), discount("constant", 9)] == approx([1 / 2, 1 / 3, 1])


def test_a_buffered_weight_is_the_papers_for_equal_sites_and_corrects_for_a_fast_one():
    shares, reports = {"fast": 0.5, "slow": 0.5}, {"fast": 80, "slow": 20}
    plain, corrected = Strategy(name="fedbuff", rate_correction=False), Strategy(name="fedbuff")
    assert buffered_weight(plain, "fast", 3, shares, reports) == approx(1 / 2 / 3)
    fast, slow = (buffered_weight(corrected, site, 0, shares, reports) for site in shares)
    assert (fast, slow) == approx((0.625 / 3, 2.5 / 3))
    assert 80 * fast == approx(20 * slow)
    assert buffered_weight(corrected, "slow", 24, shares, {"fast": 99, "slow": 1}) == approx(1 / 5)


def test_a_small_site_repeats_its_cases_up_to_the_mean_sites():
    assert even_repeats({"a": 1290, "b": 201, "c": 100, "d": 9}) == {"a": 1, "b": 1, "c": 4, "d": 8}
    assert even_repeats({}) == {}


def test_drawn_staleness_is_half_normal():
    random = np.random.default_rng(0)
    assert np.mean([draw_staleness(5, 100, random) for _ in range(5000)]) == approx(5 * (2 / np.pi) ** 0.5, rel=0.04)
    assert max(draw_staleness(5, 2, random) for _ in range(50)) == 2
