"""A web server that runs in the background, found by the lock in its folder."""

import fcntl
import json
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from fedward.machine.processes import end
from fedward_admin.settings import LOCK_FILE


@dataclass(frozen=True)
class Background:
    folder: Path

    @property
    def url(self) -> str | None:
        """None unless it is running."""
        return self.lock_contents().get("url") if self.process() else None

    def process(self) -> psutil.Process | None:
        """The id in the file counts only while its lock is held, as another process may have that id by now."""
        with suppress(FileNotFoundError, KeyError, psutil.NoSuchProcess), (self.folder / LOCK_FILE).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return psutil.Process(int(self.lock_contents()["pid"]))
        return None

    def down(self) -> None:
        if process := self.process():
            end([process])

    def lock_contents(self) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError):
            return json.loads((self.folder / LOCK_FILE).read_bytes())
        return {}

    def listen(self) -> socket.socket:
        """On loopback. It takes its last port if that is free, because a browser remembers things by address."""
        try:
            return socket.create_server(("127.0.0.1", urlsplit(self.lock_contents().get("url", "")).port or 0))
        except OSError:
            return socket.create_server(("127.0.0.1", 0))
