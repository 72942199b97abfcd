"""The dashboard: pages rendered on the server."""

from fastapi import APIRouter

from fedward_admin.dashboard import account, lists, run, submitting

router = APIRouter(include_in_schema=False)
for part in (account, lists, run, submitting):
    router.include_router(part.router)
