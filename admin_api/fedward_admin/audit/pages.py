"""The page that shows, filters and verifies the audit log."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from sqlmodel import select

from fedward_admin.accounts.access import AdminOrAuditor
from fedward_admin.accounts.site_names import known_sites
from fedward_admin.accounts.tables import Account
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.routes import AuditQuery
from fedward_admin.audit.verification import verify
from fedward_admin.common.concurrency import LIMIT_CONCURRENCY
from fedward_admin.common.forms import Form
from fedward_admin.common.paging import PAGE_ROWS
from fedward_admin.common.rendering import page
from fedward_admin.schemas import Hash
from fedward_admin.service import TheService

router = APIRouter()
_ACTIONS = {
    "login": "Sign-ins",
    "login.refused": "Refused sign-ins",
    "login.locked": "Lock-outs",
    "logout": "Sign-outs",
    "user": "Changes to users",
    "token": "Tokens",
    "run": "All about runs",
    "run.submit": "Submissions",
    "run.download": "Downloads of a run's files",
    "run.withheld": "Changed files that were not served",
    "site.download": "Downloads of a site's rows",
    "audit.download": "Downloads of this log",
    "service.groups": "Changes to the roles of single sign-on",
    "service.restore": "Restores from a backup",
}


class _Earlier(BaseModel):
    head: Hash | None


@router.get("/audit", dependencies=LIMIT_CONCURRENCY)
def audit_page(
    request: Request, caller: AdminOrAuditor, service: TheService, asked: Annotated[AuditQuery, Query()]
) -> Response:
    with service.database.reading() as session:
        events = audit_log.newest(session, asked, asked.cursor, PAGE_ROWS)
        runs = audit_log.run_names(session, {event.subject for event in events.items})
        users, sites = session.exec(select(Account.name).order_by(Account.name)).all(), known_sites(session)
    # A name must be typed whole, so the fields suggest them.
    names: dict[str, Any] = {"runs": runs, "users": users, "subjects": sorted({*runs.values(), *users, *sites})}
    actions = _ACTIONS | ({asked.action: _ACTIONS.get(asked.action, asked.action)} if asked.action else {})
    return page(request, "audit", events=events, filters=asked.filters, actions=actions, **names)


@router.get("/audit/verification")
def verification_page(request: Request, caller: AdminOrAuditor, service: TheService, head: str = "") -> Response:
    form, checked = Form(), None
    with form.attempt():
        checked = verify(service.database, service.settings, _Earlier(head=head.strip() or None).head)
    return page(request, "verification", form=form, checked=checked, head=head)
