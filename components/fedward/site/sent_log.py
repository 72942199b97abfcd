"""The site's own record of each message, written before the message leaves."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from fedward.site.database import SiteDatabase
from fedward.site.sent_words import Item
from fedward.study import Study, study_hash
from fedward.wire.messages import Answered, Reply, Task, encode_message


@dataclass(frozen=True)
class RunTotals:
    run: str
    name: str
    dataset: str
    began: str
    messages: int
    updates: int
    bytes: int


@dataclass(frozen=True)
class AnsweredCheck:
    hash: str
    name: str
    dataset: str
    answer: dict[str, Any]
    words: str
    times: int
    last: str


def record_sent(database: SiteDatabase, run: str, task: Task, reply: Reply, contents: Sequence[Item]) -> bytes:
    """Returns the message. An answer is listed under the name of its question."""
    message, kind = encode_message(reply), type(task if isinstance(reply, Answered) else reply).__name__
    row = run, kind, len(message), hashlib.sha256(message).hexdigest(), *map(json.dumps, (_readable(reply), contents))
    database.execute("INSERT INTO sent (run, kind, bytes, sha256, fields, contents) VALUES (?, ?, ?, ?, ?, ?)", row)
    return message


def messages_of(database: SiteDatabase, run: str) -> Iterator[dict[str, Any]]:
    for row in database.execute("SELECT time, kind, bytes, sha256, fields FROM sent WHERE run = ?", [run]):
        yield dict(row) | {"fields": json.loads(row["fields"])}


def run_totals(database: SiteDatabase) -> list[RunTotals]:
    rows = database.execute(
        "SELECT run, name, dataset, runs.time, count(*), sum(kind IN ('Trained', 'SumFeatures', 'Summed')), sum(bytes)"
        " FROM runs JOIN sent USING (run) GROUP BY run ORDER BY runs.rowid"
    )
    return [RunTotals(*row) for row in rows]


def record_check(database: SiteDatabase, study: Study, answer: str, words: str) -> None:
    """The same answer about the same study is only counted again."""
    database.execute(
        "INSERT INTO checks (hash, name, dataset, answer, words) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (hash, answer) DO UPDATE SET times = times + 1, time = excluded.time",
        (study_hash(study), study.name, study.dataset, answer, words),
    )


def answered_checks(database: SiteDatabase) -> list[AnsweredCheck]:
    """The newest come first."""
    rows = database.execute(
        "SELECT hash, name, dataset, answer, words, times, time AS last FROM checks ORDER BY time DESC, rowid DESC"
    )
    return [AnsweredCheck(**dict(row) | {"answer": json.loads(row["answer"])}) for row in rows]


def _readable(value: Any) -> Any:
    """Numbers and names as they are; coded arrays, keys and shares by their length alone."""
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    if isinstance(value, Enum):
        return str(value)
    if hasattr(value, "_asdict"):
        return {name: _readable(field) for name, field in value._asdict().items()}
    return [_readable(item) for item in value] if isinstance(value, tuple | list) else value
