"""The page of what left, held against the messages that the server really got. All data is synthetic."""

import importlib
import pkgutil
import re
from dataclasses import replace
from typing import get_args

import pytest

import fedward
from fedward.errors import InputError, RunError
from fedward.metrics.summands import Summand
from fedward.privacy.accounting import Steps, calibrate
from fedward.site import sent_words
from fedward.site.approvals import requests
from fedward.site.asking import objection_to
from fedward.site.budget import Release, balances, lifetime_epsilon, outlook_for
from fedward.site.database import open_database
from fedward.site.policy import Policy
from fedward.site.review import review
from fedward.site.sent_report import sent_report, sent_runs
from fedward.study.privacy import Privacy
from fedward.wire.messages import Refined, Reply, Trained, decode_message
from support.command import invoke
from support.loopback import RUN
from support.site import RealSite
from support.studies import study_of

UPDATE, SCORES = sent_words.FIELDS["Trained.payload"].what, sent_words.SUMS["ScoreSums"]
LOSS, COUNTS = sent_words.FIELDS["Trained.loss"].what, sent_words.SUMS["CaseCount"]


def subclasses(kind):
    return {one for own in kind.__subclasses__() for one in (own, *subclasses(own))}


def test_every_field_and_every_sum_that_can_leave_has_plain_words():
    """If this fails, add a line to `fedward/site/sent_words.py`."""
    for module in pkgutil.walk_packages(fedward.__path__, "fedward."):
        if "Summand" in (text := module.module_finder.find_spec(module.name).loader.get_source(module.name)) or (
            "Sums)" in text or "Count)" in text
        ):
            importlib.import_module(module.name)
    summands = {one.__name__ for one in subclasses(Summand) if one.__module__.startswith("fedward.")}
    assert summands == set(sent_words.SUMS)
    assert {f"{kind.__name__}.{field}" for kind in get_args(Reply) for field in kind._fields} == set(sent_words.FIELDS)


@pytest.mark.parametrize(("table", "name"), [(sent_words.SUMS, "CaseCount"), (sent_words.FIELDS, "Trained.loss")])
def test_what_has_no_words_does_not_leave(loopback, monkeypatch, table, name):
    monkeypatch.delitem(table, name)
    with pytest.raises(RunError):
        (federation := loopback("training.rounds=1")).run()
    assert f"no words for {name}" in "".join(log.read_text() for log in federation.folder.rglob("errors.log"))


def run_and_report(loopback, *overrides):
    heard = []
    federation = loopback(*overrides, tamper=lambda site, task, reply: heard.append((site, reply)) or reply).run()
    with open_database(federation.folder / "a") as database:
        report, (listed,) = sent_report(database, RUN), sent_runs(database)
    messages = [reply for site, reply in heard if site == "a"]
    assert (
        (report.messages, report.bytes) == (listed.messages, listed.bytes) == (len(messages), sum(map(len, messages)))
    )
    lines = {(line.item.what, line.protection): line for line in report.of_patients}
    updates = sum(isinstance(decode_message(message), Trained | Refined) for message in messages)
    assert sum(line.messages for (what, _), line in lines.items() if what == UPDATE) == updates > 0
    return federation, report, lines


def test_an_unprotected_run_is_said_to_be_so_with_its_baseline(loopback, tmp_path, monkeypatch):
    federation, report, lines = run_and_report(loopback, "training.rounds=1", "evaluation.baselines=local")
    assert {protection for _, protection in lines} == {"None"} and report.epsilon is None and report.subruns
    assert (sent_words.FIELDS["Answered.own_model"].what, "None") in lines
    assert f"training: {federation.summary()['sites']['a']['cases']}" in lines[COUNTS, "None"].details

    monkeypatch.setenv("FEDWARD_HOME", str(federation.folder / "a"))
    invoke("site", "sent", RUN, "--report", tmp_path / "left.html")
    page = (tmp_path / "left.html").read_text()
    assert UPDATE in page and "dark; light; middle" in page and "SECRET" not in page and "differential" not in page
    for words, told in (
        ([RUN, "--report", "left.pdf"], "end its name in .html"),
        (["%", "--report", "a.html"], "nothing"),
    ):
        with pytest.raises(InputError, match=told):
            invoke("site", "sent", *words)
    hostile = replace(report, study=report.study.model_copy(update={"description": "<script>"}))
    assert "<script>" not in hostile.as_page()


def test_masking_is_claimed_only_for_what_was_masked(loopback):
    """With a ratio, each round's update leaves in two sums."""
    keys = "training.rounds=1", "privacy.secure_aggregation=true", "compression.uplink.ratio=20"
    _, _, lines = run_and_report(loopback, *keys)
    assert lines[UPDATE, "Masking"].messages == 2 and (UPDATE, "None") not in lines
    assert {(UPDATE, "Masking"), (SCORES, "None"), (LOSS, "None"), (COUNTS, "None")} <= set(lines)


