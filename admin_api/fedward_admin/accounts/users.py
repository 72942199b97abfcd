"""Users, their API tokens and their sessions. The database stores only the digest of a secret."""

import hashlib
import secrets
from datetime import UTC, timedelta

from sqlalchemy import bindparam, delete
from sqlmodel import Session, col, select

from fedward_admin.accounts.passwords import hash_password
from fedward_admin.accounts.site_names import require_site
from fedward_admin.accounts.tables import Account, Credential
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import CONSOLE, Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.common.tables import now
from fedward_admin.schemas import IssuedToken, NewToken, NewUser, Token, User, UserChange

SESSION_LIFE = timedelta(hours=12)
_BY_DIGEST = (
    select(Account.name, Account.role, Account.site, Credential.id)
    .join(Credential)
    .where(Credential.digest == bindparam("digest"), Credential.session == bindparam("session"))
    .where(col(Credential.revoked).is_(None), ~col(Account.disabled))
    .where(col(Credential.expires).is_(None) | (col(Credential.expires) > bindparam("now")))
    .where(col(Account.issuer).is_(None) | (col(Account.confirmed_until) > bindparam("now")))
)


def identify(database: Database, secret: str, in_cookie: bool, address: str) -> Caller | None:
    with database.reading() as session:
        asked = {"digest": _digest(secret), "session": in_cookie, "now": now()}
        if not (owner := session.connection().execute(_BY_DIGEST, asked).first()):
            return None
    return Caller(owner.name, owner.role, owner.site, address, owner.id, _digest(f"csrf {secret}"))


def list_users(database: Database) -> list[User]:
    with database.reading() as session:
        return [User.model_validate(account) for account in session.exec(select(Account).order_by(Account.name))]


def add_user(database: Database, caller: Caller, new: NewUser) -> User:
    account = Account(name=new.name, role=new.role, site=new.site)
    _check_site(account)
    account.password_hash = new.password and hash_password(new.password)
    with database.writing() as session:
        if session.get(Account, new.name):
            raise RequestError.at("name", f"there is already a user {new.name}", 409)
        if new.site:
            require_site(session, new.site, new.new_site)
        session.add(account)
        audit_log.record(session, caller, "user.add", new.name, role_detail(account))
    return User.model_validate(account)


def appoint_admin(database: Database, name: str, password: str) -> str:
    """Make the first admin, or restore an admin's access, from the console. Returns a new token."""
    new = NewUser(name=name, role="admin", password=password)
    if any(user.name == new.name for user in list_users(database)):
        change_user(database, CONSOLE, new.name, UserChange(role="admin", password=password, disabled=False))
    else:
        add_user(database, CONSOLE, new)
    return issue_token(database, CONSOLE, NewToken(label="made at the console", user=new.name)).token


def change_user(database: Database, caller: Caller, name: str, change: UserChange) -> User:
    """A new password ends the user's sessions and tokens, except the one by which it was set. Disabling ends all."""
    password_hash = change.password and hash_password(change.password)
    stated = change.model_dump(exclude_none=True, exclude={"password", "new_site"})
    with database.writing() as session:
        account = find_account(session, name)
        if account.sso and (password_hash or change.role or change.site):
            raise RequestError(409, f"{name} uses single sign-on: they have no password, and groups set their role.")
        was_admin, was_disabled = account.role == "admin" and not account.disabled, account.disabled
        if change.site:
            require_site(session, change.site, change.new_site)
        account.sqlmodel_update(({"site": None} if change.role not in (None, "member") else {}) | stated)
        _check_site(account)
        if was_admin and (account.disabled or account.role != "admin"):
            _require_another_admin(session, account)
        account.password_hash = password_hash or account.password_hash
        changes = [f"{key}: {value}" for key, value in stated.items()] + ["new password"] * bool(password_hash)
        audit_log.record(session, caller, "user.change", name, ", ".join(changes))
        # Earlier releases only paused a disabled user's tokens, and enabling must not revive those.
        if account.disabled or was_disabled:
            end_credentials(session, caller, name)
        elif password_hash:
            end_credentials(session, caller, name, spared=caller.credential)
    return User.model_validate(account)


def _require_another_admin(session: Session, leaving: Account) -> None:
    """One who can sign in must remain. If any has a password, one with a password must, as the provider may be down."""
    others = session.exec(select(Account).where(Account.role == "admin", ~col(Account.disabled))).all()
    by_provider = any(admin.sso and not admin.unconfirmed for admin in others)
    if not (any(admin.password_hash for admin in others) or (by_provider and not leaving.password_hash)):
        left = f"no {'local ' * by_provider}admin who can sign in"
        raise RequestError(409, f"Without {leaving.name} there would be {left}. Make another, with a password, first.")


