"""Signing in and out, and a user's own password and tokens."""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from fedward_admin.accounts import users
from fedward_admin.accounts.access import Anyone, address_of, cookie_name, require_csrf
from fedward_admin.accounts.passwords import typed_twice
from fedward_admin.accounts.routes import TokenId
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_admin.common.tables import now
from fedward_admin.schemas import NewToken, UserChange
from fedward_admin.service import TheService

router = APIRouter()
Text = Annotated[str, Form()]
Next = Annotated[str, Query(alias="next")]
_OWN_ADDRESS = re.compile(r"(/|(/[\w.@+-]+)+)(\?[\w.=&%+*-]*)?", re.ASCII)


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
    response = RedirectResponse(following if _OWN_ADDRESS.fullmatch(following) else "/", 303)
    secret = await run_in_threadpool(users.open_session, service.database, caller)
    return _with_cookie(response, request, "session", secret)


@router.post("/logout")
def log_out(request: Request, caller: Anyone, service: TheService) -> Response:
    users.close_session(service.database, caller)
    return _with_cookie(RedirectResponse("/login", 303), request, "session", "")


@router.get("/account")
def account_page(request: Request, caller: Anyone, service: TheService) -> Response:
    own = [token for token in users.list_tokens(service.database, caller) if token.user == caller.name]
    form, url = kept_form(request), str(request.base_url).rstrip("/")
    return page(request, "account", form=form, issued=form.take_secret(), tokens=own, url=url, now=now())


@router.post("/account/password")
def change_password(
    request: Request,
    caller: Anyone,
    service: TheService,
    form: Posted,
    old: Text = "",
    new: Text = "",
    again: Text = "",
) -> Response:
    with form.attempt():
        change = UserChange(password=typed_twice(new, again))
        service.passwords.check(caller.name, old, caller.address)
        users.change_user(service.database, caller, caller.name, change)
        form.success = "Your password is changed. Your other sessions and your tokens have ended."
    return show(request, form, "/account")


@router.post("/account/tokens")
def make_token(
    request: Request, caller: Anyone, service: TheService, form: Posted, label: Text = "", days: Text = ""
) -> Response:
    with form.attempt():
        new = NewToken.model_validate({"label": label, "days": days.strip() or None})
        form.secret = users.issue_token(service.database, caller, new).token
    return show(request, form, "/account")


@router.post("/account/tokens/{token}/revoke")
def withdraw_token(caller: Anyone, service: TheService, token: TokenId) -> Response:
    users.revoke_token(service.database, caller, token)
    return RedirectResponse("/account", 303)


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