@pytest.mark.parametrize(("scores", "protection"), [("noised", "Noise"), ("exact", "None")])
def test_noise_is_claimed_only_where_it_was_added_and_the_budget_goes_as_foreseen(loopback, scores, protection):
    keys = "training.rounds=1", "training.select=last", f"privacy={{unit: patient, epsilon: 4, scores: {scores}}}"
    federation, report, lines = run_and_report(loopback, *keys)
    assert {(UPDATE, "Noise"), (SCORES, protection)} <= set(lines) and LOSS not in dict(list(lines))
    assert report.epsilon == pytest.approx(federation.summary()["sites"]["a"]["epsilon"], abs=1e-3)
    home = federation.folder / "a"
    foreseen = review(home, federation.study, None)
    assert any("scores" in line for line in foreseen.protected) == (scores == "noised")
    loopback(*keys, folder=federation.folder, run="b" * 12).run()
    with open_database(home) as database:
        spent = balances(database, Policy.read(home), ())["shades"].epsilon
    assert spent <= foreseen.outlook.after < 1.1 * spent
    # The same images under a new name have the same budget, which the site learns only when a run begins.
    renamed = review(home, federation.study.model_copy(update={"dataset": "renamed"}), None)
    (worst,) = re.findall(r"compared with those of shades\..* reach about (\S+)\.$", "\n".join(renamed.budget), re.M)
    assert renamed.outlook.after < spent < float(worst) and "compared" not in str(foreseen.budget)


@pytest.mark.parametrize(("rate", "steps"), [(1, 30), (0.5, 2), (0.05, 400)])
def test_the_forecast_is_never_below_what_the_run_then_spends(rate, steps):
    privacy, policy = Privacy(unit="patient", epsilon=4), Policy()
    run = Steps(calibrate(4, privacy.delta, rate, steps), rate, steps)
    for earlier in (run, Steps(30, 1, 1), Steps(0.8, 1, 1)):
        releases = [Release(RUN, "patient", earlier, "", "update")]
        assert lifetime_epsilon(releases, policy, run) <= outlook_for(releases, policy, privacy).after * (1 + 1e-9)


def review_at_north(tmp_path, shades, policy, *keys):
    tmp_path.mkdir(exist_ok=True)
    home, study = RealSite(tmp_path / "north", shades, policy).home, study_of(tmp_path, *keys)
    objection_to(home, study, RUN, site="north")
    with open_database(home) as database:
        (request,) = requests(database)
    return review(home, study, request)


@pytest.mark.parametrize(
    ("exact", "keys", "noise", "masking"),
    [
        (True, [], "training", "stated"),
        (False, [], "all", "stated"),
        (True, ["evaluation.sites=[north]"], "none", "none"),
        (False, ["evaluation.sites=[north]"], "all", "none"),
    ],
)
def test_a_request_claims_only_the_protection_that_this_site_would_get(tmp_path, shades, exact, keys, noise, masking):
    privacy = "privacy={unit: patient, epsilon: 4, scores: exact, secure_aggregation: true}"
    found = review_at_north(tmp_path, shades, f"allow_exact_scores: {exact}", "training.select=last", privacy, *keys)
    assert (found.noise, found.masking) == (noise, masking)
    assert ("Counts of training" in str(found.unprotected)) == exact
    assert ("No noise is added" in str(found.protection)) == (not found.protected) == (noise == "none")


def test_the_forecast_is_rounded_against_the_study_and_warns_of_a_greater_delta(tmp_path, shades):
    limited = "require_unit: patient\nmax_lifetime_epsilon: 8", "privacy={unit: patient, epsilon: 3.141}"
    assert "about 3.15, and leave about 4.85." in str(review_at_north(tmp_path / "a", shades, *limited).budget)
    loose = review_at_north(tmp_path / "b", shades, "", "privacy={unit: patient, epsilon: 3, delta: 0.0001}")
    assert "it can end higher" in str(loose.budget)


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (["model=null", "image=null", "training=null"], "trains a model for classification"),
        (["model=null", "image=null", "training=null"], "feature statistics and any updates"),
        (["readiness=only"], "only describes"),
        (["evaluation.runs=[aaaaaaaaaaaa]"], "scores 1 finished model"),
        (["evaluation.sites=[north]"], "this one only scores it"),
        (["predictors=all", "model=null", "training=null", "image=none"], "all that the policy allows"),
    ],
)
def test_a_request_says_what_its_kind_of_study_does_here(tmp_path, shades, keys, told):
    assert told in str(review_at_north(tmp_path, shades, "attributes: []", *keys).sections)
