"""The dependencies by which a route says who may use it."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, get_args

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fedward_admin.accounts.users import identify
from fedward_admin.common.caller import ROLE_NAMES, Caller
from fedward_admin.common.errors import RequestError, SignInError
from fedward_admin.schemas import Role

CSRF_HEADER = "X-CSRF-Token"
CSRF_FIELD = "csrf"
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def cookie_name(request: Request, purpose: str) -> str:
    """Cookies ignore ports, and several services may share a host. The prefix keeps sibling domains from setting it."""
    return f"{'__Host-' if request.url.scheme == 'https' else ''}fedward-{purpose}-{request.url.port or 0}"


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def authenticate(request: Request) -> Caller | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    in_cookie = scheme.lower() != "bearer"
    secret = request.cookies.get(cookie_name(request, "session")) if in_cookie else token.strip()
    return identify(request.app.state.service.database, secret, in_cookie, address_of(request)) if secret else None


async def require_csrf(request: Request, expected: str) -> None:
    sent = request.headers.get(CSRF_HEADER) or (await request.form()).get(CSRF_FIELD)
    if not (expected and isinstance(sent, str) and secrets.compare_digest(sent.encode(), expected.encode())):
        raise SignInError(403, "This form is from an earlier session, or from another site. Nothing was changed.")


def allow(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def authorise(request: Request, bearer: _Bearer) -> Caller:
        if not (caller := await run_in_threadpool(authenticate, request)):
            detail = "The token is wrong, revoked or expired." if bearer else "This needs a token, or signing in."
            if bearer and request.app.state.service.provider:
                detail += " With single sign-on, a token also stops until its owner signs in again."
            raise SignInError(401, detail, headers={"WWW-Authenticate": "Bearer"})
        request.state.caller = caller
        if caller.role not in roles:
            raise RequestError(403, f"This is for the role {' or '.join(ROLE_NAMES[role] for role in roles)}.")
        # A page's script sends its token with every request, and so learns when another user has signed in.
        if not bearer and (request.method not in ("GET", "HEAD") or CSRF_HEADER in request.headers):
            await require_csrf(request, caller.csrf)
        return caller

    return authorise


Anyone = Annotated[Caller, Depends(allow(*get_args(Role)))]
Admin = Annotated[Caller, Depends(allow("admin"))]
Lead = Annotated[Caller, Depends(allow("admin", "lead"))]
Member = Annotated[Caller, Depends(allow("member"))]
AdminOrAuditor = Annotated[Caller, Depends(allow("admin", "auditor"))]
