"""The page that shows the audit log."""

from fastapi import APIRouter, Request, Response

from fedward_admin.accounts.access import AdminOrAuditor
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.verification import verify
from fedward_admin.common.paging import PAGE_ROWS, NumberCursor
from fedward_admin.common.rendering import page
from fedward_admin.service import TheService

router = APIRouter()


@router.get("/audit")
def audit_page(
    request: Request, caller: AdminOrAuditor, service: TheService, cursor: NumberCursor = None, check: bool = False
) -> Response:
    checked = verify(service.database, service.settings) if check else None
    with service.database.reading() as session:
        return page(request, "audit", events=audit_log.newest(session, cursor, PAGE_ROWS), checked=checked)
