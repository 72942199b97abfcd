"""Hashes passwords with argon2id, and limits failed attempts to sign in."""

import hashlib
import math
import re
import secrets
import threading
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cached_property

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete
from sqlmodel import Session, col, select

from fedward_admin.accounts.tables import Account, FailedSignIn
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.common.tables import now
from fedward_admin.schemas import USER_NAME

WINDOW = timedelta(minutes=15)
MOST_FAILURES = 5
_REMEDY = "ask an admin for a reset. On the service's machine, `fedward admin init` lets an admin back in."
_HASHER = PasswordHasher()
# Each hash takes 64 MB.
_HASH_SLOTS = threading.Semaphore(2)


def hash_password(password: str) -> str:
    with _HASH_SLOTS:
        return _HASHER.hash(_bytes(password))


def typed_twice(password: str, again: str) -> str:
    if password != again:
        raise RequestError.at("password", "the two that you typed differ")
    return password


class PasswordChecker:
    """Failures count against a name and its password's hash, so a new password lifts a lock from any process.

    They do not count against an address, which a whole hospital may share.
    """

    def __init__(self, database: Database, clock: Callable[[], datetime] = now, remedy: str = _REMEDY) -> None:
        """`remedy` tells someone who is locked out what they can do besides waiting."""
        self._database, self._clock, self._remedy = database, clock, remedy

    def check(self, name: str, password: str, address: str) -> Caller:
        """An unknown name gets the same answer as a wrong password, after the same time."""
        name, decoy = name.strip().lower(), self._decoy_hash
        name = name if re.fullmatch(USER_NAME, name) else ""
        with self._database.writing() as session:
            account = session.get(Account, name)
            password_hash = (account and account.password_hash) or decoy
            is_last_try = self._count(session, guessed := self._guessed(name, account))
        matches = _matches(password_hash, password)
        with self._database.writing() as session:
            # An admin may have changed the account while the password was hashed.
            account = session.get(Account, name)
            matches = matches and bool(account and account.password_hash == password_hash)
            if matches and account and not (account.disabled or account.sso):
                session.exec(delete(FailedSignIn).where(col(FailedSignIn.guessed) == guessed))
                return Caller(account.name, account.role, account.site, address)
            # What was typed for an unknown name may be a password.
            unknown, who = Caller("(unknown)", "member", address=address), name if account else ""
            audit_log.record(session, unknown, "login.refused", who, _why_refused(account, matches))
            if is_last_try and (end := self._locked_until(session, guessed)):
                audit_log.record(session, unknown, "login.locked", who, f"until {end:%Y-%m-%d %H:%M} UTC")
        raise RequestError(401, "The name or the password is wrong.")

    def confirm(self, caller: Caller, password: str) -> None:
        """For someone who is signed in, and so knows that their name is right."""
        try:
            self.check(caller.name, password, caller.address)
        except RequestError as error:
            raise RequestError(401, "The current password is wrong.") if error.status == 401 else error from None

    def is_locked(self, account: Account) -> bool:
        with self._database.reading() as session:
            return bool(self._locked_until(session, self._guessed(account.name, account)))

    @cached_property
    def _decoy_hash(self) -> str:
        """Checked in place of a missing hash, which takes as long as checking a real one."""
        return hash_password(secrets.token_urlsafe())

    def _guessed(self, name: str, account: Account | None) -> str:
        """An unknown name may be a password, so its digest is salted with what is never stored."""
        return hashlib.sha256(f"{name} {account.password_hash if account else self._decoy_hash}".encode()).hexdigest()

    def _count(self, session: Session, guessed: str) -> bool:
        """Counts the attempt as a failure until it succeeds, so that parallel attempts count too.

        Returns whether it is the last one before a lock-out.
        """
        moment = self._clock()
        if end := self._locked_until(session, guessed):
            wait = math.ceil((end - moment).total_seconds())
            detail = f"Too many failed attempts. Wait {math.ceil(wait / 60)} min, or {self._remedy}"
            raise RequestError(429, detail, headers={"Retry-After": str(wait)})
        session.exec(delete(FailedSignIn).where(col(FailedSignIn.time) <= moment - WINDOW))
        session.add(FailedSignIn(guessed=guessed, time=moment))
        return bool(self._locked_until(session, guessed))

    def _locked_until(self, session: Session, guessed: str) -> datetime | None:
        recent = FailedSignIn.guessed == guessed, FailedSignIn.time > self._clock() - WINDOW
        times = sorted(session.exec(select(FailedSignIn.time).where(*recent)))
        return times[-MOST_FAILURES].astimezone(UTC) + WINDOW if len(times) >= MOST_FAILURES else None


def _why_refused(account: Account | None, matches: bool) -> str:
    """For the audit log alone."""
    if not account:
        return "no such user"
    if account.sso or not account.password_hash:
        return "the user has no password"
    return "the user is disabled" if matches else "wrong password"


def _matches(password_hash: str, password: str) -> bool:
    try:
        with _HASH_SLOTS:
            return _HASHER.verify(password_hash, _bytes(password))
    except VerificationError:
        return False


def _bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
