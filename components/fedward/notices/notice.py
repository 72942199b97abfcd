"""A notice, and those that both the service and a site send. None holds anything from a site's data."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, Field

Holder = Literal["site", "admin", "server", "root"]
_WARNING_DAYS = (30, 7, 1, 0)
_HOLDERS: dict[Holder, str] = {
    "site": "the site {}",
    "admin": "the service's admin kit",
    "server": "FLARE's server",
    "root": "the consortium's root",
}


def now() -> datetime:
    return datetime.now(UTC)


class Notice(BaseModel):
    """As JSON, it is the webhook's body."""

    format: int = 1
    id: str
    """The same in every attempt, so that a receiver can tell a repeat."""
    type: str
    timestamp: datetime = Field(default_factory=now)
    title: str
    text: str
    """The title and the details, for people."""
    data: dict[str, Any]


def certificate_expiring(holder: Holder, name: str, expires: datetime) -> Notice | None:
    """None while its end is far off. It is a new notice a month, a week and a day before, and at the end."""
    expires, left = expires.astimezone(UTC), expires - now()
    if not (passed := [days for days in _WARNING_DAYS if left <= timedelta(days=days)]):
        return None
    title = (
        f"The certificate of {_HOLDERS[holder].format(name)} expire{'s' if passed[-1] else 'd'} on {expires:%Y-%m-%d}"
    )
    remedy = f"Ask for a new kit from `fedward provision --renew {name}`."
    lines = ["Every kit depends on it, so provision the consortium anew." if holder == "root" else remedy]
    data = {"holder": holder, "name": name, "expires": expires.isoformat(), "expired": not passed[-1]}
    return make_notice("certificate.expiring", f"{holder} {name} {expires} {passed[-1]}", title, lines, data)


def sample(sender: str = "the admin service") -> Notice:
    return make_notice("test", secrets.token_hex(), "This is a test", [f"Notices from {sender} reach you."], {})


def make_notice(kind: str, occasion: str, title: str, lines: Sequence[str], data: dict[str, Any]) -> Notice:
    digest = hashlib.sha256(f"{kind} {occasion}".encode()).hexdigest()
    text = "\n".join(filter(None, [f"{title}.", *lines]))
    return Notice(id=f"msg_{digest[:32]}", type=kind, title=title, text=text, data=data)
