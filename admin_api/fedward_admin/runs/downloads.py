"""Which of a run's files a caller may download, and their contents."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from fedward_admin.common.caller import Caller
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
    return [
        name
        for name in (_FOR_MEMBERS if caller.role == "member" else get_args(FileName))
        if ready.get(name, run.status not in OPEN) and (folder / name.removesuffix(".zip")).exists()
    ]


def require_available(settings: Settings, caller: Caller, run: StoredRun, name: FileName) -> None:
    if caller.role == "member" and name not in _FOR_MEMBERS:
        raise RequestError(403, f"{name} holds other sites' rows.")
    if name not in available_files(settings, caller, run):
        raise RequestError(409, f"Run {run.id} is {run.status}, and has no {name}{' yet' * (run.status in OPEN)}.")


def zipped(folder: Path) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*.json")):
            archive.write(path, path.relative_to(folder.parent))
    return content.getvalue()


def read_prefix(path: Path, length: int) -> Iterator[bytes]:
    """The first `length` bytes of a file that is still growing."""
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, length - file.tell())):
            yield chunk
