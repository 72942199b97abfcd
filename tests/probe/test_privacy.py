"""The private probe and shared noise, through the server's and the sites' real code."""

import math

import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution
from pytest import approx
from scipy.stats import kstest

from fedward.errors import InputError, RunError
from fedward.inference.description import describe_model
from fedward.privacy import shared_noise
from fedward.privacy.accounting import Steps, epsilon_of
from fedward.privacy.plan import name_of_stage, plan_statistics
from fedward.probe.private import STAGE_SHARES
from fedward.report.model_card import model_card
from fedward.report.run_page import render_report
from fedward.server import probing
from fedward.server.probe_tasks import ProbeTasks
from fedward.simulation.rescoring import evaluation_study
from fedward.site.budget import balances
from fedward.site.database import open_database
from fedward.site.gate import run_budget
from fedward.site.policy import Policy
from fedward.storage.ledger import Pretrained
from fedward.study.model_spec import ModelSpec
from fedward.wire.causes import Cause
from fedward.wire.messages import Confirm, Failed, InSubrun, SumFeatures, Train, decode_message, encode_message
from support.loopback import RUN
from support.models import server_model

OWN = "privacy={unit: patient, epsilon: 8}"
SHARED = "privacy={unit: patient, epsilon: 8, secure_aggregation: true, noise: shared}"
FIVE = "simulation={split: iid, sites: 5}"


def balance(federation, site):
    with open_database(federation.folder / site) as database:
        return balances(database, Policy(), [])["shades"]


@pytest.fixture
def noises(monkeypatch):
    """For each stage: the opened sum less the exact sums of the sites in it, and the deviation that was stated."""
    exact, found, own_sum, summed = [], {}, run_budget.bounded_sums, ProbeTasks.sum
    monkeypatch.setattr(run_budget, "bounded_sums", lambda *given: exact.append(own_sum(*given)) or exact[-1])

    def listen(tasks, stage, *query):
        exact.clear()
        opened = summed(tasks, stage, *query)
        # The loopback answers in order, and the sites that drop out are the last.
        found[stage] = opened.values - sum(sums[0] for sums, _ in exact[: len(opened.sites)]), opened.noise
        return opened

    monkeypatch.setattr(ProbeTasks, "sum", listen)
    return found


def in_doses(federation, noises):
    """All the noise, over the deviation that the study's ε needs."""
    needed = plan_statistics(federation.study, noised=federation.study.privacy.scores == "noised")
    assert len(noises) == len(STAGE_SHARES)
    assert np.concatenate([noise / stated for noise, stated in noises.values()]).std() == approx(1, abs=0.05)
    return np.concatenate([noise / needed[name_of_stage(stage)] for stage, (noise, _) in noises.items()])


def test_each_site_adds_a_whole_dose_and_is_charged_exactly_the_studys_epsilon(probe, noises):
    federation = probe(OWN, "privacy.epsilon=30", "privacy.scores=exact").run()
    assert in_doses(federation, noises).var() == approx(3, rel=0.1)
    summary = federation.summary()
    assert summary["test"]["auc"] > 0.9 and summary["probe"]["shapley"] is None
    for site, own in summary["sites"].items():
        assert own["epsilon"] == approx(30) == approx(balance(federation, site).epsilon, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "lost", "doses"),
    [((), False, 1), (("strategy.quorum=4", "privacy.colluding=1"), False, 5 / 3), (("strategy.quorum=4",), True, 1)],
)
def test_the_opened_sum_has_the_stated_variance_also_after_a_site_drops(probe, noises, keys, lost, doses):
    def tamper(site, task, reply):
        return None if lost and (site, task) == ("site-5", "sumfeatures") else reply

    federation = probe(SHARED, FIVE, "privacy.scores=exact", *keys, tamper=tamper).run()
    noise = in_doses(federation, noises)
    assert noise.var() == approx(doses, rel=0.1) and kstest(noise / noise.std(), "norm").pvalue > 1e-6
    spent, stated = balance(federation, "site-1"), federation.summary()["probe"]["own_epsilon"]
    assert spent.epsilon == approx(8, abs=1e-3) and spent.own_epsilon == approx(stated) and stated > 15
    assert "trusts all" in render_report(federation.record())


