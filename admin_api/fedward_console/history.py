"""Who did what in the console, and when."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, Request, Response

from fedward.site.policy import POLICY_FILE
from fedward.site.registry import REGISTRY_FILE
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import CONSOLE, Caller
from fedward_admin.common.paging import PAGE_ROWS, NumberCursor
from fedward_admin.common.rendering import page
from fedward_admin.common.tables import now
from fedward_console.console import Console, TheConsole

router = APIRouter()
ACTIONS = {
    "request.approve": "Approved",
    "request.reject": "Rejected",
    "login": "Signed in",
    "login.refused": "Failed to sign in as",
    "login.locked": "Locked out, after failed sign-ins:",
    "logout": "Signed out",
    "user.add": "Added the steward",
    "user.change": "Changed the account of",
    "token.create": "Made an invitation",
    "token.revoke": "Ended an invitation",
    "console.restore": "The site was restored from a backup, so everyone needs a new invitation",
    "policy.change": "Changed the policy",
    "policy.outside": "The policy's file was written outside the console",
    "dataset.add": "Added the dataset",
    "dataset.change": "Changed the dataset",
    "dataset.remove": "Removed the dataset",
    "dataset.outside": "The list of datasets was written outside the console",
    "cases.view": "Looked at",
    "cases.download": "Downloaded",
}
"""What a row says for each action that is recorded."""


@router.get("/history")
def history_page(request: Request, console: TheConsole, cursor: NumberCursor = None) -> Response:
    note_outside_changes(console)
    with console.database.reading() as session:
        events = audit_log.newest(session, audit_log.AuditFilter(), cursor, PAGE_ROWS)
    return page(request, "history", events=events, actions=ACTIONS)


def note_outside_changes(console: Console) -> None:
    """A command or an editor can change these files too. The console cannot know who did, but it sees when."""
    for kind, name in (("policy", POLICY_FILE), ("dataset", REGISTRY_FILE)):
        with suppress(OSError), console.database.writing() as session:
            stamp = (console.home / name).stat().st_mtime_ns
            written = datetime.fromtimestamp(stamp / 1e9, UTC)
            last = audit_log.newest(session, audit_log.AuditFilter(action=kind), None, 1).items
            # The stamp keeps a file whose time lies in the future from being noted at every look.
            if not any(row.subject == str(stamp) or (row.time and row.time >= written) for row in last):
                detail = f"{name} was last written at {written:%Y-%m-%d %H:%M:%S} UTC."
                audit_log.record(session, CONSOLE, f"{kind}.outside", str(stamp), detail)


def note_look(console: Console, steward: Caller, subject: str) -> None:
    """Records who saw patients' pictures. Paging on, within the hour, is the same look."""
    with console.database.writing() as session:
        rows = audit_log.newest(session, audit_log.AuditFilter(action="cases.view"), None, PAGE_ROWS).items
        recent = (row for row in rows if row.time and now() - row.time < timedelta(hours=1))
        if not any((row.actor, row.subject) == (steward.name, subject) for row in recent):
            audit_log.record(session, steward, "cases.view", subject)
