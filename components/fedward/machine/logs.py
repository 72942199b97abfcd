"""fedward's own log. What could name a patient goes only to a site's error log, which no other logger can reach."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from concurrent_log_handler import ConcurrentRotatingFileHandler

from fedward.errors import InputError
from fedward.storage.disk import keep_reserve, release_reserve_if_full
from fedward.text.wording import printable

LOG_FILE, ERROR_LOG = "fedward.log", "errors.log"
LEVEL_VARIABLE, FORMAT_VARIABLE = "FEDWARD_LOG_LEVEL", "FEDWARD_LOG_FORMAT"
_PACKAGES = ("fedward", "fedward_admin", "fedward_console", "fedward_provision", "fedward_cli")
_FILE_BYTES, _OLD_FILES = 10_000_000, 5

_place: ContextVar[tuple[str | None, int | None]] = ContextVar("place", default=(None, None))


def start_logging(folder: Path, reserve: bool = True) -> None:
    """Send this process's records to the folder's log, in place of any earlier one. Processes may share it."""
    level, handler = _setting(LEVEL_VARIABLE, "info", "debug", "warning", "error"), RotatingFile(folder / LOG_FILE)
    handler.setFormatter(_Json() if _setting(FORMAT_VARIABLE, "text", "json") == "json" else _Text())
    # FLARE logs its own lines under the names of our classes that extend its classes.
    handler.addFilter(lambda record: "nvflare" not in Path(record.pathname).parts[-6:])
    folder.mkdir(parents=True, exist_ok=True)
    if reserve:
        keep_reserve(folder)
    for logger in map(logging.getLogger, _PACKAGES):
        for earlier in [one for one in logger.handlers if isinstance(one, RotatingFile)]:
            logger.removeHandler(earlier)
            earlier.close()
        logger.addHandler(handler)
        logger.setLevel(level.upper())


@contextmanager
def in_run(run: str | None, round: int | None = None) -> Iterator[None]:
    """What this thread logs meanwhile names the run and the round."""
    token = _place.set((run, round))
    try:
        yield
    finally:
        _place.reset(token)


def log_at_site_only(home: Path, text: str) -> None:
    with closing(RotatingFile(home / ERROR_LOG, fallback=False)) as handler:
        handler.setFormatter(_Text())
        handler.handle(logging.LogRecord("fedward.site", logging.ERROR, __file__, 0, text, (), None))


def last_line(log: Path) -> str:
    """Without its time, level, run and round."""
    line = log.read_text(encoding="utf-8").rstrip().rpartition("\n")[2]
    return line.strip() if line.startswith(" ") else line.split(" ", 4)[-1]


class RotatingFile(ConcurrentRotatingFileHandler):
    """It never raises. A full disk is what a log must be able to tell of, so it then frees the folder's reserve."""

    def __init__(self, path: Path, fallback: bool = True) -> None:
        """With `fallback`, a line that cannot be written goes to the standard error."""
        super().__init__(
            str(path), "a", _FILE_BYTES, _OLD_FILES, "utf-8", unicode_error_policy="replace", keep_file_open=False
        )
        self.chmod, self._folder, self._fallback = 0o600, path.parent, fallback

    def do_write(self, msg: str) -> None:
        release_reserve_if_full(self._folder)
        super().do_write(msg)

    def handleError(self, record: logging.LogRecord) -> None:
        self._close()
        if self._fallback:
            with suppress(Exception):
                print(f"{self.format(record)}\nCannot write to {self.baseFilename}: {sys.exception()}", file=sys.stderr)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        run, number = ("-" if part is None else part for part in _place.get())
        # Indented, so that no text in a message can pass for a line of its own.
        message = "\n  ".join(map(printable, super().format(record).splitlines()))
        return f"{_time_of(record)} {record.levelname} run={run} round={number} {message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        (run, number), message = _place.get(), super().format(record)
        source = {"time": _time_of(record), "level": record.levelname.lower(), "logger": record.name}
        return json.dumps({"format": 1, **source, "run": run, "round": number, "message": message})


def _time_of(record: logging.LogRecord) -> str:
    return f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S}.{int(record.msecs):03d}Z"


def _setting(variable: str, *choices: str) -> str:
    """The first choice is the default."""
    if (given := os.environ.get(variable, "").strip().lower() or choices[0]) not in choices:
        raise InputError(f"{variable}: got {given!r:.80}; it should be one of {', '.join(choices)}")
    return given
