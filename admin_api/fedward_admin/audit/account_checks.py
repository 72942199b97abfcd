"""Replays the audit log's changes to users and tokens, and compares the tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from sqlmodel import Session, col, select

from fedward_admin.accounts.sso_users import identity_detail
from fedward_admin.accounts.tables import Account, Credential
from fedward_admin.accounts.users import token_detail
from fedward_admin.schemas import AuditRow

Events = Mapping[str, Sequence[AuditRow]]
_LEEWAY = timedelta(minutes=1)


def at_about(time: datetime | None, event: AuditRow) -> bool:
    """A row and its event read the clock one after the other, and may wait for the database between."""
    return bool(time and event.time and abs(time - event.time) < _LEEWAY)


def user_problems(session: Session, events: Events) -> Iterator[str]:
    accounts = {account.name: account for account in session.exec(select(Account))}
    yield from (f"The user {name} was removed." for name in events if name not in accounts)
    for name, account in accounts.items():
        rows = events.get(name, ())
        if not rows or (added := rows[0]).action != "user.add":
            yield f"The audit log has no row that adds the user {name}: rows were removed, or the user was planted."
            continue
        role, _, site = added.detail.partition(" at ")
        logged = {"role": role, "site": site, "disabled": "False"}
        changes = (row.detail for row in rows[1:] if row.action != "user.link")
        for change in (dict(re.findall(r"(\w+): ([^,]+)", detail)) for detail in changes):
            logged |= ({"site": ""} if change.get("role", "member") != "member" else {}) | change
        stored = {"role": account.role, "site": account.site or "", "disabled": str(account.disabled)}
        for key in (key for key in stored if stored[key] != logged[key]):
            yield f"The user {name} was changed: `{key}` is {stored[key]!r}, and the audit log has {logged[key]!r}."
        links = [row.detail for row in rows if row.action == "user.link"]
        if links != [identity_detail(account)] * account.sso or (account.sso and account.password_hash):
            yield f"The user {name} was changed: they do not sign in as the audit log records it."
        if not at_about(account.created, added):
            yield f"The user {name} was changed: the audit log's row {added.number} has another date."


def token_problems(session: Session, events: Events) -> Iterator[str]:
    tokens = {token.id: token for token in session.exec(select(Credential).where(~col(Credential.session)))}
    yield from (f"The token {key} was removed." for key in events if key not in tokens)
    for key, token in tokens.items():
        rows = {row.action: row for row in events.get(key, ())}
        if not (made := rows.get("token.create")):
            yield f"The audit log has no row that makes the token {key}: rows were removed, or the token was planted."
            continue
        # Earlier releases did not log the expiry.
        as_made = made.detail in (token_detail(token), f"for {token.user}: {token.label}")
        if not (as_made and at_about(token.created, made) and bool(token.revoked) == ("token.revoke" in rows)):
            yield f"The token {key} was changed: it is not as the audit log records it."
