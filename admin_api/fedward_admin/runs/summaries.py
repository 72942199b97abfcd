"""Keeps each run's summary in the database, so that no page has to read a ledger.

A stored summary is only a copy of what the ledger gives. Each release makes its own, so none needs a migration.
"""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlmodel import Session, select

from fedward.errors import InputError
from fedward.evaluation.conclusion import conclude
from fedward.evaluation.headline import headline_of
from fedward.evaluation.results import Figures
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import warnings_of
from fedward.storage.ledger import LEDGER_FILE, Ledger, Started
from fedward.study.statement import privacy_statement
from fedward_admin.common.database import Database
from fedward_admin.runs.tables import StoredRun, StoredSummary
from fedward_admin.schemas import OPEN
from fedward_admin.settings import Settings

BATCH = 2000
MOST_POINTS = 120
_RELEASE = version("fedward")
logger = logging.getLogger(__name__)


def is_current(run: StoredRun) -> bool:
    return run.tally.get("release") == _RELEASE


def blank(run: StoredRun) -> RunSummary:
    """The summary of a run whose ledger has no row yet."""
    statement = vars(privacy_statement(run.parsed_study()))
    return RunSummary(started=Started(run=run.id, study=run.study, stated=run.stated or [], versions={}, **statement))


def load(session: Session, run: StoredRun) -> RunSummary:
    stored = session.get(StoredSummary, run.id) if is_current(run) else None
    summary = RunSummary.model_validate(stored.document) if stored else blank(run)
    summary.folder = Path(run.id)
    return summary


def store(session: Session, run: StoredRun, summary: RunSummary) -> None:
    session.merge(StoredSummary(run=run.id, document=document_of(summary)))
    run.tally, run.revision = tally_of(summary), run.revision + 1


def thin(summary: RunSummary) -> None:
    """Keeps a summary small however long its ledger is."""
    for totals in (summary, *summary.sites.values()):
        for curve in totals.curves.values():
            curve.thin(MOST_POINTS)


def document_of(summary: RunSummary) -> dict[str, Any]:
    thin(summary)
    return summary.model_dump(mode="json")


def tally_of(summary: RunSummary) -> dict[str, Any]:
    return summary.model_dump(mode="json", include={*Figures.model_fields, "rounds"}) | {
        "release": _RELEASE,
        "planned_rounds": summary.planned and summary.study.training.rounds,
        "fairness": summary.fairness and summary.fairness.model_dump(include={"metric", "spread", "correlation"}),
        "out_of_fold": (folds := summary.findings.out_of_fold) and folds.pooled.test,
        "headline": _headline(summary),
        "in_rounds": summary.trains and not summary.study.strategy.probe_only,
        "moved": summary.moved,
        "decimals": summary.study.target.main.decimals,
        "doubtful": len(summary.evaluated) < 2 and any(warning.grave for warning in warnings_of(summary)),
    }


def _headline(summary: RunSummary) -> dict[str, Any] | None:
    found = headline_of(summary)
    value, label = (
        (found.scores.pooled.value(summary.metric), found.label) if found else (summary.validation, "validation")
    )
    return None if value is None else {"value": value, "label": label}


def replay(run: StoredRun, folder: Path) -> RunSummary:
    """Builds the summary of the rows that have been ingested."""
    summary, cursor = blank(run), Ledger(folder / LEDGER_FILE)
    while rows := cursor.read_new(min(BATCH, run.ledger_length - cursor.length)):
        thin(summary)
        for row in rows:
            summary.add(row)
    if cursor.head != run.ledger_head:
        raise InputError(f"{cursor.path} is not the ledger that the service read.")
    return summary


def renew(database: Database, settings: Settings, run_id: str, over: bool) -> None:
    """Makes a run's summary anew from its ledger. The findings of a run that is over can take seconds."""
    query = select(StoredRun).filter_by(id=run_id)
    with database.reading() as session:
        run = session.exec(query).one()
    try:
        summary = replay(run, settings.run_folder(run_id))
    except (InputError, ValueError) as error:
        logger.error("Run %s cannot be summarised. %s", run_id, error)
        return
    summary = conclude(summary) if over else summary
    with database.writing() as session:
        if (latest := session.exec(query).one()).ledger_length == run.ledger_length:
            store(session, latest, summary)


def renew_summaries(database: Database, settings: Settings) -> None:
    """After an upgrade, this reads every ledger once."""
    with database.reading() as session:
        runs = session.exec(select(StoredRun.id, StoredRun.status, StoredRun.tally)).all()
    for run, status, tally in runs:
        if tally and tally.get("release") != _RELEASE:
            logger.info("Summarising run %s for this release.", run)
            renew(database, settings, run, over=status not in OPEN)