def end_credentials(session: Session, caller: Caller, user: str, spared: str = "") -> None:
    """Ends the user's sessions and tokens for good, except the one with the id `spared`."""
    ending = (col(Credential.user) == user) & (col(Credential.id) != spared)
    session.exec(delete(Credential).where(ending, col(Credential.session)))
    for token in session.exec(select(Credential).where(ending, ~col(Credential.session))).all():
        _revoke(session, caller, token)


def end_all_access(session: Session, caller: Caller) -> None:
    """A restored database does not know which tokens, passwords and users were shut out since, so none gets in."""
    for account in session.exec(select(Account).order_by(Account.name)).all():
        end_credentials(session, caller, account.name)
        if account.password_hash:
            account.password_hash = None
            audit_log.record(session, caller, "user.change", account.name, "password erased")
        if account.sso and not account.disabled:
            account.disabled = True
            audit_log.record(session, caller, "user.change", account.name, "disabled: True")


def list_tokens(database: Database, caller: Caller) -> list[Token]:
    """An admin and an auditor see everyone's."""
    query = select(Credential).where(~col(Credential.session)).order_by(col(Credential.created))
    if caller.role not in ("admin", "auditor"):
        query = query.where(Credential.user == caller.name)
    with database.reading() as session:
        return [Token.model_validate(credential) for credential in session.exec(query)]


def tokens_known_to(session: Session, user: str) -> list[Token]:
    """The user's own, and those that they made for others, whose secrets they have seen. The newest come first."""
    made = select(Event.subject).where(Event.action == "token.create", Event.actor == user)
    known = (col(Credential.user) == user) | col(Credential.id).in_(made)
    query = select(Credential).where(~col(Credential.session), known).order_by(col(Credential.created).desc())
    return [Token.model_validate(credential) for credential in session.exec(query)]


def issue_token(database: Database, caller: Caller, new: NewToken) -> IssuedToken:
    user = new.user or caller.name
    if user != caller.name and caller.role != "admin":
        raise RequestError(403, "Only an admin can make a token for another user.")
    with database.writing() as session:
        life = timedelta(days=new.days) if new.days else None
        # A new token expires no later than the one that made it, or a stolen token could be extended.
        parent = session.get(Credential, caller.credential)
        if parent and not parent.session and parent.expires:
            life = min(life or timedelta.max, parent.expires - now())
        credential, secret = _issue(session, user, new.label, life, in_cookie=False)
        audit_log.record(session, caller, "token.create", credential.id, token_detail(credential))
    return IssuedToken(**dict(Token.model_validate(credential)), token=secret)


def revoke_token(database: Database, caller: Caller, token: str) -> Token:
    with database.writing() as session:
        credential = session.get(Credential, token)
        if not credential or credential.session or (credential.user != caller.name and caller.role != "admin"):
            raise RequestError(404, f"You have no token {token}.")
        _revoke(session, caller, credential)
    return Token.model_validate(credential)


def open_session(database: Database, caller: Caller, how: str = "") -> str:
    with database.writing() as session:
        session.exec(delete(Credential).where(col(Credential.session), col(Credential.expires) < now()))
        audit_log.record(session, caller, "login", caller.name, how)
        return _issue(session, caller.name, "", SESSION_LIFE, in_cookie=True)[1]


def close_session(database: Database, caller: Caller) -> None:
    with database.writing() as session:
        session.exec(delete(Credential).where(col(Credential.session), col(Credential.id) == caller.credential))
        audit_log.record(session, caller, "logout", caller.name)


def role_detail(account: Account) -> str:
    """For the audit log."""
    return " at ".join(filter(None, (account.role, account.site)))


def token_detail(token: Credential) -> str:
    """For the audit log."""
    expiry = f"{token.expires.astimezone(UTC):%Y-%m-%d}" if token.expires else "never"
    return f"for {token.user}: {token.label} (expires {expiry})"


def _revoke(session: Session, caller: Caller, token: Credential) -> None:
    if not token.revoked:
        token.revoked = now()
        audit_log.record(session, caller, "token.revoke", token.id, f"of {token.user}: {token.label}")


def _issue(session: Session, user: str, label: str, life: timedelta | None, in_cookie: bool) -> tuple[Credential, str]:
    if find_account(session, user).disabled:
        raise RequestError(409, f"{user} is disabled. An admin must enable them first.")
    secret, expires = f"fedward_{secrets.token_urlsafe(32)}", now() + life if life else None
    credential = Credential(
        id=secrets.token_hex(6), digest=_digest(secret), user=user, session=in_cookie, label=label, expires=expires
    )
    session.add(credential)
    return credential, secret


def find_account(session: Session, name: str) -> Account:
    if not (account := session.get(Account, name)):
        raise RequestError(404, f"There is no user {name}.")
    return account


def _check_site(account: Account) -> None:
    if (account.role == "member") != bool(account.site):
        raise RequestError.at("site", "only a member has a site" if account.site else "a member needs a site")


def _digest(secret: str) -> str:
    """A secret of 256 random bits needs no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
