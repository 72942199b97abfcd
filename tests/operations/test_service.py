"""The admin service, its dashboard and a clinic's browser, on a real POC."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from fedward.errors import InputError
from fedward.ledger import Committed, Contribution, Transfer
from fedward_admin.browser.runtime import runtime_folder
from fedward_admin.client import Client
from fedward_admin.poc_service import USER, PocService
from operations.rig import PATIENCE, kill, succeed, tiny_study, until, whole_record, write_study

pytestmark = [pytest.mark.process, pytest.mark.timeout(600)]
SITES = 2
PASSWORD = "a password for tests"
expect.set_options(timeout=1000 * PATIENCE / 2)


@pytest.fixture
def service(poc):
    return PocService(poc.folder / "service")


@pytest.fixture
def client(service):
    with Client(service.url, service.login()["token"]) as client:
        yield client


@pytest.fixture
def page(chromium, service):
    """No script may fail, and nothing may come from another address."""
    context, faults, url = chromium.new_context(base_url=service.url), [], service.url
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: url in request.url or faults.append(request.url))
    context.set_default_timeout(1000 * PATIENCE / 2)
    yield context.new_page()
    context.close()
    assert faults == []


def sign_in(page, address, name, password):
    page.goto(address)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def test_a_service_that_is_killed_in_mid_run_loses_and_doubles_no_row(poc, service, client, tmp_path):
    access = {"FEDWARD_URL": service.url, "FEDWARD_TOKEN": service.login()["token"]}
    study = tiny_study(rounds=40, description="{job_id} {0}")
    with pytest.raises(InputError, match="On offer: pictures"):
        client.submit(tiny_study(dataset="absent"))
    with ThreadPoolExecutor(3) as pool:
        (run,) = {run.id for run in pool.map(lambda _: client.submit(study, key="once"), range(3))}
    until(lambda: client.run(run).rounds)
    kill([service.process()])
    until(lambda: not service.process())
    succeed("poc", "up", "--dir", poc.folder)
    submit = ("submit", write_study(study, tmp_path / "study.yaml"), "--key", "once", "--wait", "--json")
    printed = json.loads(succeed(*submit, **access))
    assert (printed["id"], printed["status"], printed["jobs"]) == (run, "finished", 1)

    succeed("download", run, "--out", tmp_path / "out", **access)
    record = whole_record(tmp_path / "out")
    assert record.ledger.path.read_bytes() == (poc.nodes["server"].home / "runs" / run / "ledger.jsonl").read_bytes()
    assert (printed["bytes"], record.study) == (record.bytes_moved(), study)
    for name, kind in (("communication", Transfer), ("contributions", Contribution)):
        stored = [row["number"] for row in client.ledger(run, name)]
        assert stored == [row.number for row in record.rows if isinstance(row.entry, kind)]
    assert client.verify().problems == []
    assert "Intact" in succeed("ledger", "verify", tmp_path / "out")
    sites = [(site.state, site.datasets, bool(site.certificate_expires)) for site in client.sites()]
    assert sites == [("connected", ["pictures"], True)] * 2


def test_a_lead_signs_in_mends_a_study_launches_it_sees_its_curves_move_and_aborts_it(page, service):
    sign_in(page, "/submit", USER, service.login()["password"])
    text = yaml.safe_dump(tiny_study(rounds=2000).model_dump(mode="json"))
    page.get_by_label("The study file").fill(text.replace("rounds: 2000", "rounds: many"))
    page.get_by_role("button", name="Check").click()
    expect(page.get_by_role("alert")).to_contain_text("rounds: many")
    page.get_by_label("The study file").fill(text)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#outcome")).to_contain_text("There is no differential privacy")
    page.get_by_role("button", name="Launch").click()
    curve = page.locator("figure", has_text="Learning").locator("polyline").first
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("button", name="Abort").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1 .badge")).to_have_text("running")
    page.get_by_role("button", name="Abort").click()
    expect(page.locator("h1 .badge")).to_have_text("aborted")


def test_a_clinic_labels_and_trains_beside_two_flare_sites(
    page, service, client, installed_runtime, pictures, tmp_path
):
    keys = {"classes": ["dark", "light"], "model": {"name": "small_cnn", "head_only": True}, "compression": {}}
    strategy, browsers = {"name": "fedbuff", "buffer_size": 1}, {"sites": ["clinic"], "min_cases": 6}
    run = client.submit(tiny_study(rounds=2, strategy=strategy, browsers=browsers, **keys)).id
    client.add_user("nurse", "member", "clinic", PASSWORD)
    sign_in(page, f"/runs/{run}/clinic", "nurse", PASSWORD)
    expect(page.get_by_text("fedward admin runtime")).to_be_visible()
    shutil.copytree(installed_runtime, runtime_folder(service.folder))
    requests = []
    page.context.on("request", lambda request: requests.append(request))
    page.reload()
    expect(page.locator("#work")).to_be_visible()

    (tmp_path / "notes.png").write_text("no picture")
    files = [pictures / label / f"{label}{number}.png" for label in ("dark", "light") for number in range(6)]
    page.locator("#files").set_input_files([tmp_path / "notes.png", *files[1:]])
    expect(page.locator("#adding-note")).to_contain_text("Added 11 images")
    expect(page.locator("#skipped")).to_contain_text("notes.png")
    page.keyboard.press("r")
    for _ in range(10):
        page.keyboard.press("1" if page.locator("#name").inner_text().startswith("dark") else "2")
    page.evaluate(AFTER_PENDING_WRITES)

    devtools = page.context.new_cdp_session(page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": service.url, "quotaSize": 1})
    # Chromium remembers the free space for half a minute, so new files are added until one is refused.
    another = {"name": "another.png", "mimeType": "image/png", "buffer": files[0].read_bytes()}
    page.reload()
    expect(page.locator("#count-labelled")).to_have_text("10")
    until(lambda: is_refused_for_room(page, another))
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": service.url})

    for lost_connection in (True, False):
        page.locator("#train").click()
        expect(page.locator("#next")).to_contain_text("ready to send")
        if lost_connection:
            page.context.set_offline(True)
            page.locator("#send").click()
            expect(page.locator("#training-notice")).to_contain_text("connection to the service is lost")
            page.context.set_offline(False)
        page.locator("#send").click()
        expect(page.locator("#training-note")).to_have_text("The study has your update.")
    assert list(client.follow(run))[-1].status == "finished"
    page.reload()
    expect(page.locator("#study-notice")).to_contain_text("Your images and labels are kept")
    expect(page.locator("#count-labelled")).to_have_text("10")

    record = whole_record(service.folder / "runs" / run)
    used = [row for row in client.ledger(run, "contributions") if row["site"] == "clinic"]
    assert [(row["size"], row["weight"] > 0) for row in used] == [(10, True)] * 2
    assert {row.site for row in record.entries(Contribution)} == {"clinic", "site-1", "site-2"}
    assert len({row.model for row in record.entries(Committed)}) == 2
    # The only bodies are the two updates, each of the head's size: 2 × 576 weights and 2 biases.
    bodies = [np.frombuffer(request.post_data_buffer, "<f4") for request in requests if request.method != "GET"]
    assert [body.size for body in bodies] == [1154] * 2
    said = " ".join(f"{request.url} {request.headers}" for request in requests if request.url.startswith("http"))
    assert not any(word in said for word in ("dark", "light", "notes", ".png"))

    page.locator("#erase").click()
    with page.expect_navigation():
        page.locator("#confirm").click()
    expect(page.locator("#study-notice")).to_contain_text("finished")
    expect(page.locator("#work")).to_be_hidden()


# A read waits for the writes that began before it.
AFTER_PENDING_WRITES = """async () => {
  const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const database = await result(indexedDB.open((await indexedDB.databases())[0].name));
  await result(database.transaction("cases").objectStore("cases").count());
  database.close();
}"""


def is_refused_for_room(page, file):
    file["buffer"] += b"\0"
    page.wait_for_timeout(1000)
    page.locator("#files").set_input_files(file)
    page.wait_for_function("() => /Added/.test(document.getElementById('adding-note').textContent)")
    return "full" in page.locator("#adding-notice").inner_text()
