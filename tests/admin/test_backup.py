"""The service's backup, between SQLite and PostgreSQL in every direction."""

import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text
from sqlmodel import SQLModel

from admin.rig import all_items, sign_in
from browser.rig import PASSWORD
from fedward.backup.archive import write_backup
from fedward.storage.files import write_atomically
from fedward_admin import backup
from fedward_admin.app import create_app
from fedward_admin.audit.verification import verify
from fedward_admin.common.database import Database
from fedward_admin.runs.ingestion import ingest
from fedward_admin.schemas import API
from fedward_admin.service import Service
from fedward_admin.settings import Settings
from release.stored import command, json_of
from support.backups import decrypted, new_key, packed, unpacked

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def rows(database):
    """Of the tables that a restore leaves as they were."""
    kept = [
        table for table in SQLModel.metadata.sorted_tables if table.name not in ("event", "audithead", "credential")
    ]
    with database.reading() as session:
        return {table.name: session.exec(table.select().order_by(*table.primary_key)).all() for table in kept}


@pytest.fixture
def key(harness, settings, tmp_path):
    return new_key("admin", tmp_path / "key", "--dir", settings.folder)


def where(settings):
    return ["--dir", settings.folder, *(["--database", settings.database_url] if settings.database_url else [])]


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.process)])
def test_a_restored_service_is_intact_and_catches_up_with_a_run_that_was_open(
    harness, settings, finished, new_settings, kind, key, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    harness.adopt(finished)
    run, content = harness.store(finished.study), finished.ledger.path.read_bytes()
    write_atomically(ledger := settings.run_folder(run.id) / "ledger.jsonl", content[: len(content) // 3])
    ingest(harness.database, run, ledger.parent)
    ledger.write_bytes(content[: len(content) // 2])
    (settings.folder / "service.yaml").write_text("format: 1")
    (settings.folder / "sso.secret").write_text("SECRET OF THE CLIENT")
    harness.give_passwords("lead")
    sign_in(harness.client(prefix=""), "lead")
    head = all_items(harness.client("auditor"), "/audit")[0]["hash"]

    command("admin", "backup", file := tmp_path / "backup.age", *where(settings))
    assert (file.stat().st_mode & 0o777, b"SECRET OF THE CLIENT" in decrypted(file, key[1])) == (0o600, False)
    assert b"$argon2id" in decrypted(file, key[1]) and b"$argon2id" not in file.read_bytes()
    target = new_settings(kind, tmp_path / "restored")
    assert "Restored the service" in command(
        "admin", "restore", file, *key, "--keep-access", "--head", head, *where(target)
    )
    assert json_of("ledger", "verify", "--head", head, *where(target))["problems"] == []
    assert {path.name for path in target.folder.iterdir()} >= {"runs", "service.yaml", "backup-recipients.txt"}
    with closing(Database(target)) as restored:
        assert rows(restored) == rows(harness.database)
        (target.run_folder(run.id) / "ledger.jsonl").write_bytes(content)
        ingest(restored, run, target.run_folder(run.id))
        with restored.reading() as session:
            assert session.scalars(text("SELECT session FROM credential")).all() == [False]
            assert session.scalar(text("SELECT action FROM event ORDER BY number DESC")) == "service.restore"
        found = verify(restored, target)
    assert (found.problems, found.ledger_rows) == ([], 2 * len(finished.rows))

    assert "exists already" in command("admin", "backup", file, *where(settings), code=2)
    assert "is not empty" in command("admin", "restore", file, *key, *where(target), code=2)
    if target.database_url:
        elsewhere = Settings(tmp_path / "elsewhere", target.database_url)
        assert "is not empty" in command("admin", "restore", file, *key, *where(elsewhere), code=2)
        assert not elsewhere.folder.exists()


@on_sqlite
def test_nobody_who_was_shut_out_after_the_backup_gets_back_in(harness, settings, kit, key, tmp_path, monkeypatch):
    harness.give_passwords("lead", "auditor")
    admin, token = harness.client("admin"), harness.client("lead").headers["Authorization"]
    command("admin", "backup", tmp_path / "backup", *where(settings))
    admin.patch("/users/lead", json={"password": "the old one was stolen"}).raise_for_status()
    admin.patch("/users/auditor", json={"disabled": True}).raise_for_status()
    target = Settings(tmp_path / "restored")
    assert "fedward admin init" in command("admin", "restore", tmp_path / "backup", *key, *where(target))
    monkeypatch.setenv("FEDWARD_PASSWORD", "a new one for the admin")
    admins = command("admin", "init", "admin", *where(target)).strip()
    service = Service(target, kit)
    try:
        client = TestClient(create_app(service), follow_redirects=False)
        assert client.get(f"{API}/runs", headers={"Authorization": token}).status_code == 401
        assert [sign_in(client, name).status_code for name in ("lead", "auditor")] == [401, 401]
        reset = {"json": {"password": PASSWORD}, "headers": {"Authorization": f"Bearer {admins}"}}
        client.patch(f"{API}/users/lead", **reset).raise_for_status()
        assert sign_in(client, "lead").status_code == 303
    finally:
        service.stop()
    assert json_of("ledger", "verify", *where(target))["intact"]


@on_sqlite
def test_a_run_that_is_resumed_meanwhile_has_the_backup_begin_again(
    harness, settings, finished, key, tmp_path, monkeypatch
):
    run, written, destination = harness.adopt(finished), [], tmp_path / "nas"
    destination.mkdir()

    def write_after_a_resume(*arguments):
        # The database has been copied by now, and that copy is not encrypted.
        assert not list(destination.iterdir())
        if not written:
            harness.execute("UPDATE storedrun SET revision = revision + 1")
        written.append(write_backup(*arguments))
        return written[-1]

    monkeypatch.setattr(backup, "write_backup", write_after_a_resume)
    assert f"runs/{run}/model.safetensors" in backup.back_up(settings, destination / "backup").files
    assert (len(written), list(tmp_path.rglob(".backup*"))) == (2, [])


@on_sqlite
def test_a_damaged_or_altered_backup_restores_nothing(harness, settings, finished, key, tmp_path):
    run, good, target = harness.adopt(finished), tmp_path / "good.age", Settings(tmp_path / "restored")
    command("admin", "backup", good, *where(settings))

    def altered(name, change, **stated):
        change(files := unpacked(good, key[1], tmp_path / name))
        return packed(files, key[1], tmp_path / f"{name}.age", **stated)

    def job_of(old, new, file):
        def change(folder):
            path = folder / "runs" / run / "job" / file
            path.write_text(path.read_text().replace(old, new))

        return change

    def sql(statement):
        def change(folder):
            with closing(sqlite3.connect(folder / "service.sqlite", isolation_level=None)) as raw:
                raw.execute(statement)

        return change

    (cut := tmp_path / "cut.age").write_bytes(good.read_bytes()[: good.stat().st_size // 2])
    model = altered("model", lambda folder: (folder / "runs" / run / "model.safetensors").write_text("other"))
    for path, words in {
        cut: "is damaged",
        tmp_path / "absent.age": "No such file",
        altered("site", lambda folder: None, kind="site"): "a backup of a site",
        altered("script", lambda folder: write_atomically(folder / "onnxruntime-web/a.mjs", b"")): "no backup of a",
        altered("bare", lambda folder: (folder / "service.sqlite").unlink()): "no database",
        altered("text", lambda folder: (folder / "service.sqlite").write_text("text" * 999)): "not a database",
        altered("empty", lambda folder: (folder / "service.sqlite").write_text("")): "not a service's",
        altered("view", sql("CREATE VIEW names AS SELECT name FROM account")): "a trigger or a view",
        altered("later", sql("UPDATE alembic_version SET version_num = 'later'")): "Upgrade fedward",
        altered("admin", sql("UPDATE account SET role = 'admin'")): "The user lead was changed",
        altered("job", job_of("{", "{ ", "meta.json")): "meta.json was changed",
        altered("study", job_of('"tiny"', '"other"', "app/config/study.json"), format=1): "study.json was changed",
        model: "model.safetensors was changed",
    }.items():
        assert words in command("admin", "restore", path, *key, *where(target), code=2)
        assert not target.folder.exists()
    assert "no row with the hash" in command("admin", "restore", good, *key, "--head", "0" * 64, *where(target), code=2)
    command("admin", "restore", model, *key, "--unverified", *where(target))
    assert not json_of("ledger", "verify", *where(target), code=1)["intact"]
    assert "holds no service" in command("admin", "backup", tmp_path / "none.age", "--dir", tmp_path, code=2)
    (settings.folder / "backup-recipients.txt").unlink()
    assert "fedward admin backup-key" in command("admin", "backup", tmp_path / "none.age", *where(settings), code=2)
