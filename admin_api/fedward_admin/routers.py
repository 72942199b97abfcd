"""Every resource's routes and pages, gathered for the application."""

from fastapi import APIRouter

from fedward_admin.accounts import pages as account_pages
from fedward_admin.accounts import routes as account_routes
from fedward_admin.accounts import token_pages, user_pages
from fedward_admin.audit import pages as audit_pages
from fedward_admin.audit import routes as audit_routes
from fedward_admin.health import routes as health_routes
from fedward_admin.runs import compare_page, ledger_routes, submit_page
from fedward_admin.runs import pages as run_pages
from fedward_admin.runs import routes as run_routes
from fedward_admin.schemas import API, Refusal
from fedward_admin.sites import pages as site_pages
from fedward_admin.sites import routes as site_routes

API_MODULES = (run_routes, ledger_routes, site_routes, account_routes, audit_routes, health_routes)
PAGE_MODULES = (account_pages, user_pages, token_pages, audit_pages, site_pages, run_pages, compare_page, submit_page)

api = APIRouter(prefix=API, responses={"4XX": {"model": Refusal}})
for module in API_MODULES:
    api.include_router(module.router)

dashboard = APIRouter(include_in_schema=False)
for module in PAGE_MODULES:
    dashboard.include_router(module.router)
