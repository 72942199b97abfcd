"""Sites that only score, finished models scored again, comparisons, and early stopping."""

import json

import pytest

from fedward.errors import InputError, RunError
from fedward.evaluation.comparison import Comparison
from fedward.report.comparison_page import write_comparison
from fedward.report.run_page import render_report
from fedward.simulation.rescoring import evaluation_study
from fedward.storage.ledger import Contribution
from support.loopback import Loopback
from support.studies import VOLUMES

pytestmark = pytest.mark.slow


def test_a_site_that_only_evaluates_scores_all_its_cases_and_moves_no_weight(loopback):
    federation = loopback("evaluation.sites=c").run()
    assert {row.site for row in federation.entries(Contribution)} == {"a", "b"}
    record = federation.record()
    assert (record.test("external").pooled.count, set(record.test().sites)) == (30, {"a", "b"})
    assert f"{record.summary()['external']['auc']:.3f}" in render_report(record)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_two_models_scored_again_get_their_own_scores_and_paired_tests(loopback, shades, phantoms, tmp_path, task):
    data, study = (shades, {}) if task == "classification" else (phantoms, {"document": VOLUMES})
    keys = ("holdout={validation: 0.1, test: 0.45}", "training.rounds=1")
    runs = [
        loopback(*keys, f"training.lr={lr}", data=data, run=run * 12, **study) for run, lr in (("a", 1e-4), ("b", 0.02))
    ]
    records = [run.run().record() for run in runs]
    scoring = Loopback(evaluation_study(records), data, tmp_path / "scoring")
    (models := scoring.server / "models").mkdir(parents=True)
    for record in records:
        (models / record.run).symlink_to(record.folder)
    summary = scoring.run().summary()
    assert [one["test"] for one in summary["models"]] == [record.summary()["test"] for record in records]
    assert not scoring.entries(Contribution)
    pooled = {test["statistic"] for test in summary["paired"] if test["pooled"]}
    assert pooled >= ({"auc", "continuous_nri", "idi"} if task == "classification" else {"dice", "hd95"})
    main = [one for one in summary["paired"] if (one["statistic"], one["output"]) == (records[0].metric, None)]
    assert main
    for test in (test for test in main if test["cohort"] in scoring.sites and task == "segmentation"):
        assert test["first"] == pytest.approx(records[0].test().sites[test["cohort"]].metrics["dice"], abs=1e-3)
    assert "SECRET" not in scoring.record().ledger.path.read_text() + render_report(scoring.record())


def test_a_model_is_not_tested_on_cases_that_it_trained_on(loopback, shades, tmp_path):
    record = loopback(run="a" * 12).run().record()
    scoring = Loopback(evaluation_study([record], ["seed=1"]), shades, tmp_path / "scoring")
    scoring.folder.joinpath(record.run).symlink_to(record.folder)
    with pytest.raises((InputError, RunError), match="trained on these test cases"):
        scoring.run()


def test_a_comparison_has_means_over_seeds_and_the_cost_to_a_target(loopback, tmp_path):
    runs = [
        loopback(f"compression.uplink.codec={codec}", f"seed={seed}", "training.lr=0.003").run()
        for codec in ("none", "qsgd")
        for seed in (0, 1)
    ]
    comparison = Comparison.read([run.server for run in runs], target=0.3)
    write_comparison(comparison, tmp_path / "out")
    found = json.loads(json.dumps(comparison.as_json()))
    plain, coded = found["arms"]
    first, second = (run.summary()["test"]["macro_f1"] for run in runs[2:])
    assert (found["axes"], coded["seeds"]) == (["compression.uplink.codec"], [0, 1])
    assert coded["test"]["macro_f1"] == pytest.approx(
        {"mean": (first + second) / 2, "sd": abs(first - second) / 2**0.5}
    )
    assert plain["to_target"]["up"]["mean"] > 3 * coded["to_target"]["up"]["mean"]
    assert "qsgd" in (tmp_path / "out" / "comparison.html").read_text()
    with pytest.raises(InputError, match="twice"):
        Comparison.read([runs[0].server] * 2)


@pytest.mark.parametrize("strategy", ["fedavg", "fedbuff"])
def test_a_run_stops_once_validation_has_stalled(loopback, strategy):
    record = loopback(f"strategy.name={strategy}", "training.rounds=30", "training.patience=2").run().record()
    curve = record.learning_curve()
    assert record.summary()["stopped_early"] and record.summary()["test"]
    # The last round's model is scored only after the stop, and may turn out the best.
    assert max(range(1, record.rounds), key=curve.get) + 2 == record.rounds - 1 < 15
