"""Where the service keeps its files and its database."""

from dataclasses import dataclass
from pathlib import Path

SQLITE_FILE = "service.sqlite"
LOCK_FILE = "service.lock"
CONFIGURATION_FILE = "service.yaml"
ONE_NUMERIC_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""For the environment. NumPy and SciPy would each start a thread for every core, and the service computes little."""


@dataclass(frozen=True)
class Settings:
    folder: Path
    database_url: str | None = None
    """By default, SQLite in the folder."""

    def run_folder(self, run: str) -> Path:
        return self.folder / "runs" / run
