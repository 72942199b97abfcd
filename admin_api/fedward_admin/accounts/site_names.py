"""Whether a member's site exists."""

import difflib
import re

from sqlmodel import Session, col, select

from fedward.data.names import natural_key
from fedward_admin.accounts.tables import Account
from fedward_admin.common.errors import RequestError
from fedward_admin.runs.tables import RunSite
from fedward_admin.sites.tables import KnownSite

_SERIAL = re.compile(r"(?<=[-_.])[A-Za-z]$|\d+$")


def known_sites(session: Session) -> list[str]:
    """Those that have connected, that a study names, or that have a local member. Nothing checks the groups' sites."""
    queries = select(KnownSite.name), select(RunSite.site), select(Account.site).where(col(Account.issuer).is_(None))
    names = {name for query in queries for name in session.exec(query.distinct()) if name}
    return sorted(names, key=natural_key)


def require_site(session: Session, site: str, is_new: bool | None) -> None:
    """A member often comes before their site. So unless `is_new` says otherwise, only a likely slip is refused."""
    if is_new or site in (known := known_sites(session)):
        return
    # site-3 is no slip for site-2, and nor is clinic-b for clinic-a.
    others = {name.lower(): name for name in known if not _in_one_series(name, site)}
    near = difflib.get_close_matches(site.lower(), others, n=1, cutoff=0.8)
    if near or is_new is not None:
        guess = f" Did you mean {others[near[0]]}?" if near else ""
        remedy = "add --new-site, or `new_site` in the API" if is_new is None else "mark it as new"
        raise RequestError.at("site", f"there is no {site}.{guess} If the name is right, {remedy}.")


def _in_one_series(one: str, other: str) -> bool:
    serials = [found[0] for name in (one, other) if (found := _SERIAL.search(name))]
    alike = len({serial.lower() for serial in serials}) == 2 and serials[0].isdigit() == serials[1].isdigit()
    return alike and _SERIAL.sub("", one) == _SERIAL.sub("", other)
