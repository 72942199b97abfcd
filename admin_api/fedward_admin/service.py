"""The parts of one running service."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from fedward.notices.destinations import destinations
from fedward.storage.disk import NO_SPACE, has_room
from fedward_admin.accounts.passwords import PasswordChecker
from fedward_admin.accounts.provider import Provider
from fedward_admin.accounts.sso_users import suspend_outdated
from fedward_admin.common.database import Database
from fedward_admin.configuration import Configuration
from fedward_admin.notices.certificates import CertificateWatch
from fedward_admin.notices.outbox import Outbox
from fedward_admin.runs.queries import RunReader
from fedward_admin.runs.summaries import renew_summaries
from fedward_admin.runs.supervisor import RunSupervisor
from fedward_admin.settings import Settings
from fedward_admin.sites.monitor import ServerMonitor


class Service:
    """Requests use only the database. Threads talk to FLARE and send notices, so neither can delay a page."""

    def __init__(self, settings: Settings, kit: Path) -> None:
        self.settings, configuration = settings, Configuration.read(settings.folder)
        sso, url = configuration.sso, configuration.url
        self.provider = Provider(sso, url, settings.folder) if sso and url else None
        self.database = Database(settings)
        renew_summaries(self.database, settings)
        self.passwords = PasswordChecker(self.database)
        self.runs = RunReader(self.database, settings)
        self.monitor = ServerMonitor(self.database, kit)
        self.outbox = Outbox(self.database, destinations(configuration, settings.folder))
        self.certificates = CertificateWatch(self.database, self.outbox, kit, self.monitor.server_address)
        self.supervisor = RunSupervisor(self.database, settings, kit, self.outbox, url)
        notifiers = (self.outbox, self.certificates) if self.outbox.destinations else ()
        self._workers = (self.monitor, self.supervisor, *notifiers)

    @property
    def shortage(self) -> str | None:
        """What the service's own machine lacks now. A disk counts as full while there is still room to finish up."""
        return (self.supervisor.shortage or self.monitor.shortage) if has_room(self.settings.folder) else NO_SPACE

    def start(self) -> None:
        suspend_outdated(self.database, self.provider.settings if self.provider else None)
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        for worker in reversed(self._workers):
            worker.stop()
        self.database.close()


async def _service(request: Request) -> Service:
    return request.app.state.service


TheService = Annotated[Service, Depends(_service)]
