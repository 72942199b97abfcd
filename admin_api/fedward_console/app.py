"""The console as a web application, and as a process."""

import logging
import re
import socket

import jinja2
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedward.errors import InputError, RunError
from fedward.report.rendering import environment
from fedward_admin import hosting
from fedward_admin.common.errors import RequestError
from fedward_admin.common.failures import HANDLED, error_response
from fedward_admin.common.forms import FormStore
from fedward_admin.common.middleware import Middleware
from fedward_admin.common.rendering import TEMPLATES
from fedward_admin.common.shortages import shortage_in
from fedward_console import routers
from fedward_console.console import Console

_OTHER_NAME = "Open this page as 127.0.0.1 or localhost. Under any other name it needs a certificate.\n"
_SIGN_IN_NOTE = (
    "This is the console of the site's data stewards, with accounts of its own. "
    "If you have forgotten your password, another steward or your IT staff can give you a new link."
)
logger = logging.getLogger(__name__)


def create_app(console: Console) -> FastAPI:
    app = FastAPI(openapi_url=None, dependencies=[Depends(console.heed_restore)])
    app.state.service, app.state.forms, app.state.templates = console, FormStore(), _templates(console)
    app.add_middleware(Middleware)
    app.include_router(routers.public)
    app.include_router(routers.private)
    app.mount("/static/console", StaticFiles(packages=[("fedward_console", "static")]))
    app.mount("/static", StaticFiles(packages=[("fedward_admin.common", "static")]))
    for kind in (*HANDLED, InputError, RunError):
        app.add_exception_handler(kind, _error_page)
    return app


def serve(console: Console, address: hosting.Address, listener: socket.socket) -> None:
    """Serves until the process is told to stop."""
    # More people read a service manager's journal than may know a patient, and the console's own log has each error.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not record.exc_info)
    logging.captureWarnings(True)
    try:
        hosting.run(refusing_other_names(create_app(console)), address, listener)
    finally:
        console.stop()


def refusing_other_names(app: ASGIApp) -> ASGIApp:
    """A website can point its own name at loopback, and then send sign-ins. Under TLS, the certificate stops that."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("scheme") == "http":
            name = re.sub(r":\d+$", "", Headers(scope=scope).get("host", "")).strip("[]").lower()
            if not (name == "localhost" or hosting.is_loopback(name)):
                return await PlainTextResponse(_OTHER_NAME, 421)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _templates(console: Console) -> jinja2.Environment:
    """The console's own come first, so the dashboard's parts appear in its layout."""
    made = environment(jinja2.PackageLoader("fedward_console"), *filter(None, [TEMPLATES.loader]))
    made.filters |= TEMPLATES.filters
    own = {"navigation": routers.NAVIGATION, "site_name": console.site_name(), "first_page": "the first page"}
    made.globals |= TEMPLATES.globals | own | {"sign_in_note": _SIGN_IN_NOTE}
    made.auto_reload = False
    return made


async def _error_page(request: Request, error: Exception) -> Response:
    if not isinstance(error, RequestError | RequestValidationError | HTTPException):
        # A message of the site's may name a file or a patient, so only someone who is signed in sees it.
        if isinstance(error, InputError | RunError) and hasattr(request.state, "caller"):
            error = RequestError(409, str(error))
        else:
            logger.error("%s %s failed.", request.method, request.url.path, exc_info=error)
            cause = shortage_in(error) or "The console met an unexpected error"
            error = RequestError(500, f"{cause}. Ask your IT staff to look at console/fedward.log in the site's home.")
    return await error_response(request, error)
