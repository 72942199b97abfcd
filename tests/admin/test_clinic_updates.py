"""What the page says of each update, in Chromium, against the real schedule. operations/ has it over FLARE."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from admin.clinic_rig import add
from browser.rig import sign_in, study_with_browsers
from fedward.evaluation.record import RunRecord
from fedward.server.browsers.endpoint import BrowserEndpoint
from fedward.server.browsers.protocol import BACKBONE_FILE, REQUESTS
from fedward.server.lifecycle import run_study
from fedward.storage.ledger import Contribution, Trouble
from fedward.supervisor import Supervision
from fedward_admin.runs.ingestion import ingest
from support.loopback import Loopback

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]


@pytest.fixture
def running(harness, clinic, with_clinics, shades, tmp_path, monkeypatch):
    """A run of three rounds for one clinic alone. Yields its id, and a function that waits for its end."""
    keys = ("browsers={sites: [clinic], alone: true, min_cases: 1}", "strategy.buffer_size=3")
    study, service = study_with_browsers(tmp_path, *keys), harness.service
    run, endpoint, transport, stopped = (
        harness.store(study),
        BrowserEndpoint(study),
        Loopback(study, shades, tmp_path),
        [],
    )
    (folder := service.settings.run_folder(run.id)).mkdir(parents=True)
    shutil.copy(with_clinics.folder / BACKBONE_FILE, folder)

    def receive(timeout):
        assert not stopped
        time.sleep(timeout)

    def command(job, name, arguments):
        return {"response": endpoint.answer(REQUESTS.validate_json(arguments["request"])).model_dump_json()}

    def set_status(status):
        state = Supervision(run=run.id, study=study, sites=run.invited, jobs=["job"], status=status)
        service.supervisor._store_state(run, state)

    def finish():
        job.result(120)
        ingest(harness.database, run, folder)
        set_status("finished")
        return RunRecord(folder)

    transport.receive = receive
    monkeypatch.setattr(service.monitor, "command", command)
    set_status("running")
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(run_study, study, run.id, folder, transport, endpoint)
        yield run.id, finish
        stopped.append(True)


def test_the_page_tells_what_became_of_each_update(page, running, pictures):
    (run, finish), outcomes = running, page.locator("#releases .words")

    def label_and_train():
        page.keyboard.press("1")
        page.locator("#train").press("Enter")
        expect(page.locator("#send")).to_be_focused()

    def send_and_lose_the_answer():
        def lose(route):
            assert route.fetch().status == 201
            page.route("**/browser", lambda status: status.abort())
            route.abort()

        page.route("**/updates?*", lose)
        page.keyboard.press("Enter")
        expect(page.locator("#training-notice")).to_contain_text("connection to the service is lost")
        expect(outcomes.first).to_have_text("Not confirmed yet")

    pace = "The shared model changes only after every 3 updates from the clinics."
    sign_in(page, f"/runs/{run}", "first")
    expect(page.locator("#pace")).to_have_text(pace)
    page.get_by_role("link", name="Label and train").press("Enter")
    add(page, pictures[:3])
    expect(page.locator("#pace")).to_have_text(pace)
    label_and_train()
    page.keyboard.press("Enter")
    expect(outcomes).to_have_text(["Received, and waiting for other updates"])

    page.locator("#train").click()
    expect(page.locator("#training-notice")).to_contain_text("the same update as one that the study already has")
    expect(page.locator("#send")).to_be_disabled()
    expect(page.locator("#released")).to_have_text("1 of 3")

    label_and_train()
    send_and_lose_the_answer()
    page.unroute_all()
    expect(outcomes).to_have_text(["Received, and waiting for other updates"] * 2)
    expect(page.locator("#training-note")).to_have_text("The study has your update.")

    # The last update ends the run before the page hears of it.
    label_and_train()
    send_and_lose_the_answer()
    record = finish()
    page.unroute_all()
    expect(outcomes).to_contain_text(["In version 1"] * 3)
    expect(page.locator("#training-notice")).to_be_empty()
    assert (len(record.entries(Contribution)), record.entries(Trouble)) == (3, [])
    assert record.run_summary.sites["clinic"].cases == 3
