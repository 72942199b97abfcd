"""Aborting and resuming a run. A request stores what is wanted, and the run supervisor carries it out."""

from sqlmodel import Session

from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.runs.queries import find
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import OPEN
from fedward_admin.service import Service


def may_control(caller: Caller, submitted_by: str) -> bool:
    return caller.role == "admin" or (caller.role == "lead" and caller.name == submitted_by)


def abort(service: Service, caller: Caller, run: str) -> None:
    """The request is stored, so it survives an outage or a restart."""
    with service.database.writing() as session:
        stored = controllable(session, caller, run)
        if stored.status in ("finished", "failed"):
            raise RequestError(409, f"Run {run} has already {stored.status}.")
        if stored.status in OPEN and stored.wanted != "abort":
            stored.wanted, stored.revision = "abort", stored.revision + 1
            audit_log.record(session, caller, "run.abort", run)
    service.supervisor.wake()


def resume(service: Service, caller: Caller, run: str) -> None:
    with service.database.writing() as session:
        stored = controllable(session, caller, run)
        if stored.status == "finished" or stored.wanted == "abort":
            raise RequestError(409, f"Run {run} {'is still being aborted' if stored.wanted else 'has finished'}.")
        if stored.status not in OPEN:
            stored.status, stored.detail, stored.ended = "waiting", "", None
            stored.wanted, stored.revision = "resume", stored.revision + 1
            audit_log.record(session, caller, "run.resume", run)
    service.supervisor.wake()


def controllable(session: Session, caller: Caller, run: str) -> StoredRun:
    stored = find(session, caller, run)
    if not may_control(caller, stored.submitted_by):
        raise RequestError(403, f"Run {run} is {stored.submitted_by}'s. Ask them, or an admin.")
    return stored
