"""From a run's ledger into the database, exactly once: rows, their sums and the cursor commit together."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import insert
from sqlmodel import Session, select

from fedward import ledger
from fedward.evaluation.scoring import MAIN_METRIC
from fedward_admin import tables
from fedward_admin.database import Database
from fedward_admin.tables import POOLED, LedgerRow, Standing, StoredRun
from fedward_admin.tally import Book, Reckoning

BATCH = 2000
_TABLES: dict[type, type[LedgerRow]] = {
    ledger.Transfer: tables.Communication,
    ledger.Contribution: tables.Contribution,
    ledger.Spent: tables.Privacy,
    ledger.Trouble: tables.Trouble,
}
_OWN_COLUMNS = {table: table.model_fields.keys() - {"id", "run", "number", "time"} for table in _TABLES.values()}


def ingest(database: Database, run: StoredRun, folder: Path) -> None:
    """Take in the rows that are new. `run` may be out of date."""
    path = folder / ledger.LEDGER_FILE
    more = path.exists() and path.stat().st_size > run.ledger_offset
    while more:
        with database.writing() as session:
            more = _ingest_batch(session, session.get_one(StoredRun, run.number), path) == BATCH


def table_rows(run: str, row: ledger.Row, reckoning: Reckoning) -> Iterator[tuple[type[LedgerRow], dict[str, Any]]]:
    """Adds a ledger's row to the reckoning, and gives what it becomes in the tables."""
    reckoning.add(row)
    entry, place = row.entry, {"run": run, "number": row.number, "time": row.time}
    if table := _TABLES.get(type(entry)):
        yield table, place | {name: getattr(entry, name) for name in _OWN_COLUMNS[table]}
    elif isinstance(entry, ledger.Fairness):
        shared = {
            "round": reckoning.pooled.tally.round,
            **entry.model_dump(include={"metric", "spread", "correlation"}),
        }
        for site, book in sorted(reckoning.books.items()):
            if site != POOLED and (book.tally.updates or book.tally.test):
                score, gain = (book.tally.test or {}).get(entry.metric), (entry.gains or {}).get(site)
                own = {"site": site, "score": score, "contribution": entry.contributions.get(site), "gain": gain}
                yield tables.Fairness, place | shared | own


def _ingest_batch(session: Session, run: StoredRun, path: Path) -> int:
    cursor = ledger.Ledger(path, run.ledger_length, run.ledger_head, run.ledger_offset)
    if not (rows := cursor.read_new(BATCH)):
        return 0
    standings = {standing.site: standing for standing in session.exec(select(Standing).where(Standing.run == run.id))}
    books = {site: Book.model_validate(standing, from_attributes=True) for site, standing in standings.items()}
    reckoning, batches = Reckoning(MAIN_METRIC[run.study["task"]], books), defaultdict(list)
    for row in rows:
        for table, values in table_rows(run.id, row, reckoning):
            batches[table].append(values)
    for table, batch in batches.items():
        session.connection().execute(insert(table), batch)
    for site, book in reckoning.books.items():
        standing = standings.get(site) or Standing(run=run.id, site=site)
        session.add(standing.sqlmodel_update(book.model_dump(mode="json")))
    run.tally, run.revision = reckoning.pooled.tally.model_dump(mode="json"), run.revision + 1
    run.ledger_length, run.ledger_head, run.ledger_offset = cursor.length, cursor.head, cursor.offset
    return len(rows)
