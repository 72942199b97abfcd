"""Runs the admin service of a POC in the background, on a free loopback port, and makes its first admin."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedward.errors import RunError
from fedward.storage.files import require_format, write_atomically
from fedward_admin.background import Background
from fedward_admin.client import Client
from fedward_admin.settings import LOCK_FILE, ONE_NUMERIC_THREAD, Settings

USER = "admin"
_LOGIN_FILE, _LOGIN_FORMAT = "login.json", 1
_START_SECONDS = 120


@dataclass(frozen=True)
class PocService(Background):
    def login(self) -> dict[str, str | None]:
        """The admin's `password` and `token`."""
        if not (path := self.folder / _LOGIN_FILE).exists():
            return {"password": None, "token": None}
        require_format(path, (stored := json.loads(path.read_bytes())).pop("format"), _LOGIN_FORMAT)
        return stored

    def up(self, kit: Path) -> None:
        """Returns once the service has reached FLARE's server."""
        if not (self.folder / _LOGIN_FILE).exists():
            self._make_admin()
        started = None if self.process() else self._spawn(kit)
        due = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if time.monotonic() > due or (started and started.poll() is not None):
                raise RunError(f"The admin service did not start. See {self.folder / 'service.log'}")
            time.sleep(0.2)

    def _is_ready(self) -> bool:
        # This does not test the lock, which a service that is starting must find free.
        with suppress(RunError, KeyError), Client(self.lock_contents()["url"], "none") as client:
            return client.ready()
        return False

    def _make_admin(self) -> None:
        from fedward_admin.accounts.users import appoint_admin
        from fedward_admin.common.database import Database

        password, database = secrets.token_urlsafe(15), Database(Settings(self.folder))
        login = {"format": _LOGIN_FORMAT, "password": password, "token": appoint_admin(database, USER, password)}
        database.close()
        write_atomically(self.folder / _LOGIN_FILE, json.dumps(login).encode())

    def _spawn(self, kit: Path) -> subprocess.Popen[bytes]:
        with self.listen() as probe:
            port = probe.getsockname()[1]
        (self.folder / LOCK_FILE).write_bytes(b"")
        with (self.folder / "service.log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self.folder, kit, str(port)],
                cwd=self.folder,
                env=ONE_NUMERIC_THREAD | os.environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


if __name__ == "__main__":
    from fedward_admin.serving import Address, serve

    serve(Settings(Path(sys.argv[1])), Path(sys.argv[2]), Address(port=int(sys.argv[3])), lambda *_: None)
