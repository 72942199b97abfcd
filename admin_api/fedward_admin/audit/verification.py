"""Finds a changed or removed row in the audit log, in a run's ledger, or in the tables made from it."""

from collections.abc import Iterator
from itertools import chain

from sqlmodel import col, select

from fedward.errors import InputError
from fedward.ledger import LEDGER_FILE, Ledger
from fedward.targets import TARGETS
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.tables import AuditHead, Event
from fedward_admin.common.database import Database
from fedward_admin.runs.ingestion import BATCH, table_rows
from fedward_admin.runs.ledgers import Selection
from fedward_admin.runs.tables import LEDGERS, StoredRun
from fedward_admin.runs.totals import RunTotals
from fedward_admin.schemas import Figures, Verification
from fedward_admin.settings import Settings


def verify(database: Database, settings: Settings) -> Verification:
    with database.reading() as session:
        problems = list(audit_log.problems(session))
        head = session.get(AuditHead, 1) or AuditHead()
        runs = session.exec(select(StoredRun).order_by(col(StoredRun.number))).all()
        events = session.exec(select(Event).where(col(Event.action).in_(("run.submit", "run.finished")))).all()
    stored = {run.id: run for run in runs}
    for event in events:
        if not (run := stored.get(event.subject)):
            problems += [f"Run {event.subject} was removed."] * (event.action == "run.submit")
        elif (run.study_hash if event.action == "run.submit" else run.ledger_head) not in event.detail:
            problems.append(f"Run {run.id} is not as the audit log's row {event.number} records it.")
    for run in runs:
        if problem := next(_run_problems(database, settings, run), None):
            problems.append(f"Run {run.id}: {problem}.")
    return Verification(
        intact=not problems,
        problems=problems,
        audit_rows=head.length,
        audit_head=head.hash,
        runs=len(runs),
        ledger_rows=sum(run.ledger_length for run in runs),
    )


def _run_problems(database: Database, settings: Settings, run: StoredRun) -> Iterator[str]:
    """Replays the ingested rows of the ledger and compares the tables. Only the first problem is reliable."""
    cursor = Ledger(settings.run_folder(run.id) / LEDGER_FILE)
    names = {table: name for name, table in LEDGERS.items()}
    stored_rows = {table: chain.from_iterable(Selection(table, run.id, None).pages(database, 0)) for table in names}
    run_totals = RunTotals(TARGETS[run.study["task"]].main_metric, {})
    try:
        while rows := cursor.read_new(min(BATCH, run.ledger_length - cursor.length)):
            for row in rows:
                for table, values in table_rows(run.id, row, run_totals):
                    if next(stored_rows[table], None) != values:
                        yield f"row {row.number} was changed or removed in the database's {names[table]} table"
    except InputError as error:
        yield str(error).replace(str(cursor.path), LEDGER_FILE)
    if cursor.length < run.ledger_length:
        yield f"the rows of {LEDGER_FILE} from {cursor.length + 1} on were removed"
    if cursor.head != run.ledger_head:
        yield f"{LEDGER_FILE} was rewritten"
    for table, rest in stored_rows.items():
        if (extra := next(rest, None)) and (run.ended or extra["number"] <= run.ledger_length):
            yield f"the database's {names[table]} table has a row that the ledger lacks"
    if Figures.model_validate(run.tally) != Figures.model_validate(dict(run_totals.pooled.totals)):
        yield "its totals in the database are not its ledger's"
