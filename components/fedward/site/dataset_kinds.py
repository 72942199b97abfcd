"""The task and the dimensions that each of a site's datasets looks like, so that a new study can start from them."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from fedward.errors import InputError
from fedward.settings import Label, Name
from fedward.site.registry import Entry, Registry
from fedward.study.model import MAX_CLASSES

_LOOK_SECONDS = 1800


class DatasetKind(BaseModel):
    task: Name
    dimensions: Literal[2, 3]
    classes: list[Label] = Field(default=[], max_length=MAX_CLASSES, exclude=True)
    """Those that some case has. They are never part of what a site says about itself."""


class DatasetKinds:
    """Looks at each dataset once, in a process of its own, so that the idle site neither waits nor grows."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._found: dict[str, tuple[Entry, DatasetKind | None]] = {}
        self._looking = threading.Thread()

    def known(self, names: Sequence[str]) -> dict[str, DatasetKind | None]:
        """What is known by now. It starts to look at the rest."""
        try:
            entries = {name: entry for name, entry in Registry.read(self._home).datasets.items() if name in names}
        except InputError:
            return {}
        found = {name: kind for name, (entry, kind) in self._found.copy().items() if entries.get(name) == entry}
        self._begin({name: entries[name] for name in entries.keys() - found})
        return found

    def look_again(self, name: str) -> None:
        """What is known stays so until the new look has ended."""
        self._begin({name: self._found[name][0]})

    def _begin(self, entries: dict[str, Entry]) -> None:
        if entries and not self._looking.is_alive():
            self._looking = threading.Thread(target=self._look, args=(entries,), daemon=True)
            self._looking.start()

    def _look(self, entries: dict[str, Entry]) -> None:
        for name, entry in entries.items():
            kind, command = None, [sys.executable, "-P", "-m", __name__, os.fspath(self._home), name]
            with suppress(OSError, subprocess.TimeoutExpired, ValidationError):
                done = subprocess.run(command, capture_output=True, timeout=_LOOK_SECONDS)
                kind = DatasetKind.model_validate_json(done.stdout)
            self._found[name] = entry, kind


if __name__ == "__main__":
    from fedward.data.discovery import find_cases

    dataset = find_cases(Registry.read(Path(sys.argv[1])).datasets[sys.argv[2]], None)
    # Data without labels suits any task whose outcome is a column, so it has no kind.
    if not dataset.unlabelled:
        held = {name for case in dataset.cases for name in dataset.target.names_in(case.label or "")}
        kind: dict[str, object] = {"task": dataset.task, "dimensions": dataset.dimensions}
        # Names that no study could list must not cost the dataset its kind.
        with suppress(ValidationError):
            classes = [name for name in dataset.classes if name in held]
            kind["classes"] = DatasetKind.model_validate(kind | {"classes": classes}).classes
        print(json.dumps(kind))
