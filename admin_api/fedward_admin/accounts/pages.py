"""Signing in and out, and a user's own password and tokens."""

import re
import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from fedward_admin.accounts import users
from fedward_admin.accounts.access import Anyone, address_of, cookie_name, require_csrf
from fedward_admin.accounts.routes import TokenId
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page
from fedward_admin.schemas import NewToken, UserChange
from fedward_admin.service import Service, TheService

router = APIRouter()
Text = Annotated[str, Form()]
Next = Annotated[str, Query(alias="next")]


@router.get("/login")
def login_page(request: Request, following: Next = "/") -> Response:
    return _login_form(request, following)


@router.post("/login")
async def log_in(
    request: Request, service: TheService, name: Text = "", password: Text = "", following: Next = "/"
) -> Response:
    try:
        # Without this check, another website could sign a visitor in as someone else.
        await require_csrf(request, request.cookies.get(cookie_name(request, "login"), ""))
        caller = await run_in_threadpool(service.passwords.check, name, password, address_of(request))
    except RequestError as error:
        return _login_form(request, following, error, name)
    response = RedirectResponse(following if re.fullmatch(r"(/[\w-]+)+", following) else "/", 303)
    secret = await run_in_threadpool(users.open_session, service.database, caller)
    return _with_cookie(response, request, "session", secret)


@router.post("/logout")
def log_out(request: Request, caller: Anyone, service: TheService) -> Response:
    users.close_session(service.database, caller)
    return _with_cookie(RedirectResponse("/login", 303), request, "session", "")


@router.get("/account")
def account_page(request: Request, caller: Anyone, service: TheService) -> Response:
    return _account(request, caller, service)


@router.post("/account/password")
def change_password(request: Request, caller: Anyone, service: TheService, old: Text = "", new: Text = "") -> Response:
    try:
        change = UserChange(password=new)
        service.passwords.check(caller.name, old, caller.address)
    except (RequestError, ValidationError) as error:
        return _account(request, caller, service, error)
    users.change_user(service.database, caller, caller.name, change)
    return _account(request, caller, service, changed=True)


@router.post("/account/tokens")
def make_token(request: Request, caller: Anyone, service: TheService, label: Text = "", days: Text = "") -> Response:
    try:
        new = NewToken.model_validate({"label": label, "days": days.strip() or None})
    except ValidationError as error:
        return _account(request, caller, service, error)
    return _account(request, caller, service, issued=users.issue_token(service.database, caller, new))


@router.post("/account/tokens/{token}/revoke")
def withdraw_token(caller: Anyone, service: TheService, token: TokenId) -> Response:
    users.revoke_token(service.database, caller, token)
    return RedirectResponse("/account", 303)


def _account(
    request: Request, caller: Caller, service: Service, error: Exception | None = None, **outcome: Any
) -> Response:
    shown = RequestError.explaining(error.errors()) if isinstance(error, ValidationError) else error
    own = [token for token in users.list_tokens(service.database, caller) if token.user == caller.name]
    values = {"error": shown, "tokens": own, "url": str(request.base_url).rstrip("/"), "outcome": outcome}
    return page(request, "account", 422 if error else 200, **values)


def _login_form(request: Request, following: str, error: RequestError | None = None, name: str = "") -> Response:
    csrf = request.cookies.get(cookie_name(request, "login")) or secrets.token_urlsafe()
    status = error.status if error else 200
    response = page(request, "login", status, csrf=csrf, following=following, error=error, name=name)
    response.headers.update((error and error.headers) or {})
    return _with_cookie(response, request, "login", csrf)


def _with_cookie(response: Response, request: Request, purpose: str, value: str) -> Response:
    life = int(users.SESSION_LIFE.total_seconds()) if value else 0
    secure = request.url.scheme == "https"
    response.set_cookie(cookie_name(request, purpose), value, life, secure=secure, httponly=True, samesite="lax")
    return response
