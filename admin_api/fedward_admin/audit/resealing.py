"""Mends the seals of runs from a backup of format 1, which left out FLARE's signatures of each job."""

from contextlib import suppress

from nvflare.lighter.tool_consts import NVFLARE_SIG_FILE
from sqlmodel import Session, col, select

from fedward.study import Study, study_hash
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.seal import JOB_ARCHIVE, SEAL_ACTION, Seal, hashes_of
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import CONSOLE
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import OPEN
from fedward_admin.settings import Settings


def seal_unsigned_jobs(session: Session, settings: Settings) -> None:
    """A job that holds its run's study gets a new hash. Every other file keeps the hash that it was sealed with."""
    seals = session.exec(select(Event).filter_by(action=SEAL_ACTION).order_by(col(Event.number)))
    last_seals = {event.subject: event.detail for event in seals}
    for run in session.exec(select(StoredRun).where(col(StoredRun.status).not_in(OPEN))).all():
        folder = settings.run_folder(run.id)
        # Whatever cannot be read here is left for the verification to name.
        with suppress(KeyError, OSError, ValueError):
            seal, job = Seal.model_validate_json(last_seals[run.id]), hashes_of(folder, 1)[JOB_ARCHIVE]
            study = Study.model_validate_json((folder / "job/app/config/study.json").read_bytes())
            unsigned = not any(folder.glob(f"job/**/{NVFLARE_SIG_FILE}"))
            if unsigned and seal.sha256[JOB_ARCHIVE] != job and study_hash(study) == run.study_hash:
                seal.sha256[JOB_ARCHIVE] = job
                audit_log.record(session, CONSOLE, SEAL_ACTION, run.id, seal.model_dump_json())
