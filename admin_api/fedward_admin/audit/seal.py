"""The hashes of an ended run's files, kept in the audit log so that its head vouches for them."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from nvflare.lighter.tool_consts import NVFLARE_PREFIX
from pydantic import BaseModel

from fedward.backup.archive import files_in
from fedward.evaluation.verification import REPORT_FILE, SUMMARY_FILE
from fedward.server.browsers.protocol import CLINIC_FILES
from fedward.storage.files import sha256_of
from fedward.storage.ledger import MODEL_CARD_FILE, MODEL_FILE, PLAN_FILE

SEAL_ACTION, SEAL_FORMAT = "run.seal", 2
JOB_ARCHIVE = "job.zip"
_IN_FORMAT_1 = (MODEL_FILE, SUMMARY_FILE, REPORT_FILE, PLAN_FILE, MODEL_CARD_FILE, *CLINIC_FILES)


class Seal(BaseModel):
    format: int = SEAL_FORMAT
    sha256: dict[str, str]
    """Of every file in the run's folder. Format 1 had only some, and one hash for all of the job's JSON."""
    refusals: dict[str, str] = {}


def is_draft(path: Path) -> bool:
    """A hidden file is no part of a run, except FLARE's signatures of its job."""
    return path.name.startswith(".") and not path.name.startswith(NVFLARE_PREFIX)


def job_files(folder: Path) -> dict[str, Path]:
    """What `job.zip` holds, by the names in it."""
    return {name: path for name, path in files_in(folder, "", is_draft).items() if _is_in_job(name)}


def seal_of(folder: Path, refusals: dict[str, str]) -> Seal:
    return Seal(sha256=hashes_of(folder), refusals=refusals)


def hashes_of(folder: Path, form: int = SEAL_FORMAT, wanted: Callable[[str], bool] = bool) -> dict[str, str]:
    """Hashes the wanted files as a seal of the format `form` names them."""
    hashes = {name: sha256_of(path) for name, path in files_in(folder, "", is_draft).items() if wanted(name)}
    if form > 1:
        return hashes
    job = {name: value for name, value in hashes.items() if _is_in_job(name)}
    whole = {JOB_ARCHIVE: hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()} if job else {}
    return {name: hashes[name] for name in _IN_FORMAT_1 if name in hashes} | whole


def _is_in_job(name: str) -> bool:
    return name.startswith("job/") and name.endswith(".json")
