"""Polls FLARE's server for its sites, and forwards commands to running jobs."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlmodel import select

from fedward.data.names import natural_key
from fedward.site.info import SiteInfo
from fedward.site.preview import Preview
from fedward.study import Study
from fedward.supervisor.session import AdminSession, UnreachableError
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.common.shortages import refusal, shortage_in
from fedward_admin.common.tables import now
from fedward_admin.common.worker import Worker
from fedward_admin.schemas import Site
from fedward_admin.sites.tables import KnownSite

_POLL_SECONDS = 3
_SITE_INFO_SECONDS = 30
_ANSWER_SECONDS = 8
_SEEN_PRECISION = timedelta(seconds=30)
logger = logging.getLogger(__name__)


class ServerMonitor(Worker):
    def __init__(self, database: Database, kit: Path) -> None:
        super().__init__()
        self._database, self._admin = database, AdminSession(kit)
        self._command_session, self._command_lock = AdminSession(kit), threading.Lock()
        self.server_address: tuple[str, int] = (self._admin.host, self._admin.port)
        self.connected: frozenset[str] | None = None
        """None while the server does not answer."""
        self._no_answer = f"FLARE's server at {self._admin.host}:{self._admin.port} does not answer."
        self._outage: str | None = None
        self._notices: dict[str, str] = {}
        self._polled = threading.Condition()
        self._wanted_at = self._polled_at = self._site_info_at = float("-inf")

    def step(self) -> float:
        began, connected = time.monotonic(), None
        try:
            connected = frozenset(self._admin.sites())
            self._log_changes(connected)
            due = self._wanted_at > self._polled_at or began > self._site_info_at + _SITE_INFO_SECONDS
            site_info = {}
            if due or connected != self.connected:
                site_info, self._notices = self._admin.site_info(), self._admin.notices()
                # A site that is still looking at its datasets is asked again at the next poll.
                looking = any(len(one.kinds) < len(one.datasets) for one in site_info.values())
                self._site_info_at = float("-inf") if looking else began
            self._store(connected, site_info)
        except UnreachableError as error:
            if str(error) != self._outage:
                logger.warning("%s", error)
            connected, self._outage = None, str(error)
            self.note_shortage(None)
        except Exception as error:
            # Before those who wait for this poll wake up.
            self.note_shortage(shortage_in(error), getattr(error, "filename", None))
            raise
        finally:
            with self._polled:
                self.connected, self._polled_at = connected, began
                self._polled.notify_all()
        return 0 if self._wanted_at > began else _POLL_SECONDS if connected is not None else 1

    def close(self) -> None:
        self._admin.close()
        self._command_session.close()

    def poll_now(self) -> frozenset[str]:
        """The connected sites, according to a poll that starts after this call."""
        with self._polled:
            down = self.connected is None and self._polled_at > float("-inf")
            self._wanted_at = asked = time.monotonic()
            self.wake()
            fresh = self.alive and not down and self._polled.wait_for(lambda: self._polled_at >= asked, _ANSWER_SECONDS)
            if not fresh or self.connected is None:
                raise self._unavailable()
            return self.connected

    def command(self, job: str, topic: str, request: dict[str, Any]) -> dict[str, Any] | None:
        """Ask a running job. None while it starts or ends."""
        with self._commanding() as session:
            return session.command(job, topic, request)

    def previews(self, study: Study, sites: list[str]) -> dict[str, Preview]:
        with self._commanding() as session:
            return session.previews(study, sites)

    @contextmanager
    def _commanding(self) -> Iterator[AdminSession]:
        if self.connected is None or not self._command_lock.acquire(timeout=_ANSWER_SECONDS):
            raise self._unavailable()
        try:
            yield self._command_session
        except UnreachableError:
            raise self._unavailable() from None
        finally:
            self._command_lock.release()

    def sites(self, caller: Caller) -> list[Site]:
        connected = self.connected
        with self._database.reading() as session:
            known = [site for site in session.exec(select(KnownSite)) if caller.sees(site.name)]
        return [
            Site(
                **site.model_dump(exclude={"kinds"}),
                kinds={name: kind for name, kind in (site.kinds or {}).items() if kind},
                notice=self._notices.get(site.name),
                state="unknown" if connected is None else "connected" if site.name in connected else "disconnected",
            )
            for site in sorted(known, key=lambda site: natural_key(site.name))
        ]

    @property
    def outage(self) -> str | None:
        """Why the server cannot be reached, unless it can, or this machine is to blame."""
        return None if self.connected is not None or self.shortage else self._outage or self._no_answer

    def notices(self, caller: Caller) -> list[str]:
        """Whom the server has lately refused. That includes sites that it has never admitted."""
        return [notice for name, notice in self._notices.items() if caller.sees(name)]

    def _log_changes(self, connected: frozenset[str]) -> None:
        if self.connected is None:
            logger.info("FLARE's server answers. Connected: %s.", ", ".join(sorted(connected)) or "no site")
        for site in sorted(connected ^ self.connected) if self.connected is not None else ():
            logger.info("%s has %s.", site, "connected" if site in connected else "disconnected")
        self._outage = None

    def _store(self, connected: frozenset[str], site_info: dict[str, SiteInfo]) -> None:
        with self._database.writing() as session:
            known = {site.name: site for site in session.exec(select(KnownSite))}
            for name in connected:
                site = known.get(name) or KnownSite(name=name, last_seen=now())
                if now() - site.last_seen > _SEEN_PRECISION:
                    site.last_seen = now()
                if name in site_info:
                    site.sqlmodel_update(site_info[name].model_dump())
                session.add(site)

    def _unavailable(self) -> RequestError:
        if self.shortage:
            return refusal(self.shortage)
        cause = self.outage or self._no_answer
        return RequestError(503, f"{cause} Nothing is lost: try again.", headers={"Retry-After": "10"})
