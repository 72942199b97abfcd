"""Restores a server's or a site's home. It adds what the home lacks, and puts nothing older in place of newer."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedward.backup.archive import Manifest, move_into, opened_backup
from fedward.backup.keys import KeyFile, add_recipients
from fedward.errors import InputError
from fedward.identity.revocation import KEPT_FOLDER
from fedward.pacs.pseudonyms import PSEUDONYMS_FILE, merge_tables
from fedward.site.database import COUNT_FILE, DATABASE_FILE, MACHINE_FILE, note_restore, open_database
from fedward.site.restores import is_unsettled
from fedward.site.state import PRUNED_FILE, RESULTS_FILE
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE
from fedward_provision.home_backup import MOVE_NOTE, RUNS_FOLDER
from fedward_provision.kit import KIT_FILE, KIT_FOLDER, Kit, Role
from fedward_provision.machine_identity import MachineIdentity
from fedward_provision.node import CONSOLE_FOLDER, CONSOLE_RESTORED_FILE, Node


@dataclass(frozen=True)
class Restored:
    manifest: Manifest
    kept: list[str]
    """What the home had of its own, in place of the backup's."""
    aside: Path | None
    """Where the files went that the backup's replaced."""
    unsettled: bool


def restore(node: Node, role: Role, path: Path, key_file: KeyFile | None) -> Restored:
    home = node.home
    if not path.is_file():
        raise InputError(f"There is no backup at {path}.")
    aside = home / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    with opened_backup(path, role, key_file, near=home) as (manifest, files), node.stopped():
        _require_same_owner(home, files)
        if key_file and MOVE_NOTE not in manifest.notes:
            add_recipients(files, key_file)
        replaced = _prepare_site(home, files, manifest) if role == "site" else set()
        _keep_revocations(home, files, role)
        _keep_pseudonyms(home, files)
        if MOVE_NOTE not in manifest.notes:
            _tell_console(files)
        kept = _leave_out_what_is_there(home, files, replaced)
        # One by one, since a home keeps its own runs. One that a failure leaves behind is whole, and harmless.
        if (runs := files / RUNS_FOLDER).exists() and (home / RUNS_FOLDER).exists():
            _undo_pruning(home / RUNS_FOLDER, runs)
            kept += [f"{RUNS_FOLDER}/{name}" for name in _leave_out_what_is_there(home / RUNS_FOLDER, runs, set())]
            move_into(home / RUNS_FOLDER, runs)
            runs.rmdir()
        move_into(home, files, aside)
        unsettled = role == "site" and _is_unsettled(home)
    return Restored(manifest, kept, aside if aside.exists() else None, unsettled)


def restore_in_place(node: Node) -> None:
    """Marks a site's home that was put back by other means, such as from a snapshot of its disk."""
    if not (node.home / MACHINE_FILE).exists():
        raise InputError(f"No site has run in {node.home}. Name a backup to restore.")
    with node.stopped():
        identity = MachineIdentity.of_site_in(node.home)
        with open_database(node.home) as database:
            note_restore(database, "the home was put back by other means")
        identity.model_copy(update={"restored": True}).write(node.home)
        _tell_console(node.home)


def _tell_console(home: Path) -> None:
    if (home / CONSOLE_FOLDER).is_dir():
        (home / CONSOLE_FOLDER / CONSOLE_RESTORED_FILE).touch(0o600)


def _require_same_owner(home: Path, files: Path) -> None:
    if (home / KIT_FOLDER / KIT_FILE).exists():
        own, theirs = (Kit.read(folder / KIT_FOLDER).manifest for folder in (home, files))
        if (own.consortium, own.name) != (theirs.consortium, theirs.name):
            raise InputError(
                f"{home} is the home of {own.name} in {own.consortium}, and this is a backup of {theirs.name} "
                f"in {theirs.consortium}. Choose another home, with FEDWARD_HOME."
            )


def _keep_revocations(home: Path, files: Path, role: Role) -> None:
    """Lists only add up, so the backup's join the home's."""
    kit, theirs = Kit.read(files / KIT_FOLDER, role), files / KEPT_FOLDER
    revocations = kit.revocations(home)
    revocations.add(kit.revocations(files).pem)
    revocations.refresh()
    shutil.rmtree(theirs, ignore_errors=True)


