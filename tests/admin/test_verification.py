"""Verification names each kind of tampering, in the service and in a run's folder."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from admin.rig import PASSWORD, Harness, all_items
from fedward.job import export_job
from fedward.storage.files import load_arrays, save_arrays, sha256_of, write_atomically
from fedward.storage.ledger import Ledger, Trouble, chain
from fedward.study import study_hash
from fedward.supervisor import Supervision, Supervisor
from fedward_admin.app import create_app
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.tables import AuditHead, Event
from fedward_admin.common.caller import CONSOLE
from fedward_admin.common.database import Database
from fedward_admin.runs.ingestion import ingest
from fedward_admin.schemas import API
from fedward_admin.service import Service
from fedward_admin.settings import Settings
from operations.rig import tiny_study
from release.stored import TOKEN, command, json_of, unpack

EMPTIED = ("DELETE FROM event", "UPDATE audithead SET length = 0, hash = ''")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def change_a_weight(folder):
    tensors, notes = load_arrays(folder / "model.safetensors")
    name = next(iter(tensors))
    save_arrays(folder / "model.safetensors", tensors | {name: tensors[name] + 1}, notes)


def change_the_summary(folder, **fields):
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps(summary | (fields or {"test": summary["test"] | {"auc": 0.999}})))


def change_the_jobs_study(folder):
    edit(folder / "job/app/config/study.json", '"seed": 0', '"seed": 1')


def change_the_jobs_written_study(folder):
    edit(folder / "job/app/config/study.yaml", "name: ", "name: other-")


def add_a_row(folder):
    (ledger := Ledger(folder / "ledger.jsonl")).read_new()
    ledger.append([Trouble(round=1, site="a", outcome="failed", cause="It never took part.")])


def add_half_a_row(folder):
    with (folder / "ledger.jsonl").open("a") as file:
        file.write('{"kind": "ended"}')


def replacing(table, column, old, new):
    return f"UPDATE {table} SET {column} = replace({column}, '{old}', '{new}')"


IN_TABLES = {
    "its submitter was changed to admin": ["UPDATE storedrun SET submitted_by = 'admin'"],
    "its study was changed": [replacing("storedrun", "study", '"epsilon": 8.0', '"epsilon": 1.0')],
    "its sites were changed": [replacing("storedrun", "invited", ', "c"', "")],
    "its time of submission": ["UPDATE storedrun SET submitted = '2020-01-01 00:00:00'"],
    "its status or its end was changed": ["UPDATE storedrun SET status = 'failed'"],
    "its reason": ["UPDATE storedrun SET detail = 'All was well.'"],
    "its list of jobs": ["UPDATE storedrun SET jobs = '[]'"],
    "totals .* `list.rounds`": [replacing("storedrun", "tally", '"rounds": 3', '"rounds": 30')],
    "totals .* `sites.a.updates`": [replacing("storedsummary", "document", '"updates": 3', '"updates": 4')],
    "totals .* `findings.skills": [replacing("storedsummary", "document", '"chance": 0.3', '"chance": 0.0')],
    "its list of sites": ["INSERT INTO standing SELECT id, 'onlooker' FROM storedrun"],
    "user member was changed: `site`": ["UPDATE account SET site = 'a' WHERE name = 'member'"],
    "user lead was changed: `role`": ["UPDATE account SET role = 'admin' WHERE name = 'lead'"],
    r"token \w+ was changed": ["UPDATE credential SET expires = '2090-01-01 00:00:00'"],
    "audit log has no row of its submission": EMPTIED,
    "where the audit log ends was removed": ["DELETE FROM event", "DELETE FROM audithead"],
    "row 2 was changed: its time is malformed": ["UPDATE event SET time = 'noon' WHERE number = 2"],
    "row 3 was changed": ["UPDATE event SET detail = x'00ff' WHERE number = 3"],
    r"Run \w+ is malformed": ["UPDATE storedrun SET study = '{'"],
    "its study is malformed": ["UPDATE storedrun SET study = '{}'"],
    "one of its tables is malformed": ["UPDATE privacy SET time = 'noon'"],
    "privacy table has rows of 'planted'": ["UPDATE privacy SET run = 'planted' WHERE id = 1"],
    "table of users is malformed": ["UPDATE account SET created = 'noon' WHERE name = 'lead'"],
}
IN_FILES = {
    "model.safetensors was changed": change_a_weight,
    "summary.json was changed": change_the_summary,
    "job/app/config/study.json was changed": change_the_jobs_study,
    "job/app/config/study.yaml was changed": change_the_jobs_written_study,
    "job/app/custom/code.py was added": lambda folder: write_atomically(folder / "job/app/custom/code.py", b"pass"),
    r": study.yaml was changed": lambda folder: edit(folder / "study.yaml", "tiny", "tidy"),
    "ledger.jsonl was added to": add_a_row,
    "ledger.jsonl was changed": add_half_a_row,
    "report.html was changed": lambda folder: edit(folder / "report.html", "<h1>", "<h1>Approved: "),
    "model.safetensors was removed": lambda folder: (folder / "model.safetensors").unlink(),
    "plan.yaml was added": lambda folder: (folder / "plan.yaml").write_text("seed: 1"),
}


@pytest.fixture(scope="module")
def intact(tmp_path_factory, kit, finished):
    """A service's folder. Each test tampers with a copy."""
    service = Service(Settings(tmp_path_factory.mktemp("intact")), kit)
    harness = Harness(service)
    harness.adopt(finished)
    harness.client("auditor")
    service.stop()
    return service.settings.folder


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "service")


