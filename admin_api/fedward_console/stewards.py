"""Who may use the console, and a steward's own password."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from sqlmodel import select

from fedward_admin.accounts import users
from fedward_admin.accounts.passwords import typed_twice
from fedward_admin.accounts.tables import Account
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_admin.schemas import UserChange
from fedward_console import invitations
from fedward_console.console import Steward, TheConsole

router = APIRouter()
Text = Annotated[str, Form()]


@router.get("/stewards")
def stewards_page(request: Request, console: TheConsole) -> Response:
    with console.database.reading() as session:
        accounts = session.exec(select(Account).order_by(Account.name)).all()
    form = kept_form(request)
    link = (key := form.take_secret()) and invitations.link(str(request.base_url), key)
    return page(request, "stewards", accounts=accounts, form=form, link=link, is_locked=console.passwords.is_locked)


@router.post("/stewards")
def invite(request: Request, steward: Steward, console: TheConsole, form: Posted, name: Text = "") -> Response:
    with form.attempt():
        form.secret = invitations.invite(console.database, steward, name)
        days = invitations.INVITATION_DAYS
        form.success = f"Made a link for {name.strip().lower()}. It works once, within {days} days."
    return show(request, form, "/stewards")


@router.post("/stewards/remove")
def shut_out(request: Request, steward: Steward, console: TheConsole, form: Posted, who: Text = "") -> Response:
    with form.attempt():
        if who == steward.name:
            raise RequestError(409, "Another steward must shut you out, so that someone can still sign in.")
        users.change_user(console.database, steward, who, UserChange(disabled=True))
        with console.database.writing() as session:
            # A new link must not bring the old password back.
            users.find_account(session, who).password_hash = None
            made = users.tokens_known_to(session, who)
        # They have seen the links that they made for others, and could come back in by one.
        for invitation in made:
            users.revoke_token(console.database, steward, invitation.id)
        form.success = f"{who} can no longer sign in, and no link that they made works."
    return show(request, form, "/stewards")


@router.get("/account")
def account_page(request: Request) -> Response:
    return page(request, "own_account", form=kept_form(request))


@router.post("/account")
def change_password(
    request: Request,
    steward: Steward,
    console: TheConsole,
    form: Posted,
    old: Text = "",
    new: Text = "",
    again: Text = "",
) -> Response:
    with form.attempt():
        change = UserChange(password=typed_twice(new, again))
        console.passwords.confirm(steward, old)
        users.change_user(console.database, steward, steward.name, change)
        form.success = "Your password is changed, and you are signed out everywhere else."
    return show(request, form, "/account")
