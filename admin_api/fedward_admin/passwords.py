"""Passwords: hashed with argon2id, and guessed at only a few times."""

import math
import re
import secrets
import threading
import time
import unicodedata
from collections.abc import Callable
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from fedward_admin import audit
from fedward_admin.caller import Caller
from fedward_admin.database import Database
from fedward_admin.refusals import RefusedError
from fedward_admin.schemas import USER_NAME
from fedward_admin.tables import Account

WINDOW_SECONDS = 15 * 60
LIMITS = {"name": 5, "address": 20}
_HASHER = PasswordHasher()
# Each hash takes 64 MB.
_TURNS = threading.Semaphore(2)


def hash_password(password: str) -> str:
    with _TURNS:
        return _HASHER.hash(_bytes(password))


class Doorkeeper:
    def __init__(self, database: Database, clock: Callable[[], float] = time.monotonic) -> None:
        self._database, self._clock, self._lock = database, clock, threading.Lock()
        self._failures: list[tuple[float, dict[str, str]]] = []

    def admit(self, name: str, password: str, address: str) -> Caller:
        """An unknown name gets the same answer as a wrong password, after the same time."""
        name = name.strip().lower()
        name = name if re.fullmatch(USER_NAME, name) else ""
        attempt = self._count({"name": name, "address": address})
        with self._database.reading() as session:
            account = session.get(Account, name)
        if _matches(account.password_hash if account else None, password) and account and not account.disabled:
            with self._lock:
                self._failures = [(at, keys) for at, keys in self._failures if keys != attempt]
            return Caller(account.name, account.role, account.site, address)
        with self._database.writing() as session:
            # What was typed for an unknown name may be a password.
            stranger = Caller("(unknown)", "member", address=address)
            audit.record(session, stranger, "login.refused", name if account else "")
        raise RefusedError(401, "The name or the password is wrong.")

    def _count(self, attempt: dict[str, str]) -> dict[str, str]:
        """It counts as a failure until it succeeds, so that attempts made at once count too."""
        with self._lock:
            moment = self._clock()
            self._failures = [(at, keys) for at, keys in self._failures if at > moment - WINDOW_SECONDS]
            for key, limit in LIMITS.items():
                if len(times := [at for at, keys in self._failures if keys[key] == attempt[key]]) >= limit:
                    wait = math.ceil(times[0] + WINDOW_SECONDS - moment)
                    detail = f"Too many failed attempts. Try again in {math.ceil(wait / 60)} min."
                    raise RefusedError(429, detail, headers={"Retry-After": str(wait)})
            self._failures.append((moment, attempt))
        return attempt


def _matches(password_hash: str | None, password: str) -> bool:
    password_hash = password_hash or _decoy()
    try:
        with _TURNS:
            return _HASHER.verify(password_hash, _bytes(password))
    except VerificationError:
        return False


@cache
def _decoy() -> str:
    return hash_password(secrets.token_urlsafe())


def _bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
