"""Who did what in the console, and when."""

from fastapi import APIRouter, Request, Response

from fedward_admin.audit import log as audit_log
from fedward_admin.common.paging import PAGE_ROWS, NumberCursor
from fedward_admin.common.rendering import page
from fedward_console.console import TheConsole

router = APIRouter()
ACTIONS = {
    "request.approve": "Approved",
    "request.reject": "Rejected",
    "login": "Signed in",
    "login.refused": "Failed to sign in as",
    "logout": "Signed out",
    "user.add": "Added the steward",
    "user.change": "Changed the account of",
    "token.create": "Made an invitation",
    "token.revoke": "Ended an invitation",
}
"""What a row says for each action that is recorded."""


@router.get("/history")
def history_page(request: Request, console: TheConsole, cursor: NumberCursor = None) -> Response:
    with console.database.reading() as session:
        events = audit_log.newest(session, audit_log.AuditFilter(), cursor, PAGE_ROWS)
    return page(request, "history", events=events, actions=ACTIONS)
