"""The pages that list runs, sites and the audit log."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response

from fedward_admin import audit, runs
from fedward_admin.access import Anyone, Overseer, TheService
from fedward_admin.api.paging import NumberCursor
from fedward_admin.dashboard.rendering import page
from fedward_admin.tables import LEDGERS, now
from fedward_admin.verification import verify

router = APIRouter()
_ROWS = 50
_EXPIRY_NOTICE = timedelta(days=30)


@router.get("/")
def runs_page(request: Request, caller: Anyone, service: TheService, cursor: NumberCursor = None) -> Response:
    with service.database.reading() as session:
        return page(request, "runs", runs=runs.newest(session, caller, cursor, _ROWS))


@router.get("/sites")
def sites_page(request: Request, caller: Anyone, service: TheService) -> Response:
    sites = service.flare.sites(caller)
    up = service.flare.connected is not None
    return page(request, "sites", sites=sites, server_up=up, soon=now() + _EXPIRY_NOTICE, ledgers=LEDGERS)


@router.get("/audit")
def audit_page(
    request: Request, caller: Overseer, service: TheService, cursor: NumberCursor = None, check: bool = False
) -> Response:
    checked = verify(service.database, service.settings) if check else None
    with service.database.reading() as session:
        return page(request, "audit", events=audit.newest(session, cursor, _ROWS), checked=checked)
