"""The forms that make and revoke tokens: a user's own, and for an admin anyone's."""

from typing import Any

from fastapi import APIRouter, Request, Response

from fedward_admin.accounts import users
from fedward_admin.accounts.access import Admin, Anyone
from fedward_admin.accounts.routes import TokenId
from fedward_admin.common.caller import Caller
from fedward_admin.common.forms import Form, Posted, show
from fedward_admin.common.tables import now
from fedward_admin.schemas import NewToken, Token, UserName
from fedward_admin.service import Service, TheService

router = APIRouter()


def token_panel(request: Request, form: Form, tokens: list[Token]) -> dict[str, Any]:
    """What a page needs to show tokens, and a new one's secret."""
    return {"tokens": tokens, "issued": form.take_secret(), "url": str(request.base_url).rstrip("/"), "now": now()}


@router.post("/account/tokens")
def make_token(request: Request, caller: Anyone, service: TheService, form: Posted) -> Response:
    return show(request, _make(service, caller, form, caller.name), "/account")


@router.post("/account/tokens/{token}/revoke")
def withdraw_token(request: Request, caller: Anyone, service: TheService, form: Posted, token: TokenId) -> Response:
    return show(request, _revoke(service, caller, form, token), "/account")


@router.post("/users/{name}/tokens")
def make_token_for(request: Request, caller: Admin, service: TheService, form: Posted, name: UserName) -> Response:
    return show(request, _make(service, caller, form, name), f"/users/{name}")


@router.post("/users/{name}/tokens/{token}/revoke")
def withdraw_token_of(
    request: Request, caller: Admin, service: TheService, form: Posted, name: UserName, token: TokenId
) -> Response:
    return show(request, _revoke(service, caller, form, token), f"/users/{name}")


def _make(service: Service, caller: Caller, form: Form, user: str) -> Form:
    with form.attempt():
        new = {"label": form.fields.get("label", ""), "days": form.fields.get("days", "").strip() or None, "user": user}
        form.secret = users.issue_token(service.database, caller, NewToken.model_validate(new)).token
    return form


def _revoke(service: Service, caller: Caller, form: Form, token: str) -> Form:
    with form.attempt():
        form.success = f"The token “{users.revoke_token(service.database, caller, token).label}” is revoked."
    return form
