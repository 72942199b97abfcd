"""Files that survive a crash: each is either the old one or the new one, never a part."""

import errno
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedward.errors import InputError

ARRAYS_FORMAT = 1


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path`, readable by its owner only."""
    with _replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        draft = Path(file.name)
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any] | None = None) -> None:
    """Write a safetensors file whose header holds the format's version and `notes` as JSON."""
    header = json.dumps({"format": ARRAYS_FORMAT, **(notes or {})})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with _replacing(path) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata={"fedward": header})
        except safetensors.SafetensorError as error:
            raise OSError(errno.EIO, str(error)) from None
        draft.chmod(0o600)


def load_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    with safetensors.safe_open(path, framework="numpy") as file:
        notes = json.loads(file.metadata()["fedward"])
        require_format(path, notes.pop("format"), ARRAYS_FORMAT)
        return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118


def require_format(path: Path, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{path} has format {found}, and this fedward reads format {known}. Upgrade fedward.")
