"""Runs the console of a POC's site in the background. It loads at its first visit, so an unused one costs nothing."""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fedward.site.registry import HOME_VARIABLE
from fedward.storage.files import require_format, write_atomically
from fedward_admin.background import Background
from fedward_admin.settings import LOCK_FILE, ONE_NUMERIC_THREAD

USER = "steward"
_LOGIN_FILE, _LOGIN_FORMAT = "login.json", 1
# It ends if its home is deleted, since nothing could find it afterwards.
_AT_FIRST_VISIT = f"""
import os, select, sys
while not select.select([int(sys.argv[1])], [], [], 2)[0]:
    if not os.fstat(int(sys.argv[2])).st_nlink:
        sys.exit()
from {__name__} import serve
serve()
"""


@dataclass(frozen=True)
class PocConsole(Background):
    def password(self) -> str | None:
        if not (path := self.folder / _LOGIN_FILE).exists():
            return None
        require_format(path, (stored := json.loads(path.read_bytes()))["format"], _LOGIN_FORMAT)
        return stored["password"]

    def up(self) -> None:
        if self.process():
            return
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if not self.password():
            login = {"format": _LOGIN_FORMAT, "password": secrets.token_urlsafe(15)}
            write_atomically(self.folder / _LOGIN_FILE, json.dumps(login).encode())
        # The process inherits the socket and the lock, so it is up as soon as this returns.
        with (
            self.listen() as listener,
            (self.folder / LOCK_FILE).open("ab", buffering=0) as lock,
            (self.folder / "start.log").open("wb") as log,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _AT_FIRST_VISIT, str(listener.fileno()), str(lock.fileno())],
                cwd=self.folder,
                env=ONE_NUMERIC_THREAD | os.environ | {HOME_VARIABLE: str(self.folder.parent)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(listener.fileno(), lock.fileno()),
                start_new_session=True,
            )
            lock.truncate(0)
            lock.write(
                json.dumps({"pid": process.pid, "url": f"http://127.0.0.1:{listener.getsockname()[1]}"}).encode()
            )


def serve() -> None:
    from fedward_admin import hosting
    from fedward_admin.accounts import users
    from fedward_admin.common.caller import CONSOLE
    from fedward_admin.schemas import NewUser
    from fedward_console import app
    from fedward_console.console import Console

    console = Console(Path(os.environ[HOME_VARIABLE]))
    hosting.log_to(console.folder)
    if all(user.name != USER for user in users.list_users(console.database)):
        password = PocConsole(console.folder).password()
        users.add_user(console.database, CONSOLE, NewUser(name=USER, role="admin", password=password))
    app.serve(console, hosting.Address(), socket.socket(fileno=int(sys.argv[1])))
