"""The audit log."""

from fastapi import APIRouter

from fedward_admin import audit
from fedward_admin.access import Overseer, TheService
from fedward_admin.api.paging import Limit, NumberCursor
from fedward_admin.schemas import Page, Verification
from fedward_admin.tables import Event
from fedward_admin.verification import verify

router = APIRouter(tags=["audit"])


@router.get("/audit")
def read_audit_log(
    caller: Overseer, service: TheService, cursor: NumberCursor = None, limit: Limit = 100
) -> Page[Event]:
    """The newest first."""
    with service.database.reading() as session:
        return audit.newest(session, cursor, limit)


@router.get("/audit/verification")
def verify_records(caller: Overseer, service: TheService) -> Verification:
    """Check the audit log, each run's ledger, and the tables made from it."""
    return verify(service.database, service.settings)
