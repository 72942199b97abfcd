"""A site with too few patients to train is left out and named. Data is synthetic."""

import itertools

import pytest

from fedward.data.checks.check import check_dataset
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.errors import InputError, RunError
from fedward.evaluation.record import RunRecord
from fedward.simulation.preparation import prepare_simulation
from fedward.storage.ledger import Spent, Trouble
from fedward.supervisor.approvals import can_run_without, note_answers, note_small_sites
from fedward.supervisor.state import Supervision
from fedward.wire.causes import Cause
from fedward.wire.messages import Failed
from support.backbones import probing
from support.loopback import edit_update
from support.site import RealSite
from support.studies import PICTURES, VOLUMES, study_of, write_shades

ALONE = ("holdout.method=independent", "training.rounds=1")
PRIVATE = ("privacy.unit=patient", "privacy.epsilon=4")
SHARED = (*PRIVATE, "privacy.secure_aggregation=true", "privacy.noise=shared")
WHY = str(Cause.TOO_FEW_PATIENTS)


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return write_shades(tmp_path_factory.mktemp("data") / "four", (("a", 12), ("b", 12), ("c", 12), ("tiny", 1)))


def seed_that_holds_out(tmp_path, data, document=PICTURES):
    """Returns the key for the first seed at which the only patient of `tiny` is held out."""
    study = study_of(tmp_path, *ALONE, document=document)
    cases = [case for case in check_dataset(Source(path=data), study).dataset.cases if case.site == "tiny"]
    return next(f"seed={n}" for n in itertools.count() if assign_parts(cases, study.holdout, n)[0].part != "train")


def assert_left_out(federation, others):
    summary = federation.summary()
    assert (summary["status"], list(summary["sites"]), summary["left_out"]) == ("finished", others, {"tiny": WHY})
    assert f"tiny was left out of training and of all scores: {WHY}." in summary["warnings"]
    assert [(row.site, row.outcome) for row in federation.entries(Trouble)][:1] == [("tiny", "left out")]
    assert "tiny" not in {row.site for row in federation.entries(Spent)}


def supervised(federation):
    """What a supervisor makes of the ledger before it starts another job."""
    state = Supervision(run="0" * 12, study=federation.study, sites=["a", "b", "c", "tiny"])
    note_small_sites(state, RunRecord(federation.server))
    return state


@pytest.mark.parametrize(
    "keys",
    [
        (),
        PRIVATE,
        ("privacy.unit=site", "privacy.epsilon=4"),
        ("privacy.unit=sample", "privacy.epsilon=4", "strategy.name=fedbuff"),
        ("privacy.secure_aggregation=true", "strategy.quorum=3"),
        (*PRIVATE, "holdout.folds=2"),
    ],
)
def test_the_run_goes_on_without_the_site(loopback, tmp_path, four, keys):
    assert_left_out(loopback(*ALONE, seed_that_holds_out(tmp_path, four), *keys, data=four).run(), ["a", "b", "c"])


def test_the_other_sites_share_the_whole_noise(loopback, tmp_path, four, backbone):
    keys, document = (seed_that_holds_out(tmp_path, four), *SHARED), probing(PICTURES, backbone)
    assert_left_out(loopback(*keys, data=four, document=document).run(), ["a", "b", "c"])


def test_a_segmentation_goes_on_too(loopback, tmp_path, phantoms):
    seed = seed_that_holds_out(tmp_path, phantoms, VOLUMES)
    assert_left_out(loopback(*ALONE, seed, data=phantoms, document=VOLUMES).run(), ["a", "b"])


def test_a_resumed_run_names_the_site_once(loopback, tmp_path, four):
    keys = *ALONE, seed_that_holds_out(tmp_path, four), "training.rounds=2"
    broken = loopback(*keys, data=four, tamper=edit_update("a", lambda reply: Failed(Cause.ERROR), (2,)))
    with pytest.raises(RunError):
        broken.run()
    note_answers(state := supervised(broken), {"tiny": Cause.OUTSIDE_HOURS})
    assert state.expected == ["a", "b", "c"] and can_run_without(state, state.objections)
    resumed = loopback(*keys, data=four, folder=broken.folder).run()
    assert_left_out(resumed, ["a", "b", "c"])
    assert [row.site for row in resumed.entries(Trouble)].count("tiny") == 1


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (("strategy.quorum=4",), "strategy.quorum needs 4 sites"),
        (("privacy.secure_aggregation=true", "evaluation.sites=[c]"), "privacy.secure_aggregation needs 3 sites"),
        (("evaluation.sites=[a, b, c]",), "Add patients, or hold out fewer"),
    ],
)
def test_with_too_few_sites_the_run_stops_before_any_spends(loopback, tmp_path, four, keys, told):
    federation = loopback(*ALONE, seed_that_holds_out(tmp_path, four), *PRIVATE, *keys, data=four)
    message = f"Too few sites remain.*tiny was left out: {WHY}.*{told}"
    with pytest.raises(RunError, match=message):
        federation.run()
    assert not federation.entries(Spent) and "tiny" in supervised(federation).expected
    with pytest.raises(InputError, match=message):
        prepare_simulation(federation.study, Source(path=four), tmp_path / "out")


def test_a_real_site_says_so_before_it_spends(tmp_path, monkeypatch):
    data = write_shades(tmp_path / "one", (("tiny", 1),))
    seed = int(seed_that_holds_out(tmp_path, data).removeprefix("seed="))
    monkeypatch.setattr("fedward.site.local_dataset.holdout_secret", lambda home: seed)
    site = RealSite(tmp_path / "site", data)
    job = site.job(study_of(tmp_path, *PRIVATE, "classes=[dark, light]"))
    assert job.describe().cause == Cause.TOO_FEW_PATIENTS and not site.releases()
