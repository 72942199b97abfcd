"""Stores a submitted study as a run, once."""

import hashlib
import json
import secrets
from collections.abc import Sequence

from sqlmodel import Session, select

from fedward.study import Study, study_hash
from fedward.study.statement import privacy_statement
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.shortages import refusal
from fedward_admin.runs.feasibility import assess
from fedward_admin.runs.tables import RunSite, StoredRun
from fedward_admin.schemas import Validation
from fedward_admin.service import Service


def validation(study: Study) -> Validation:
    statement = privacy_statement(study)
    return Validation(
        study=study.model_dump(mode="json"),
        study_hash=study_hash(study),
        guarantees=statement.guarantees,
        outside_guarantee=statement.outside,
    )


def submit(service: Service, caller: Caller, study: Study, sites: Sequence[str], key: str | None) -> tuple[str, bool]:
    """The run's id, and whether it is new. A repeated key gives the first run, even while FLARE is down."""
    digest = hashlib.sha256(json.dumps([study_hash(study), sorted(set(sites))]).encode()).hexdigest()
    with service.database.reading() as session:
        if earlier := _earlier(session, caller, key, digest):
            return earlier, False
    if shortage := service.shortage:
        raise refusal(shortage)
    invited = assess(service, study, sites, service.monitor.poll_now()).require()
    with service.database.writing() as session:
        if earlier := _earlier(session, caller, key, digest):
            return earlier, False
        run = store(session, caller, study, invited)
        run.idempotency_key, run.request_digest = key, digest
    service.supervisor.wake()
    return run.id, True


def store(session: Session, caller: Caller, study: Study, invited: list[str]) -> StoredRun:
    """Add the run to the database, where the run supervisor will find it."""
    document = study.model_dump(mode="json")
    run = StoredRun(
        id=secrets.token_hex(6), study=document, study_hash=study_hash(study), invited=invited, submitted_by=caller.name
    )
    run.stated = list(study.stated)
    session.add(run)
    session.flush()
    sites = sorted({*invited, *document.get("browsers", {}).get("sites", ())})
    session.add_all(RunSite(run=run.id, site=site) for site in sites)
    audit_log.record(session, caller, "run.submit", run.id, f"{study.name} ({run.study_hash}) to {', '.join(sites)}")
    return run


def _earlier(session: Session, caller: Caller, key: str | None, digest: str) -> str | None:
    query = select(StoredRun).where(StoredRun.submitted_by == caller.name, StoredRun.idempotency_key == key)
    if not (key and (run := session.exec(query).first())):
        return None
    if run.request_digest != digest:
        raise RequestError(409, f"This idempotency key was used for run {run.id}, with another study or other sites.")
    return run.id
