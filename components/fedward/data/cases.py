"""What every layout of files is read into. Nothing here leaves the site."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Case:
    """One picture with its label, or one set of volumes with its mask."""

    id: str
    """Unique in the dataset, and the same wherever the dataset is moved."""
    patient: str
    """The case's id where the data names no patient."""
    images: tuple[Path, ...]
    label: str | None = None
    mask: Path | None = None
    site: str | None = None
    part: Part | None = None
    """Set where the data comes with its own split."""
    index: tuple[int, ...] = ()
    """A picture's row in an .npz file, or the channels to take from a 4D volume."""


@dataclass(frozen=True)
class Problem:
    file: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}. {self.remedy}."


@dataclass(frozen=True)
class Dataset:
    cases: tuple[Case, ...]
    """Sorted by id."""
    classes: tuple[str, ...] = ()
    """The study's where it lists them, and otherwise those found."""
    channels: tuple[str, ...] = ()
    """The study's where it lists them, and otherwise those found."""
    regions: dict[str, list[int]] = field(default_factory=dict)
    """The study's where it lists them, and otherwise those that the data declares."""
    problems: tuple[Problem, ...] = ()
