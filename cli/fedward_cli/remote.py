"""A study lead's commands, on the admin service at FEDWARD_URL."""

import tempfile
import zipfile
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError, RunError, trying_to
from fedward.text.wording import byte_size
from fedward_cli.options import AsJson, Overrides, Sites, StudyFile
from fedward_cli.patients import Cases, confirm_patients
from fedward_cli.terminal import say, say_json, say_privacy, say_table

if TYPE_CHECKING:
    from fedward_admin.client import Client
    from fedward_admin.schemas import Run, RunDetail

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.", show_default=False)]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run until it is over.")]


def connect() -> "Client":
    from fedward_admin.client import Client

    return Client()


def submit(
    study_file: StudyFile,
    overrides: Overrides = None,
    sites: Sites = None,
    key: Annotated[str | None, typer.Option(help="With the same key again, no second run is started.")] = None,
    cases: Cases = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Submit a study to the admin service. With --wait, exit 1 unless it finishes."""
    from fedward.study import load_study
    from fedward.study.cautions import unused_at_real_sites

    study = load_study(study_file, overrides or ())
    with connect() as client:
        say_privacy(study, err=True)
        for caution in unused_at_real_sites(study):
            say(f"Warning: {caution}", err=True)
        confirm_patients(study, lambda: sites or _offering(client, study.dataset), cases)
        _conclude(client, client.submit(study, sites or (), key), wait, as_json)


def _offering(client: "Client", dataset: str) -> list[str]:
    """Returns the sites that the service invites where none is named."""
    connected = (site for site in client.sites() if site.state == "connected")
    return [site.name for site in connected if site.datasets is None or dataset in site.datasets]


def runs(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Show this run and its sites.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to list.")] = 50,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """List the admin service's runs, or show one."""
    from fedward_admin.schemas import Page

    with connect() as client:
        if run:
            return _conclude(client, client.run(run), wait, as_json)
        found = list(islice(client.runs(), limit))
    if as_json:
        return say_json(Page(items=found, next=None))
    rows = (
        [one.id, one.name, one.submitted_by, f"{one.submitted:%Y-%m-%d %H:%M}Z", _progress_of(one)] for one in found
    )
    return say_table(["Run", "Study", "By", "Submitted", "Status"], rows, "No study has been submitted.")


def abort(run: RunId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Stop a run on the admin service. It can be resumed."""
    with connect() as client:
        _conclude(client, client.abort(run), wait, as_json, wanted="aborted")


def resume(run: RunId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Let a run that failed or was aborted go on from its last round."""
    with connect() as client:
        _conclude(client, client.resume(run), wait, as_json)


def download(
    run: RunId,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder.", show_default="runs/RUN")] = None,
) -> None:
    """Fetch a run's model, report, summary, ledger and job folder from the admin service."""
    from fedward.job import require_empty

    with connect() as client:
        found = client.run(run)
        require_empty(out := out or Path("runs", found.id))
        if not found.files:
            raise InputError(f"Run {found.id} is {found.status}, and has no file yet.")
        with trying_to(f"write to {out}"):
            out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
                (draft := Path(scratch, "run")).mkdir()
                for name in found.files:
                    client.download(run, name, draft / name)
                if "job.zip" in found.files:
                    with zipfile.ZipFile(draft / "job.zip") as job:
                        job.extractall(draft)
                    (draft / "job.zip").unlink()
                draft.replace(out)
    say(f"Wrote {', '.join(name.replace('.zip', '/') for name in found.files)} to {out}")


def _progress_of(run: "Run") -> str:
    from fedward.targets import TARGETS

    rounds = (
        f"round {run.rounds}/{run.planned_rounds or '?'}"
        if run.in_rounds
        else "no rounds"
        if run.trains
        else "no training"
    )
    parts = ["aborting" if run.aborting else run.status, rounds]
    metric = TARGETS[run.task].metrics[run.metric]._replace(decimals=run.decimals)
    if run.headline:
        parts.append(f"{metric.name} {metric.text(run.headline.value)} ({run.headline.label})")
    return " · ".join([*parts, *["not shown to be of use"] * run.doubtful, byte_size(run.moved)])


def _conclude(client: "Client", run: "RunDetail", wait: bool, as_json: bool, wanted: str = "finished") -> None:
    if wait:
        say(f"Run {run.id}: {client.url}/runs/{run.id}", err=True)
        said = ""
        for latest in client.follow(run.id):
            if (line := f"{_progress_of(run := latest)} {latest.detail}".strip()) != said:
                say(said := line, err=True)
    if as_json:
        say_json(run)
    else:
        from fedward_cli.tables import print_summary

        print_summary(client.summary(run.id))
        for reason in (reason for reason in run.reasons.values() if reason not in run.detail):
            say(reason)
        say(f"{run.id}: {_progress_of(run)}\n{run.detail}".strip() + f"\n{client.url}/runs/{run.id}")
    if wait and run.status != wanted:
        raise RunError(run.detail or f"The run is {run.status}.")
