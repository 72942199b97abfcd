import numpy as np
import pytest
import yaml

from fedward.errors import RunError
from fedward.storage.files import load_arrays
from fedward.storage.ledger import Contribution, Spent, Transfer
from support.command import fedward, sets
from support.loopback import edit_update
from support.studies import write_study

pytestmark = pytest.mark.slow

SECURE = "privacy.secure_aggregation=true"
UNCOMPRESSED = "compression.uplink.codec=none"
PROJECTED = "compression.uplink.ratio=20"


def late_at(site, step, time=1):
    seen = []

    def tamper(sender, task, reply):
        # The fingerprint's sum comes before the rounds.
        if seen or task == "setup":
            seen.append((sender, task))
        return None if (sender, task) == (site, step) and seen.count((site, step)) == time else reply

    return tamper


@pytest.mark.parametrize("dropped", [None, "train"])
def test_secure_aggregation_changes_nothing_but_rounding(loopback, dropped):
    keys = ("training.rounds=1", "strategy.quorum=2", "strategy.max_weight=0.9", "model.norm=batch")
    plain, secure = (
        loopback(*keys, *more, tamper=late_at("c", dropped)).run() for more in ((), (SECURE, UNCOMPRESSED))
    )
    for name, tensor in plain.model().items():
        # A counter's mean may lie halfway between two numbers.
        np.testing.assert_allclose(secure.model()[name], tensor, atol=1 if "tracked" in name else 2e-5, err_msg=name)


@pytest.mark.parametrize("step", ["advertise", "share", "train", "confirm", "unmask"])
def test_a_round_goes_on_whenever_a_site_drops_and_takes_it_back(loopback, step):
    federation = loopback(SECURE, "strategy.quorum=2", "training.rounds=2", tamper=late_at("c", step)).run()
    rounds = [row.round for row in federation.entries(Contribution) if row.site == "c"]
    assert rounds == ([1, 2] if step in ("confirm", "unmask") else [2])


def test_the_linear_codec_learns_with_a_compressed_downlink(loopback):
    federation = loopback(SECURE, "compression.downlink.codec=adaptive", "training.rounds=10").run()
    assert federation.summary()["test"]["balanced_accuracy"] > 0.9
    updates = [row for row in federation.entries(Transfer) if row.task == "train"]
    assert all(row.up_uncompressed > 15 * row.up_payload for row in updates)
    assert {row.agreement for row in federation.entries(Contribution)} == {None}


def test_a_spoiled_sum_ends_the_run_before_it_touches_the_model(loopback):
    spoil = edit_update("b", lambda reply: reply._replace(payload=bytes(len(reply.payload))))
    with pytest.raises(RunError, match="check value is wrong"):
        loopback(SECURE, tamper=spoil).run()


def test_two_sites_are_too_few(loopback):
    with pytest.raises(RunError, match="needs 3 sites"):
        loopback(SECURE, "simulation={split: iid, sites: 2}").run()


@pytest.mark.process
def test_flares_simulator_runs_it_without_kits(shades, tmp_path):
    keys = sets(SECURE, "training.rounds=2", "compression.uplink.fraction=0.5", "seed=0")
    done = fedward("run", write_study(tmp_path), "--data", shades, "--out", tmp_path / "out", *keys)
    assert done.returncode == 0, done.stderr
    saved = yaml.safe_load((tmp_path / "out" / "study.yaml").read_text())
    assert (saved["compression"], saved["seed"]) == ({"uplink": {"fraction": 0.5}}, 0)


def test_a_ratio_too_high_for_a_small_model_is_missed_and_the_model_still_learns(loopback):
    keys = ("compression.uplink.ratio=1000", "compression.downlink={codec: adaptive, ratio: 1000}")
    federation = loopback(SECURE, *keys, "training.rounds=10").run()
    assert federation.summary()["test"]["balanced_accuracy"] > 0.9
    assert not [*federation.server.glob("directions-*")]


def test_a_ratio_holds_both_ways_with_the_protocol_counted(loopback):
    keys = ("compression.uplink.ratio=4", "compression.downlink={codec: adaptive, ratio: 4}", "training.rounds=3")
    rows = loopback(SECURE, *keys, envelope=750).run().entries(Transfer)
    assert {"advertise", "refine", "unmask"} <= {row.task for row in rows}
    for way in ("up", "down"):
        whole, moved = (sum(getattr(row, field) for row in rows) for field in (f"{way}_uncompressed", way))
        assert moved <= whole / 4


@pytest.mark.parametrize(
    ("step", "time", "sums"),
    [("train", 1, 2), ("unmask", 1, 1), ("share", 2, 1), ("refine", 1, 1), ("confirm", 2, 2), (None, 0, 2)],
)
def test_the_step_and_the_residuals_add_up_to_the_updates_wherever_a_site_drops(loopback, step, time, sums):
    keys = ("training.rounds=1", "strategy.quorum=2", "strategy.weights=uniform", "training.select=last")
    late = late_at("c", "train") if step == "train" else None
    plain = loopback(*keys, tamper=late).run()
    secure = loopback(*keys, SECURE, PROJECTED, tamper=late_at("c", step, time)).run()
    assert sum((row.site, row.task, row.round) == ("a", "unmask", 1) for row in secure.entries(Transfer)) == sums

    layout, sites = secure.handlers["a"]._participant.model.trainer.network.layout, "ab" if step == "train" else "abc"
    # A site that is in a sum but does not see it opened keeps the residual that it had before that sum.
    if step != "confirm":
        files = [next(secure.site_folder(site).glob("*/residual.safetensors")) for site in sites]
        owed = np.mean([load_arrays(file)[0]["residual"] for file in files], axis=0)
        ours, exact = (layout.gather(one.model()).parameters for one in (secure, plain))
        assert np.abs(owed).max() > 1e-4
        np.testing.assert_allclose(ours + owed, exact, atol=2e-6)


def test_a_run_that_lost_its_quorum_in_a_second_sum_resumes_with_the_site_that_the_first_lacked(loopback):
    keys = (SECURE, PROJECTED, "strategy.quorum=2", "training.rounds=2")
    first, second = late_at("c", "train"), late_at("b", "refine")
    broken = loopback(*keys, tamper=lambda site, task, reply: first(site, task, second(site, task, reply)))
    with pytest.raises(RunError, match="Site b was late in round 1"):
        broken.run()
    rows = loopback(*keys, folder=broken.folder).run().entries(Contribution)
    assert [f"{row.round}{row.site}" for row in rows] == ["1a", "1b", "2a", "2b", "2c"]


def test_a_ratio_follows_dp_sgd_within_the_budget(loopback):
    keys = (SECURE, "privacy.unit=sample", "privacy.epsilon=8", "training.rounds=2")
    projected = loopback(*keys, PROJECTED).run()
    assert {row.round for row in projected.entries(Transfer) if row.task == "refine"} == {1, 2}
    assert max(row.epsilon for row in projected.entries(Spent)) <= 8
