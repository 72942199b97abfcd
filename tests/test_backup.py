import io
import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from fedward.backup import files_in, move_into, restore_backup, write_backup
from fedward.errors import InputError


@pytest.fixture
def backup(tmp_path):
    (tmp_path / "home/runs/cache").mkdir(parents=True)
    (tmp_path / "home/runs/state").write_text("the state")
    (tmp_path / "home/runs/cache/big").write_text("pixels")
    files = files_in(tmp_path / "home/runs", "runs", lambda path: path.name == "cache")
    with closing(sqlite3.connect(tmp_path / "home/db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1);")
        database.execute("INSERT INTO t VALUES (2)")
        write_backup(tmp_path / "b.tar", "site", files | {"gone": tmp_path / "gone"}, {"db": tmp_path / "home/db"})
    return tmp_path / "b.tar"


def test_a_backup_holds_the_files_and_what_the_database_had_committed(backup, tmp_path):
    manifest = restore_backup(backup, "site", tmp_path / "new")
    assert list(manifest.files) == ["runs/state", "db"]
    assert sorted(path.name for path in (tmp_path / "new").rglob("*")) == ["db", "runs", "state"]
    assert not any(path.stat().st_mode & 0o077 for path in [backup, tmp_path / "new", *(tmp_path / "new").rglob("*")])
    with closing(sqlite3.connect(tmp_path / "new/db")) as database:
        assert database.execute("SELECT n FROM t").fetchall() == [(1,)]


def test_nothing_is_overwritten(backup, tmp_path):
    with pytest.raises(InputError, match="exists already"):
        write_backup(backup, "site", {})
    with pytest.raises(InputError, match="is not empty"):
        restore_backup(backup, "site", tmp_path / "home")


def _with(backup, name, content=b"", kind=tarfile.REGTYPE):
    with tarfile.open(backup, "a") as archive:
        entry = tarfile.TarInfo(name)
        entry.type, entry.size, entry.linkname = kind, len(content), "elsewhere"
        archive.addfile(entry, io.BytesIO(content))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes().replace(b"the state", b"the stale")), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: _with(path, "files/unlisted"), "is damaged"),
        (lambda path: _with(path, "files/../../out"), "leaves its folder"),
        (lambda path: _with(path, "files/link", kind=tarfile.SYMTYPE), "holds a link"),
        (lambda path: _with(path, "manifest.json", json.dumps({"format": 2}).encode()), "Upgrade fedward"),
        (lambda path: path.unlink() or write_backup(path, "server", {}), "of a server, not of a site"),
    ],
)
def test_a_bad_backup_restores_nothing(backup, tmp_path, spoil, message):
    spoil(backup)
    with pytest.raises(InputError, match=message):
        restore_backup(backup, "site", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_move_that_fails_half_way_is_undone(tmp_path, monkeypatch):
    for name in ("old/a", "new/a", "new/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda path, to: rename(path, to / "missing" if path.name == "b" else to))
    with pytest.raises(FileNotFoundError):
        move_into(tmp_path / "old", tmp_path / "new", aside=tmp_path / "aside")
    assert [(tmp_path / name).read_text() for name in ("old/a", "new/a", "new/b")] == ["old/a", "new/a", "new/b"]
