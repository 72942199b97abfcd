"""The REST API: a router for each resource."""

from fastapi import APIRouter

from fedward_admin.api import accounts, audit, health, ledgers, runs, sites
from fedward_admin.schemas import API, Refusal

router = APIRouter(prefix=API, responses={"4XX": {"model": Refusal}})
for resource in (runs, ledgers, sites, accounts, audit, health):
    router.include_router(resource.router)
