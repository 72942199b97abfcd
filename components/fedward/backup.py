"""A backup: one tar file, with a manifest that names its kind and the SHA-256 of each file in it."""

import hashlib
import io
import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import AwareDatetime, BaseModel

from fedward.errors import InputError
from fedward.storage import require_format, sha256_of

BACKUP_FORMAT = 1
_MANIFEST = "manifest.json"
_FILES = "files"
_BUSY_SECONDS = 60


class Manifest(BaseModel):
    format: int = BACKUP_FORMAT
    kind: str
    time: AwareDatetime
    """When the backup began. It holds everything that was stored before then."""
    files: dict[str, str]
    """The SHA-256 of each file, by its path in the restored folder."""
    notes: dict[str, str] = {}


def files_in(folder: Path, prefix: str = "", leave_out: Callable[[Path], bool] = lambda path: False) -> dict[str, Path]:
    """The files under `folder`, by their names in a backup. Links are followed only for `folder` itself and files."""
    found = {}
    for parent, folders, names in os.walk(folder, onerror=_raise_unless_missing):
        folders[:] = sorted(name for name in folders if not leave_out(Path(parent, name)))
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not leave_out(path):
                found[PurePosixPath(prefix, path.relative_to(folder)).as_posix()] = path
    return found


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def write_backup(
    path: Path,
    kind: str,
    files: Mapping[str, Path],
    databases: Mapping[str, Path] | None = None,
    notes: Mapping[str, str] | None = None,
) -> Manifest:
    """Write the files in the order given, and then a snapshot of each SQLite database. `path` must be new.

    Others may meanwhile append to a file, replace it atomically or delete it, and write to the databases.
    """
    if path.exists():
        raise InputError(f"{path} exists already. Name a new file for the backup.")
    manifest = Manifest(kind=kind, time=datetime.now(UTC), files={}, notes=dict(notes or {}))
    try:
        with _scratch(path.parent) as scratch, (draft := scratch / "backup").open("wb") as out:
            draft.chmod(0o600)
            with tarfile.open(fileobj=out, mode="w") as archive:
                for name, source in files.items():
                    with suppress(FileNotFoundError):
                        manifest.files[name] = _add(archive, name, source)
                for name, source in (databases or {}).items():
                    snapshot_database(source, copy := scratch / "database")
                    manifest.files[name] = _add(archive, name, copy)
                    copy.unlink()
                listing = manifest.model_dump_json(indent=2).encode()
                archive.addfile(_entry(_MANIFEST, len(listing), manifest.time.timestamp()), io.BytesIO(listing))
            out.flush()
            os.fsync(out.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write the backup {path}: {_described(error)}.") from None
    return manifest


def snapshot_database(source: Path, target: Path) -> None:
    """Copy a SQLite database as it stood at one moment, while others write to it."""
    try:
        # Not read-only, so that a journal left by a crash is rolled back first.
        original = sqlite3.connect(f"{source.absolute().as_uri()}?mode=rw", uri=True, timeout=_BUSY_SECONDS)
        with closing(original), closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise InputError(f"Cannot copy the database {source}: {error}.") from None


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        self.digest.update(block := self._file.read(size))
        return block


def _add(archive: tarfile.TarFile, name: str, source: Path) -> str:
    """Size, content and hash come from one open file, so they agree even if it is replaced or grows."""
    with source.open("rb") as file:
        status, reader = os.fstat(file.fileno()), _Hashing(file)
        archive.addfile(_entry(f"{_FILES}/{name}", status.st_size, status.st_mtime), reader)
    return reader.digest.hexdigest()


def _entry(name: str, size: int, modified: float) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime, entry.mode = size, int(modified), 0o600
    return entry


@contextmanager
def opened_backup(path: Path, kinds: Collection[str], near: Path) -> Iterator[tuple[Manifest, Path]]:
    """The manifest and a temporary folder inside `near` with the verified files, readable by their owner only."""
    try:
        with _scratch(near) as scratch:
            yield _extract(path, kinds, scratch), scratch / _FILES
    except OSError as error:
        raise InputError(f"Cannot restore {path}: {_described(error)}.") from None


def restore_backup(path: Path, kind: str, folder: Path) -> Manifest:
    """Fill a new or empty folder with a backup's files: all of them, or none."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Restore into a new folder.")
    with opened_backup(path, [kind], near=folder) as (manifest, extracted):
        move_into(folder, extracted)
    folder.chmod(0o700)
    return manifest


def move_into(folder: Path, extracted: Path, aside: Path | None = None) -> None:
    """Move each entry of `extracted` into `folder`, and what it replaces into `aside`. A failure undoes it all."""
    moves: list[tuple[Path, Path]] = []
    for entry in sorted(extracted.iterdir()):
        if os.path.lexists(target := folder / entry.name):
            if aside is None:
                raise InputError(f"{target} exists already. Nothing was restored.")
            moves.append((target, aside / entry.name))
        moves.append((entry, target))
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(mode=0o700, exist_ok=True)
            done.append((source, source.rename(target)))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def _extract(path: Path, kinds: Collection[str], scratch: Path) -> Manifest:
    damaged = f"{path} is damaged, or is not a backup of fedward. Nothing was restored."
    try:
        with tarfile.open(path, mode="r:") as archive:
            members = {member.name: member for member in archive}
            if not all(member.isreg() and _stays_inside(name) for name, member in members.items()):
                raise InputError(f"{path} holds a link, or a path that leaves its folder. Nothing was restored.")
            listing = json.load(_content(archive, members.pop(_MANIFEST)))
            require_format(path, listing["format"], BACKUP_FORMAT)
            manifest = Manifest.model_validate(listing)
            if manifest.kind not in kinds:
                raise InputError(f"{path} is a backup of a {manifest.kind}, not of a {next(iter(kinds))}.")
            if set(members) != {f"{_FILES}/{name}" for name in manifest.files}:
                raise InputError(damaged)
            (scratch / _FILES).mkdir(mode=0o700)
            for name, digest in manifest.files.items():
                if sha256_of(_unpack(archive, members[f"{_FILES}/{name}"], scratch)) != digest:
                    raise InputError(damaged)
    except InputError:
        raise
    except (tarfile.TarError, ValueError, KeyError, TypeError):
        raise InputError(damaged) from None
    return manifest


def _stays_inside(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/"))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member)
    assert content is not None
    return content


def _unpack(archive: tarfile.TarFile, member: tarfile.TarInfo, scratch: Path) -> Path:
    for parent in reversed(PurePosixPath(member.name).parents):
        (scratch / parent).mkdir(mode=0o700, exist_ok=True)
    (target := scratch / member.name).touch(mode=0o600)
    with target.open("wb") as file:
        shutil.copyfileobj(_content(archive, member), file)
        file.flush()
        os.fsync(file.fileno())
    os.utime(target, (member.mtime, member.mtime))
    return target


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Inside `folder`, so that a rename from it is atomic even if `folder` is a mount point."""
    new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".backup-") as scratch:
            yield Path(scratch)
    finally:
        if new and not any(folder.iterdir()):
            folder.rmdir()


def _described(error: OSError) -> str:
    reason = error.strerror or str(error)
    return f"{reason} ({error.filename})" if error.filename else reason
