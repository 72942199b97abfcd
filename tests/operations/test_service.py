"""The admin service, its dashboard and a clinic's browser, on a real POC."""

import json
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import psutil
import pytest
import yaml
from playwright.sync_api import expect

from admin.clinic_rig import await_writes
from admin.receivers import configure, webhook_receiver
from browser.rig import PASSWORD, STUDY, assert_fits_a_phone, click, new_page, sign_in
from console.rig import press, type_in
from fedward.errors import InputError
from fedward.site.policy import OPEN_POLICY
from fedward.storage.ledger import Committed, Contribution, Transfer
from fedward.supervisor import Supervision
from fedward.supervisor.session import AdminSession
from fedward_admin.browser.runtime import runtime_folder
from fedward_admin.client import Client, UnavailableError
from fedward_admin.poc_service import USER, PocService
from fedward_admin.service import Service
from fedward_admin.settings import Settings
from fedward_console.poc_console import USER as CONSOLE_USER
from fedward_console.poc_console import PocConsole
from fedward_provision.certificates import read_certificate
from fedward_provision.kit import Kit
from operations.rig import FEDWARD, fedward, kill, succeed, tiny_study, until, whole_record, write_study
from support.backbones import probing
from support.disks import filled, own_disk

pytestmark = [pytest.mark.process, pytest.mark.timeout(600)]
SITES = 2
LONG = tiny_study(rounds=40, description="{job_id} {0}")
"""Tests share its run, by the key `once`."""


@pytest.fixture
def service(poc):
    return PocService(poc.folder / "service")


@pytest.fixture
def client(service):
    with Client(service.url, service.login()["token"]) as client:
        yield client


@pytest.fixture
def page(chromium, service):
    with new_page(chromium, service.url) as page:
        yield page


@pytest.fixture
def stewards(poc):
    """`stewards(site, *words)` runs a command there. Both sites require approval meanwhile."""
    policies = [poc.nodes[site].home / "policy.yaml" for site in poc.sites]
    for policy in policies:
        policy.write_text(OPEN_POLICY.replace("require_approval: false", ""))
    yield lambda site, *words: succeed(*words, home=poc.nodes[site].home)
    for policy in policies:
        policy.write_text(OPEN_POLICY)


@pytest.fixture
def small_disk(tmp_path):
    with own_disk(tmp_path / "disk", 32) as disk:
        yield disk


