"""The parts of one running service."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from fedward_admin.accounts.passwords import PasswordChecker
from fedward_admin.common.database import Database
from fedward_admin.runs.queries import RunReader
from fedward_admin.runs.supervisor import RunSupervisor
from fedward_admin.settings import Settings
from fedward_admin.sites.monitor import ServerMonitor


class Service:
    """Requests use only the database. Two threads talk to FLARE, so a server that is down delays no page."""

    def __init__(self, settings: Settings, kit: Path) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.passwords = PasswordChecker(self.database)
        self.runs = RunReader(self.database, settings)
        self.monitor = ServerMonitor(self.database, kit)
        self.supervisor = RunSupervisor(self.database, settings, kit)

    def start(self) -> None:
        self.monitor.start()
        self.supervisor.start()

    def stop(self) -> None:
        self.supervisor.stop()
        self.monitor.stop()
        self.database.close()


async def _service(request: Request) -> Service:
    return request.app.state.service


TheService = Annotated[Service, Depends(_service)]
