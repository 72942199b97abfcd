"""Backs a server's or a site's home up while it runs, and moves a site."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedward.backup import Manifest, files_in, write_backup
from fedward.errors import InputError, RunError
from fedward.identity.revocation import KEPT_FOLDER
from fedward.ledger import LEDGER_FILE
from fedward.site.database import DATABASE_FILE, MACHINE_FILE, open_database
from fedward_provision.bindings import BINDINGS_FILE
from fedward_provision.kit import KIT_FOLDER, Kit
from fedward_provision.machine_identity import MachineIdentity
from fedward_provision.node import Node

RUNS_FOLDER = "runs"
MOVE_NOTE = "moved"
# By name, since a home can also hold images, caches and logs. A misnamed policy must go on declining.
_FILES = {"server": (BINDINGS_FILE,), "site": (MACHINE_FILE, "datasets.yaml", "[Pp][Oo][Ll][Ii][Cc][Yy]*")}
_ATTEMPTS = 50


def back_up(node: Node, kit: Kit, path: Path, notes: Mapping[str, str] | None = None) -> Manifest:
    home, role = node.home, kit.manifest.role
    files = files_in(kit.folder, KIT_FOLDER) | files_in(home / KEPT_FOLDER, KEPT_FOLDER, _is_draft)
    files |= {file.name: file for pattern in _FILES[role] for file in home.glob(pattern) if file.is_file()}
    if role == "site":
        # So that books which were already replaced by hand say so in the backup too.
        with open_database(home):
            pass
    try:
        with tempfile.TemporaryDirectory(dir=home, prefix=".backup-") as scratch:
            for run in sorted(folder for folder in (home / RUNS_FOLDER).glob("*") if folder.is_dir()):
                files |= _snapshot(run, Path(scratch))
            # The books come last, so they have paid for every release that a run's folder has sent.
            databases = {DATABASE_FILE: home / DATABASE_FILE} if role == "site" else {}
            return write_backup(path, role, files, databases, notes)
    except OSError as error:
        raise InputError(f"Cannot back up {error.filename or home}: {error.strerror}.") from None


def move_site(node: Node, kit: Kit, path: Path) -> Manifest:
    with node.stopped():
        MachineIdentity.of_site_in(node.home)
        manifest = back_up(node, kit, path, {MOVE_NOTE: "yes"})
        try:
            MachineIdentity(secret="", moved=datetime.now(UTC)).write(node.home)
        except OSError as error:
            # The file may be all that is left of the site's secret.
            if not MachineIdentity.read(node.home).moved:
                path.unlink()
                raise InputError(f"Cannot write to {node.home}: {error.strerror}. Nothing was moved.") from None
    return manifest


def _snapshot(run: Path, scratch: Path) -> dict[str, Path]:
    """A run's files as a crash at one moment would have left them, which is what a run can resume from.

    All but ledgers are replaced and never changed, so a hard link holds each still, and takes no time.
    """
    for _ in range(_ATTEMPTS):
        with suppress(FileNotFoundError):
            before, folder = _versions(run), Path(tempfile.mkdtemp(dir=scratch))
            files = {name: _hold(file, folder / str(number)) for number, (name, file) in enumerate(_files(run).items())}
            if _versions(run) == before:
                return files
            shutil.rmtree(folder)
    raise RunError(f"The files in {run} change too fast to be copied. Try again.")


def _files(run: Path) -> dict[str, Path]:
    return files_in(run, f"{RUNS_FOLDER}/{run.name}", lambda path: path.name == "cache" or _is_draft(path))


def _versions(run: Path) -> dict[str, tuple[int, int]]:
    statuses = {name: file.stat() for name, file in _files(run).items() if file.name != LEDGER_FILE}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in statuses.items()}


def _hold(file: Path, copy: Path) -> Path:
    if file.name != LEDGER_FILE:
        with suppress(OSError):
            os.link(file, copy)
            return copy
    shutil.copy2(file, copy)
    return copy


def _is_draft(path: Path) -> bool:
    return path.name.startswith(".")
