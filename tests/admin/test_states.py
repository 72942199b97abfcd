"""A page words each state of a run and of its sites as it is, and a paired test ends in a verdict."""

import pytest
from playwright.sync_api import expect

from browser.rig import assert_fits_a_phone, sign_in
from fedward.evaluation.paired import paired_verdict
from fedward.report.run_page import render_report
from fedward.simulation.rescoring import evaluation_study
from fedward.supervisor import Supervision
from fedward.supervisor.state import QUEUED
from fedward.wire.causes import Cause
from fedward_admin.common.caller import SERVICE
from fedward_admin.runs import queries
from fedward_cli.tables import print_summary
from operations.rig import tiny_study
from support.loopback import Loopback

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]


def report(harness, run, **state):
    """Stores what the supervisor would have found."""
    with harness.database.reading() as session:
        stored = queries.find(session, SERVICE, run)
    found = Supervision(run=run, study=stored.parsed_study(), sites=stored.invited, **state)
    harness.service.supervisor._store_state(stored, found)


def test_a_page_tells_apart_sites_that_reject_wait_and_are_away_and_a_queue_from_a_run(page, harness):
    run = harness.store(tiny_study(strategy={"quorum": 2}), "abcd").id
    harness.service.monitor.connected = frozenset("abc")
    objections = {"a": Cause.REJECTED, "b": Cause.NOT_APPROVED}
    report(harness, run, objections=objections, detail="Waiting for approval at b.")
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{run}", "lead")
    sites, badge = page.locator("#standings li"), page.locator("h1 .badge")
    rejected = "a not taking part it has rejected the study"
    expect(sites).to_have_text([rejected, "b awaits approval", "c no objection so far", "d not connected"])
    assert_fits_a_phone(page)
    own = harness.client("member").get(f"/runs/{run}").json()
    assert (own["awaiting"], own["objections"], list(own["sites"])) == (["b"], {}, ["b"])
    assert "rejected" not in harness.client("member", prefix="").get(f"/runs/{run}").text

    for jobs, detail, word in (("1", QUEUED, "waiting"), ("12", "", "running")):
        report(harness, run, objections=objections, status="running", jobs=list(jobs), detail=detail)
        page.reload()
        expect(badge).to_have_text(word)
        assert harness.client("member").get(f"/runs/{run}").json()["detail"] == detail
        assert not any(words in page.inner_text("main") for words in ("resumed", "goes on by itself"))
    assert "(1 site out)" in harness.client("lead", prefix="").get("/").text

    report(harness, run, objections=objections, status="aborted", jobs=["1", "2"])
    page.reload()
    expect(sites.nth(1)).to_have_text("b took no part it had not approved the study")
    assert harness.client("lead").post(f"/runs/{run}/resume").json()["resumes"] == 1
    page.reload()
    expect(page.locator("main")).to_contain_text("resumed once")


def test_a_paired_test_gives_a_verdict_on_the_score_that_compare_ranks_by(
    page, harness, loopback, shades, tmp_path, capsys
):
    keys = {"a": ("name=stalls", "training.lr=1.0e-9"), "b": ("name=learns",)}
    records = [loopback("holdout.test=0.4", *own, run=run * 12).run().record() for run, own in keys.items()]
    scoring = Loopback(evaluation_study(records), shades, tmp_path / "scoring")
    for record in records:
        (scoring.folder / record.run).symlink_to(record.folder)
    scored = scoring.run().record()
    runs = [harness.adopt(record) for record in (*records, scored)]
    harness.give_passwords("lead")
    sign_in(page, f"/compare?run={runs[0]}&run={runs[1]}", "lead")
    expect(page.locator("#verdict")).to_contain_text("The best test score (Balanced accuracy) is that of B (learns)")
    expect(page.get_by_role("link", name="Run a paired test")).to_be_visible()

    tests = {one["cohort"]: one for one in scored.summary()["paired"] if one["statistic"] == "balanced_accuracy"}
    for site in "abc":
        first, second = (record.test().sites[site].metrics["balanced_accuracy"] for record in records)
        assert (tests[site]["first"], tests[site]["difference"]) == pytest.approx((first, second - first), abs=1e-6)
    difference = tests["All test cases"]["difference"]
    verdict = f"Model B (learns) is better (Balanced accuracy, all test cases): B − A is {difference:.3f} (95% CI"
    page.goto(f"/runs/{runs[2]}")
    expect(page.locator("#verdict")).to_contain_text(verdict)
    expect(page.locator("#paired tbody tr").first).to_contain_text("Balanced accuracy")
    assert_fits_a_phone(page)
    print_summary(scored.run_summary)
    assert verdict in " ".join(capsys.readouterr().out.split()) and verdict in render_report(scored)
    summary = scored.run_summary.model_copy(
        update={"scores": dict(enumerate(reversed(scored.run_summary.scores.values())))}
    )
    disputed = next(paired_verdict(summary))
    assert disputed.startswith("Neither model is shown to be better") and "does not bear that out" in disputed
    listed = harness.client("lead").get("/runs").json()["items"]
    assert [one["headline"] and one["headline"]["label"] for one in listed] == [None, "test", "test"]
