"""Backs a server's or a site's home up while it runs, and moves a site."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pyrage.x25519 import Identity, Recipient

from fedward.backup.archive import Manifest, files_in, scratch_in, snapshot_database, write_backup
from fedward.backup.keys import RECIPIENTS_FILE, key_text, recipients_in
from fedward.errors import InputError, RunError, trying_to
from fedward.identity.revocation import KEPT_FOLDER
from fedward.notices.settings import NOTICES_FILE
from fedward.pacs.pseudonyms import PSEUDONYMS_FILE
from fedward.pacs.settings import PACS_FILE
from fedward.site.database import DATABASE_FILE, MACHINE_FILE, open_database
from fedward.storage.files import write_atomically
from fedward.storage.ledger import LEDGER_FILE
from fedward_provision.bindings import BINDINGS_FILE
from fedward_provision.kit import KIT_FOLDER, Kit
from fedward_provision.machine_identity import MachineIdentity
from fedward_provision.node import CONSOLE_FOLDER, Node

RUNS_FOLDER = "runs"
MOVE_NOTE = "moved"
MOVE_KEY = "move.key"
# By name, since a home can also hold images, caches and logs. A misnamed policy must go on declining.
_FILES = {
    "server": (BINDINGS_FILE,),
    "site": (MACHINE_FILE, "datasets.yaml", PACS_FILE, NOTICES_FILE, "[Pp][Oo][Ll][Ii][Cc][Yy]*"),
}
_CONSOLE_DATABASE = f"{CONSOLE_FOLDER}/service.sqlite"
_ATTEMPTS = 50


def back_up(node: Node, kit: Kit, path: Path, recipients: Sequence[Recipient], moving: bool = False) -> Manifest:
    home, role = node.home, kit.manifest.role
    files = files_in(kit.folder, KIT_FOLDER) | files_in(home / KEPT_FOLDER, KEPT_FOLDER, _is_draft)
    files |= {file.name: file for pattern in _FILES[role] for file in home.glob(pattern) if file.is_file()}
    if moving:
        # An older backup's list would bring back a key that was taken off it since.
        files[RECIPIENTS_FILE] = home / RECIPIENTS_FILE
    if role == "site":
        # A database that was already replaced by hand then says so in the backup too.
        with open_database(home):
            pass
    with trying_to(f"back up {home}"), scratch_in(home) as scratch:
        for run in sorted(folder for folder in (home / RUNS_FOLDER).glob("*") if folder.is_dir()):
            files |= _snapshot(run, scratch)
        for name in (PSEUDONYMS_FILE, _CONSOLE_DATABASE):
            if role == "site" and (home / name).exists():
                files[name] = scratch / Path(name).name
                snapshot_database(home / name, files[name])
        # The database comes last, so it has paid for every release that a run's folder has sent.
        if role == "site":
            files[DATABASE_FILE] = scratch / DATABASE_FILE
            snapshot_database(home / DATABASE_FILE, files[DATABASE_FILE])
        return write_backup(path, role, files, recipients, {MOVE_NOTE: "yes"} if moving else {})


def move_site(node: Node, kit: Kit, path: Path) -> Manifest:
    """The file is the only way to run the site again, so a key for it stays in the old home, and cannot be lacking."""
    with node.stopped():
        MachineIdentity.of_site_in(node.home)
        write_atomically(node.home / MOVE_KEY, key_text(key := Identity.generate()))
        manifest = back_up(node, kit, path, [key.to_public(), *recipients_in(node.home)], moving=True)
        try:
            MachineIdentity(secret="", moved=datetime.now(UTC)).write(node.home)
        except OSError as error:
            # The file may be all that is left of the site's secret.
            if not MachineIdentity.read(node.home).moved:
                path.unlink()
                raise InputError(f"Cannot write to {node.home}: {error.strerror}. Nothing was moved.") from None
    return manifest


def _snapshot(run: Path, scratch: Path) -> dict[str, Path]:
    """Holds a run's files as a crash at one moment would have left them, which is what a run can resume from.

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
