"""Tells a controller of its sites' heartbeats, for which FLARE fires no event."""

from collections.abc import Callable

from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller


def on_heartbeat(controller: Controller, callback: Callable[[str], None]) -> None:
    """`callback` gets a site's name whenever the site's job process contacts the server."""
    original = controller.communicator.client_is_active

    def client_is_active(site: str, reason: str, fl_ctx: FLContext) -> None:
        callback(site)
        original(site, reason, fl_ctx)

    controller.communicator.client_is_active = client_is_active
