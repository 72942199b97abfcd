"""`fedward poc`: a real server, its sites and the admin service on this machine."""

import os
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedward.errors import InputError
from fedward_cli.data import entry_of
from fedward_cli.options import AsJson, OneCasePerPatient, PatientPattern
from fedward_cli.service import needing_the_extra
from fedward_cli.terminal import print_json, say

if TYPE_CHECKING:
    from fedward_admin.poc_service import PocService
    from fedward_console.poc_console import PocConsole
    from fedward_provision.poc import Poc

app = typer.Typer(
    help="A server, its sites and the admin service on this machine, in one folder.", no_args_is_help=True
)
Folder = Annotated[Path, typer.Option("--dir", help="The POC's folder.", show_default=False)]


@app.command()
def up(
    folder: Folder,
    datasets: Annotated[
        list[str] | None, typer.Option("--dataset", metavar="NAME=PATH", help="A dataset to split among the sites.")
    ] = None,
    sites: Annotated[
        int | None, typer.Option(min=1, max=32, help="How many sites. More add some.", show_default="3")
    ] = None,
    split: Annotated[Literal["iid", "dirichlet"], typer.Option(help="How patients are dealt to the sites.")] = "iid",
    as_json: AsJson = False,
    patient_pattern: PatientPattern = None,
    one_case_per_patient: OneCasePerPatient = False,
) -> None:
    """Make the POC if the folder is new, and start whatever is not running."""
    from fedward.study.splits import Split
    from fedward_provision.poc import POC_FILE, Poc

    named = dict(map(_dataset, datasets or ()))
    if len(named) < len(datasets or ()):
        raise InputError("--dataset: a name is given twice.")
    entries = {
        name: entry_of(
            {"path": path.absolute()}, patient_pattern=patient_pattern, one_case_per_patient=one_case_per_patient
        )
        for name, path in named.items()
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if (folder / POC_FILE).exists() and (sites or 0) > len((smaller := Poc.read(folder)).sites):
        say("The POC gains a site, and its datasets' patients are dealt again among all sites.", err=True)
        if smaller.needs_new_root(sites):
            say("It is from an earlier release, so it gets new kits, and everything starts again.", err=True)
            _service(smaller).down()
    poc = Poc.prepare(folder, sites)
    poc.share(entries, Split(split=split))
    poc.up()
    try:
        with needing_the_extra():
            _service(poc).up(poc.admin_kit)
        for console in _consoles(poc).values():
            console.up()
    except InputError as error:
        kit = shlex.quote(str(poc.admin_kit))
        say(f"Warning: {error}\nWithout it: fedward server run STUDY --kit {kit} --out FOLDER", err=True)
    _print(poc, as_json)


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show the server, the sites and their consoles. Exit 1 unless all are up."""
    from fedward_provision.poc import Poc

    if not _print(Poc.read(folder), as_json):
        raise typer.Exit(1)


@app.command()
def down(folder: Folder) -> None:
    """Stop the POC. Its folder stays, and `up` starts it again."""
    from fedward_provision.poc import Poc

    poc = Poc.read(folder)
    for served in (_service(poc), *_consoles(poc).values()):
        served.down()
    poc.down()
    print(f"Stopped the POC in {folder}.")


def _dataset(text: str) -> tuple[str, Path]:
    from pydantic import TypeAdapter, ValidationError

    from fedward.settings import Name

    name, _, place = text.partition("=")
    try:
        TypeAdapter(Name).validate_python(name if place else "")
    except ValidationError:
        raise InputError(f"--dataset {text}: write NAME=PATH, with a name of letters, digits, '.', '_', '-'.") from None
    if not os.access(path := Path(os.path.expanduser(place)), os.R_OK):  # noqa: PTH111
        raise InputError(f"--dataset {text}: cannot read {path}.")
    return name, path


def _service(poc: "Poc") -> "PocService":
    from fedward_admin.poc_service import PocService

    return PocService(poc.folder / "service")


def _consoles(poc: "Poc") -> dict[str, "PocConsole"]:
    from fedward_console.poc_console import PocConsole

    return {site: PocConsole(poc.nodes[site].console_folder) for site in poc.sites}


def _print(poc: "Poc", as_json: bool) -> bool:
    """Returns whether all are up."""
    from fedward_admin.poc_service import USER
    from fedward_console.poc_console import USER as STEWARD

    states = {name: node.state() for name, node in poc.nodes.items()}
    url, login = _service(poc).url, _service(poc).login()
    made = {name: (one.url, password) for name, one in _consoles(poc).items() if (password := one.password())}
    consoles = {name: own for name, own in made.items() if own[0]}
    if as_json:
        nodes: dict[str, dict[str, str | None]] = {
            name: {"state": states[name], "home": str(node.home), "console": None} for name, node in poc.nodes.items()
        }
        for name, (at, password) in consoles.items():
            nodes[name] |= {"console": at, "console_user": STEWARD, "console_password": password}
        print_json(
            url=url, user=USER, **login, server=f"127.0.0.1:{poc.port}", admin_kit=str(poc.admin_kit), nodes=nodes
        )
    else:
        say(f"POC in {poc.folder}, on 127.0.0.1:{poc.port}")
        for name, state in (states | {"service": "listening" if url else "stopped"}).items():
            console = "  console {}  password {}".format(*consoles[name]) if name in consoles else ""
            say(f"  {name:9}{state}{console or '  console stopped' * (name in made and state != 'stopped')}")
        if consoles:
            say(f"To set a site's terms and decide on studies, sign in to its console as {STEWARD}.")
        else:
            say(f"Each site's terms are in its policy.yaml, such as {poc.folder / poc.sites[0] / 'policy.yaml'}")
        if url:
            say(f"Open {url} and sign in as {USER}, with the password {login['password']}")
            say(f"For `fedward submit`:\n  export FEDWARD_URL={url} FEDWARD_TOKEN={login['token']}")
    return set(states.values()) == {"listening", "connected"} and bool(url or not login["token"]) and consoles == made
