"""Signing in and out, and a user's own account."""

import re
import secrets
from dataclasses import astuple
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from fedward_admin.accounts import sso_users, users
from fedward_admin.accounts.access import Anyone, address_of, cookie_name, require_csrf
from fedward_admin.accounts.passwords import typed_twice
from fedward_admin.accounts.provider import RETURN_PATH, START_PATH, Attempt, Provider
from fedward_admin.accounts.token_pages import token_panel
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_admin.schemas import UserChange
from fedward_admin.service import Service, TheService

router = APIRouter()
Text = Annotated[str, Form()]
Next = Annotated[str, Query(alias="next")]
_OWN_ADDRESS = re.compile(r"(/|(/[\w.@+-]+)+)(\?[\w.=&%+*-]*)?", re.ASCII)
_ATTEMPT = re.compile(r"([\w-]{43})\.([\w-]{43})\.([\w-]{43})\.(.*)", re.ASCII)
_ATTEMPT_LIFE = timedelta(minutes=15)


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
    return await _open_session(request, service, caller, following)


# A link leads here and not a form, as the pages' policy lets no form end at another site.
@router.get(START_PATH)
async def begin_single_sign_on(request: Request, service: TheService, following: Next = "/") -> Response:
    provider, attempt = _provider(service), Attempt.new()
    try:
        url = await provider.sign_in_url(attempt, ask_again=cookie_name(request, "signed-out") in request.cookies)
    except RequestError as error:
        return _login_form(request, following, error)
    kept = ".".join([*astuple(attempt), quote(following if len(following) < 1000 else "/", safe="")])
    return _with_cookie(RedirectResponse(url, 303), request, "sso", kept, _ATTEMPT_LIFE)


@router.get(RETURN_PATH)
async def finish_single_sign_on(request: Request, service: TheService) -> Response:
    provider, kept = _provider(service), _ATTEMPT.fullmatch(request.cookies.get(cookie_name(request, "sso"), ""))
    following = unquote(kept[4]) if kept else "/"
    try:
        if not kept:
            raise RequestError(401, "This sign-in took too long, or was begun in another browser. Try again.")
        identity = await provider.identify(Attempt(kept[1], kept[2], kept[3]), request.query_params)
        admit = sso_users.admit
        caller = await run_in_threadpool(admit, service.database, provider.settings, identity, address_of(request))
    except RequestError as error:
        response = _login_form(request, following, error)
        # Someone who is refused may have another account at the provider.
        return _with_cookie(response, request, "signed-out", "yes") if error.status == 403 else response
    response = await _open_session(request, service, caller, following, "single sign-on")
    return _with_cookie(_with_cookie(response, request, "sso", ""), request, "signed-out", "")


@router.post("/logout")
def log_out(request: Request, caller: Anyone, service: TheService) -> Response:
    users.close_session(service.database, caller)
    response = _with_cookie(RedirectResponse("/login", 303), request, "session", "")
    # The provider's session goes on, and must not let in whoever uses this browser next.
    return _with_cookie(response, request, "signed-out", "yes", timedelta(days=365)) if service.provider else response


@router.get("/account")
def account_page(request: Request, caller: Anyone, service: TheService) -> Response:
    with service.database.reading() as session:
        account, tokens = users.find_account(session, caller.name), users.tokens_known_to(session, caller.name)
    form = kept_form(request)
    return page(request, "account", account=account, form=form, **token_panel(request, form, tokens))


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
        service.passwords.confirm(caller, old)
        users.change_user(service.database, caller, caller.name, change)
        form.success = "Your password is changed. Your other sessions and your tokens have ended."
    return show(request, form, "/account")


def _provider(service: Service) -> Provider:
    if not service.provider:
        raise RequestError(404, "This service has no single sign-on.")
    return service.provider


async def _open_session(request: Request, service: Service, caller: Caller, following: str, how: str = "") -> Response:
    return signed_in(request, await run_in_threadpool(users.open_session, service.database, caller, how), following)


def signed_in(request: Request, secret: str, following: str) -> Response:
    response = RedirectResponse(following if _OWN_ADDRESS.fullmatch(following) else "/", 303)
    return _with_cookie(response, request, "session", secret)


def _login_form(request: Request, following: str, error: RequestError | None = None, name: str = "") -> Response:
    csrf = request.cookies.get(cookie_name(request, "login")) or secrets.token_urlsafe()
    status, provider = error.status if error else 200, request.app.state.service.provider
    response = page(request, "login", status, csrf=csrf, following=following, error=error, name=name, sso=provider)
    response.headers.update((error and error.headers) or {})
    return _with_cookie(response, request, "login", csrf)


def _with_cookie(
    response: Response, request: Request, purpose: str, value: str, life: timedelta = users.SESSION_LIFE
) -> Response:
    """Lax, as a strict cookie would not come along on the way back from the provider."""
    age, secure = int(life.total_seconds()) if value else 0, request.url.scheme == "https"
    response.set_cookie(cookie_name(request, purpose), value, age, secure=secure, httponly=True, samesite="lax")
    return response
