"""Hashes passwords with argon2id, and limits failed attempts to sign in."""

import math
import re
import secrets
import threading
import time
import unicodedata
from collections.abc import Callable
from functools import cached_property

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from fedward_admin.accounts.tables import Account
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.schemas import USER_NAME

WINDOW_SECONDS = 15 * 60
MOST_FAILURES = 5
_Guessed = tuple[str, str]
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

    def __init__(self, database: Database, clock: Callable[[], float] = time.monotonic) -> None:
        self._database, self._clock, self._lock = database, clock, threading.Lock()
        self._failures: list[tuple[float, _Guessed]] = []

    def check(self, name: str, password: str, address: str) -> Caller:
        """An unknown name gets the same answer as a wrong password, after the same time."""
        name = name.strip().lower()
        name = name if re.fullmatch(USER_NAME, name) else ""
        with self._database.reading() as session:
            account = session.get(Account, name)
        password_hash = (account and account.password_hash) or self._decoy_hash
        self._count(guessed := (name, password_hash))
        if _matches(password_hash, password) and account and not (account.disabled or account.sso):
            with self._lock:
                self._failures = [failure for failure in self._failures if failure[1] != guessed]
            return Caller(account.name, account.role, account.site, address)
        with self._database.writing() as session:
            # What was typed for an unknown name may be a password.
            unknown = Caller("(unknown)", "member", address=address)
            audit_log.record(session, unknown, "login.refused", name if account else "")
        raise RequestError(401, "The name or the password is wrong.")

    def is_locked(self, account: Account) -> bool:
        return bool(self._wait_for((account.name, account.password_hash or "")))

    @cached_property
    def _decoy_hash(self) -> str:
        """Checked in place of a missing hash, which takes as long as checking a real one."""
        return hash_password(secrets.token_urlsafe())

    def _count(self, guessed: _Guessed) -> None:
        """Counts the attempt as a failure until it succeeds, so that parallel attempts count too."""
        with self._lock:
            if wait := self._wait_for(guessed):
                detail = f"Too many failed attempts. Wait {math.ceil(wait / 60)} min, or ask an admin for a reset."
                raise RequestError(429, detail, headers={"Retry-After": str(wait)})
            moment = self._clock()
            self._failures = [failure for failure in self._failures if failure[0] > moment - WINDOW_SECONDS]
            self._failures.append((moment, guessed))

    def _wait_for(self, guessed: _Guessed) -> int:
        """Seconds until the next attempt is allowed."""
        times = [at for at, other in self._failures if other == guessed][-MOST_FAILURES:]
        return max(math.ceil(times[0] + WINDOW_SECONDS - self._clock()), 0) if len(times) == MOST_FAILURES else 0


def _matches(password_hash: str, password: str) -> bool:
    try:
        with _HASH_SLOTS:
            return _HASHER.verify(password_hash, _bytes(password))
    except VerificationError:
        return False


def _bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
