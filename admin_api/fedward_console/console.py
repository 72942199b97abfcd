"""The parts of one running console."""

import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request
from sqlmodel import select

from fedward.errors import InputError
from fedward_admin.accounts.access import Admin
from fedward_admin.accounts.passwords import PasswordChecker
from fedward_admin.accounts.tables import Account
from fedward_admin.accounts.users import end_all_access
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import CONSOLE, Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.settings import Settings
from fedward_console.gallery import Pictures
from fedward_console.tasks import Tasks
from fedward_provision.kit import KIT_FOLDER, Kit
from fedward_provision.node import CONSOLE_RESTORED_FILE, Node

_IF_LOCKED_OUT = "ask another steward for a new link. Your IT staff can make one with `fedward site console --invite`."


class Console:
    """Its database holds the stewards' accounts and what they did. All else is read from the site's home when asked."""

    # The dashboard's sign-in and error pages ask for these.
    provider = shortage = None

    def __init__(self, home: Path) -> None:
        self.node = Node.at(home)
        self.home, self.folder = self.node.home, self.node.console_folder
        self.database = Database(Settings(self.folder))
        self.passwords = PasswordChecker(self.database, remedy=_IF_LOCKED_OUT)
        self.tasks, self.pictures = Tasks(), Pictures()
        self.first_key = secrets.token_urlsafe(32)
        """Whoever has it can make the first account. It is stored nowhere."""
        self.heed_restore()

    def has_stewards(self) -> bool:
        """Whether anyone can sign in."""
        with self.database.reading() as session:
            return any(account.password_hash and not account.disabled for account in session.exec(select(Account)))

    def heed_restore(self) -> None:
        """A backup cannot know who was shut out since, so after a restore everyone needs a new invitation."""
        if (mark := self.folder / CONSOLE_RESTORED_FILE).exists():
            with self.database.writing() as session:
                audit_log.record(session, CONSOLE, "console.restore", "")
                end_all_access(session, CONSOLE)
            mark.unlink(missing_ok=True)

    def kit(self) -> Kit:
        return self.node.kit() or Kit.read(self.home / KIT_FOLDER)

    def site_name(self) -> str:
        try:
            return self.kit().manifest.name
        except InputError:
            return "This site"

    def record(self, steward: Caller, action: str, subject: str, detail: str = "") -> None:
        """Adds to the history. A detail must name no patient."""
        with self.database.writing() as session:
            audit_log.record(session, steward, action, subject, detail)

    def stop(self) -> None:
        self.database.close()


async def _console(request: Request) -> Console:
    return request.app.state.service


async def signed_in(request: Request, caller: Admin) -> Caller:
    """An invitation is stored as a token, and must open nothing but its own page."""
    if request.headers.get("authorization", "").lower().startswith("bearer"):
        raise RequestError(403, "The console takes no tokens. Sign in with a browser.")
    return caller


TheConsole = Annotated[Console, Depends(_console)]
Steward = Annotated[Caller, Depends(signed_in)]
