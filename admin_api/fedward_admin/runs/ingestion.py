"""Copies a run's ledger into the database. Rows, totals and cursor commit together, so each row counts once."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import insert
from sqlmodel import Session, select

from fedward import ledger
from fedward.targets import TARGETS
from fedward_admin.common.database import Database
from fedward_admin.runs import tables
from fedward_admin.runs.tables import POOLED, LedgerRow, RunSite, StoredRun
from fedward_admin.runs.totals import History, RunTotals

BATCH = 2000
_TABLES: dict[type, type[LedgerRow]] = {
    ledger.Transfer: tables.Communication,
    ledger.Contribution: tables.Contribution,
    ledger.Spent: tables.Privacy,
    ledger.Trouble: tables.Trouble,
}
_OWN_COLUMNS = {table: table.model_fields.keys() - {"id", "run", "number", "time"} for table in _TABLES.values()}


def ingest(database: Database, run: StoredRun, folder: Path) -> None:
    """Copy the ledger's new rows. `run` may be out of date."""
    path = folder / ledger.LEDGER_FILE
    more = path.exists() and path.stat().st_size > run.ledger_offset
    while more:
        with database.writing() as session:
            more = _ingest_batch(session, session.get_one(StoredRun, run.number), path) == BATCH


def table_rows(run: str, row: ledger.Row, run_totals: RunTotals) -> Iterator[tuple[type[LedgerRow], dict[str, Any]]]:
    """Adds a ledger's row to the totals, and yields what it becomes in the tables."""
    run_totals.add(row)
    entry, place = row.entry, {"run": run, "number": row.number, "time": row.time}
    if table := _TABLES.get(type(entry)):
        yield table, place | {name: getattr(entry, name) for name in _OWN_COLUMNS[table]}
    elif isinstance(entry, ledger.Fairness):
        shared = {
            "round": run_totals.pooled.totals.round,
            **entry.model_dump(include={"metric", "spread", "correlation"}),
        }
        for site, history in sorted(run_totals.sites.items()):
            if site != POOLED and (history.totals.updates or history.totals.test):
                score, gain = (history.totals.test or {}).get(entry.metric), (entry.gains or {}).get(site)
                own = {"site": site, "score": score, "contribution": entry.contributions.get(site), "gain": gain}
                yield tables.Fairness, place | shared | own


def _ingest_batch(session: Session, run: StoredRun, path: Path) -> int:
    cursor = ledger.Ledger(path, run.ledger_length, run.ledger_head, run.ledger_offset)
    if not (rows := cursor.read_new(BATCH)):
        return 0
    stored = {run_site.site: run_site for run_site in session.exec(select(RunSite).where(RunSite.run == run.id))}
    histories = {site: History.from_row(run_site) for site, run_site in stored.items()}
    run_totals, batches = RunTotals(TARGETS[run.study["task"]].main_metric, histories), defaultdict(list)
    for row in rows:
        for table, values in table_rows(run.id, row, run_totals):
            batches[table].append(values)
    for table, batch in batches.items():
        session.connection().execute(insert(table), batch)
    for site, history in run_totals.sites.items():
        run_site = stored.get(site) or RunSite(run=run.id, site=site)
        session.add(run_site.sqlmodel_update(history.as_columns()))
    run.tally, run.revision = run_totals.pooled.totals.model_dump(mode="json"), run.revision + 1
    run.ledger_length, run.ledger_head, run.ledger_offset = cursor.length, cursor.head, cursor.offset
    return len(rows)