def _keep_pseudonyms(home: Path, files: Path) -> None:
    """Either table may have what the other lacks, so the backup's joins the home's."""
    if (home / PSEUDONYMS_FILE).exists() and (files / PSEUDONYMS_FILE).exists():
        merge_tables(home / PSEUDONYMS_FILE, files / PSEUDONYMS_FILE)
        (files / PSEUDONYMS_FILE).unlink()


def _undo_pruning(runs: Path, theirs: Path) -> None:
    """Brings back only runs that had finished by the backup, since an earlier state would lack later rounds."""
    for mark in runs.glob(f"*/{PRUNED_FILE}"):
        finished = theirs / mark.parent.name
        if (finished / MODEL_FILE).exists() or (finished / RESULTS_FILE).exists():
            shutil.copytree(finished, mark.parent, ignore=shutil.ignore_patterns(LEDGER_FILE), dirs_exist_ok=True)
            mark.unlink()
            shutil.rmtree(finished)


def _leave_out_what_is_there(home: Path, files: Path, replaced: set[str]) -> list[str]:
    kept = []
    for entry in sorted(files.iterdir()):
        own = home / entry.name
        lacking = not own.exists() or (own.is_dir() and not any(own.iterdir()))
        if not lacking and entry.name not in {*replaced, RUNS_FOLDER}:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            kept.append(entry.name)
    return kept


def _prepare_site(home: Path, files: Path, manifest: Manifest) -> set[str]:
    """Makes the database and the identity that the home is to have. Returns the names of the home's that make way."""
    try:
        own = MachineIdentity.read(home)
    except InputError:
        own = MachineIdentity()
    theirs, moved = MachineIdentity.read(files), MOVE_NOTE in manifest.notes
    own_database, their_database = _entries(home / DATABASE_FILE), _entries(files / DATABASE_FILE)
    if their_database is None:
        raise InputError("The database in the backup cannot be read. Nothing was restored.")
    if own_database is not None and not (own_database >= their_database or own_database <= their_database):
        raise InputError(
            f"The database in {home} and the one in the backup each have spending or decisions that the other lacks. "
            "Restore into a new home, and state there what this one has spent."
        )
    keeps_database, replaced = own_database is not None and own_database >= their_database, set[str]()
    if keeps_database and own.secret == theirs.secret:
        return replaced
    if keeps_database and own_database:
        shutil.copyfile(home / DATABASE_FILE, files / DATABASE_FILE)
    # The count goes on guarding the database: a file from a move can be old too.
    if (home / COUNT_FILE).exists():
        shutil.copyfile(home / COUNT_FILE, files / COUNT_FILE)
    with open_database(files) as database:
        if not moved and not is_unsettled(database):
            note_restore(database, f"it comes from a backup of {manifest.time:%Y-%m-%d %H:%M}Z")
    # A journal that a crash left belongs to the database that makes way.
    if (home / (journal := f"{DATABASE_FILE}-journal")).exists():
        (files / journal).touch(0o600)
    replaced |= {DATABASE_FILE, COUNT_FILE, journal}
    # A home that the server has admitted stays the site's machine.
    if not own.counter:
        theirs.model_copy(update={"restored": theirs.restored or not moved}).write(files)
        replaced.add(MACHINE_FILE)
    return replaced


def _entries(file: Path) -> set[tuple[Any, ...]] | None:
    """Reads what must not be lost, from columns that every format has. A missing or damaged file gives None."""
    queries = (
        "SELECT rowid, run, noise, rate, steps, time FROM spending",
        "SELECT rowid, hash, approved, time FROM decisions",
        "SELECT run, hash FROM runs",
        "SELECT rowid, run, sha256 FROM sent",
    )
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True)) as database:
            # SQLite 3.40's own check finds faults in a sound database.
            for _ in database.iterdump():
                pass
            return {row for query in queries for row in database.execute(query)}
    except sqlite3.Error:
        return None


def _is_unsettled(home: Path) -> bool:
    with open_database(home) as database:
        return is_unsettled(database)
