"""The pages that need no sign-in: the form for it, and the one on which an invited steward chooses a password."""

import secrets
from threading import Lock
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fedward_admin.accounts import pages as account_pages
from fedward_admin.accounts import users
from fedward_admin.accounts.access import address_of
from fedward_admin.accounts.passwords import typed_twice
from fedward_admin.common import forms
from fedward_admin.common.caller import CONSOLE, Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page
from fedward_admin.schemas import NewUser
from fedward_console import invitations
from fedward_console.console import Console, TheConsole

router = APIRouter()
Text = Annotated[str, Form()]
_ONE_AT_A_TIME = Lock()
_SPENT = (
    "This link was used, or is too old. Sign in, or ask another steward for a new link. "
    "Your IT staff can make one too, with: fedward site console --invite YOUR-NAME"
)


@router.get("/login")
def login_page(request: Request, console: TheConsole, following: account_pages.Next = "/") -> Response:
    if not console.has_stewards():
        return page(request, "nobody_yet")
    return account_pages.login_page(request, following)


@router.get(invitations.WELCOME_PATH)
def welcome_page(request: Request, console: TheConsole, key: str = "") -> Response:
    return page(request, "welcome", invited=_holder(request, console, key), form=forms.Form(), name="")


@router.post(invitations.WELCOME_PATH)
def choose_password(
    request: Request, console: TheConsole, key: str = "", name: Text = "", password: Text = "", again: Text = ""
) -> Response:
    """Another website cannot know the key, so this needs no further proof of where the form came from."""
    form = forms.Form()
    with _ONE_AT_A_TIME:
        invited = _holder(request, console, key)
        with form.attempt():
            if invited:
                invitations.accept(console.database, invited, typed_twice(password, again))
            else:
                first = NewUser(name=name, role="admin", password=typed_twice(password, again))
                users.add_user(console.database, CONSOLE, first)
            steward = invited or Caller(first.name, "admin", address=address_of(request))
            return account_pages.signed_in(request, users.open_session(console.database, steward), "/")
    return page(request, "welcome", 422, invited=invited, form=form, name=name)


def _holder(request: Request, console: Console, key: str) -> Caller | None:
    """Returns None for the key of the first account, whose holder has no name yet."""
    if secrets.compare_digest(key.encode(errors="replace"), console.first_key.encode()):
        if not users.list_users(console.database):
            return None
    elif steward := invitations.invited(console.database, key, address_of(request)):
        return steward
    raise RequestError(403, _SPENT)
