"""Tells a site's steward what waits for them. The site's own process does it, so no console needs to run.

A notice is made from what the database holds, so none can be lost, and none is sent for a request that is decided.
"""

import logging
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.errors import InputError
from fedward.notices.notice import Notice, certificate_expiring, make_notice
from fedward.notices.retries import pause_after
from fedward.notices.settings import NoticeSettings
from fedward.site.approvals import SHORT_HASH, Request, requests
from fedward.site.database import SiteDatabase, open_database
from fedward.site.policy import Policy

if TYPE_CHECKING:
    from fedward.notices.destinations import Destination

_EVERY_SECONDS = 10
_ONE = "notice = ? AND destination = ?"
logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self, home: Path, site: str, certificate_expires: datetime) -> None:
        self._home, self._site, self._expires = home, site, certificate_expires
        self._settings: NoticeSettings | None = None

    def run(self) -> None:
        """For a thread of its own, so that a slow receiver delays nothing else."""
        complaint = ""
        while True:
            try:
                self.step()
                complaint = ""
            except InputError as error:
                if str(error) != complaint:
                    logger.warning("No notice can be sent. %s", complaint := str(error))
            except Exception:
                logger.exception("Sending notices failed, and is tried again.")
            time.sleep(_EVERY_SECONDS)

    def step(self) -> None:
        """Reads the settings afresh, and tries each notice that is due."""
        settings = NoticeSettings.read(self._home)
        if not (settings.webhook or settings.email):
            return
        # Most sites send none, and need not load an HTTP client.
        from fedward.notices.destinations import destinations

        places, policy = destinations(settings, self._home), Policy.read(self._home)
        with open_database(self._home) as database:
            if settings != self._settings:
                # A restart or an edit may have mended a password or an address.
                database.execute("UPDATE notices SET due = 0 WHERE NOT sent")
            notices = list(self._current(database, policy, settings.url))
        self._settings = settings
        for place in places:
            for notice in notices:
                self._try(notice, place)

    def _current(self, database: SiteDatabase, policy: Policy, url: str | None) -> Iterator[Notice]:
        for request in reversed(requests(database, only_open=True)):
            if request.state(policy) == "waiting":
                yield _request_waits(self._site, request, url)
        yield from filter(None, [certificate_expiring("site", self._site, self._expires)])

    def _try(self, notice: Notice, place: "Destination") -> None:
        from fedward.notices.destinations import DeliveryError

        key, now = (notice.id, place.name), time.time()
        # The attempt is stored first, so that neither a crash nor a full disk makes a flood of them.
        with open_database(self._home) as database:
            database.execute(
                "INSERT OR IGNORE INTO notices (notice, destination, began, due) VALUES (?, ?, ?, 0)", (*key, now)
            )
            if not (
                row := database.execute(f"SELECT * FROM notices WHERE {_ONE} AND due <= ?", (*key, now)).fetchone()
            ):
                return
            pause = pause_after(row["attempts"] + 1, timedelta(seconds=now - row["began"]))
            due = now + pause.total_seconds() if pause else None
            database.execute(f"UPDATE notices SET attempts = attempts + 1, due = ? WHERE {_ONE}", (due, *key))
        try:
            place.send(notice)
        except DeliveryError as error:
            logger.warning("The notice %s (%s) to %s failed: %s.", notice.type, *key, error)
            outcome: tuple[float | None, bool, str | None] = None if error.permanent else due, False, str(error)
        else:
            logger.info("The notice %s (%s) to %s was sent.", notice.type, *key)
            outcome = None, True, None
        with open_database(self._home) as database:
            database.execute(f"UPDATE notices SET due = ?, sent = ?, problem = ? WHERE {_ONE}", (*outcome, *key))


def last_problems(database: SiteDatabase) -> dict[str, str]:
    """Returns why each destination did not take its latest notice, if it did not."""
    rows = database.execute("SELECT destination, problem, max(rowid) FROM notices GROUP BY destination")
    return {destination: problem for destination, problem, _ in rows if problem}


def _request_waits(site: str, request: Request, console: str | None) -> Notice:
    """It holds what the lead's request says, and nothing that the site's data does."""
    study, url = request.study, console and f"{console}/requests/{request.number}"
    command = f"`fedward site studies {request.hash[:SHORT_HASH]} --request {request.number}`"
    lines = [
        f"Asked by: {request.in_words}. Dataset: {study.dataset}.",
        f"Read it and decide at {url}" if url else f"Read it and decide in the site's console, or with {command}.",
    ]
    data = {"site": site, "request": request.number, "name": study.name, "study_hash": request.hash}
    data |= {"dataset": study.dataset, "lead": request.asker and request.lead, "url": url}
    occasion = f"{site} {request.hash} {request.number} {request.version} {request.time}"
    return make_notice("request.waiting", occasion, f"The study {study.name} waits for approval at {site}", lines, data)
