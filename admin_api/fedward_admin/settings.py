"""Where the service keeps its files and its database."""

from dataclasses import dataclass
from pathlib import Path

SQLITE_FILE = "service.sqlite"
LOCK_FILE = "service.lock"


@dataclass(frozen=True)
class Settings:
    folder: Path
    database_url: str | None = None
    """By default, SQLite in the folder."""

    def run_folder(self, run: str) -> Path:
        return self.folder / "runs" / run
