"""Which of a run's files a caller may download, and their contents."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from fedward_admin.audit import log as audit_log
from fedward_admin.audit.file_checks import FileCheck
from fedward_admin.audit.seal import job_files
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import OPEN, FileName
from fedward_admin.settings import Settings

_FOR_MEMBERS: tuple[FileName, ...] = ("model.safetensors", "job.zip")
"""The other files hold every site's rows."""
_CHUNK = 1 << 20


def available_files(settings: Settings, caller: Caller, run: StoredRun) -> list[FileName]:
    folder = settings.run_folder(run.id)
    ready = {"job.zip": bool(run.jobs), "ledger.jsonl": run.ledger_length > 0}

    def is_there(name: FileName) -> bool:
        if name == "model.safetensors":
            # It is listed even if it was removed, so that a download says so. No other run has a model of its own.
            return run.status == "finished" and run.trains
        return ready.get(name, run.status not in OPEN) and (folder / name.removesuffix(".zip")).exists()

    return list(filter(is_there, _FOR_MEMBERS if caller.role == "member" else get_args(FileName)))


def require_available(settings: Settings, caller: Caller, run: StoredRun, name: FileName) -> None:
    if caller.role == "member" and name not in _FOR_MEMBERS:
        raise RequestError(403, f"{name} holds other sites' rows.")
    if name not in available_files(settings, caller, run):
        raise RequestError(409, f"Run {run.id} is {run.status}, and has no {name}{' yet' * (run.status in OPEN)}.")


def require_unchanged(database: Database, settings: Settings, caller: Caller, run: StoredRun, *names: str) -> None:
    """Refuses a file that verification would name. It hashes the files, so call it outside a writing transaction."""
    for name in names:
        with database.reading() as session:
            problems = FileCheck(session, run, settings.run_folder(run.id), name).problems()
        if problems:
            problem = problems[0].removesuffix(".")
            with database.writing() as session:
                # A clinic's page asks again and again.
                last = audit_log.last(session, run.id, "run.withheld")
                if not last or (last.actor, last.detail) != (caller.name, problem):
                    audit_log.record(session, caller, "run.withheld", run.id, problem)
            remedy = "An admin can verify the records, and restore the file from a backup."
            raise RequestError(409, f"This file of run {run.id} is not served: {problem}. {remedy}")


def zipped_job(folder: Path) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in job_files(folder).items():
            archive.write(path, name)
    return content.getvalue()


def read_prefix(path: Path, length: int) -> Iterator[bytes]:
    """The first `length` bytes of a file that is still growing."""
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, length - file.tell())):
            yield chunk
