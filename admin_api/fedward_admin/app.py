"""The web application, and how it answers a request that cannot be carried out."""

import asyncio
import logging
from functools import lru_cache, partial
from importlib.metadata import version
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from fedward_admin import routers
from fedward_admin.browser import routes as browser
from fedward_admin.common.concurrency import READERS_AT_ONCE
from fedward_admin.common.errors import RequestError
from fedward_admin.common.middleware import Middleware
from fedward_admin.common.rendering import page
from fedward_admin.health.metrics import Metrics
from fedward_admin.runs.pages import render_sections
from fedward_admin.schemas import API
from fedward_admin.service import Service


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
    app.state.reader_slots = asyncio.Semaphore(READERS_AT_ONCE)
    app.state.run_sections = lru_cache(maxsize=64)(partial(render_sections, service))
    app.add_middleware(Middleware, requests=app.state.metrics.requests)
    for router in (routers.api, routers.dashboard, browser.router):
        app.include_router(router)
    app.mount("/static/browser", StaticFiles(packages=[("fedward_admin.browser", "static")]))
    app.mount("/static", StaticFiles(packages=[("fedward_admin.common", "static")]))
    for kind in (RequestError, RequestValidationError, HTTPException, OperationalError):
        app.add_exception_handler(kind, _error_response)
    return app


def _error_response(request: Request, error: Exception) -> Response:
    failure = _as_request_error(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse(failure.as_json(), failure.status, failure.headers)
    if failure.status == 401:
        return RedirectResponse(f"/login?next={quote(request.url.path if request.method == 'GET' else '/')}", 303)
    return page(request, "error", failure.status, error=failure)


def _as_request_error(error: Exception) -> RequestError:
    match error:
        case RequestError():
            return error
        case RequestValidationError():
            return RequestError.explaining(error.errors(), skip=1)
        case HTTPException():
            return RequestError(error.status_code, error.detail, headers=error.headers)
    logging.getLogger(__name__).error("The database does not answer: %s", error)
    return RequestError(503, "The database does not answer. Try again.", headers={"Retry-After": "10"})
