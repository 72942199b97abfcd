"""`fedward server run`: a study on a real server, to its end."""

import logging
import math
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError, RunError
from fedward_cli.options import Overrides, Sites, StudyFile
from fedward_cli.patients import Cases, confirm_patients
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward.study import Study

_NOTICE_SECONDS = 10


def run(
    study_file: StudyFile,
    kit: Annotated[Path, typer.Option(help="The admin kit.", show_default=False)],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the results.", show_default=False)],
    overrides: Overrides = None,
    sites: Sites = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    lead: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name that stewards see.", show_default="your account's")
    ] = None,
    cases: Cases = None,
) -> None:
    """Run a study on the sites of a server, and resume it after any crash."""
    from fedward.study import load_study

    supervise(load_study(study_file, overrides or ()), kit, out, sites, resume, lead, cases)


def supervise(
    study: "Study",
    kit: Path,
    out: Path,
    sites: list[str] | None,
    resume: bool = False,
    lead: str | None = None,
    cases: list[int] | None = None,
) -> None:
    from fedward.evaluation.record import RunRecord
    from fedward.supervisor import Supervision, Supervisor
    from fedward.supervisor.session import AdminSession
    from fedward_cli.display import RunDisplay, print_results
    from fedward_provision.kit import Kit

    if warning := Kit.read(kit, "admin").expiry_warning():
        print(f"Warning: {warning}", file=sys.stderr)
    if resume:
        began = Supervision.read(out)
        if began.study != study or sorted(set(sites or began.sites)) != began.sites:
            raise InputError(f"--resume: the run in {out} began with another study or other sites.")
        if lead not in (None, began.lead):
            raise InputError(f"--resume: the run in {out} keeps the name that it began with. Leave out --lead.")
    # FLARE would log every attempt to reach a server that is down.
    logging.getLogger().addHandler(logging.NullHandler())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    said: set[str] = set()
    warned, asked_at = set[str](), -math.inf

    def warn_of_refusals() -> None:
        nonlocal asked_at
        if time.monotonic() > asked_at + _NOTICE_SECONDS:
            for notice in sorted(set(AdminSession(kit).notices().values()) - warned):
                say(f"Warning: {notice}", err=True)
                warned.add(notice)
            asked_at = time.monotonic()

    def show(state: Supervision, record: RunRecord) -> None:
        nonlocal said
        display.update(record)
        warn_of_refusals()
        news = {f"{site} refused the job: {why}" for site, why in state.refusals.items()} | {state.detail}
        news |= set(state.reasons.values())
        for line in sorted(news - said - {""}) if not state.over else ():
            print(line, file=sys.stderr)
        said = news

    with Supervisor(kit) as supervisor, ExitStack() as later:
        if not resume:
            confirm_patients(study, lambda: sites or supervisor.sites(), cases)
        display = later.enter_context(RunDisplay(study))
        warn_of_refusals()
        state = supervisor.resume(out) if resume else supervisor.begin(study, out, sites or (), lead)
        display.say(f"run {state.run} with {', '.join(state.sites)}")
        try:
            state = supervisor.follow(out, show)
        except KeyboardInterrupt:
            print("Stopping the job. --resume goes on from the last round.", file=sys.stderr)
            supervisor.abort(out)
            state = supervisor.follow(out, show)
    if state.status != "finished":
        raise RunError(state.detail)
    print_results(RunRecord(out), out)
