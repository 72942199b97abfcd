"""`fedward server` and `fedward site`: start, look at and stop what runs on this machine."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedward.errors import InputError, RunError
from fedward_cli import backups, console, models, notifying, provisioning, pruning, reports, stewardship, supervised
from fedward_cli.options import AsJson
from fedward_cli.provisioning import KitFolder, kit_folder
from fedward_cli.terminal import print_json, say

if TYPE_CHECKING:
    from fedward_provision.node import Node

_START_SECONDS = 30
Role = Literal["server", "site"]
Foreground = Annotated[bool, typer.Option("--foreground", help="Stay in this process, for systemd or a container.")]


def _commands(role: Role, purpose: str) -> typer.Typer:
    app = typer.Typer(help=purpose, no_args_is_help=True)

    @app.command(help=f"Start the {role}.")
    def start(kit: KitFolder = None, foreground: Foreground = False) -> None:
        _start(role, kit, foreground)

    @app.command(help=f"Say whether the {role} is up. Exit 1 if it is not.")
    def status(as_json: AsJson = False) -> None:
        _status(role, as_json)

    @app.command(help=f"Stop the {role} and its jobs. Their runs go on when it is back.")
    def stop() -> None:
        node = _node(role)
        print(f"Stopping the {role}." if node.processes() else f"No {role} is running in {node.home}.")
        node.stop()

    app.command()(pruning.prune_command(role))
    app.command()(backups.backup_key)
    return app


def _node(role: Role) -> "Node":
    from fedward_provision.node import Node

    node = Node.here()
    if (kit := node.kit()) and kit.manifest.role != role:
        raise InputError(f"{node.home} is the home of {kit.manifest.name}. Give the {role} its own, with FEDWARD_HOME.")
    return node


def _start(role: Role, folder: KitFolder, foreground: bool) -> None:
    from fedward_provision.doctor import check_credentials, check_lockdown, check_port, check_readiness
    from fedward_provision.kit import Kit
    from fedward_provision.machine_identity import MachineIdentity

    kit, node = Kit.read(kit_folder(folder), role), _node(role)
    if kit.folder.resolve().is_relative_to(node.workspace):
        raise InputError(f"{node.workspace} is FLARE's own folder, and is rewritten at each start. Move the kit.")
    if parent := node.parent():
        if foreground or not ((running := node.kit()) and running.folder.samefile(kit.folder)):
            raise InputError(f"A {role} is running in {node.home}, as process {parent.pid}. Stop it first.")
        print(f"The {role} is running already, as process {parent.pid}.")
        return
    if role == "site":
        MachineIdentity.of_site_in(node.home)
    findings = [*check_credentials(kit, node), check_lockdown(kit)]
    for finding in findings:
        if finding.level == "fault":
            raise InputError(f"{finding.detail} {finding.remedy}")
    # A site reads its policy and registry for each task, so they can be mended while it runs.
    for finding in [*findings, *(check_readiness(node.home) if role == "site" else ())]:
        # The status below says that of the database.
        if finding.remedy and (foreground or finding.check != "books"):
            say(f"Warning ({finding.check}): {finding.detail} {finding.remedy}", err=True)
    if role == "server" and (port := check_port(kit, node)).level == "fault":
        raise RunError(f"{port.detail} {port.remedy}")
    if foreground:
        node.become(kit.folder)
    try:
        process = node.spawn(kit.folder)
    except OSError as error:
        raise InputError(f"Cannot write to {node.home}: {error.strerror}. FEDWARD_HOME chooses another.") from None
    if not node.await_ready(process, _START_SECONDS):
        print("It is not ready yet, and keeps trying. `fedward doctor` may say why.", file=sys.stderr)
    _status(role, as_json=False)


def _status(role: Role, as_json: bool) -> None:
    node = _node(role)
    parent, kit, state = node.parent(), node.kit(), node.state()
    standing, notices = node.standing(), _notices(role, node)
    if as_json:
        status = {"state": state, "name": kit and kit.manifest.name, "pid": parent and parent.pid}
        print_json(
            **status, jobs=len(node.jobs()), home=str(node.home), refusal=standing.refusal or None, notices=notices
        )
    elif kit and parent:
        address = f"{kit.manifest.host}:{kit.manifest.port}"
        print(f"{kit.manifest.name}: {state} ({address}), process {parent.pid}, jobs: {len(node.jobs())}")
        print(f"Home: {node.home}\nLog: {node.workspace / 'log.txt'}")
    else:
        print(f"No {role} is running in {node.home}.")
        if standing.refusal:
            say(f"It stopped itself. {standing.refusal}")
    for notice in notices if not as_json else ():
        say(f"Warning: {notice}", err=True)
    if kit and (warning := kit.expiry_warning()):
        print(f"Warning: {warning}", file=sys.stderr)
    if state not in ("listening", "connected"):
        raise typer.Exit(1)


def _notices(role: Role, node: "Node") -> list[str]:
    from fedward_provision.bindings import Bindings
    from fedward_provision.certificates import read_certificate
    from fedward_provision.doctor import check_database
    from fedward_provision.kit import certificate_file

    if role == "site":
        restores = (f"{finding.detail} {finding.remedy}" for finding in check_database(node.home))
        return [*filter(None, [node.standing().warning]), *restores]
    notices, kit = list(Bindings(node.home).notices().values()), node.kit()
    # The workspace has the certificate that the server started with.
    running = node.workspace / certificate_file(role)
    if kit and running.exists() and kit.revocations(node.home).covers(read_certificate(running)):
        notices.append("The server is running with a revoked certificate. Restart it with its new kit.")
    return notices


server = _commands("server", "The consortium's server, and studies on it.")
server.command()(supervised.run)
server.command("backup")(backups.back_up_server)
server.command("restore")(backups.restore_server)
site = _commands("site", "A hospital's site.")
for command in (
    provisioning.request,
    console.console,
    stewardship.policy,
    stewardship.studies,
    stewardship.approve,
    stewardship.reject,
    stewardship.decisions,
    stewardship.budget,
    stewardship.sent,
    stewardship.settle,
    notifying.notify,
    backups.move,
    models.plots,
    reports.cases,
):
    site.command()(command)
site.command("backup")(backups.back_up_site)
site.command("restore")(backups.restore_site)
