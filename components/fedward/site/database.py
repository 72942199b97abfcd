"""The site's own database: the studies that it was asked to join, what it spent on them, and what it sent."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fedward.site.policy import RefusalError
from fedward.storage.files import write_atomically
from fedward.wire.causes import Cause

DATABASE_FILE = "books.sqlite"
DATABASE_FORMAT = 5
COUNT_FILE = "books.count.json"
"""How many entries the database has had. It exposes a database that was replaced by an older copy, or deleted."""
MACHINE_FILE = "machine.json"
"""A running site copies that count here. The server notices an old copy of this file, and so of the count too."""
_LOCK_SECONDS = 300

_TIME = "time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))"
_TABLES = (
    f"studies (hash TEXT PRIMARY KEY, study TEXT NOT NULL, {_TIME})",
    f"decisions (hash TEXT NOT NULL, approved INTEGER NOT NULL, account TEXT NOT NULL, {_TIME})",
    f"runs (run TEXT PRIMARY KEY, hash TEXT NOT NULL, name TEXT NOT NULL, dataset TEXT NOT NULL, {_TIME})",
    "spending (run TEXT NOT NULL, sha256 TEXT NOT NULL, unit TEXT NOT NULL,"
    f" noise REAL NOT NULL, rate REAL NOT NULL, steps INTEGER NOT NULL, {_TIME}, UNIQUE (run, sha256))",
    "sent (run TEXT NOT NULL, kind TEXT NOT NULL, bytes INTEGER NOT NULL, sha256 TEXT NOT NULL,"
    f" fields TEXT NOT NULL, {_TIME})",
)
_TO_FORMAT_2 = (
    "ALTER TABLE decisions ADD runs INTEGER",
    "ALTER TABLE runs ADD decision INTEGER",
    "ALTER TABLE runs ADD scores TEXT",
    "ALTER TABLE spending RENAME sha256 TO release",
    "ALTER TABLE spending ADD kind TEXT NOT NULL DEFAULT 'update'",
    "CREATE TABLE images (dataset TEXT NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (digest, dataset)) WITHOUT ROWID",
    "CREATE TABLE shared_images (dataset TEXT NOT NULL, other TEXT NOT NULL, PRIMARY KEY (dataset, other))",
    "CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
# The share of a release's variance that the site itself added.
_TO_FORMAT_3 = ("ALTER TABLE spending ADD own REAL NOT NULL DEFAULT 1",)
_TO_FORMAT_4 = (f"CREATE TABLE restores (source TEXT NOT NULL, {_TIME}, settled TEXT, account TEXT, statement TEXT)",)
_TO_FORMAT_5 = (
    # An approval had no limit in format 1. It now covers one run, unless the study has had one.
    "UPDATE decisions SET runs = NOT EXISTS (SELECT 1 FROM runs JOIN sent USING (run)"
    " WHERE runs.hash = decisions.hash AND kind NOT IN ('Failed', 'Described')) WHERE runs IS NULL",
    "UPDATE runs SET scores = 'closed' WHERE run IN (SELECT run FROM sent WHERE kind != 'Failed')",
    "CREATE TABLE parts (split TEXT NOT NULL, patient BLOB NOT NULL, part TEXT NOT NULL, PRIMARY KEY (split, patient))",
    "CREATE TABLE cases (number INTEGER PRIMARY KEY, name BLOB NOT NULL, pixels BLOB NOT NULL, patient BLOB NOT NULL)",
    "CREATE TABLE answered (family TEXT NOT NULL, members BLOB NOT NULL, PRIMARY KEY (family, members))",
    # `open_after` is the last decision that there was when a run asked in vain, or 0. `last_asked` is a Unix time.
    "CREATE TABLE requests (number INTEGER PRIMARY KEY, hash TEXT NOT NULL, asker TEXT NOT NULL, site TEXT NOT NULL,"
    f" open_after INTEGER, last_asked REAL, {_TIME}, UNIQUE (hash, asker))",
    # A decision without an asker holds for whoever asks.
    "ALTER TABLE decisions ADD asker TEXT",
    "ALTER TABLE decisions ADD reason TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE decisions ADD lapsed INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD site TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE runs ADD asker TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE runs ADD request BLOB",
    "ALTER TABLE sent ADD contents TEXT",
    # `began` and `due` are Unix times. Nothing is due once a notice is sent, or given up.
    "CREATE TABLE notices (notice TEXT NOT NULL, destination TEXT NOT NULL, began REAL NOT NULL, due REAL,"
    " attempts INTEGER NOT NULL DEFAULT 0, sent INTEGER NOT NULL DEFAULT 0, problem TEXT,"
    " PRIMARY KEY (notice, destination))",
    # What the site answered when a lead checked a study. `time` is that of the last of the `times`.
    "CREATE TABLE checks (hash TEXT NOT NULL, name TEXT NOT NULL, dataset TEXT NOT NULL, answer TEXT NOT NULL,"
    f" words TEXT NOT NULL, times INTEGER NOT NULL DEFAULT 1, {_TIME}, PRIMARY KEY (hash, answer))",
)
_CREATION = tuple(f"CREATE TABLE {table}" for table in _TABLES)
_MIGRATIONS = (_CREATION, _TO_FORMAT_2, _TO_FORMAT_3, _TO_FORMAT_4, _TO_FORMAT_5)

SiteDatabase = sqlite3.Connection


@contextmanager
def open_database(home: Path) -> Iterator[SiteDatabase]:
    """One transaction, which no other process shares, and which is on disk when the block ends."""
    path = home / DATABASE_FILE
    try:
        if not path.exists():
            home.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            # Short of EXTRA, a power cut just after a commit could undo it, and so refund a release.
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            _prepare(database, path)
            if max(known := counted_entries(home), _seen_by_machine(database, home)) > _entries(database):
                note_restore(database, "an older copy took the place of the database")
            yield database
            entries = _entries(database)
            database.execute("COMMIT")
        # After the commit, so that a crash in between leaves it too low, which is harmless.
        if entries != known:
            with suppress(OSError):
                write_atomically(home / COUNT_FILE, json.dumps({"format": 1, "entries": entries}).encode())
    except (sqlite3.Error, OSError) as error:
        raise RefusalError(Cause.POLICY_UNREADABLE, f"Cannot use {path}: {error}.") from None


def note_restore(database: SiteDatabase, source: str) -> None:
    """Notes that the database may lack spending and decisions. Each approval must then be given again."""
    database.execute("INSERT INTO restores (source) VALUES (?)", [source])
    database.execute("UPDATE decisions SET lapsed = 1 WHERE approved")


def _entries(database: SiteDatabase) -> int:
    """Those whose loss would let a study do more. None is ever removed."""
    counts = ("spending", "decisions", "answered", "runs WHERE decision IS NOT NULL")
    return sum(database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0] for rows in counts)


def counted_entries(home: Path) -> float:
    """Reads the file beside the database. If that is damaged, the database may have had any number."""
    try:
        return int(json.loads((home / COUNT_FILE).read_bytes())["entries"])
    except FileNotFoundError:
        return 0
    except (ValueError, KeyError, TypeError):
        return math.inf


def _seen_by_machine(database: SiteDatabase, home: Path) -> int:
    """The entries that its file counts, or none if a restore has been noted since it was written."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        seen = json.loads((home / MACHINE_FILE).read_bytes())
        noted = database.execute("SELECT 1 FROM restores WHERE strftime('%s', time) + 1 > ?", [seen["counted_at"]])
        return 0 if noted.fetchall() else int(seen["entries"])
    return 0


def _prepare(database: SiteDatabase, path: Path) -> None:
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > DATABASE_FORMAT:
        message = f"{path} has format {found}, and this fedward reads format {DATABASE_FORMAT}. Upgrade fedward."
        raise RefusalError(Cause.POLICY_UNREADABLE, message)
    for number, statements in enumerate(_MIGRATIONS[found:], start=found + 1):
        for statement in (*statements, f"PRAGMA user_version = {number}"):
            database.execute(statement)
