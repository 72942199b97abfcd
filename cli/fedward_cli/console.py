"""`fedward site console`: the steward's pages."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedward.errors import InputError
from fedward_cli.service import needing_the_extra
from fedward_cli.terminal import say


def console(
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8100,
    certificate: Annotated[Path | None, typer.Option(help="Serve TLS with this PEM chain.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    invite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only print a link with which this steward chooses a password.")
    ] = None,
) -> None:
    """Serve the pages on which this site's steward decides on studies, and looks after its data and terms."""
    from pydantic import ValidationError

    from fedward.site.registry import home_of
    from fedward_admin.settings import ONE_NUMERIC_THREAD

    os.environ.update(ONE_NUMERIC_THREAD | os.environ)
    with needing_the_extra("The console"):
        from fedward_admin import hosting
        from fedward_admin.accounts import users
        from fedward_admin.background import Background
        from fedward_admin.common.caller import CONSOLE
        from fedward_admin.common.errors import RequestError
        from fedward_console import app, invitations
        from fedward_console.console import Console

    if not (certificate or host == "localhost" or hosting.is_loopback(host)):
        raise InputError(f"Passwords and patients' pictures would reach {host} in clear. Give --certificate and --key.")
    (address := hosting.Address(host, port, certificate, key)).check()
    opened = Console(home_of())
    if invite is not None:
        try:
            secret = invitations.invite(opened.database, CONSOLE, invite)
        except ValidationError as error:
            raise InputError(f"--invite {RequestError.explaining(error.errors()).detail}.") from None
        url = Background(opened.folder).url
        say(f"Give this link to {invite} alone. It works once, within {invitations.INVITATION_DAYS} days.", err=True)
        print(invitations.link(url or address.url(port), secret))
        if not url:
            say("The console is not running. Start it with `fedward site console`.", err=True)
        return
    with hosting.listening(opened.folder, address, "console") as (listener, url):
        print(f"The console of {opened.home} is at {url}", flush=True)
        # More people can read systemd's journal than should become the first steward.
        in_journal = "JOURNAL_STREAM" in os.environ and not os.isatty(1)
        if not (in_journal or users.list_users(opened.database)):
            print(f"To make the first account, open {invitations.link(url, opened.first_key)}", flush=True)
        elif not opened.has_stewards():
            print("No one can sign in yet. `fedward site console --invite NAME` prints a link.", flush=True)
        app.serve(opened, address, listener)
