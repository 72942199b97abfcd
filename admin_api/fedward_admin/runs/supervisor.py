"""Advances the open runs. The database says what users want, and each run's folder says how far it has come."""

import errno
import logging
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, select

from fedward.errors import InputError
from fedward.machine.logs import in_run
from fedward.storage.disk import NO_SPACE, has_room
from fedward.supervisor import Supervision, Supervisor, UnreachableError
from fedward.supervisor.mirror import Mirror
from fedward.supervisor.state import SUPERVISION_FILE
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.file_checks import supervision_problems
from fedward_admin.audit.seal import SEAL_ACTION, seal_of
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import SERVICE
from fedward_admin.common.database import Database
from fedward_admin.common.memory import release_free_memory
from fedward_admin.common.shortages import shortage_in
from fedward_admin.common.tables import now
from fedward_admin.common.worker import Worker
from fedward_admin.notices.notice import run_awaits_approval, run_ended
from fedward_admin.notices.outbox import Outbox
from fedward_admin.runs.ingestion import ingest
from fedward_admin.runs.summaries import renew
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import OPEN
from fedward_admin.settings import Settings

_WATCH_SECONDS = 0.5
_IDLE_SECONDS = 10
logger = logging.getLogger(__name__)


class RunSupervisor(Worker):
    def __init__(self, database: Database, settings: Settings, kit: Path, outbox: Outbox, url: str | None) -> None:
        super().__init__()
        self._database, self._settings, self._supervisor = database, settings, Supervisor(kit)
        self._outbox, self._url = outbox, url

    def step(self) -> float:
        with self._database.reading() as session:
            query = select(StoredRun).where(col(StoredRun.status).in_(OPEN)).order_by(col(StoredRun.number))
            runs = session.exec(query).all()
        pause, lacking = _WATCH_SECONDS if runs else _IDLE_SECONDS, None
        for run in runs:
            with in_run(run.id, run.tally.get("rounds")):
                try:
                    self._store_state(run, self._advance(run))
                except Exception as error:
                    # The other runs must not wait for this one.
                    if shortage_in(error):
                        lacking = error
                    else:
                        logger.exception("The run cannot be advanced for now.")
                        pause = 5
        if lacking:
            raise lacking
        if not has_room(self._settings.folder):
            raise OSError(errno.ENOSPC, NO_SPACE, self._settings.folder)
        return pause

    def close(self) -> None:
        self._supervisor.close()

    def _advance(self, run: StoredRun) -> Supervision:
        folder = self._settings.run_folder(run.id)
        state = Supervision(run=run.id, study=run.parsed_study(), sites=run.invited, jobs=run.jobs)
        state.lead, state.voucher = run.submitted_by, "service"
        try:
            if not (folder / SUPERVISION_FILE).exists():
                # If the folder was lost, follow the last job again. It serves the ledger from its first row.
                state.model_copy(update={"status": "running" if run.jobs else "waiting"}).write(folder)
            found = _unedited_state(run, folder)
            if run.wanted == "resume" and found.status != "finished":
                self._supervisor.resume(folder)
            state = self._supervisor.abort(folder) if run.wanted == "abort" else self._supervisor.advance(folder)
            ingest(self._database, run, folder)
        except InputError as error:
            if shortage_in(error):
                # A folder that cannot be read just now is not damaged.
                raise
            logger.error("The run has failed. %s", error)
            with suppress(UnreachableError):
                self._supervisor.abort_last_job(folder, state.jobs)
            state.status, state.detail = "failed", str(error).replace(f"{folder}/", "")
        return state

    def _store_state(self, seen: StoredRun, state: Supervision) -> None:
        """Call it after ingestion, so that a run that shows as over has all its rows."""
        wanted = "abort" if seen.wanted == "abort" and not state.over else None
        changes = state.model_dump(include={"jobs", "refusals", "reasons"}) | {
            "status": "waiting" if state.queued else state.status
        }
        changes |= {"detail": state.detail.replace("\0", ""), "wanted": wanted, "awaiting": state.awaiting}
        changes["objections"] = {site: str(cause) for site, cause in state.objections.items()}
        if changes == seen.model_dump(include=set(changes)):
            return
        if state.over:
            renew(self._database, self._settings, seen.id, over=True)
        seal = seal_of(self._settings.run_folder(seen.id), state.refusals) if state.over else None
        with self._database.writing() as session:
            run = session.get_one(StoredRun, seen.number)
            if run.wanted != seen.wanted:
                return
            for job in state.jobs[len(run.jobs) :]:
                audit_log.record(session, SERVICE, "run.job", run.id, job)
            run.sqlmodel_update(changes | {"revision": run.revision + 1, "ended": now() if state.over else None})
            if seal:
                audit_log.record(session, SERVICE, f"run.{state.status}", run.id, run.ending_detail)
                audit_log.record(session, SERVICE, SEAL_ACTION, run.id, seal.model_dump_json())
                self._outbox.add(session, run_ended(run, self._url))
            elif set(run.awaiting) - set(seen.awaiting):
                resumes = session.exec(select(Event.number).filter_by(action="run.resume", subject=run.id)).all()
                self._outbox.add(session, run_awaits_approval(run, self._url, len(resumes)))
        self._outbox.wake()
        if state.over:
            release_free_memory()


def _unedited_state(run: StoredRun, folder: Path) -> Supervision:
    problems = list(supervision_problems(run, state := Supervision.read(folder)))
    if state.status == "finished" and not Mirror(folder).complete:
        problems.append(f"{SUPERVISION_FILE} says that the run has finished, and its ledger or its model does not")
    if problems:
        raise InputError(f"{problems[0]}. Once an admin has removed {SUPERVISION_FILE}, the run can be resumed.")
    return state
