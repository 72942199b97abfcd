"""A steward gets in by a link that works once, and chooses a password that nobody else has seen."""

from fedward_admin.accounts import users
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.schemas import NewToken, NewUser, UserChange

WELCOME_PATH, INVITATION_DAYS = "/welcome", 2


def link(url: str, key: str) -> str:
    return f"{url.rstrip('/')}{WELCOME_PATH}?key={key}"


def invite(database: Database, inviter: Caller, name: str) -> str:
    """Adds the steward, or lets one back in. Returns the key of their link, in place of any earlier one."""
    new = NewUser(name=name, role="admin")
    if not (known := next((user for user in users.list_users(database) if user.name == new.name), None)):
        users.add_user(database, inviter, new)
    elif known.disabled:
        users.change_user(database, inviter, new.name, UserChange(disabled=False))
    for token in users.list_tokens(database, inviter):
        if token.user == new.name:
            users.revoke_token(database, inviter, token.id)
    return users.issue_token(database, inviter, NewToken(label="invitation", user=new.name, days=INVITATION_DAYS)).token


def invited(database: Database, key: str, address: str) -> Caller | None:
    return users.identify(database, key, False, address)


def accept(database: Database, steward: Caller, password: str) -> None:
    users.change_user(database, steward, steward.name, UserChange(password=password))
    users.revoke_token(database, steward, steward.credential)
