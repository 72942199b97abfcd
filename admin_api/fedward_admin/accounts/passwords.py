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
LIMITS = {"name": 5, "address": 20}
_HASHER = PasswordHasher()
# Each hash takes 64 MB.
_HASH_SLOTS = threading.Semaphore(2)


def hash_password(password: str) -> str:
    with _HASH_SLOTS:
        return _HASHER.hash(_bytes(password))


class PasswordChecker:
    def __init__(self, database: Database, clock: Callable[[], float] = time.monotonic) -> None:
        self._database, self._clock, self._lock = database, clock, threading.Lock()
        self._failures: list[tuple[float, dict[str, str]]] = []

    def check(self, name: str, password: str, address: str) -> Caller:
        """An unknown name gets the same answer as a wrong password, after the same time."""
        name = name.strip().lower()
        name = name if re.fullmatch(USER_NAME, name) else ""
        attempt = self._count({"name": name, "address": address})
        with self._database.reading() as session:
            account = session.get(Account, name)
        password_hash = (account and account.password_hash) or self._decoy_hash
        if _matches(password_hash, password) and account and not account.disabled:
            with self._lock:
                self._failures = [(at, keys) for at, keys in self._failures if keys != attempt]
            return Caller(account.name, account.role, account.site, address)
        with self._database.writing() as session:
            # What was typed for an unknown name may be a password.
            unknown = Caller("(unknown)", "member", address=address)
            audit_log.record(session, unknown, "login.refused", name if account else "")
        raise RequestError(401, "The name or the password is wrong.")

    @cached_property
    def _decoy_hash(self) -> str:
        """Checked in place of a missing hash, which takes as long as checking a real one."""
        return hash_password(secrets.token_urlsafe())

    def _count(self, attempt: dict[str, str]) -> dict[str, str]:
        """Counts the attempt as a failure until it succeeds, so that parallel attempts count too."""
        with self._lock:
            moment = self._clock()
            self._failures = [(at, keys) for at, keys in self._failures if at > moment - WINDOW_SECONDS]
            for key, limit in LIMITS.items():
                if len(times := [at for at, keys in self._failures if keys[key] == attempt[key]]) >= limit:
                    wait = math.ceil(times[0] + WINDOW_SECONDS - moment)
                    detail = f"Too many failed attempts. Try again in {math.ceil(wait / 60)} min."
                    raise RequestError(429, detail, headers={"Retry-After": str(wait)})
            self._failures.append((moment, attempt))
        return attempt


def _matches(password_hash: str, password: str) -> bool:
    try:
        with _HASH_SLOTS:
            return _HASHER.verify(password_hash, _bytes(password))
    except VerificationError:
        return False


def _bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
