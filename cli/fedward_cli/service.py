"""`fedward admin` and `fedward ledger`: the admin service, on its own machine."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedward.errors import InputError
from fedward.text.wording import counted
from fedward_cli.backups import Key, NewFile, NewKey, add_key, say_written
from fedward_cli.notifying import send_test
from fedward_cli.options import AsJson
from fedward_cli.provisioning import KitFolder, kit_folder
from fedward_cli.terminal import print_json, say

if TYPE_CHECKING:
    from fedward_admin.schemas import Verification
    from fedward_admin.settings import Settings

admin = typer.Typer(help="The admin service: its API and its dashboard.", no_args_is_help=True)
ledger = typer.Typer(help="The hash chains of ledgers and of the audit log.", no_args_is_help=True)

PASSWORD_VARIABLE, DATABASE_VARIABLE = "FEDWARD_PASSWORD", "FEDWARD_DATABASE"
Folder = Annotated[Path | None, typer.Option("--dir", help="The service's folder.", show_default="~/.fedward/service")]
Head = Annotated[str | None, typer.Option(metavar="HASH", help="One that an earlier check printed.")]


def _refuse_visible_password(url: str | None) -> str | None:
    if url and url != os.environ.get(DATABASE_VARIABLE) and re.search(r"://[^/@]*:[^@]+@|[?&]password=", url):
        raise InputError(
            "--database: every account on this machine can read a command line. "
            f"Give a URL with a password in {DATABASE_VARIABLE} instead."
        )
    return url


DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database",
        envvar=DATABASE_VARIABLE,
        callback=_refuse_visible_password,
        help="A postgresql:// URL.",
        show_default="SQLite",
    ),
]


@admin.command()
def init(
    name: Annotated[str, typer.Argument(help="The admin's user name.")],
    folder: Folder = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Make the first admin, or let one back in with a new password, and print a token of theirs."""
    from pydantic import ValidationError

    with needing_the_extra():
        from fedward_admin.accounts.users import appoint_admin
        from fedward_admin.common.database import Database
        from fedward_admin.common.errors import RequestError

    try:
        password = new_password(name)
        token = appoint_admin(Database(_settings(folder, database_url)), name, password)
    except ValidationError as error:
        raise InputError(RequestError.explaining(error.errors()).detail) from None
    except RequestError as error:
        raise InputError(f"{error.detail} Choose another name.") from None
    say(f"{name} is an admin. Their token, for FEDWARD_TOKEN, is shown only this once:", err=True)
    say(token)


@admin.command()
def serve(
    kit: KitFolder = None,
    folder: Folder = None,
    database_url: DatabaseUrl = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8000,
    certificate: Annotated[Path | None, typer.Option(help="Serve TLS with this PEM chain.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    proxy: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Of a reverse proxy that ends TLS.")] = None,
) -> None:
    """Serve the API and the dashboard, and look after the runs."""
    from fedward_admin.settings import ONE_NUMERIC_THREAD

    os.environ.update(ONE_NUMERIC_THREAD | os.environ)
    with needing_the_extra():
        from fedward_admin import serving
        from fedward_admin.accounts import users
        from fedward_admin.service import Service
    from fedward_provision.kit import Kit

    def announce(service: Service, url: str) -> None:
        print(f"The admin service is at {url}", flush=True)
        if not (service.provider or users.list_users(service.database)):
            say("No one can sign in yet. Make an admin with `fedward admin init NAME`.", err=True)

    admin_kit = Kit.read(kit_folder(kit), "admin")
    if warning := admin_kit.expiry_warning():
        say(f"Warning: {warning}", err=True)
    address = serving.Address(host, port, certificate, key, proxy)
    serving.serve(_settings(folder, database_url), admin_kit.folder, address, announce)


@admin.command()
def runtime(
    folder: Folder = None,
    tarball: Annotated[Path | None, typer.Option(help="The npm package's file, where there is no network.")] = None,
) -> None:
    """Install onnxruntime-web, which clinics that join from a browser need."""
    from fedward_admin.browser.runtime import PACKAGE, install

    say(f"Installed {PACKAGE} in {install(_settings(folder, None).folder, tarball)}")


@admin.command()
def notify(folder: Folder = None) -> None:
    """Send a test notice to the webhook and the mailboxes in service.yaml. Exit 1 if any did not take it."""
    with needing_the_extra():
        from fedward_admin.configuration import Configuration

    folder = _settings(folder, None).folder
    send_test(Configuration.read(folder), folder, "the admin service")


