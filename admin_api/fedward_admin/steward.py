"""Looks after the open runs. The database says what is wanted, and each run's folder says how far it has come."""

import logging
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, select

from fedward.errors import InputError
from fedward.study import Study
from fedward.supervisor import Supervision, Supervisor, UnreachableError
from fedward.supervisor.state import SUPERVISION_FILE
from fedward_admin import audit
from fedward_admin.caller import SERVICE
from fedward_admin.database import Database
from fedward_admin.ingestion import ingest
from fedward_admin.schemas import OPEN
from fedward_admin.settings import Settings
from fedward_admin.tables import StoredRun, now
from fedward_admin.worker import Worker

_WATCH_SECONDS = 0.5
_IDLE_SECONDS = 10


class Steward(Worker):
    def __init__(self, database: Database, settings: Settings, kit: Path) -> None:
        super().__init__()
        self._database, self._settings, self._supervisor = database, settings, Supervisor(kit)

    def step(self) -> float:
        with self._database.reading() as session:
            query = select(StoredRun).where(col(StoredRun.status).in_(OPEN)).order_by(col(StoredRun.number))
            runs = session.exec(query).all()
        rest = _WATCH_SECONDS if runs else _IDLE_SECONDS
        for run in runs:
            try:
                self._note(run, self._advance(run))
            except Exception:
                # A full disk, say. The other runs must not wait for this one.
                logging.getLogger(__name__).exception("Run %s cannot be advanced for now.", run.id)
                rest = 5
        return rest

    def close(self) -> None:
        self._supervisor.close()

    def _advance(self, run: StoredRun) -> Supervision:
        folder = self._settings.run_folder(run.id)
        state = Supervision(run=run.id, study=Study.model_validate(run.study), sites=run.invited, jobs=run.jobs)
        try:
            if not (folder / SUPERVISION_FILE).exists():
                # If the folder was lost, the last job is taken up again, and serves the ledger from its start.
                state.model_copy(update={"status": "running" if run.jobs else "waiting"}).write(folder)
            if run.wanted == "resume" and Supervision.read(folder).status != "finished":
                self._supervisor.resume(folder)
            state = self._supervisor.abort(folder) if run.wanted == "abort" else self._supervisor.advance(folder)
            ingest(self._database, run, folder)
        except InputError as error:
            with suppress(UnreachableError):
                self._supervisor.disown(folder, state.jobs)
            state.status, state.detail = "failed", str(error).replace(f"{folder}/", "")
        return state

    def _note(self, seen: StoredRun, state: Supervision) -> None:
        """After the rows, so that a run that shows as over has them all."""
        wanted = "abort" if seen.wanted == "abort" and not state.over else None
        news: dict[str, object] = {"status": state.status, "detail": state.detail.replace("\0", ""), "wanted": wanted}
        if (news := news | {"jobs": state.jobs, "refusals": state.refusals}) == seen.model_dump(include=set(news)):
            return
        with self._database.writing() as session:
            run = session.get_one(StoredRun, seen.number)
            if run.wanted != seen.wanted:
                return
            for job in state.jobs[len(run.jobs) :]:
                audit.record(session, SERVICE, "run.job", run.id, job)
            run.sqlmodel_update(news | {"revision": run.revision + 1, "ended": now() if state.over else None})
            if state.over:
                ledger = f"{run.ledger_length} ledger rows, ending in {run.ledger_head}" if run.ledger_length else ""
                audit.record(session, SERVICE, f"run.{state.status}", run.id, f"{run.detail} {ledger}".strip())