def execute(folder, statements):
    with closing(sqlite3.connect(folder / "service.sqlite")) as database, database:
        for statement in statements:
            assert database.execute(statement).rowcount


@pytest.mark.parametrize("problem", [*IN_TABLES, *IN_FILES])
def test_the_command_names_each_tampering(folder, problem):
    if problem in IN_TABLES:
        execute(folder, IN_TABLES[problem])
    else:
        IN_FILES[problem](next(folder.glob("runs/*")))
    printed = command("ledger", "verify", "--dir", folder, code=1)
    assert re.search(problem, printed) and "Intact" not in printed, printed


def test_it_says_what_it_covered_and_a_kept_hash_shows_a_log_that_was_rewritten_whole(folder):
    found = json_of("ledger", "verify", "--dir", folder)
    assert "each sealed run (1)" in " ".join(found["covered"]) and "passwords" in " ".join(found["not_covered"])
    with closing(Database(Settings(folder))) as database, database.writing() as session:
        audit_log.record(session, CONSOLE, "login", "lead")
    printed = command("ledger", "verify", "--dir", folder, "--head", found["audit_head"].upper())
    assert f"row {found['audit_rows']} has the earlier hash" in printed

    execute(folder, ["UPDATE storedrun SET submitted_by = 'admin'", replacing("event", "actor", "lead", "admin")])
    with closing(Database(Settings(folder))) as database, database.writing() as session:
        head = ""
        for row in list(audit_log.oldest_first(session)):
            session.get_one(Event, row.number).hash = head = audit_log.hash_of(row, head)
        session.get_one(AuditHead, 1).hash = head
    assert json_of("ledger", "verify", "--dir", folder)["intact"]
    assert "rewritten" in command("ledger", "verify", "--dir", folder, "--head", found["audit_head"], code=1)
    assert "64 characters" in command("ledger", "verify", "--dir", folder, "--head", "abc", code=2)


def test_the_api_names_a_changed_submitter_and_an_emptied_log_and_still_logs(harness, finished):
    harness.adopt(finished)
    auditor = harness.client("auditor")
    harness.client("admin").patch("/users/member", json={"role": "lead", "password": PASSWORD, "disabled": True})
    before = auditor.get("/audit/verification").json()
    assert before["problems"] == []
    harness.execute("UPDATE storedrun SET submitted_by = 'admin'")
    assert "submitter was changed" in auditor.get("/audit/verification").json()["problems"][0]
    harness.execute("DELETE FROM event", "DELETE FROM audithead")
    assert auditor.get("/audit?format=csv").status_code == 200
    problems = auditor.get("/audit/verification", params={"head": before["audit_head"]}).json()["problems"]
    assert "emptied" in problems[0] and any("no row of its submission" in problem for problem in problems)


