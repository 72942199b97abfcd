"""A steward sees what a study's model does at their site."""

import csv
import io

import pytest
from playwright.sync_api import expect

from browser.rig import downloaded
from console.rig import LONG_NAME, look, press
from fedward.site.own_scores import own_scores
from fedward.targets import TARGETS
from fedward_console import results, reviewing
from support.cohort import cases_of, write_cohort
from support.loopback import RUN, Loopback
from support.studies import study_of


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Its patients of 65 or more have flipped labels."""
    folder = tmp_path_factory.mktemp("results")
    study = study_of(folder, f"name={LONG_NAME}", "evaluation.baselines=[local]", "holdout.test=0.4")
    return Loopback(study, write_cohort(folder / "data"), folder).run()


@pytest.fixture
def home(federation):
    return federation.folder / federation.sites[0]


def test_a_sites_scores_and_gain_are_those_that_the_lead_sees_of_an_open_site(federation):
    summary = federation.record().run_summary
    for site in federation.sites:
        own, reported = own_scores(federation.site_folder(site)), summary.parts()["test"].sites[site]
        gain = summary.findings.baselines["local"].sites[site].gain["auc"]
        assert (own.test.cases, own.test.test) == (reported.cases, pytest.approx(reported.test))
        assert own.test.intervals["auc"] == pytest.approx(reported.intervals["auc"], abs=1e-3)
        found = own.baselines["local"][1]["auc"]
        assert (found.value, *found.interval) == pytest.approx((gain.value, *gain.interval), abs=1e-3)


@pytest.mark.process
def test_scores_gain_and_the_worst_and_suspect_cases(page, site, federation, monkeypatch):
    page.goto("/results")
    look(page, "results")
    press(page, LONG_NAME)
    own = own_scores(site.home / "runs" / RUN)
    expect(page.locator(".cards")).to_contain_text(f"{own.test.value('auc'):.3f}")
    expect(page.locator("main")).to_contain_text("a model trained on your data alone.")
    look(page, "result")

    press(page, "Show the worst cases")
    expect(page.get_by_role("status")).to_contain_text(f"of {own.test.cases} test cases")
    expect(page.locator("figure").first).to_contain_text(cases_of(federation)["case"][0])
    look(page, "worst")

    # One start of a process with torch is enough.
    monkeypatch.setattr(results, "review", lambda folder, kind, _: reviewing.review_here(folder, kind))
    page.goto(f"/results/{RUN}")
    press(page, "Show the suspect labels")
    expect(page.get_by_role("status")).to_contain_text("The other patients contradict")
    first = next(csv.DictReader(io.StringIO(downloaded(page, page.get_by_role("link", name="Download all")))))
    expect(page.locator("figure").first).to_contain_text(f"likelier: {first['suggested']}{first['case']}")
    assert first["suggested"] != first["label"]
    look(page, "suspect")
    assert [(one.action, one.subject) for one in site.history("cases")] == [
        (f"cases.{action}", f"the {kind} cases of run {RUN}")
        for action, kind in (("view", "worst"), ("view", "suspect"), ("download", "suspect"))
    ]
    assert page.goto("/results/ffffffffffff").status == 404


def test_every_headline_score_is_explained():
    assert results.MEANINGS.keys() == {key for target in TARGETS.values() for key in target.headline_metrics}