@admin.command()
def backup_key(file: NewKey, folder: Folder = None) -> None:
    """Make a key that opens the service's backups. Each key that you add opens all later ones."""
    add_key(_settings(folder, None).folder, file)


@admin.command()
def backup(file: NewFile, folder: Folder = None, database_url: DatabaseUrl = None) -> None:
    """Write the database, the runs and service.yaml to one new file. The service may be running."""
    with needing_the_extra():
        from fedward_admin.backup import back_up

    manifest = back_up(settings := _settings(folder, database_url), file)
    say_written(file, len(manifest.files), settings.folder)


@admin.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The backup.", show_default=False)],
    key: Key = None,
    folder: Folder = None,
    database_url: DatabaseUrl = None,
    head: Head = None,
    unverified: Annotated[bool, typer.Option("--unverified", help="Take records that are not intact.")] = False,
    keep_access: Annotated[
        bool, typer.Option("--keep-access", help="No token, password or user was shut out since the backup.")
    ] = False,
) -> None:
    """Verify a backup, and restore it into an empty folder and database."""
    from fedward.backup.keys import KeyFile

    with needing_the_extra():
        from fedward_admin import backup

    settings, keys = _settings(folder, database_url), KeyFile.read(key) if key else None
    made = backup.restore(settings, file, keys, _whole_hash(head), unverified=unverified, keep_access=keep_access).time
    say(f"Restored the service in {settings.folder}, as it was at {made:%Y-%m-%d %H:%M} UTC.")
    if not keep_access:
        say("The backup cannot know who was shut out since, so no token, password or single sign-on works now.")
        say("Get back in with `fedward admin init NAME`, and then let others in with `fedward users change`.")


@ledger.command()
def verify(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="A run's folder, or its ledger.jsonl.")] = None,
    folder: Annotated[Path | None, typer.Option("--dir", help="Check this service's folder directly.")] = None,
    database_url: DatabaseUrl = None,
    head: Head = None,
    as_json: AsJson = False,
) -> None:
    """Find what was changed or removed: in one run, or in all of the service at FEDWARD_URL. Exit 1 if anything was."""
    head = _whole_hash(head)
    if run:
        from fedward.evaluation.verification import verify_run

        cursor, findings = verify_run(run, head)
        found: dict[str, Any] = asdict(findings) | {"ledger_rows": cursor.length, "ledger_head": cursor.head}
        intact = f"{counted(cursor.length, 'row')}, ending in {cursor.head}"
    else:
        found = _verify_service(folder, database_url, head).model_dump(exclude={"intact"})
        intact = f"{counted(found['runs'], 'run')}, and an audit log that ends in {found['audit_head']}"
    if as_json:
        print_json(intact=not found["problems"], **found)
    else:
        say("\n".join(found["problems"]) or f"Intact: {intact}.")
        for title, lines in (("Covered:", found["covered"]), ("Not covered:", found["not_covered"])):
            if lines:
                say("\n  ".join([title, *lines]))
        if not found["problems"]:
            say("Keep that hash elsewhere, and give it as --head next time.")
    if found["problems"]:
        raise typer.Exit(1)


def _whole_hash(head: str | None) -> str | None:
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head := head.strip().lower()):
        raise InputError("--head takes the whole hash that an earlier check printed: 64 characters.")
    return head


def _verify_service(folder: Path | None, database_url: str | None, head: str | None) -> "Verification":
    from fedward_admin.client import Client

    if not folder:
        with Client() as client:
            return client.verify(head)
    with needing_the_extra():
        from fedward_admin.audit import verification
        from fedward_admin.backup import opened_unchanged

    with opened_unchanged(settings := _settings(folder, database_url)) as database:
        return verification.verify(database, settings, head)


def new_password(user: str) -> str:
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise InputError(f"A password is needed. Use a terminal, or set {PASSWORD_VARIABLE}.")
    return typer.prompt(f"A new password for {user}", hide_input=True, confirmation_prompt=True, err=True)


@contextmanager
def needing_the_extra(what: str = "The admin service") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} needs {error.name}: pip install 'fedward[admin]'") from None


def _settings(folder: Path | None, database_url: str | None) -> "Settings":
    from fedward.site.registry import home_of
    from fedward_admin.settings import Settings

    return Settings((folder or home_of() / "service").absolute(), database_url)
