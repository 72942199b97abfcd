"""The web application."""

import asyncio
from functools import lru_cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from fedward_admin import routers
from fedward_admin.browser import routes as browser
from fedward_admin.common.concurrency import READERS_AT_ONCE
from fedward_admin.common.failures import HANDLED, error_response
from fedward_admin.common.forms import FormStore
from fedward_admin.common.middleware import Middleware
from fedward_admin.health.metrics import Metrics
from fedward_admin.runs.compare_page import render_comparison
from fedward_admin.runs.pages import render_list, render_sections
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
    app.state.forms = FormStore()
    app.state.reader_slots = asyncio.Semaphore(READERS_AT_ONCE)
    app.state.run_lists = lru_cache(maxsize=16)(partial(render_list, service))
    app.state.run_sections = lru_cache(maxsize=64)(partial(render_sections, service))
    app.state.comparisons = lru_cache(maxsize=16)(partial(render_comparison, service))
    app.add_middleware(Middleware, requests=app.state.metrics.requests)
    for router in (routers.api, routers.dashboard, browser.router):
        app.include_router(router)
    app.mount("/static/browser", StaticFiles(packages=[("fedward_admin.browser", "static")]))
    app.mount("/static", StaticFiles(packages=[("fedward_admin.common", "static")]))
    for kind in HANDLED:
        app.add_exception_handler(kind, error_response)
    return app
