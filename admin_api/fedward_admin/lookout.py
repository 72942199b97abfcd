"""Keeps an eye on FLARE's server and its sites."""

import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlmodel import select

from fedward.data.names import natural_key
from fedward.site.card import Card
from fedward.supervisor.admin import Admin, UnreachableError
from fedward_admin.caller import Caller
from fedward_admin.database import Database
from fedward_admin.refusals import RefusedError
from fedward_admin.schemas import Site
from fedward_admin.tables import KnownSite, now
from fedward_admin.worker import Worker

_LOOK_SECONDS = 3
_CARD_SECONDS = 30
_ANSWER_SECONDS = 8
_SEEN_PRECISION = timedelta(seconds=30)


class Lookout(Worker):
    def __init__(self, database: Database, kit: Path) -> None:
        super().__init__()
        self._database, self._admin = database, Admin(kit)
        self._courier, self._courier_free = Admin(kit), threading.Lock()
        self.connected: frozenset[str] | None = None
        """None while the server does not answer."""
        self._news = threading.Condition()
        self._wanted = self._looked = self._asked_for_cards = float("-inf")

    def step(self) -> float:
        began, connected = time.monotonic(), None
        try:
            connected = frozenset(self._admin.sites())
            due = self._wanted > self._looked or began > self._asked_for_cards + _CARD_SECONDS
            cards = {}
            if due or connected != self.connected:
                cards, self._asked_for_cards = self._admin.cards(), began
            self._remember(connected, cards)
        except UnreachableError:
            connected = None
        finally:
            with self._news:
                self.connected, self._looked = connected, began
                self._news.notify_all()
        return 0 if self._wanted > began else _LOOK_SECONDS if connected is not None else 1

    def close(self) -> None:
        self._admin.close()
        self._courier.close()

    def look_now(self) -> frozenset[str]:
        """The connected sites, by a look that began after this call did."""
        with self._news:
            down = self.connected is None and self._looked > float("-inf")
            self._wanted = asked = time.monotonic()
            self.wake()
            fresh = self.alive and not down and self._news.wait_for(lambda: self._looked >= asked, _ANSWER_SECONDS)
            if not fresh or self.connected is None:
                raise self._unavailable()
            return self.connected

    def command(self, job: str, topic: str, request: dict[str, Any]) -> dict[str, Any] | None:
        """Ask a running job. None while it starts or ends."""
        if self.connected is None or not self._courier_free.acquire(timeout=_ANSWER_SECONDS):
            raise self._unavailable()
        try:
            return self._courier.command(job, topic, request)
        except UnreachableError:
            raise self._unavailable() from None
        finally:
            self._courier_free.release()

    def sites(self, caller: Caller) -> list[Site]:
        connected = self.connected
        with self._database.reading() as session:
            known = [site for site in session.exec(select(KnownSite)) if caller.sees(site.name)]
        return [
            Site(
                **site.model_dump(),
                state="unknown" if connected is None else "connected" if site.name in connected else "disconnected",
            )
            for site in sorted(known, key=lambda site: natural_key(site.name))
        ]

    def _remember(self, connected: frozenset[str], cards: dict[str, Card]) -> None:
        with self._database.writing() as session:
            known = {site.name: site for site in session.exec(select(KnownSite))}
            for name in connected:
                site = known.get(name) or KnownSite(name=name, last_seen=now())
                if now() - site.last_seen > _SEEN_PRECISION:
                    site.last_seen = now()
                if name in cards:
                    site.sqlmodel_update(cards[name].model_dump())
                session.add(site)

    def _unavailable(self) -> RefusedError:
        detail = f"FLARE's server at {self._admin.host}:{self._admin.port} does not answer. Nothing is lost: try again."
        return RefusedError(503, detail, headers={"Retry-After": "10"})
