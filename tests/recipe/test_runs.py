"""Studies that plan themselves, from their first task to their model."""

import json

import numpy as np
import pytest
import yaml

from fedward.errors import RunError
from fedward.inference.trained import load_model
from fedward.report.run_page import plan_of, render_report
from fedward.server import secure_sum
from fedward.site import participant
from fedward.storage.ledger import ComponentsChosen, Planned, Spent, Transfer
from fedward.wire.messages import Answered, decode_message
from support.command import fedward
from support.loopback import tap
from support.organs import AUTO, BRIEF, write_necks
from support.studies import write_study

pytestmark = pytest.mark.slow

ADAPTIVE = ("compression.uplink.codec=adaptive", "compression.downlink.codec=adaptive")
SECURE, IN_THE_CLEAR = "privacy.secure_aggregation=true", "privacy.secure_aggregation=false"


class Crash(BaseException):
    pass


def test_it_learns_ct_tells_two_like_glands_apart_and_leaves_undrawn_bones_out(loopback, necks):
    keys = ("training={rounds: 4, local_steps: 20}", "model.channels=[8, 16, 16]", "simulation.split=pooled")
    record = loopback(*keys, "holdout.test=0.3", data=necks, document=AUTO).run().record()
    study, regions = record.study, record.summary()["regions"]
    assert (study.image.spacing, len(study.windows), study.augment.flip) == ([3.1, 3.1, 2], 2, [])
    assert "bone" in study.regions_may_be_missing and regions["bone"]["scored"] < regions["gland_a"]["scored"]
    assert min(region["dice"] for region in regions.values()) > 0.8
    assert "taken for undrawn" in render_report(record)


def test_pictures_need_no_dimensions_also_at_a_site_that_only_evaluates(loopback, spots, backbone, monkeypatch):
    monkeypatch.setattr("fedward.study.exploring.DINOV2_SMALL", str(backbone))
    keys = ("training={rounds: 3, local_steps: 10}", "model.channels=[8, 8, 8]", "evaluation.sites=site-3")
    federation = loopback(*keys, IN_THE_CLEAR, "readiness=first", "holdout.test=0.3", data=spots, document=AUTO).run()
    study = load_model(federation.server / "model.safetensors").study
    assert (study.shape, study.image.colour, study.prediction.mirror) == ((16, 32), "grey", ["x"])
    assert federation.summary()["external"]["dice"] > 0.8
    assert list(federation.summary()["exploration"]["distances"]) == ["site-1", "site-2"]


@pytest.mark.parametrize("keys", [ADAPTIVE, (SECURE, ADAPTIVE[1])], ids=["adaptive", "secure"])
def test_running_the_plan_gives_the_same_model(loopback, necks, keys):
    planned = loopback(*BRIEF, *keys, data=necks, document=AUTO).run()
    again = loopback(data=necks, document=yaml.safe_load(plan_of(planned.record()))).run()
    assert not again.entries(Planned)[0].reasons and again.digests() == planned.digests()


def test_three_sites_send_no_single_update_unless_the_study_says_so(loopback, necks):
    record = loopback(*BRIEF, data=necks, document=AUTO).run().record()
    assert {row.round for row in record.entries(Transfer) if row.task == "unmask"} == {1, 2}
    assert "What remains for each site is its weight" in render_report(record)


def test_a_secure_sum_hides_each_fingerprint_and_gives_the_same_plan(loopback, necks):
    heard = []
    secure = loopback(*BRIEF, SECURE, data=necks, document=AUTO, tamper=tap(heard)).run()
    totals = [total for _, reply in heard if isinstance(reply, Answered) for total in reply.totals]
    hidden = [np.frombuffer(total.values, np.int64) for total in totals if isinstance(total.values, bytes)]
    assert len(hidden) == 3 and all(np.abs(one).min() > 10**6 for one in hidden)
    plain = loopback(*BRIEF, data=necks, document=AUTO).run()
    assert (
        len({decode_message(bytes.fromhex(one.entries(Planned)[0].task)).fingerprint for one in (secure, plain)}) == 1
    )


def test_a_server_cannot_sum_the_fingerprints_again_without_one_site(loopback, necks, monkeypatch):
    def reveal_and_crash(self, terms, reveal=secure_sum.SecureSum.reveal):
        reveal(self, terms)
        raise Crash

    monkeypatch.setattr(secure_sum.SecureSum, "reveal", reveal_and_crash)
    federation = loopback(*BRIEF, SECURE, "simulation.sites=4", data=necks, document=AUTO)
    with pytest.raises(Crash):
        federation.run()
    federation.sites.pop()
    with pytest.raises(RunError, match="secure aggregation"):
        federation.run()


