"""The pages on which an admin manages users, and an auditor reads them."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from sqlmodel import select

from fedward_admin.accounts import users
from fedward_admin.accounts.access import Admin, AdminOrAuditor
from fedward_admin.accounts.passwords import typed_twice
from fedward_admin.accounts.site_names import known_sites
from fedward_admin.accounts.tables import Account
from fedward_admin.accounts.token_pages import token_panel
from fedward_admin.common import forms
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_admin.schemas import NewUser, UserChange, UserName
from fedward_admin.service import TheService

router = APIRouter()
Text = Annotated[str, Form()]


@router.get("/users")
def users_page(request: Request, caller: AdminOrAuditor, service: TheService) -> Response:
    with service.database.reading() as session:
        accounts, sites = session.exec(select(Account).order_by(Account.name)).all(), known_sites(session)
    locked, form = service.passwords.is_locked, kept_form(request)
    return page(request, "users", accounts=accounts, is_locked=locked, sites=sites, form=form, sso=service.provider)


@router.post("/users")
def add_from_page(
    request: Request, caller: Admin, service: TheService, form: Posted, password: Text = "", again: Text = ""
) -> Response:
    with form.attempt():
        new = {"name": form.fields.get("name", ""), "password": typed_twice(password, again) or None}
        added = users.add_user(service.database, caller, NewUser.model_validate(new | _role_and_site(form)))
        form.success = f"Added {added.name}." + " Without a password, they can use tokens alone." * (not password)
    return show(request, form, "/users")


@router.get("/users/{name}")
def user_page(request: Request, caller: Admin, service: TheService, name: UserName) -> Response:
    with service.database.reading() as session:
        account, sites = users.find_account(session, name), known_sites(session)
        tokens = token_panel(request, form := kept_form(request), users.tokens_known_to(session, name))
    locked = service.passwords.is_locked
    return page(request, "user", account=account, is_locked=locked, sites=sites, form=form, **tokens)


@router.post("/users/{name}/role")
def change_role(request: Request, caller: Admin, service: TheService, form: Posted, name: UserName) -> Response:
    with form.attempt():
        changed = users.change_user(service.database, caller, name, UserChange.model_validate(_role_and_site(form)))
        form.success = "The role and the site are saved."
        if name == caller.name and changed.role != "admin":
            return show(request, form, "/account")
    return show(request, form, f"/users/{name}")


@router.post("/users/{name}/password")
def reset_password(
    request: Request,
    caller: Admin,
    service: TheService,
    form: Posted,
    name: UserName,
    password: Text = "",
    again: Text = "",
) -> Response:
    with form.attempt():
        users.change_user(service.database, caller, name, UserChange(password=typed_twice(password, again)))
        form.success = "The password is reset. Any lock is lifted, and the user's tokens and other sessions have ended."
    return show(request, form, f"/users/{name}")


@router.post("/users/{name}/access")
def change_access(
    request: Request, caller: Admin, service: TheService, form: Posted, name: UserName, disabled: Text = ""
) -> Response:
    with form.attempt():
        change = UserChange.model_validate({"disabled": disabled})
        users.change_user(service.database, caller, name, change)
        if change.disabled and name == caller.name:
            return RedirectResponse("/login", 303)
        form.success = "The user is disabled." if change.disabled else "The user is enabled. They need new tokens."
    return show(request, form, f"/users/{name}")


def _role_and_site(form: forms.Form) -> dict[str, Any]:
    """The site's field stays filled in when a member is given another role."""
    role, site = form.fields.get("role"), form.fields.get("site", "").strip()
    return {"role": role, "site": site if site and role == "member" else None, "new_site": "new_site" in form.fields}
