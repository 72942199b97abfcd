"""The consortium's sites."""

from fastapi import APIRouter

from fedward_admin.accounts.access import Anyone
from fedward_admin.schemas import Page, Site
from fedward_admin.service import TheService

router = APIRouter(tags=["sites"])


@router.get("/sites")
def list_sites(caller: Anyone, service: TheService) -> Page[Site]:
    """Every site that has ever connected."""
    return Page(items=service.monitor.sites(caller), next=None)
