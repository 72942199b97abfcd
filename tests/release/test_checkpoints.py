"""Runs that the release left in the middle of a round, and a site's policy and `books.sqlite` at that moment."""

import json
import re
import shutil

import pytest

from fedward.errors import RunError
from fedward.study import load_study
from release.stored import assert_same_model, command, json_of, unpack
from support.command import fedward
from support.loopback import Loopback

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plugin")]


@pytest.fixture
def interrupted(tmp_path):
    return unpack("interrupted", tmp_path / "interrupted")


@pytest.fixture
def private(interrupted, monkeypatch):
    """Site a requires approval, and has paid for three of the run's four updates."""
    monkeypatch.setenv("FEDWARD_HOME", str(interrupted / "private" / "a"))
    return interrupted / "private"


def federation_in(folder, synthetic, *keys, **options):
    study = load_study(folder / "study.yaml", keys)
    return Loopback(study, synthetic / study.dataset, folder, **options)


def rows_in(run, kind):
    rows = map(json.loads, (run / "ledger.jsonl").read_text().splitlines())
    return [
        {key: row[key] for key in row if key not in ("time", "hash", "number")} for row in rows if row["kind"] == kind
    ]


@pytest.mark.parametrize("name", ["adam", "scaffold", "fedce", "fedcmc", "fedbuff", "secure", "fsf3a"])
def test_a_run_resumes_to_the_model_that_the_release_reached(interrupted, name, synthetic, pinned):
    federation = federation_in(interrupted / name, synthetic).run()
    assert_same_model(interrupted / name / "resumed.safetensors", federation.server / "model.safetensors")
    assert [row["round"] for row in rows_in(federation.server, "committed")] == [1, 2, 3, 4]
    assert rows_in(federation.server, "resumed")[0]["round"] > 0
    pinned(rows_in(federation.server, "contribution"), tolerance=1e-2)


@pytest.mark.process
def test_the_command_resumes_a_run_in_flares_simulator_and_reports_it(interrupted, synthetic, tmp_path):
    folder = interrupted / "scaffold"
    out = shutil.copytree(folder / "server", tmp_path / "out")
    for site in "abc":
        shutil.copytree(folder / site, out / "sites" / site)
    done = fedward("run", folder / "study.yaml", "--data", synthetic / "shades", "--out", out, "--resume")
    assert done.returncode == 0, done.stderr
    assert_same_model(folder / "resumed.safetensors", out / "model.safetensors")
    assert json_of("ledger", "verify", out)["ledger_head"] in (out / "report.html").read_text()


@pytest.mark.parametrize("view", ["budget", "studies", "sent"])
def test_a_site_shows_what_the_release_recorded(private, view, pinned):
    pinned(json_of("site", view))


def test_a_site_lists_each_message_that_it_sent(private, pinned):
    pinned([json.loads(line) for line in command("site", "sent", "0123456789ab").splitlines()])


def test_an_approved_study_has_the_hash_that_it_was_approved_by(private):
    (approved,) = [one["hash"] for one in json_of("site", "studies")["studies"] if one["decision"] == "approved"]
    assert json_of("site", "studies", approved[:12])["hash"] == approved
    assert re.findall("[0-9a-f]{64}", command("validate", private / "study.yaml")) == [approved]


def test_a_private_run_resumes_under_its_approval_and_pays_once_for_each_update(private, synthetic, pinned):
    before = json_of("site", "budget")["datasets"]["shades"]
    federation = federation_in(private, synthetic).run()
    after = json_of("site", "budget")["datasets"]["shades"]
    assert (before["runs"][0]["updates"], after["runs"][0]["updates"]) == (3, 4)
    assert before["epsilon"] < after["epsilon"] == pytest.approx(4, abs=0.05)
    pinned([after, rows_in(federation.server, "spent")], tolerance=1e-4)
    # Two such runs would pass the policy's lifetime ε of 5.
    with pytest.raises(RunError, match="budget"):
        federation_in(private, synthetic, run="f" * 12).run()


@pytest.mark.parametrize(("key", "cause"), [("seed=1", "approval"), ("name=unwanted", "rejected")])
def test_the_stored_decisions_bar_other_studies(private, synthetic, key, cause):
    with pytest.raises(RunError, match=cause):
        federation_in(private, synthetic, key, run="f" * 12).run()
