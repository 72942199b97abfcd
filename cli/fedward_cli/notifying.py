"""Sends a test notice, for the service or for a site."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from fedward.errors import InputError
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward.notices.settings import NoticeSettings


def notify() -> None:
    """Send a test notice to the webhook and the mailboxes in notices.yaml. Exit 1 if any did not take it."""
    from fedward.notices.settings import NoticeSettings
    from fedward.site.registry import home_of

    send_test(NoticeSettings.read(home_of()), home_of(), "your fedward site")


def send_test(settings: "NoticeSettings", folder: Path, sender: str) -> None:
    from fedward.notices.destinations import DeliveryError, destinations
    from fedward.notices.notice import sample

    notice, failed = sample(sender), False
    if not (places := destinations(settings, folder)):
        raise InputError(f"{folder / settings.file} names no `webhook` and no `email`.")
    for place in places:
        try:
            place.send(notice)
            say(f"{place.name}: sent")
        except DeliveryError as error:
            say(f"{place.name}: failed: {error}")
            failed = True
    if failed:
        raise typer.Exit(1)
