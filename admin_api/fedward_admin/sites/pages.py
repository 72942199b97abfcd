"""The page that lists the sites."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response

from fedward_admin.accounts.access import Anyone
from fedward_admin.common.rendering import page
from fedward_admin.common.tables import now
from fedward_admin.runs.tables import LEDGERS
from fedward_admin.service import TheService

router = APIRouter()
_EXPIRY_NOTICE = timedelta(days=30)


@router.get("/sites")
def sites_page(request: Request, caller: Anyone, service: TheService) -> Response:
    sites = service.monitor.sites(caller)
    outage, notices = service.monitor.outage, service.monitor.notices(caller)
    soon = now() + _EXPIRY_NOTICE
    return page(request, "sites", sites=sites, outage=outage, notices=notices, soon=soon, ledgers=LEDGERS)