@contextmanager
def serving(poc, folder, token):
    """A second service on the POC's server. Yields its process, and a client."""
    command = [FEDWARD, "admin", "serve", "--kit", poc.admin_kit, "--dir", folder, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Client(process.stdout.readline().split()[-1], token) as client:
                until(client.ready)
                yield process, client
        finally:
            process.kill()


def assert_each_row_once(client, run, record):
    for name, kind in (("communication", Transfer), ("contributions", Contribution)):
        stored = [row["number"] for row in client.ledger(run, name)]
        assert stored == [row.number for row in record.rows if isinstance(row.entry, kind)]
    assert client.verify().problems == []


def check(page, text):
    page.get_by_label("The study file").fill(text)
    click(page, "Check")
    return page.locator("#outcome")


def launch(page):
    """Returns the run's id."""
    click(page, "Launch")
    return page.url.rpartition("/")[2]


def test_a_service_that_is_killed_in_mid_run_loses_and_doubles_no_row(poc, service, client, tmp_path):
    access = {"FEDWARD_URL": service.url, "FEDWARD_TOKEN": service.login()["token"]}
    study = LONG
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
    assert_each_row_once(client, run, record)
    assert "Intact" in succeed("ledger", "verify", tmp_path / "out")
    sites = [(site.state, site.datasets, bool(site.certificate_expires)) for site in client.sites()]
    assert sites == [("connected", ["pictures"], True)] * 2


def test_the_service_keeps_few_threads_however_often_it_asks_the_server(poc, service, client):
    """FLARE would start one for each answer, and each check of a study asks twice."""
    for _ in range(60):
        with pytest.raises(InputError, match="On offer"):
            client.submit(tiny_study(dataset="absent"))
    assert service.process().num_threads() < 100


def test_the_servers_certificate_is_watched_too(poc, tmp_path):
    service = Service(Settings(tmp_path), poc.admin_kit)
    expiries = {holder: expires for holder, _, expires in service.certificates.expiries()}
    service.stop()
    certificate = Kit.read(poc.admin_kit.parent / "server").certificate
    assert expiries["server"] == read_certificate(certificate).not_valid_after_utc


@pytest.mark.faults
def test_a_run_outlasts_a_frozen_service_and_its_full_disk_and_so_does_a_backup_from_its_middle(
    poc, small_disk, tmp_path, monkeypatch
):
    folder, restored, backup = small_disk / "service", tmp_path / "restored", tmp_path / "backup.age"
    token = succeed("admin", "init", "ada", "--dir", folder, FEDWARD_PASSWORD=PASSWORD).strip()
    succeed("admin", "backup-key", key := tmp_path / "key", "--dir", folder)
    with webhook_receiver() as webhook:
        configure(folder, webhook=webhook.settings)
        with serving(poc, folder, token) as (process, client):
            run = client.submit(tiny_study(rounds=20)).id
            until(lambda: client.run(run).rounds)
            process.suspend()
            succeed("admin", "backup", backup, "--dir", folder)
            with filled(small_disk):
                process.resume()
                until(lambda: "No space left" in (folder / "fedward.log").read_text())
                ready = httpx.get(f"{client.url}/api/v1/ready", trust_env=False, timeout=60)
                assert (ready.status_code, "No space left" in ready.json()["detail"]) == (503, True)
                with pytest.raises(UnavailableError, match="No space left"):
                    client.submit(tiny_study())
            # The log has taken its reserve, and now there is none.
            at_server = poc.nodes["server"].home / "runs" / run
            with filled(small_disk):
                with pytest.raises(UnavailableError, match="No space left"):
                    for _ in range(1000):
                        client.create_token("until the database needs another page")
                admin, job = AdminSession(poc.admin_kit), Supervision.read(folder / "runs" / run).jobs[-1]
                until(lambda: not admin.job(job).alive)
                with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
                    patch.setattr(tempfile, "tempdir", str(small_disk))
                    with admin.download(job):
                        pass
                admin.close()
                assert client.run(run).status == "running"
            ended = list(client.follow(run))[-1]
            record = whole_record(folder / "runs" / run)
            assert (ended.status, ended.jobs) == ("finished", 1)
            assert record.ledger.path.read_bytes() == (at_server / "ledger.jsonl").read_bytes()
            assert_each_row_once(client, run, record)
            until(lambda: webhook.notices and client.ready())
            assert [(one["type"], one["data"]["run"]) for one in webhook.notices] == [("run.finished", run)]
            assert process.num_threads() < 100
    log = (folder / "fedward.log").read_text()
    assert f"run={run}" in log and token not in log

    succeed("admin", "restore", backup, "--key", key, "--keep-access", "--dir", restored)
    (restored / "service.yaml").unlink()
    assert not Supervision.read(restored / "runs" / run).over
    with serving(poc, restored, token) as (_, client):
        assert list(client.follow(run))[-1].status == "finished"
        assert whole_record(restored / "runs" / run).ledger.head == record.ledger.head
        assert_each_row_once(client, run, record)


def test_a_lead_mends_a_study_launches_it_sees_its_curves_move_aborts_it_and_copies_it(page, service, client):
    until(lambda: all(site.kinds for site in client.sites()))
    sign_in(page, "/submit", USER, service.login()["password"])
    starter = page.get_by_label("The study file").input_value()
    assert (yaml.safe_load(starter)["task"], yaml.safe_load(starter)["dataset"]) == ("classification", "pictures")
    expect(check(page, starter)).not_to_contain_text("looks like")
    expect(check(page, "name: a\ntask: segmentation\ndataset: pictures")).to_contain_text(
        "looks like data for task: cl"
    )
    other = "name: a\ntask: classification\ndataset: pictures\nclasses: [cat, dog]"
    # A site that is slow to answer is left out of a check.
    until(lambda: "the data there has dark, light" in check(page, other).inner_text())
    faulty = "name: a\ntask: classification\ndataset: absent\ntraining: {rounds: many}\nmodel: {name: unet}\n"
    faults = check(page, faulty + "evaluation:\n  runs: [0123456789ab]\n  sites: [site-9]").locator(".notice")
    told = ["not on offer.*Line 3", "many.*Line 4", "unet.*Line 5", "no run 0123456789ab.*Line 7", "site-9 has.*Line 8"]
    expect(faults).to_have_text([re.compile(words, re.DOTALL) for words in told])

    page.get_by_label("site-2").check()
    text = yaml.safe_dump(tiny_study(rounds=2000).model_dump(mode="json"))
    expect(check(page, text)).to_contain_text("There is no differential privacy")
    run = launch(page)
    curve = page.locator("figure", has_text="Learning").locator("polyline").first
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    assert_fits_a_phone(page)
    click(page, "Abort")
    assert not client.run(run).aborting
    click(page, "Abort the run")
    click(page, "Resume")
    expect(page.locator("h1 .badge")).to_have_text("running")
    client.abort(run)
    expect(page.locator("h1 .badge")).to_have_text("aborted")
    page.get_by_role("link", name="Start another from this").click()
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == [False, True]


def test_a_study_waits_for_its_stewards_and_goes_on_by_itself_and_a_rejection_names_its_site(
    page, service, client, stewards
):
    run = client.submit(tiny_study(rounds=1, name="approved", evaluation={"sites": ["site-2"]})).id
    client.add_user("steward", "member", "site-2", PASSWORD)
    until(lambda: client.run(run).awaiting == ["site-1", "site-2"])
    sign_in(page, f"/runs/{run}", "steward")
    expect(page.get_by_role("status")).to_contain_text("Waiting for approval at site-2.")
    assert "site-1" not in page.content()
    words = page.locator("[role=status] code").inner_text().split()[1:]
    stewards("site-1", *words)
    waiting = until(lambda: (latest := client.run(run)).awaiting == ["site-2"] and latest)
    assert (waiting.status, waiting.jobs, "site-1" in waiting.detail) == ("waiting", 0, False)
    stewards("site-2", *words)
    expect(page.locator("h1 .badge")).to_have_text("finished")
    assert (client.run(run).jobs, client.run(run).troubles, client.run(run).awaiting) == (1, 0, [])

    rejected = client.submit(tiny_study(rounds=1, name="rejected"))
    until(lambda: client.run(rejected.id).awaiting)
    stewards("site-2", "site", "reject", rejected.study_hash)
    page.goto(f"/runs/{rejected.id}")
    expect(page.get_by_role("status")).to_have_text("site-2: it has rejected the study.")
    expect(page.locator("h1 .badge")).to_have_text("failed")
    assert client.run(rejected.id).detail == "The steward of site-2 rejected the study."


def test_a_steward_approves_one_request_and_rejects_another_in_the_console(
    poc, page, chromium, service, client, stewards, tmp_path
):
    console = PocConsole(poc.nodes["site-1"].console_folder)
    run = client.submit(tiny_study(rounds=1, name="wanted", description="To tell dark from light."), ["site-1"]).id
    with webhook_receiver() as hook:
        configure(home := poc.nodes["site-1"].home, webhook=hook.settings)
        (home / "service.yaml").replace(home / "notices.yaml")
        until(lambda: "wanted" in [notice["data"]["name"] for notice in hook.notices])
        (home / "notices.yaml").unlink()
    with new_page(chromium, console.url, viewport={"width": 1280, "height": 900}) as desk:
        sign_in(desk, "/", CONSOLE_USER, console.password())
        press(desk, "Read and decide on wanted")
        expect(desk.locator("main")).to_contain_text(f"Asked by “{USER}”. The request says that the consortium's admin")
        type_in(desk, "Reason", "Ethics vote 12/4")
        press(desk, "Approve")
        assert list(client.follow(run))[-1].status == "finished"
        assert client.run(run).reasons == {"site-1": "The steward of site-1 approved the study: “Ethics vote 12/4”"}
        sign_in(page, f"/runs/{run}", USER, service.login()["password"])
        expect(page.locator(".reason")).to_contain_text("Ethics vote 12/4")
        desk.goto(f"/sent/{run}")
        expect(desk.locator(".facts").first).to_contain_text(re.compile(f"{USER}.*{CONSOLE_USER} .console.", re.DOTALL))
        assert "wanted" not in stewards("site-2", "site", "studies")

        study = write_study(tiny_study(rounds=1, name="unwanted"), tmp_path / "study.yaml")
        words = ["server", "run", study, "--kit", poc.admin_kit, "--out", tmp_path / "out", "--lead", "Dr Ada Öztürk"]
        with ThreadPoolExecutor(1) as pool:
            lead = pool.submit(fedward, *words)
            desk.goto("/")
            expect(desk.locator("main")).to_contain_text("Dr Ada Öztürk asks", timeout=120_000)
            press(desk, "Read and decide on unwanted")
            expect(desk.locator("main")).to_contain_text("no sign-in behind it")
            type_in(desk, "Reason", "Our consent form does not cover it.")
            press(desk, "Reject")
    assert "The steward of site-1 rejected the study: “Our consent form does not cover it.”" in lead.result().stderr


@pytest.mark.faults
@pytest.mark.extended
def test_with_a_quorum_a_run_starts_without_a_steward_and_takes_their_site_in_once_they_approve(client, stewards):
    run = client.submit(tiny_study(rounds=2000, name="late", strategy={"quorum": 1}))
    until(lambda: client.run(run.id).awaiting == ["site-1", "site-2"])
    stewards("site-1", "site", "approve", run.study_hash)
    until(lambda: client.run(run.id).rounds)
    assert client.run(run.id).awaiting == ["site-2"]
    stewards("site-2", "site", "approve", run.study_hash)
    until(lambda: client.run(run.id).sites["site-2"].updates)
    client.abort(run.id)
    assert list(client.follow(run.id))[-1].jobs == 2


def test_a_study_is_explored_from_the_dashboard_through_the_service_and_by_kit(
    poc, page, service, client, backbone, tmp_path
):
    text = yaml.safe_dump(probing({"name": "look", "task": "classification", "dataset": "pictures"}, backbone))
    sign_in(page, "/submit", USER, service.login()["password"])
    page.get_by_label("The study file").fill(text)
    click(page, "Explore the data")
    expect(page.locator("#outcome")).to_contain_text("An exploration of the data")
    ready = list(client.follow(launch(page)))[-1]
    cases = sum(site.cases for site in ready.result.readiness.values())
    assert (ready.status, ready.jobs, cases) == ("finished", 1, 72)
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator("#patients-by-site tbody tr").first.locator(".number")).to_have_text(["", "ready", "ready"])
    expect(page.locator("#distances tbody tr")).to_contain_text(["site-1", "site-2"])
    assert_fits_a_phone(page)
    with pytest.raises(InputError, match="it trained none"):
        client.submit(tiny_study(evaluation={"runs": [ready.id]}))
    page.get_by_role("link", name="Start the study").click()
    click(page, "Check")
    expect(page.locator("#outcome")).to_contain_text("A probe of")

    (study := tmp_path / "study.yaml").write_text(text)
    access = {"FEDWARD_URL": service.url, "FEDWARD_TOKEN": service.login()["token"]}
    for flags in (("--submit",), ("--kit", poc.admin_kit, "--out", tmp_path / "out")):
        printed = succeed("explore", study, *flags, **access)
        assert re.search(r"Patients\W+72\W+36\W+36", printed) and "Distance" in printed and "can expect" in printed
    assert not (tmp_path / "out" / "model.safetensors").exists()


