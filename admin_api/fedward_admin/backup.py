"""The service's backup. Whatever its database, the archive holds it as SQLite, so either kind can be restored to."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import col

from fedward.backup.archive import (
    Manifest,
    files_in,
    move_into,
    opened_backup,
    scratch_in,
    snapshot_database,
    write_backup,
)
from fedward.backup.keys import RECIPIENTS_FILE, KeyFile, add_recipients, required_recipients
from fedward.errors import InputError, RunError
from fedward.settings import RUN_ID
from fedward.supervisor.state import SUPERVISION_FILE
from fedward_admin.accounts.tables import Credential
from fedward_admin.accounts.users import end_all_access
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.resealing import seal_unsigned_jobs
from fedward_admin.audit.seal import is_draft
from fedward_admin.audit.verification import verify
from fedward_admin.common.caller import CONSOLE
from fedward_admin.common.copying import copying_database, is_current, run_states
from fedward_admin.common.database import Database
from fedward_admin.schemas import OPEN
from fedward_admin.settings import CONFIGURATION_FILE, SQLITE_FILE, Settings

KIND = "service"
_TRIES = 3
_RUN_FILE = re.compile(rf"runs/{RUN_ID.strip('^$')}/.+")
_SHOWN_PROBLEMS = 10


def back_up(settings: Settings, path: Path) -> Manifest:
    """It takes no lock and migrates nothing, so the service may be running or frozen.

    The database is copied first. A run's folder is never behind the database, and the service catches up from it.
    """
    _require_database(settings)
    recipients = required_recipients(settings.folder, "admin")
    try:
        for _ in range(_TRIES):
            # The copy of the database is not encrypted, so it stays in the service's own folder.
            with scratch_in(settings.folder) as scratch:
                runs = _snapshot(settings, copy := Settings(scratch))
                manifest = write_backup(path, KIND, _files(settings, copy, runs), recipients)
            # Only a resumed run's files can stop matching the seal in the copied database.
            ended = {run: state for run, state in runs.items() if state[0] not in OPEN}
            if ended.items() <= run_states(settings).items():
                return manifest
            path.unlink()
    except OSError as error:
        raise InputError(f"Cannot back up {error.filename or settings.folder}: {error.strerror}.") from None
    except SQLAlchemyError as error:
        raise InputError(f"Cannot copy the service's database: {_cause(error)}") from None
    raise RunError(f"Runs were resumed during each of {_TRIES} tries, so there is no backup. Try again.")


@contextmanager
def opened_unchanged(settings: Settings) -> Iterator[Database]:
    """A check must not change the records, so a database that needs migrating is opened as a copy."""
    _require_database(settings)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if not is_current(settings):
                _snapshot(settings, settings := Settings(Path(scratch)))
        except SQLAlchemyError as error:
            raise InputError(f"Cannot open the service's database: {_cause(error)}") from None
        with closing(Database(settings)) as database:
            yield database


def _require_database(settings: Settings) -> None:
    if not (settings.folder.is_dir() and (settings.database_url or (settings.folder / SQLITE_FILE).is_file())):
        raise InputError(f"{settings.folder} holds no service's database. For PostgreSQL, add --database.")


def _snapshot(settings: Settings, copy: Settings) -> dict[str, tuple[str, int]]:
    if settings.database_url:
        with copying_database(settings, copy):
            pass
    else:
        snapshot_database(settings.folder / SQLITE_FILE, copy.folder / SQLITE_FILE)
    return run_states(copy)


def _files(settings: Settings, copy: Settings, runs: dict[str, tuple[str, int]]) -> dict[str, Path]:
    files = {SQLITE_FILE: copy.folder / SQLITE_FILE, CONFIGURATION_FILE: settings.folder / CONFIGURATION_FILE}
    for run in runs:
        folder, prefix, state = settings.run_folder(run), f"runs/{run}", {}
        # Before the rest is even listed: a run is marked as over only once all its files are written.
        with suppress(FileNotFoundError):
            state[f"{prefix}/{SUPERVISION_FILE}"] = shutil.copyfile(folder / SUPERVISION_FILE, copy.folder / run)
        files |= files_in(folder, prefix, lambda path: is_draft(path) or path.name == SUPERVISION_FILE) | state
    return files


def restore(
    settings: Settings,
    path: Path,
    key_file: KeyFile | None,
    head: str | None = None,
    *,
    unverified: bool = False,
    keep_access: bool = False,
) -> Manifest:
    """Fills an empty folder and an empty database, once the copy has passed the checks of `ledger verify`."""
    if settings.folder.exists() and (not settings.folder.is_dir() or any(settings.folder.iterdir())):
        raise InputError(f"{settings.folder} is not empty. Restore into a new folder, with --dir.")
    with opened_backup(path, KIND, key_file, near=settings.folder) as (manifest, extracted):
        try:
            _require_a_service(path, manifest, copy := Settings(extracted))
            with closing(Database(copy)) as database:
                intact = _verified(path, manifest, database, copy, head, unverified)
                _mark_as_restored(database, manifest, intact, keep_access)
        except (sqlite3.Error, SQLAlchemyError) as error:
            raise InputError(f"The database in {path} cannot be used: {_cause(error)}. Nothing was restored.") from None
        if key_file:
            add_recipients(extracted, key_file)
        if settings.database_url:
            _move_to_postgresql(copy, settings)
        else:
            move_into(settings.folder, extracted)
    settings.folder.chmod(0o700)
    return manifest


def _require_a_service(path: Path, manifest: Manifest, copy: Settings) -> None:
    foreign = [
        name for name in manifest.files if not (name in (SQLITE_FILE, CONFIGURATION_FILE) or _RUN_FILE.fullmatch(name))
    ]
    if foreign or SQLITE_FILE not in manifest.files:
        what = f"{foreign[0]!r:.100}, which no backup of a service does" if foreign else "no database"
        raise InputError(f"{path} holds {what}. Nothing was restored.")
    with closing(sqlite3.connect(copy.folder / SQLITE_FILE)) as raw:
        if raw.execute("SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')").fetchone():
            raise sqlite3.DatabaseError("it has a trigger or a view, which fedward never makes")
        if not raw.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
            raise sqlite3.DatabaseError("it is not a service's")
        if (verdict := raw.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)


def _verified(
    path: Path, manifest: Manifest, database: Database, copy: Settings, head: str | None, unverified: bool
) -> bool:
    if manifest.format == 1:
        with database.writing() as session:
            seal_unsigned_jobs(session, copy)
    if (problems := verify(database, copy, head).problems) and not unverified:
        heading = f"The records in {path} are not intact. Nothing was restored; --unverified takes them as they are."
        raise InputError("\n  ".join([heading, *problems[:_SHOWN_PROBLEMS]]))
    return not problems


def _mark_as_restored(database: Database, manifest: Manifest, intact: bool, keep_access: bool) -> None:
    with database.writing() as session:
        session.exec(delete(Credential).where(col(Credential.session)))
        if not keep_access:
            end_all_access(session, CONSOLE)
        detail = f"from a backup of {manifest.time:%Y-%m-%d %H:%M:%S} UTC" + ("" if intact else ", not intact")
        audit_log.record(session, CONSOLE, "service.restore", "", detail)


def _move_to_postgresql(copy: Settings, settings: Settings) -> None:
    """The rows are committed only once the files are in place."""
    (files := copy.folder / "files").mkdir()
    for name in (name for name in ("runs", CONFIGURATION_FILE, RECIPIENTS_FILE) if (copy.folder / name).exists()):
        (copy.folder / name).rename(files / name)
    try:
        with copying_database(copy, settings):
            move_into(settings.folder, files)
    except SQLAlchemyError as error:
        raise InputError(f"Cannot fill the database: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).strip()
