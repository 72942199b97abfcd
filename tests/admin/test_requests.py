"""Bad input, and the service as a process."""

import io
import json
import os
import ssl
import subprocess
import sys
import zipfile

import httpx
import pytest
import yaml

from admin.rig import PASSWORD, all_items, sign_in
from fedward.errors import InputError
from fedward.study import parse_study
from fedward_admin.accounts import users
from fedward_admin.client import Client
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import UserChange
from operations.rig import FEDWARD, fedward, succeed
from support.studies import PICTURES

STUDY = yaml.safe_dump(PICTURES)


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (STUDY.replace("rounds: 3", "rounds: many"), 422, '"key":"training.rounds"'),
        (STUDY + "stratgy: {}", 422, "strategy"),
        (STUDY + "name: again", 422, "twice"),
        (STUDY + "privacy: {secure_aggregation: true}\nstrategy: {combine: median}", 422, '"key":"strategy.combine"'),
        ("- a list", 422, "not a study"),
        (b"\x89PNG\xff", 422, "The study"),
        ("#" * 300_000, 413, "256,000"),
        ("#" * 5_000_000, 413, "4,000,000"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_study_that_cannot_be_used_is_refused_with_its_cause(harness, content, status, words):
    for address in ("/runs", "/studies/validate"):
        answer = harness.client("lead").post(address, content=content)
        assert (answer.status_code, words in answer.text) == (status, True), answer.text


def test_yaml_as_windows_saves_it_and_json_are_the_same_study(harness):
    lead = harness.client("lead")
    forms = [{"content": STUDY}, {"content": "\ufeff" + STUDY.replace("\n", "\r\n")}, {"json": PICTURES}]
    assert len({lead.post("/studies/validate", **form).json()["study_hash"] for form in forms}) == 1


def test_the_dashboard_shows_and_copies_a_study_as_it_was_written(harness):
    study = parse_study(PICTURES | {"strategy": {"name": "fedprox", "proximal": 0}, "seed": 0})
    run, browser = harness.store(study).id, harness.client(prefix="")
    users.change_user(harness.database, CONSOLE, "lead", UserChange(password=PASSWORD))
    sign_in(browser, "lead")
    for address in (f"/runs/{run}", f"/submit?like={run}"):
        text = browser.get(address).text
        assert ("seed: 0" in text, "control_variates" in text) == (True, False)
    assert "is named fedprox" in browser.get(f"/runs/{run}").text


def test_while_flare_is_down_a_submission_gets_503_and_the_rest_goes_on(harness, finished):
    run, waiting, lead = harness.adopt(finished), harness.store(finished.study).id, harness.client("lead")
    refused = lead.post("/runs", content=STUDY)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "10")
    assert (lead.get("/health").status_code, lead.get("/ready").status_code) == (200, 503)
    assert [one["id"] for one in all_items(lead, "/runs", limit=1)] == [waiting, run]
    assert lead.post(f"/runs/{waiting}/abort").json()["aborting"]
    assert lead.post(f"/runs/{run}/abort").status_code == lead.post(f"/runs/{run}/resume").status_code == 409
    assert (
        lead.get(f"/runs/{run}/files/model.safetensors").content == (finished.folder / "model.safetensors").read_bytes()
    )
    assert "job/meta.json" in zipfile.ZipFile(io.BytesIO(lead.get(f"/runs/{run}/files/job.zip").content)).namelist()
    assert json.loads(lead.get(f"/runs/{run}/events").text.removeprefix("data: "))["status"] == "finished"


def test_odd_text_in_an_address_or_a_body_is_refused_and_crashes_nothing(harness):
    admin = harness.client("admin")
    for address in ("/runs/%00", "/runs/'%20OR%201=1", "/sites/%0d%0aX:1/privacy?format=csv", f"/runs?cursor={10**30}"):
        assert admin.get(address).status_code in (404, 422)
    for user in ({"name": "a\0b", "role": "lead"}, {"name": "x", "role": "member"}, {"name": "LEAD", "role": "lead"}):
        assert admin.post("/users", json=user).status_code in (409, 422)
    short = admin.post("/users", json={"name": "x", "role": "lead", "password": "sesame"})
    assert short.status_code == 422 and "sesame" not in short.text


def test_a_token_is_not_sent_in_clear_to_another_machine():
    with pytest.raises(InputError, match="https://"):
        Client("http://fl.example.org", "token")


@pytest.mark.process
def test_the_commands_make_an_admin_and_serve_tls(kit, tmp_path):
    startup, where = kit.parent / "server" / "startup", ("--dir", tmp_path / "service")
    assert "FEDWARD_PASSWORD" in fedward("admin", "init", "ada", *where).stderr
    token = succeed("admin", "init", "ada", *where, FEDWARD_PASSWORD=PASSWORD).strip()
    serve = ["admin", "serve", "--kit", kit, "--port", "0", *where]
    tls = ["--certificate", startup / "server.crt", "--key", startup / "server.key"]
    with subprocess.Popen([FEDWARD, *serve, *tls], stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().split()[-1]
            assert url.startswith("https://127.0.0.1:")
            trust = ssl.create_default_context(cafile=startup / "rootCA.pem")
            assert httpx.get(f"{url}/api/v1/health", verify=trust, trust_env=False, timeout=60).json() == {
                "alive": True
            }
            access = {"FEDWARD_URL": url, "FEDWARD_TOKEN": token, "SSL_CERT_FILE": os.fspath(startup / "rootCA.pem")}
            succeed("users", "add", "bo", "--role", "member", "--site", "north", "--no-password", **access)
            own = succeed("tokens", "create", "script", "--user", "bo", **access).strip()
            refused = fedward("users", "list", **access | {"FEDWARD_TOKEN": own})
            assert (refused.returncode, "admin or auditor" in refused.stderr) == (2, True)
            assert "Intact" in succeed("ledger", "verify", **access)
            assert "already running" in fedward(*serve).stderr
        finally:
            service.terminate()


@pytest.mark.process
@pytest.mark.parametrize(
    ("module", "absent"), [("serving", {"torch"}), ("client", {"torch", "fastapi", "sqlalchemy", "nvflare"})]
)
def test_the_service_and_its_client_load_only_what_they_need(module, absent):
    script = f"import sys, fedward_admin.{module}; print(*sys.modules)"
    assert not absent & set(subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split())


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_each_fault_of_a_study_is_one_problem_whatever_text_it_holds(harness):
    study = PICTURES | {"first\n  second": 1, "seed": "many"}
    problems = harness.client("lead").post("/studies/validate", json=study).json()["problems"]
    assert len(problems) == 2 and "seed" in {problem["key"] for problem in problems}
