"""The studies that a site has seen, and its decisions on them. A decision holds for one hash of a study."""

import getpass
import json
from dataclasses import dataclass
from typing import Any

from fedward.errors import InputError
from fedward.site.database import SiteDatabase
from fedward.study import Study
from fedward.study.loading import study_hash

SHORT_HASH = 12


@dataclass(frozen=True)
class KnownStudy:
    hash: str
    study: Study
    first_seen: str
    approved: bool | None
    """None until someone decides."""


def note_study(database: SiteDatabase, study: Study) -> str:
    row = study_hash(study), study.model_dump_json()
    database.execute("INSERT OR IGNORE INTO studies (hash, study) VALUES (?, ?)", row)
    return row[0]


def decision_on(database: SiteDatabase, whole_hash: str) -> bool | None:
    last = _last_decision(database, whole_hash)
    return None if last is None else bool(last["approved"])


def decide(database: SiteDatabase, whole_hash: str, approved: bool, runs: int = 1) -> None:
    row = whole_hash, approved, getpass.getuser(), runs
    database.execute("INSERT INTO decisions (hash, approved, account, runs) VALUES (?, ?, ?, ?)", row)


def runs_left(database: SiteDatabase, whole_hash: str) -> int | None:
    """The new runs that the last decision still allows. None is any number."""
    last = _last_decision(database, whole_hash)
    if not (last and last["approved"]):
        return 0
    (used,) = database.execute("SELECT count(*) FROM runs WHERE decision = ?", [last["rowid"]]).fetchone()
    return None if last["runs"] is None else last["runs"] - used


def use_approval(database: SiteDatabase, whole_hash: str, run: str, only_ask: bool = False) -> bool:
    """Whether an approval covers the run. One that has begun under an approval stays covered when it resumes."""
    if database.execute("SELECT 1 FROM runs WHERE run = ? AND decision IS NOT NULL", [run]).fetchone():
        return True
    if (covered := runs_left(database, whole_hash) != 0) and not only_ask:
        row = _last_decision(database, whole_hash)["rowid"], run
        database.execute("UPDATE runs SET decision = ? WHERE run = ?", row)
    return covered


def _last_decision(database: SiteDatabase, whole_hash: str) -> Any:
    return database.execute(
        "SELECT rowid, * FROM decisions WHERE hash = ? ORDER BY rowid DESC", [whole_hash]
    ).fetchone()


def known_studies(database: SiteDatabase) -> list[KnownStudy]:
    rows = database.execute("SELECT * FROM studies ORDER BY rowid").fetchall()
    return [
        KnownStudy(
            row["hash"], Study.model_validate(json.loads(row["study"])), row["time"], decision_on(database, row["hash"])
        )
        for row in rows
    ]


def find_study(database: SiteDatabase, start: str) -> KnownStudy:
    if len(start) < SHORT_HASH:
        raise InputError(f"{start!r} is neither a study file nor a hash, of which {SHORT_HASH} digits are needed.")
    found = [known for known in known_studies(database) if known.hash.startswith(start.lower())]
    if not found:
        raise InputError(f"No study with the hash {start} has come to this site. See `fedward site studies`.")
    if len(found) > 1:
        raise InputError(f"Several hashes begin with {start}: {', '.join(known.hash for known in found)}.")
    return found[0]
