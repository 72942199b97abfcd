"""The server's state after a round, as one file from which the run can go on."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from fedward.compression.pacing import Traffic
from fedward.storage.files import load_arrays, load_notes, save_arrays
from fedward.storage.ledger import Entry, Ledger
from fedward.study.model_spec import ModelSpec
from fedward.wire.update import Array

CHECKPOINT_FILE = "checkpoint.safetensors"
Groups = dict[str, dict[str, Array]]
"""A checkpoint's arrays, by group and name."""


class Counts(NamedTuple):
    """None stands for a count that the site withholds. Under differential privacy the first two are noised."""

    cases: int | None
    core_cases: int | None
    validation_cases: int | None
    test_cases: int | None
    patients: int | None = None
    """These three are counted where the model answers for patients."""
    validation_patients: int | None = None
    test_patients: int | None = None


class Progress(BaseModel):
    """Everything about a run in training that is not an array."""

    spec: ModelSpec
    counts: dict[str, Counts]
    sites_at_start: int
    round: int = 0
    """The last one committed."""
    version: int = 0
    best_version: int = 0
    best_round: int = 0
    best_score: float | None = None
    """Its sign is such that more is better."""
    best_noise: float = 0.0
    update_ids: int = 0
    """Given out so far, under a buffer."""
    accepted: dict[str, int] = Field(default_factory=dict)
    """Each site's last update id that was used."""
    reports: Counter[str] = Field(default_factory=Counter)
    """How many of each site's updates were used."""
    shares: dict[str, float] = Field(default_factory=dict)
    agreement: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Each site's sum of agreement × the step's length, and its sum of those lengths."""
    held: dict[str, list[int]] = Field(default_factory=dict)
    traffic: tuple[Traffic, Traffic] = Field(default_factory=lambda: (Traffic(), Traffic()))
    allowance: int = 0
    """For the next updates."""
    ranges: list[float] = Field(default_factory=list)
    """Under secure aggregation, those that would have suited the last round's grid, or each of its two."""


class _Rows(BaseModel):
    """A round's own ledger rows, which follow its checkpoint into the ledger."""

    ledger_length: int
    entries: list[Entry]


class _Notes(_Rows):
    progress: Progress


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    groups: Groups

    def commit(self, folder: Path, ledger: Ledger, entries: list[Entry]) -> None:
        arrays = {f"{group}/{name}": array for group, named in self.groups.items() for name, array in named.items()}
        notes = _Notes(progress=self.progress, ledger_length=ledger.length, entries=entries)
        save_arrays(folder / CHECKPOINT_FILE, arrays, notes.model_dump(mode="json"))
        ledger.append(entries)

    @classmethod
    def recover(cls, folder: Path, ledger: Ledger) -> "Checkpoint | None":
        """Read the last checkpoint, and add to the ledger any of its rows that a crash kept out."""
        if not (folder / CHECKPOINT_FILE).exists():
            return None
        complete_ledger(folder, ledger)
        arrays, stored = load_arrays(folder / CHECKPOINT_FILE)
        groups: Groups = {}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = np.array(array)
        return cls(_Notes.model_validate(stored).progress, groups)


def complete_ledger(folder: Path, ledger: Ledger) -> None:
    """The last checkpoint's rows are found by their place, so nothing else may be written before they are."""
    if (folder / CHECKPOINT_FILE).exists():
        notes = _Rows.model_validate(load_notes(folder / CHECKPOINT_FILE))
        ledger.read_new()
        ledger.append(notes.entries[ledger.length - notes.ledger_length :])
