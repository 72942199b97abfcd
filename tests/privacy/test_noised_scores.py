"""Scores from noised statistics: their sensitivity, their intervals, and what a run says of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.evaluation.scoring import Scoring
from fedward.ledger import Scored
from fedward.messages import decode_statistics, encode_statistics
from fedward.metrics.statistics import Statistics, total
from fedward.privacy import statistics as mechanism
from fedward.privacy.statistics import noised_statistics, patient_sums
from fedward.report.run_page import render_report
from fedward.server.checkpoint import Progress
from fedward.server.selection import ModelSelection
from fedward.study.model import Training
from fedward.study.signature import Signature
from fedward.targets import TARGETS
from support.scores import random_results
from support.studies import write_shades


@pytest.fixture
def seeded_noise(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "with_noise", lambda values, deviation: random.normal(values, deviation))


def sums_of(task, results):
    return patient_sums(TARGETS[task], TARGETS[task].schema(3, final=True), results, final=True)


def released(task, results, noise):
    sums, layouts = sums_of(task, results), Scoring(TARGETS[task], "abc").layouts(final=True)
    sent = Statistics(sums.schema, noised_statistics(sums, noise), noise)
    received = decode_statistics(encode_statistics(sent, layouts), layouts)
    assert np.array_equal(received.table, sent.table)
    return received


@pytest.mark.parametrize("task", TARGETS)
@given(st.integers(0, 999))
def test_one_image_or_one_patient_moves_no_statistic_past_its_bound(task, seed):
    random = np.random.default_rng(seed)
    results = random_results(task, True, random, cases=5)._replace(patients=random.integers(2, size=5))
    whole = sums_of(task, results)
    for rest in (np.arange(5) > 0, results.patients != results.patients[0]):
        fewer = sums_of(task, results.only(rest))
        assert all(np.linalg.norm(whole[one.name] - fewer[one.name]) <= one.bound + 1e-6 for one in whole.schema)


@pytest.mark.parametrize("task", ["classification", "multilabel", "ordinal"])
@pytest.mark.slow
def test_intervals_cover_the_true_score_in_spite_of_the_noise(task, seeded_noise):
    random, scoring = np.random.default_rng(1), Scoring(TARGETS[task], "abc")
    truth = scoring.score(TARGETS[task].statistics(random_results(task, True, random, 50_000, skill=2), True)).metrics
    covered, widths = [], []
    for _ in range(20):
        sites = [released(task, random_results(task, True, random, 200, skill=2), 3.0) for _ in range(3)]
        intervals = scoring.intervals(scoring.estimate(total(sites)))
        covered += [one.low <= truth[name] <= one.high for name, one in intervals.items()]
        widths.append(intervals[scoring.target.main_metric].high - intervals[scoring.target.main_metric].low)
    assert np.mean(covered) >= 0.9
    assert 0.08 < np.mean(widths) < 0.4


@pytest.mark.parametrize("task", TARGETS)
def test_exact_and_noised_sites_pool_and_noise_alone_breaks_nothing(task, seeded_noise):
    random, scoring = np.random.default_rng(2), Scoring(TARGETS[task], "abc")
    results = random_results(task, True, random, 40, skill=1)
    exact = scoring.target.statistics(results, final=True)
    pooled = scoring.score(exact + released(task, results, 0.01))
    assert scoring.main(pooled) == pytest.approx(scoring.main(scoring.score(exact)), abs=0.02)
    for _ in range(5):
        score = scoring.score(released(task, None, 2.0))
        assert score.count or scoring.main(score) is None


def test_an_earlier_round_is_kept_only_if_it_is_better_by_more_than_the_noise():
    def kept(*scores):
        progress = Progress(signature=Signature((), ()), counts={}, sites_at_start=1)
        selection = ModelSelection(Training(), progress, None, None)
        for number, score in enumerate(scores, start=1):
            selection.consider(number, object(), *score)
        return progress.best_round

    assert [kept((0.8, 0), (0.75, 0)), kept((0.8, 0.03), (0.75, 0.03)), kept((0.8, 0.03), (0.6, 0.03))] == [1, 2, 1]


@pytest.mark.slow
def test_a_run_with_noised_scores_learns_and_says_what_it_did(loopback, monkeypatch):
    monkeypatch.setattr("fedward.privacy.noise._uniform", np.random.default_rng(0).random)
    training = "training={rounds: 4, batch_size: 16, optimizer: sgd, lr: 0.4, momentum: 0, precision: float32}"
    keys = ("privacy={unit: sample, epsilon: 100, clip: 3, scores: noised}", training, "readiness=first")
    federation = loopback(*keys).write_policy("smallest_cell: 2", ["c"]).run()
    summary, html = federation.summary(), render_report(federation.record())
    assert summary["details"]["test"]["intervals"]["balanced_accuracy"][0] > 0.5
    assert [row.round for row in federation.entries(Scored) if row.part == "validation"] == [2, 3, 4]
    assert all(site["noised"] and site["privacy_unit"] == "sample" for site in summary["sites"].values())
    assert any("from a, b, c carry noise" in warning for warning in summary["warnings"])
    assert "Counts and scores are noised within that ε" in html


def test_a_collapsed_model_is_at_chance_and_data_without_ids_protects_samples(loopback, tmp_path):
    data = write_shades(tmp_path / "data")
    (data / "labels.csv").write_text((data / "labels.csv").read_text().replace("patient_id", "note"))
    keys = ("privacy={unit: patient, epsilon: 1}", "training={rounds: 1, batch_size: 100, lr: 1.0e-9}", "seed=1")
    federation = loopback(*keys, data=data).run()
    summary, html = federation.summary(), render_report(federation.record())
    assert {site["privacy_unit"] for site in summary["sites"].values()} == {"sample"}
    assert "at chance" in summary["warnings"][0] and "privacy.epsilon" in summary["warnings"][0]
    assert "at chance" in html and "for each patient" not in html


def test_a_model_that_learned_gets_no_warning_but_a_site_without_validation_does(loopback, tmp_path):
    data = write_shades(tmp_path / "data", (("a", 45), ("tiny", 4)))
    assert loopback("training.rounds=4", data=data).run().summary()["warnings"] == [
        "Site tiny gave no validation score, so it had no say in which round was kept: "
        "it has too few patients to hold some out."
    ]
