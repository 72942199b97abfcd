"""Preprocessed cases: in memory up to a bound, and on disk beyond it."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedward.data.cases import Case
from fedward.storage import write_atomically
from fedward.update import Array

Sample = tuple[Array, ...]


class CaseCache:
    """Nothing is evicted: an epoch visits every case, so any order of eviction would miss each time."""

    def __init__(self, prepare: Callable[[Case], Sample], memory_bytes: int, folder: Path) -> None:
        self._prepare, self._free, self._folder = prepare, memory_bytes, folder
        self._in_memory: dict[str, Sample] = {}
        self._on_disk: dict[str, list[Path]] = {}

    def __getitem__(self, case: Case) -> Sample:
        if case.id in self._in_memory:
            return self._in_memory[case.id]
        if case.id in self._on_disk:
            # Mapped, so that cutting a patch reads little more than the patch.
            return tuple(np.load(path, mmap_mode="r") for path in self._on_disk[case.id])
        sample = self._prepare(case)
        if (size := sum(array.nbytes for array in sample)) <= self._free:
            self._free -= size
            self._in_memory[case.id] = sample
        else:
            stem = hashlib.sha256(case.id.encode(errors="surrogateescape")).hexdigest()
            self._on_disk[case.id] = [self._spill(f"{stem}-{place}.npy", array) for place, array in enumerate(sample)]
        return sample

    def _spill(self, name: str, array: Array) -> Path:
        np.save(content := io.BytesIO(), array)
        write_atomically(self._folder / name, content.getvalue())
        return self._folder / name