@pytest.mark.parametrize("at", ["plan", "train", "evaluate"])
def test_a_resumed_run_keeps_its_plan_and_reaches_the_same_model(loopback, spots, at):
    def crash(site, task, reply):
        if task == at:
            raise Crash
        return reply

    with pytest.raises(Crash):
        (broken := loopback(*BRIEF, IN_THE_CLEAR, data=spots, document=AUTO, tamper=crash)).run()
    resumed = loopback(*BRIEF, IN_THE_CLEAR, data=spots, document=AUTO, folder=broken.folder, restart=True).run()
    assert len(resumed.entries(Planned)) == 1
    assert resumed.digests() == loopback(*BRIEF, IN_THE_CLEAR, data=spots, document=AUTO).run().digests()


@pytest.mark.parametrize("thick", [False, True], ids=["3D", "slices"])
@pytest.mark.parametrize("strategy", ["fedbuff", "fsf3a", "scaffold"])
def test_it_composes_with_strategies(loopback, tmp_path, strategy, thick):
    data = write_necks(tmp_path / "data", 14, (3, 3, 6 if thick else 3))
    keys = ("training={rounds: 6, local_steps: 12, precision: float32}", "model.channels=[8, 16, 16]")
    federation = loopback(*keys, "simulation.sites=2", f"strategy.name={strategy}", data=data, document=AUTO).run()
    assert (1 in federation.record().study.shape) == thick and federation.summary()["test"]["dice"] > 0.5


@pytest.mark.parametrize("keys", [(), (SECURE, "privacy.scores=noised")], ids=["alone", "secure and noised"])
def test_under_privacy_the_fingerprint_and_the_steps_share_the_studys_epsilon(loopback, necks, keys):
    keys = ("privacy={unit: sample, epsilon: 8}", "image={size: 16, spacing: [3, 3, 3]}", *keys)
    federation = loopback(*BRIEF, *keys, data=necks, document=AUTO).run()
    spent = [row.epsilon for row in federation.entries(Spent) if row.site == "site-1"]
    # Table 1 comes first, and then the fingerprint.
    assert 0 < spent[0] < 1 < spent[1] < 3 and spent[-1] == pytest.approx(8, abs=0.1)
    assert federation.record().study.model.norm == "instance"


def test_the_largest_component_is_kept_only_where_validation_rises(loopback, necks, monkeypatch):
    def blobs(module, image, *_):
        """One gland with a false speck. The bone is nowhere."""
        logits = np.full((3, *image.shape[1:]), -1.0, np.float32)
        logits[0, 2:7, 4:9, 4:9] = logits[0, 15, 15, 0] = 1
        # The other gland is right only in its smaller part.
        logits[1, 10:13, 5:8, 5:8] = logits[1, :, 14:, :] = 1
        return logits

    for module in ("masks", "windows"):
        monkeypatch.setattr(f"fedward.training.{module}.window_logits", blobs)
    federation = loopback(*BRIEF, "simulation.split=pooled", "holdout.validation=0.2", data=necks, document=AUTO).run()
    assert (
        list(federation.entries(ComponentsChosen)[0].gains) == federation.summary()["largest_component"] == ["gland_a"]
    )
    for folder in (federation.server, federation.site_folder("pooled")):
        assert load_model(folder / "model.safetensors").study.prediction.largest_component == ["gland_a"]


def test_a_site_with_a_gpu_that_it_cannot_use_says_so(loopback, monkeypatch):
    monkeypatch.setattr(participant, "has_unusable_gpu", lambda: True)
    warnings = loopback("training.rounds=1").run().summary()["warnings"]
    assert any(line.startswith("Training at a, b, c runs on the CPU") for line in warnings)


@pytest.mark.process
def test_the_command_shows_the_plan_that_a_run_then_writes(necks, tmp_path):
    arguments = (write_study(tmp_path, AUTO), "--data", necks, "--set", "training.minutes=0.1")
    shown, done = fedward("plan", *arguments), fedward("run", *arguments, "--out", tmp_path / "out")
    assert (shown.returncode, done.returncode) == (0, 0), shown.stderr + done.stderr
    assert (tmp_path / "out/plan.yaml").read_text() in shown.stdout and "Plan: dynunet on 16×16×12" in done.stderr
    assert "recipe: auto" in (tmp_path / "out/study.yaml").read_text()
    assert json.loads((tmp_path / "out/summary.json").read_text())["plan"]["minutes"] <= 0.1
    assert "SECRET" not in (tmp_path / "out/ledger.jsonl").read_text()
