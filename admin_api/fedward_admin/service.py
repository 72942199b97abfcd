"""The parts of one running service."""

from pathlib import Path

from fedward_admin.database import Database
from fedward_admin.lookout import Lookout
from fedward_admin.passwords import Doorkeeper
from fedward_admin.settings import Settings
from fedward_admin.steward import Steward


class Service:
    """Requests touch the database alone. Two threads talk to FLARE, so a server that is down holds up no page."""

    def __init__(self, settings: Settings, kit: Path) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.doorkeeper = Doorkeeper(self.database)
        self.flare = Lookout(self.database, kit)
        self.steward = Steward(self.database, settings, kit)

    def start(self) -> None:
        self.flare.start()
        self.steward.start()

    def stop(self) -> None:
        self.steward.stop()
        self.flare.stop()
        self.database.close()