@pytest.mark.parametrize("affordable", [False, True])
def test_the_report_says_whether_the_probabilities_were_calibrated(probe, monkeypatch, affordable):
    if affordable:
        monkeypatch.setattr("fedward.probe.private._USEFUL_CALIBRATION", math.inf)
    federation = probe(OWN, "privacy.epsilon=3").run()
    report, card = render_report(federation.record()), model_card(federation.record())
    assert federation.summary()["probe"]["calibrated"] == ("calibrated by noised sums" in report) == affordable
    assert ("are not calibrated" in card) == ("are not calibrated" in report) != affordable
    assert balance(federation, "a").epsilon == approx(3, abs=1e-3)


def test_balanced_classes_shift_only_the_intercepts_and_spend_no_more(probe, monkeypatch):
    fits, fit = [], probing.fit_privately
    monkeypatch.setattr(probing, "fit_privately", lambda *given: fits.append(fit(*given)) or fits[-1])
    federation = probe(OWN, "training.class_weights=balanced").run()
    [(head, prior, _)], model = fits, federation.model()
    for name, tensor in head._replace(bias=head.bias - prior).tensors().items():
        assert next(own for key, own in model.items() if key.endswith(name)) == approx(tensor, abs=1e-5)
    assert balance(federation, "a").epsilon == approx(8, abs=1e-3)


def test_a_site_takes_part_in_shared_noise_only_if_its_policy_says_so(probe):
    with pytest.raises(RunError, match=r"Site c failed.*does not allow privacy\.noise: shared"):
        probe(SHARED).write_policy("allow_shared_noise: false", "c").run()


def test_no_site_helps_to_open_a_sum_with_too_few_shares(probe):
    federation, answers = probe(SHARED, FIVE), []
    send = federation.send

    def without_one(site, name, message):
        if isinstance(task := decode_message(message), Confirm):
            message = encode_message(task._replace(survivors=task.survivors[:4]))
        send(site, name, message)

    federation.send = without_one
    federation.tamper = lambda site, task, reply: answers.append((task, decode_message(reply))) or reply
    with pytest.raises(RunError):
        federation.run()
    assert answers[-1] == ("confirm", Failed(Cause.SECURE_SUM))
    assert "fewer than the 5 shares" in (federation.folder / "site-1" / "errors.log").read_text()


def test_more_accomplices_than_secure_aggregation_withstands_are_refused(probe):
    assert shared_noise.margin_of(probe(SHARED, "privacy.colluding=2").study, 5) == (5, 3)
    with pytest.raises(InputError, match="holds against 0"):
        shared_noise.margin_of(probe(SHARED, "privacy.colluding=1", "strategy.quorum=3").study, 5)


def test_the_discrete_noise_spends_no_more_than_is_accounted(monkeypatch):
    monkeypatch.setattr(shared_noise, "grid_step", lambda size: 1e-3)
    deviation = shared_noise.share_deviation(2.0, 1, 1)
    exact = privacy_loss_distribution.from_discrete_gaussian_mechanism(
        deviation, 1001, value_discretization_interval=1e-5
    )
    assert exact.get_epsilon_for_delta(1e-5) == approx(epsilon_of([Steps(2.0, 1, 1)], 1e-5), rel=1e-4)


@pytest.mark.parametrize("size", [3, 10**4, 10**6])
def test_rounding_to_the_grid_is_within_the_sensitivity(size):
    step = shared_noise.grid_step(size)
    before = np.full(size, 0.499 * step)
    moved = shared_noise.on_grid(before + (math.floor(size**-0.5 / step) + 0.002) * step) - shared_noise.on_grid(before)
    assert np.linalg.norm(moved) <= shared_noise.share_deviation(1.0, 1, size)


def test_a_stage_is_released_once_and_nothing_exact_leaves(probe):
    federation = probe(OWN).run()
    spent = balance(federation, "a").epsilon

    def ask(task):
        federation.send("a", "", encode_message(task))
        return decode_message(federation.receive(0).message)

    weights = bytes.fromhex(federation.entries(Pretrained)[0].sha256)
    exact = SumFeatures(RUN, ModelSpec(tuple("RGB"), ("dark", "light", "middle")), weights)
    assert ask(counts := exact._replace(kind="counts")).totals == ask(counts).totals != ()
    assert ask(counts._replace(stage=1)) == Failed(Cause.STUDY_SPENT)
    assert ask(exact) == Failed(Cause.UNPROTECTED)
    assert ask(Train(RUN, (0, b"", None, ()), 0, 0, 1, 1, 0, 1.0)) == Failed(Cause.UNPROTECTED)
    assert balance(federation, "a").epsilon == spent


