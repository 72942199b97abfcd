"""The web application, and how it answers a request that cannot be carried out."""

import asyncio
import logging
from importlib.metadata import version
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from fedward_admin import api, dashboard
from fedward_admin.browser import routes as browser
from fedward_admin.dashboard.rendering import page
from fedward_admin.metrics import Metrics
from fedward_admin.perimeter import Perimeter
from fedward_admin.refusals import RefusedError
from fedward_admin.schemas import API
from fedward_admin.service import Service
from fedward_admin.turns import READERS_AT_ONCE


def create_app(service: Service) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from a CDN.
    app = FastAPI(
        title="fedward",
        version=version("fedward"),
        openapi_url=f"{API}/openapi.json",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.metrics = service, Metrics(service)
    app.state.turns = asyncio.Semaphore(READERS_AT_ONCE)
    app.add_middleware(Perimeter, requests=app.state.metrics.requests)
    for router in (api.router, dashboard.router, browser.router):
        app.include_router(router)
    app.mount("/static/browser", StaticFiles(packages=[("fedward_admin.browser", "static")]))
    app.mount("/static", StaticFiles(packages=[("fedward_admin.dashboard", "static")]))
    for kind in (RefusedError, RequestValidationError, HTTPException, OperationalError):
        app.add_exception_handler(kind, _refuse)
    return app


def _refuse(request: Request, error: Exception) -> Response:
    refused = _as_refusal(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse(refused.as_json(), refused.status, refused.headers)
    if refused.status == 401:
        return RedirectResponse(f"/login?next={quote(request.url.path if request.method == 'GET' else '/')}", 303)
    return page(request, "refusal", refused.status, refused=refused)


def _as_refusal(error: Exception) -> RefusedError:
    match error:
        case RefusedError():
            return error
        case RequestValidationError():
            return RefusedError.explaining(error.errors(), skip=1)
        case HTTPException():
            return RefusedError(error.status_code, error.detail, headers=error.headers)
    logging.getLogger(__name__).error("The database does not answer: %s", error)
    return RefusedError(503, "The database does not answer. Try again.", headers={"Retry-After": "10"})