def add_a_row_of_no_kind(folder):
    last = json.loads((folder / "ledger.jsonl").read_text().splitlines()[-1])
    row = {"number": last["number"] + 1, "kind": "other"}
    with (folder / "ledger.jsonl").open("a") as file:
        print(json.dumps(row | {"hash": chain(last["hash"], row)}), file=file)


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (change_a_weight, "model.safetensors was changed"),
        (change_the_summary, "summary.json was changed: its `test.auc`"),
        (lambda folder: change_the_summary(folder, warnings=["All is well."]), "its `warnings"),
        (lambda folder: (folder / "summary.json").write_text("[1"), "summary.json is malformed"),
        (change_the_jobs_study, "study.json was changed: its `seed`"),
        (change_the_jobs_written_study, "study.yaml was changed: its `name`"),
        (add_a_row, "rows were removed or added"),
        (add_half_a_row, "rows were removed or added"),
        (add_a_row_of_no_kind, "ledger.jsonl is malformed"),
    ],
)
def test_a_runs_folder_is_verified_by_its_ledger(folder, tamper, problem):
    run = next(folder.glob("runs/*"))
    head = json_of("ledger", "verify", run)["ledger_head"]
    assert "Intact" in command("ledger", "verify", run, "--head", head)
    assert "model_card.md" in json_of("ledger", "verify", run)["not_covered"]
    assert "no row with the hash" in command("ledger", "verify", run, "--head", "0" * 64, code=1)
    tamper(run)
    assert problem in command("ledger", "verify", run, code=1)


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (lambda folder: execute(folder, IN_TABLES["its submitter was changed to admin"]), "its submitter"),
        (lambda folder: execute(folder, IN_TABLES["its study was changed"]), "its study was changed"),
        (lambda folder: execute(folder, EMPTIED), "no row of its submission"),
        (lambda folder: change_the_summary(next(folder.glob("runs/*"))), "summary.json was changed"),
        (lambda folder: next(folder.glob("runs/*/model.safetensors")).unlink(), "model.safetensors was removed"),
    ],
)
def test_the_releases_database_is_verified_as_far_as_its_contents_allow(tmp_path, tamper, problem):
    before = (unpack("0.1.0", "service", tmp_path) / "service.sqlite").read_bytes()
    found = json_of("ledger", "verify", "--dir", tmp_path)
    assert (tmp_path / "service.sqlite").read_bytes() == before and "warnings, details" in found["not_covered"][0]
    assert found["intact"] and "the weights in model.safetensors" in found["not_covered"][0]
    tamper(tmp_path)
    assert problem in command("ledger", "verify", "--dir", tmp_path, code=1)


def spoil(path):
    path.write_bytes(path.read_bytes()[:-2] + b"!\n")


def assert_no_changed_file_is_served(client, folder, names):
    """Each is refused while it is changed, the others are not, and verification agrees."""

    def statuses():
        return {name: client.get(f"/runs/{folder.name}/files/{name}").status_code for name in names}

    assert set(statuses().values()) == {200} and client.get("/audit/verification").json()["problems"] == []
    for name in names:
        path = folder / name.replace("job.zip", "job/app/config/study.json")
        content = path.read_bytes()
        spoil(path)
        assert client.get(f"/runs/{folder.name}/files/{name}").status_code == 409, name
        assert not client.get("/audit/verification").json()["intact"], name
        path.write_bytes(content)
    assert set(statuses().values()) == {200}


