"""How a request that cannot be carried out is answered: with JSON for a program, and with a page for a person."""

import logging
import re
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from fedward_admin.common.errors import RequestError, SignInError
from fedward_admin.common.forms import posted_form
from fedward_admin.common.rendering import page
from fedward_admin.common.shortages import refusal, shortage_in
from fedward_admin.schemas import API

HANDLED = (RequestError, RequestValidationError, HTTPException, OperationalError, Exception)
_PAGE_OF = re.compile(r"/(submit|account|audit|sites|users(/[\w.@+-]+(?=/))?|runs/\w+)")
"""The page that holds a form or a download."""
_UNEXPECTED = "The service met an unexpected error, which is in its log. If it stays, verify the records."
logger = logging.getLogger(__name__)


async def error_response(request: Request, error: Exception) -> Response:
    failure, path = _as_request_error(request, error), request.url.path
    in_browser = "text/html" in request.headers.get("accept", "") and "authorization" not in request.headers
    if path.startswith("/api/") and not in_browser:
        return JSONResponse(failure.as_json(), failure.status, failure.headers)
    if not isinstance(failure, SignInError):
        return page(request, "error", failure.status, error=failure)
    if request.method == "GET" and not path.startswith(API):
        following = f"{path}?{request.url.query}".removesuffix("?")
    else:
        following = found[0] if (found := _PAGE_OF.match(path.removeprefix(API))) else _came_from(request)
    # Another website must not be able to fill in a form for someone.
    if request.method == "POST" and request.headers.get("sec-fetch-site", "same-origin") == "same-origin":
        form = await posted_form(request)
        following += f"?form={request.app.state.forms.keep(form)}" if form.fields else ""
    if failure.status == 403:
        return page(request, "error", 403, error=failure, back=following)
    return RedirectResponse(f"/login?next={quote(following)}", 303)


def _came_from(request: Request) -> str:
    """The page that held the form, if it is one of ours."""
    found = re.match(rf"{re.escape(str(request.base_url))}(\w[\w./@+-]*)", request.headers.get("referer", ""))
    return f"/{found[1]}" if found else "/"


def _as_request_error(request: Request, error: Exception) -> RequestError:
    match error:
        case RequestError():
            return error
        case RequestValidationError():
            return RequestError.explaining(error.errors(), skip=1)
        case HTTPException():
            return RequestError(error.status_code, error.detail, headers=error.headers)
    in_database = isinstance(error, OperationalError)
    # SQLite reports some shortages only as an I/O error, or as a file that it cannot open.
    if shortage := shortage_in(error) or (in_database and request.app.state.service.shortage):
        logger.error("%s %s was refused: %s.", request.method, request.url.path, shortage)
        return refusal(shortage)
    if in_database:
        logger.error("The database does not answer: %s", error)
        return RequestError(503, "The database does not answer. Try again.", headers={"Retry-After": "10"})
    logger.error("%s %s failed.", request.method, request.url.path, exc_info=error)
    return RequestError(500, _UNEXPECTED)
