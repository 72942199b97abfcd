"""The audit log."""

from fastapi import APIRouter

from fedward_admin.accounts.access import AdminOrAuditor
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.tables import Event
from fedward_admin.audit.verification import verify
from fedward_admin.common.paging import Limit, NumberCursor
from fedward_admin.schemas import Page, Verification
from fedward_admin.service import TheService

router = APIRouter(tags=["audit"])


@router.get("/audit")
def read_audit_log(
    caller: AdminOrAuditor, service: TheService, cursor: NumberCursor = None, limit: Limit = 100
) -> Page[Event]:
    """The newest first."""
    with service.database.reading() as session:
        return audit_log.newest(session, cursor, limit)


@router.get("/audit/verification")
def verify_records(caller: AdminOrAuditor, service: TheService) -> Verification:
    """Check the audit log, each run's ledger, and the tables made from it."""
    return verify(service.database, service.settings)
