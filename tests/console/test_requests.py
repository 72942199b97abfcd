"""A steward reads requests, decides, and sees the budget and what left. All data is synthetic."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

from console.rig import LONG_NAME, STEWARD, look, press, tab_to, type_in
from fedward.site.approvals import key_of, requests
from fedward.site.asking import objection_to
from fedward.site.database import open_database
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.preview import Check, answer_check
from fedward.site.signed_request import Asker
from fedward.wire.causes import Cause
from release.stored import command
from support.loopback import RUN, Loopback
from support.studies import PICTURES, study_of

LEAD = "maximiliane.oppenheimer-schwarzenberg@university-hospital.example.org.uk"
ASKER = key_of(Asker(lead=LEAD, voucher="service", sites=("a", "b", "c", LONG_NAME)))
STUDY = PICTURES | {
    "name": LONG_NAME,
    "dataset": LONG_NAME,
    "description": "Can <b>a model</b> tell three shades apart?",
}
PRIVATE = "training.rounds=1", "privacy={unit: patient, epsilon: 3, secure_aggregation: true}"
NEW = "f" * 12


@pytest.fixture(scope="module")
def after_three_runs(tmp_path_factory, shades):
    """Two private runs and one without protection, at a site that now has a limit and asks for approval."""
    torch.set_num_threads(1)
    folder = tmp_path_factory.mktemp("federation")
    for run, keys in ((RUN, PRIVATE), ("b" * 12, (*PRIVATE, "name=second")), ("c" * 12, (PRIVATE[0], "name=bare"))):
        Loopback(study_of(folder, *keys, document=STUDY), shades, folder, run=run).run()
    (folder / "a" / "policy.yaml").write_text("require_unit: patient\nmax_lifetime_epsilon: 8")
    with open_database(folder / "a") as database:
        database.execute("UPDATE runs SET asker = ? WHERE run = ?", (ASKER, RUN))
    return folder / "a"


@pytest.fixture
def home(after_three_runs, tmp_path):
    return shutil.copytree(after_three_runs, tmp_path / "home")


def asking(home, name):
    """Returns what the site answers each time the study asks."""
    study = study_of(home.parent, *PRIVATE, f"name={name}", document=STUDY)
    return lambda: objection_to(home, study, NEW, ASKER, "a")


@pytest.mark.process
def test_a_steward_approves_one_request_and_rejects_another_by_keyboard(page, home):
    wanted, unwanted = asking(home, LONG_NAME[:-1]), asking(home, "unwanted")
    page.goto("/")
    expect(page.locator("main")).to_contain_text("No request waits for you.")
    assert wanted() is unwanted() is Cause.NOT_APPROVED
    expect(page.locator(".request")).to_have_count(2, timeout=60_000)
    look(page, "requests")
    press(page, f"Read and decide on {LONG_NAME[:-1]}")
    told = page.inner_text("main")
    for words in (
        f"Asked by “{LEAD}”",
        f"b, c and {LONG_NAME}",
        "<b>a model</b>",
        "30 patients",
        "with noise and masked",
    ):
        assert words in told
    after, left = map(float, re.search(r"bring that to about (\S+), and leave about (\S+)\.", told).groups())
    assert 3 < after < 9 and after + left == pytest.approx(8)
    look(page, "request")
    type_in(page, "Reason", "Ethics vote 12/4")
    press(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("You have approved")

    press(page, "Read and decide")
    press(page, "Reject")
    expect(page.get_by_role("alert")).to_contain_text("Give a reason")
    type_in(page, "Reason", "Our consent form\ndoes not cover it.")
    press(page, "Reject")
    assert (wanted(), unwanted()) == (None, Cause.REJECTED)
    for words in (STEWARD, "Approved for 1 run", "“Ethics vote 12/4”", "“Our consent form does not cover it.”"):
        expect(page.locator("#decisions")).to_contain_text(words)
    look(page, "decisions")
    assert f"{STEWARD} (console)" in command("site", "decisions")


def test_a_form_that_is_sent_twice_decides_once(site, home):
    asking(home, "once")()
    with open_database(home) as database:
        asked = requests(database)[0]
    client, form = site.client(), {"decision": "approve", "version": asked.version}
    pages = [client.post(f"/requests/{asked.number}", data=form).text for _ in range(2)]
    assert "You have approved once" in pages[0] and "A decision was made since" in pages[1]
    assert len(json.loads(command("site", "decisions", "--json"))["decisions"]) == len(site.history("request.")) == 1
    for address in ("/requests/99", f"/requests/{2**70}", "/requests/x", "/sent/%25"):
        assert 400 <= client.get(address).status_code < 500


def test_a_request_whose_run_has_stopped_asking_says_so(site, home):
    (ask := asking(home, "abandoned"))()
    with open_database(home) as database:
        database.execute("UPDATE requests SET last_asked = last_asked - 3600")
    assert "has stopped asking" in site.client().get("/").text
    ask()
    assert "has stopped asking" not in site.client().get("/").text


def test_a_request_that_cannot_run_here_says_why(site, home):
    keys = "dataset=absent", "privacy={unit: patient, epsilon: 9}", "outcome=smoker", "evaluation.subgroups=[sex]"
    assert objection_to(home, study_of(home.parent, *keys), NEW) is Cause.OUTCOME_FORBIDDEN
    with open_database(home) as database:
        number = requests(database)[0].number
    told = site.client().get(f"/requests/{number}").text
    for words in ("against the current policy", "No dataset is registered as absent", "may not fit", "No name came"):
        assert words in told
    assert "To be predicted: smoker." in told and "scores by sex, which the policy withholds" in told


@pytest.mark.process
def test_the_budget_is_drawn_to_scale_and_leads_to_a_record_that_prints(page, home, tmp_path):
    answer_check(home, "a", Check(study=STUDY, sites=["a"]), DatasetKinds(home))
    page.goto("/")
    press(page, "Budget")
    spent = json.loads(command("site", "budget", "--json"))["datasets"][LONG_NAME]["epsilon"]
    whole, *parts = (one.bounding_box()["width"] for one in page.locator(".budget-bar rect").all())
    assert [part / whole for part in parts] == pytest.approx([3 / 8, (spent - 3) / 8], abs=0.01)
    expect(page.locator(".panel .notice")).to_contain_text("1 run trained on it without differential privacy")
    look(page, "budget")
    press(page, "What left")
    expect(page.locator("#checks")).to_contain_text("would decline: its policy requires differential privacy")
    look(page, "sent-runs")
    press(page, LONG_NAME)
    expect(page.get_by_role("row").filter(has_text="Changes to the model")).to_contain_text("Noise and masking")
    look(page, "sent")

    tab_to(page, "Save as a file")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    command("site", "sent", RUN, "--report", file := tmp_path / "left.html")
    saved, written = (re.sub("Made on.*UTC", "", one.read_text()) for one in (download.value.path(), file))
    assert saved == written and LEAD in saved
    folder = Path(os.environ.get("FEDWARD_TEST_PICTURES", tmp_path))
    page.pdf(path=folder / "sent.pdf", format="A4")
    page = page.context.new_page()
    page.set_content(file.read_text())
    look(page, "sent-file")
    assert 0 < len(re.findall(rb"/Type /Page\b", page.pdf(path=folder / "sent-file.pdf", format="A4"))) <= 2
