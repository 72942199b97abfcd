"""The accounts of those who sign in through the provider. Their role and site follow their groups and app roles."""

import hashlib
import json
import logging
import re
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session, col, select

from fedward_admin.accounts.provider import Identity
from fedward_admin.accounts.tables import Account
from fedward_admin.accounts.users import end_credentials, role_detail
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import PROVIDER, ROLE_NAMES, SERVICE, Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.common.tables import now
from fedward_admin.configuration import Grant, SingleSignOn

_GROUPS = "service.groups"
logger = logging.getLogger(__name__)


def admit(database: Database, settings: SingleSignOn, identity: Identity, address: str) -> Caller:
    """Makes or updates the account. Someone whose groups no longer let them in loses their sessions and tokens."""
    grants, provider = _grants(settings, identity), replace(PROVIDER, address=address)
    with database.writing() as session:
        query = select(Account).where(Account.issuer == identity.issuer, Account.subject == identity.subject)
        account = session.exec(query).first()
        if not (reason := _why_refused(settings, identity, account, grants)):
            account = (
                _update(session, provider, account, *grants) if account else _add(session, provider, identity, *grants)
            )
            account.confirmed_until = now() + timedelta(days=settings.token_days)
            return Caller(account.name, account.role, account.site, address)
        who = account.name if account else ""
        audit_log.record(session, provider, "login.refused", who, f"{identity.subject}: {reason}")
        if account and len(grants) != 1:
            account.confirmed_until = now()
            end_credentials(session, provider, account.name)
    held = sorted(identity.groups), sorted(identity.roles)
    logger.warning("%.100r, with the groups %.500s and the app roles %.500s: %s", identity.name, *held, reason)
    raise RequestError(403, f"{reason} Ask an admin.")


def suspend_outdated(database: Database, settings: SingleSignOn | None) -> None:
    """Until their next sign-in: those whose provider is no longer configured, or whose role lost one of its groups."""
    given = settings.groups | {f"app role {name}": grant for name, grant in settings.roles.items()} if settings else {}
    groups = {name: grant.model_dump() for name, grant in given.items()}
    with database.writing() as session:
        last = session.exec(select(Event.detail).filter_by(action=_GROUPS).order_by(col(Event.number).desc())).first()
        before = json.loads(last or "{}")
        if groups != before:
            audit_log.record(session, SERVICE, _GROUPS, "", json.dumps(groups))
        lost = [grant for name, grant in before.items() if groups.get(name) != grant]
        for account in session.exec(select(Account).where(col(Account.confirmed_until) > now())):
            if (
                not settings
                or account.issuer != settings.issuer
                or {"role": account.role, "site": account.site} in lost
            ):
                account.confirmed_until = now()


def identity_detail(account: Account) -> str:
    """For the audit log."""
    return f"{account.issuer} {account.subject}"


def _grants(settings: SingleSignOn, identity: Identity) -> set[Grant]:
    """An admin can do all that a lead or an auditor can. No other role includes another."""
    grants = {grant for group, grant in settings.groups.items() if group in identity.groups}
    grants |= {grant for role, grant in settings.roles.items() if role in identity.roles}
    return grants - {Grant(role="lead"), Grant(role="auditor")} if Grant(role="admin") in grants else grants


def _why_refused(settings: SingleSignOn, identity: Identity, account: Account | None, grants: set[Grant]) -> str | None:
    if account and account.disabled:
        return "Your account here is disabled."
    held = " and ".join(["groups"] * bool(settings.groups) + ["app roles"] * bool(settings.roles))
    if len(grants) > 1:
        roles = sorted(" at ".join(filter(None, (ROLE_NAMES[grant.role], grant.site))) for grant in grants)
        return f"Your {held} give you more than one role: {', '.join(roles)}."
    if not grants and settings.groups and identity.too_many_groups:
        return "You are in more groups than your organisation can send. You need an app role that `sso.roles` lists."
    return None if grants else f"None of your {held} has a role here."


def _add(session: Session, provider: Caller, identity: Identity, grant: Grant) -> Account:
    name = _free_name(session, identity)
    account = Account(name=name, role=grant.role, site=grant.site, issuer=identity.issuer, subject=identity.subject)
    session.add(account)
    audit_log.record(session, provider, "user.add", name, role_detail(account))
    audit_log.record(session, provider, "user.link", name, identity_detail(account))
    return account


def _update(session: Session, provider: Caller, account: Account, grant: Grant) -> Account:
    if (account.role, account.site) != (grant.role, grant.site):
        account.role, account.site = grant.role, grant.site
        detail = ", ".join(f"{key}: {value}" for key, value in grant.model_dump(exclude_none=True).items())
        audit_log.record(session, provider, "user.change", account.name, detail)
    return account


def _free_name(session: Session, identity: Identity) -> str:
    """A name that is taken stays its owner's, whatever the provider calls the newcomer."""
    wish = re.sub(r"[^a-z0-9_.@+-]+", "-", identity.name.lower()).strip("_.@+-")[:80]
    digest = hashlib.sha256(f"{identity.issuer} {identity.subject}".encode()).hexdigest()
    names = [wish, *(f"{wish or 'user'}-{digest[start : start + 6]}" for start in range(0, 60, 6))]
    return next(name for name in names if name and not session.get(Account, name))