@pytest.mark.slow
@pytest.mark.parametrize("privacy", [OWN, SHARED])
def test_a_run_that_breaks_off_resumes_and_pays_nothing_twice(probe, privacy):
    sums = iter(range(99))
    broken = probe(
        privacy, tamper=lambda site, task, reply: None if task == "sumfeatures" and next(sums) == 20 else reply
    )
    with pytest.raises(RunError, match="was late"):
        broken.run()
    resumed = probe(privacy, folder=broken.folder).run()
    assert resumed.summary()["status"] == "finished" and balance(resumed, "c").epsilon == approx(8, abs=1e-3)


@pytest.mark.slow
def test_a_shared_noise_run_resumes_without_a_site_that_has_gone_and_can_be_scored_again(probe):
    confirmations = iter(range(99))

    def lose_one(site, task, reply):
        return None if (site, task) == ("site-5", "sumfeatures") else reply

    def crash(site, task, reply):
        if task == "confirm" and next(confirmations) == 13:
            raise KeyboardInterrupt
        return lose_one(site, task, reply)

    with pytest.raises(KeyboardInterrupt):
        (broken := probe(SHARED, FIVE, "strategy.quorum=4", tamper=crash)).run()
    resumed = probe(SHARED, FIVE, "strategy.quorum=4", folder=broken.folder)
    resumed.tamper = lambda site, task, reply: None if site == "site-5" else reply
    assert resumed.run().summary()["status"] == "finished" and balance(resumed, "site-1").epsilon == approx(8, abs=1e-3)
    assert evaluation_study([resumed.record()]).privacy.epsilon == 8
    assert "trusts all" in " ".join(describe_model(server_model(resumed))["privacy"]["guarantees"])
    assert "no formal guarantee" in model_card(resumed.record())


@pytest.mark.parametrize("trains", [False, True])
def test_no_sum_opens_in_which_one_site_was_given_another_fold(loopback, probe, trains):
    secure = "privacy.secure_aggregation=true", "compression.uplink.codec=linear", "holdout.folds=2"
    federation = loopback(*secure, "training.rounds=1") if trains else probe(*secure)
    send, answers = federation.send, []

    def swap_folds(site, name, message):
        if site == "a" and isinstance(task := decode_message(message), InSubrun):
            message = encode_message(task._replace(name="fold-2"))
        send(site, name, message)

    federation.send = swap_folds
    federation.tamper = lambda site, task, reply: answers.append(task) or reply
    with pytest.raises(RunError, match="In fold-1: Site a signed other terms"):
        federation.run()
    assert answers[-1] == "confirm"


@pytest.mark.slow
def test_noised_validation_scores_the_probe_before_fine_tuning(probe):
    tuned = "strategy.name=fedavg", "model.name=dinov2_small", "model.lora=2", "training={rounds: 1}"
    record = probe(OWN, "privacy.epsilon=50", "privacy.scores=noised", *tuned).run().record()
    assert 0 in record.learning_curve() and "Training began from a probe" in model_card(record)


def test_a_lifetimes_budget_covers_the_probe_and_noised_scores(probe, tmp_path):
    policy = "require_unit: patient\nmax_lifetime_epsilon: 9"
    first = probe(OWN, folder=tmp_path / "sites").write_policy(policy).run()
    assert all(site["noised"] and site["epsilon"] == approx(8) for site in first.summary()["sites"].values())
    with pytest.raises(RunError, match="budget for this dataset is spent"):
        probe(OWN, folder=tmp_path / "sites", run="ba9876543210").run()


@pytest.mark.slow
def test_private_fine_tuning_shares_one_epsilon_with_its_probe(probe):
    keys = ("strategy.name=fedavg", "model.name=dinov2_small", "model.lora=2", "training.rounds=1")
    assert 7.9 < balance(probe(OWN, *keys).run(), "a").epsilon <= 8
