"""The service as a process."""

from collections.abc import Callable
from pathlib import Path

from fedward_admin.app import create_app
from fedward_admin.hosting import Address, listening, run
from fedward_admin.service import Service
from fedward_admin.settings import Settings


def serve(settings: Settings, kit: Path, address: Address, on_listening: Callable[[Service, str], None]) -> None:
    """Serve until the process is told to stop."""
    address.check()
    service = Service(settings, kit)
    with listening(settings.folder, address) as (listener, url):
        app = create_app(service)
        service.start()
        try:
            on_listening(service, url)
            run(app, address, listener)
        finally:
            service.stop()