def test_two_finished_models_get_a_paired_test(page, service, client):
    def finish(study, key=None):
        return list(client.follow(client.submit(study, key=key).id))[-1]

    sign_in(page, "/submit", USER, service.login()["password"])
    runs = [finish(LONG, "once"), finish(tiny_study(1))]
    page.goto(f"/compare?run={runs[0].id}&run={runs[1].id}")
    page.get_by_role("link", name="Run a paired test").click()
    click(page, "Check")
    run = launch(page)
    expect(page.get_by_role("heading", name="Paired tests")).to_be_visible()
    assert_fits_a_phone(page)
    scored = client.run(run)
    assert (scored.status, scored.jobs, scored.test) == ("finished", 1, scored.result.models[0].test)
    assert [model.test for model in scored.result.models] == [pytest.approx(one.test, abs=1e-3) for one in runs]
    access = {"FEDWARD_URL": service.url, "FEDWARD_TOKEN": service.login()["token"]}
    assert "B − A" in succeed("runs", run, **access)
    assert client.verify().problems == []


def test_a_probe_is_launched_and_ends_with_shapley_values(page, service, client, backbone):
    sign_in(page, "/submit", USER, service.login()["password"])
    study = probing({"name": "probe", "task": "classification", "dataset": "pictures"}, backbone)
    expect(check(page, yaml.safe_dump(study))).to_contain_text("A probe of")
    run = launch(page)
    # The page shows the values as soon as the ledger has them, which is before the test cases are scored.
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator("#contributions")).to_contain_text("share of the gain over chance")
    ended = client.run(run)
    assert (ended.status, ended.jobs, client.verify().problems) == ("finished", 1, [])
    assert sum(site.contribution for site in ended.sites.values()) == pytest.approx(ended.validation - 0.5)


