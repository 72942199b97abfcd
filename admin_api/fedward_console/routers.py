"""The console's pages. All in `PAGE_MODULES` need a sign-in, whether or not a route asks for it."""

from fastapi import APIRouter, Depends

from fedward_admin.accounts import pages as account_pages
from fedward_console import (
    budget,
    dataset_settings,
    datasets,
    health,
    history,
    policy,
    requests,
    results,
    sent,
    stewards,
    welcome,
)
from fedward_console.console import signed_in

NAVIGATION = {
    "/": "Requests",
    "/datasets": "Datasets",
    "/policy": "Policy",
    "/budget": "Budget",
    "/sent": "What left",
    "/results": "Results",
    "/health": "Health",
    "/history": "History",
    "/stewards": "Stewards",
}
PAGE_MODULES = (
    requests,
    dataset_settings,
    datasets,
    policy,
    budget,
    sent,
    results,
    health,
    history,
    stewards,
)

public = APIRouter()
public.add_api_route("/login", account_pages.log_in, methods=["POST"])
public.include_router(welcome.router)

private = APIRouter(dependencies=[Depends(signed_in)])
private.add_api_route("/logout", account_pages.log_out, methods=["POST"])
for module in PAGE_MODULES:
    private.include_router(module.router)
