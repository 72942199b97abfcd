"""The consortium's sites."""

from fastapi import APIRouter

from fedward_admin.access import Anyone, TheService
from fedward_admin.schemas import Page, Site

router = APIRouter(tags=["sites"])


@router.get("/sites")
def list_sites(caller: Anyone, service: TheService) -> Page[Site]:
    """Every site that has ever connected."""
    return Page(items=service.flare.sites(caller), next=None)