def test_browsers_alone_need_no_site_that_offers_the_dataset(page, service):
    sign_in(page, "/submit", USER, service.login()["password"])
    study = STUDY | {"dataset": "nowhere", "browsers": {"sites": ["practice"], "alone": True}}
    expect(check(page, yaml.safe_dump(study))).to_contain_text("No user belongs to the clinic practice")
    run = launch(page)
    with Client(service.url, service.login()["token"]) as client:
        client.add_user("optician", "member", "practice", PASSWORD)
        click(page, "Sign out")
        sign_in(page, f"/runs/{run}/clinic", "optician")
        expect(page.locator("#version")).to_have_text("Untrained")
        client.abort(run)
        assert list(client.follow(run))[-1].status == "aborted"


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
    await_writes(page)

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
            page.locator("#pile-labelled").click()
            page.keyboard.press("r")
            expect(page.locator("#next")).to_contain_text("Your labels have changed since you trained")
            expect(page.locator("#send")).to_be_disabled()
            page.keyboard.press("u")
            page.context.set_offline(True)
            page.locator("#send").click()
            expect(page.locator("#training-notice")).to_contain_text("connection to the service is lost")
            page.context.set_offline(False)
            expect(page.locator("#training-notice")).to_be_empty()
        page.locator("#send").click()
        expect(page.locator("#training-note")).to_have_text("The study has your update.")
        # Training on the same version again would give the same update.
        expect(page.locator("#releases tr", has_text="In version")).to_have_count(1 if lost_connection else 2)
    assert list(client.follow(run))[-1].status == "finished"
    expect(page.locator("#version")).to_have_text("Final")
    expect(page.locator("#training-note, #study-notice")).to_have_text(["", ""])
    expect(page.locator("#releases tr")).to_contain_text(["In version", "In version"])
    page.reload()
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
    expect(page.locator("#count-labelled")).to_have_text("0")


def is_refused_for_room(page, file):
    file["buffer"] += b"\0"
    page.wait_for_timeout(1000)
    page.locator("#files").set_input_files(file)
    page.wait_for_function("() => /Added/.test(document.getElementById('adding-note').textContent)")
    return "full" in page.locator("#adding-notice").inner_text()