def test_no_file_that_was_changed_is_served(harness, finished):
    folder, auditor = harness.service.settings.run_folder(run := harness.adopt(finished)), harness.client("auditor")
    names = auditor.get(f"/runs/{run}").json()["files"]
    assert len(names) == 6
    assert_no_changed_file_is_served(auditor, folder, names)
    assert len(all_items(auditor, "/audit", action="run.withheld")) == 6

    model, sealed = f"/runs/{run}/files/model.safetensors", sha256_of(folder / "model.safetensors")
    change_a_weight(folder)
    assert auditor.get(f"/runs/{run}/files/summary.json").status_code == 200
    harness.execute(replacing("event", "detail", sealed, sha256_of(folder / "model.safetensors")))
    assert "which sealed the run, was changed" in auditor.get(model).json()["detail"]
    harness.execute("DELETE FROM event WHERE action = 'run.seal'")
    assert "not the model that the ledger records" in auditor.get(model).json()["detail"]
    (folder / "model.safetensors").unlink()
    assert "was removed" in auditor.get(model).json()["detail"]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_clinic_gets_no_head_of_a_changed_model(harness, with_clinics):
    run = harness.adopt(with_clinics)
    harness.client("admin").patch("/users/member", json={"site": "clinic"}).raise_for_status()
    member = harness.client("member")
    assert member.get(f"/runs/{run}/browser/head").status_code == 200
    change_a_weight(harness.service.settings.run_folder(run))
    assert [member.get(f"/runs/{run}/browser{part}").status_code for part in ("", "/head")] == [409, 409]
    assert len(all_items(harness.client("auditor"), "/audit", action="run.withheld")) == 1


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_an_open_runs_study_and_rows_are_checked_too(harness, finished):
    run, auditor = harness.store(finished.submitted), harness.client("auditor")
    export_job(finished.submitted, (folder := harness.service.settings.run_folder(run.id)) / "job")
    shutil.copy(finished.ledger.path, folder)
    ingest(harness.database, run, folder)
    state = Supervision(run=run.id, study=finished.submitted, sites=run.invited, jobs=["job"], status="running")
    state.write(folder)
    harness.service.supervisor._store_state(run, state)
    assert_no_changed_file_is_served(auditor, folder, ["ledger.jsonl", "job.zip"])
    change_the_jobs_study(folder)
    change_the_jobs_written_study(folder)
    state.model_copy(update={"sites": ["a"]}).write(folder)
    problems = auditor.get("/audit/verification").json()["problems"]
    assert [re.search(r"(\w+\.\w+) was changed", one)[1] for one in problems] == [
        "supervision.json",
        "study.json",
        "study.yaml",
    ]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_no_job_is_made_from_an_edited_supervision_file(harness, monkeypatch):
    supervisor, lead, advanced = harness.service.supervisor, harness.client("lead"), []
    monkeypatch.setattr(Supervisor, "advance", lambda _, folder: advanced.append(folder) or Supervision.read(folder))
    folder = harness.service.settings.run_folder(run := harness.store(tiny_study()).id)
    edits = {"run": "0" * 12, "study": tiny_study(seed=1), "sites": ["a"], "lead": "admin", "status": "finished"}
    for key, value in edits.items():
        supervisor.step()
        assert advanced.pop() and lead.get(f"/runs/{run}").json()["status"] == "waiting"
        assert harness.client("auditor").get("/audit/verification").json()["problems"] == []
        Supervision.read(folder).model_copy(update={key: value}).write(folder)
        supervisor.step()
        found = lead.get(f"/runs/{run}").json()
        assert not advanced and found["status"] == "failed"
        assert ("says that the run has finished" if key == "status" else f"`{key}` is not as") in found["detail"]
        (folder / "supervision.json").unlink()
        lead.post(f"/runs/{run}/resume").raise_for_status()


def test_the_first_releases_supervision_file_keeps_its_exact_scores(tmp_path):
    with closing(sqlite3.connect(unpack("0.1.0", "service", tmp_path) / "service.sqlite")) as database:
        run, study, submitted = database.execute("SELECT id, study, study_hash FROM storedrun").fetchone()
    stored = {"format": 1, "run": run, "study": json.loads(study), "sites": []}
    (tmp_path / "supervision.json").write_text(json.dumps(stored))
    Supervision.read(tmp_path).write(tmp_path)
    found = Supervision.read(tmp_path).study
    assert found.privacy.differential and (found.privacy.scores, study_hash(found)) == ("exact", submitted)


def test_a_report_is_written_anew_in_a_copy_and_never_in_the_services_own_folder(tmp_path):
    run = next(unpack("0.2.0", "service", tmp_path / "service").glob("runs/*/report.html")).parent
    assert f"fedward download {run.name}" in command("report", run, code=2)
    assert json_of("ledger", "verify", "--dir", tmp_path / "service")["intact"]
    command("report", copy := shutil.copytree(run, tmp_path / "copy"))
    assert json_of("ledger", "verify", copy)["intact"]


@pytest.mark.parametrize(
    ("release", "names"),
    [
        ("0.1.0", ["ledger.jsonl", "summary.json", "job.zip"]),
        ("0.2.0", ["ledger.jsonl", "summary.json", "job.zip", "model.safetensors", "report.html"]),
    ],
)
def test_a_releases_files_are_served_only_as_they_were(release, names, kit, tmp_path):
    service = Service(Settings(unpack(release, "service", tmp_path)), kit)
    client = TestClient(create_app(service), f"http://testserver{API}", headers={"Authorization": f"Bearer {TOKEN}"})
    try:
        for run in all_items(client, "/runs"):
            for name in client.get(f"/runs/{run['id']}").json()["files"]:
                assert client.get(f"/runs/{run['id']}/files/{name}").status_code == 200, name
        folder = service.settings.run_folder(all_items(client, "/runs", status="finished")[-1]["id"])
        assert_no_changed_file_is_served(client, folder, names)
        add_a_row(folder)
        if release != "0.1.0":
            change_the_jobs_written_study(folder)
        problems = client.get("/audit/verification").json()["problems"]
    finally:
        service.stop()
    assert "was added to" in problems[0] and ("study.yaml was changed" in problems[-1]) == (release != "0.1.0")
