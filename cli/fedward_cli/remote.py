"""A study lead's commands, on the admin service at FEDWARD_URL."""

import tempfile
import zipfile
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError, RunError
from fedward_cli.options import AsJson, Overrides, Sites, StudyFile
from fedward_cli.terminal import say, say_json, say_privacy, say_table

if TYPE_CHECKING:
    from fedward_admin.client import Client
    from fedward_admin.schemas import Result, Run, RunDetail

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
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Submit a study to the admin service. With --wait, exit 1 unless it finishes."""
    from fedward.study import load_study

    study = load_study(study_file, overrides or ())
    with connect() as client:
        say_privacy(study, err=True)
        _conclude(client, client.submit(study, sites or (), key), wait, as_json)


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
    rows = ([one.id, one.name, one.submitted_by, f"{one.submitted:%Y-%m-%d %H:%M}Z", _progress(one)] for one in found)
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
        try:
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
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}") from None
    say(f"Wrote {', '.join(name.replace('.zip', '/') for name in found.files)} to {out}")


def _conclude(client: "Client", run: "RunDetail", wait: bool, as_json: bool, wanted: str = "finished") -> None:
    if wait:
        say(f"Run {run.id}: {client.url}/runs/{run.id}", err=True)
        said = ""
        for latest in client.follow(run.id):
            if (line := f"{_progress(run := latest)} {latest.detail}".strip()) != said:
                say(said := line, err=True)
    if as_json:
        say_json(run)
    else:
        _say_run(run, client.url)
    if wait and run.status != wanted:
        raise RunError(run.detail or f"The run is {run.status}.")


def _progress(run: "Run") -> str:
    from fedward.targets import TARGETS
    from fedward.wording import byte_size

    rounds = f"round {run.rounds}/{run.planned_rounds or '?'}" if run.trains else "no training"
    parts = ["aborting" if run.aborting else run.status, rounds]
    if (score := run.test[run.metric] if run.test else run.validation) is not None:
        metric = TARGETS[run.task].metrics[run.metric]
        parts.append(f"{metric.name} {metric.text(score)} ({'test' if run.test else 'validation'})")
    return " · ".join([*parts, byte_size(run.bytes.up + run.bytes.down)])


def _say_run(run: "RunDetail", url: str) -> None:
    from fedward.wording import epsilon, figure

    say(f"{run.id} ({run.name}): {_progress(run)}\n{run.detail}".strip())
    rows = []
    for name, site in run.sites.items():
        spent, test = site.epsilon and epsilon(site.epsilon), (site.test or {}).get(run.metric)
        rows.append([name, site.cases, site.updates, figure(site.weight), spent, figure(test), site.trouble or ""])
    if run.trains or run.troubles:
        say_table(["Site", "Cases", "Updates", "Weight", "ε", "Test", ""], rows)
    if run.result:
        _say_result(run.result, run.metric)
    say(f"{url}/runs/{run.id}")


def _say_result(result: "Result", metric: str) -> None:
    from fedward.wording import byte_size, figure, probability, with_interval, withheld

    for reason in result.reasons:
        say(reason)
    if result.subrun_bytes:
        say(f"The folds and baselines moved {byte_size(result.subrun_bytes)} more.")
    counts = (
        [name, "ready" if site.ready else "problems", withheld(site.patients), withheld(site.cases)]
        for name, site in result.readiness.items()
    )
    say_table(["Site", "Data", "Patients", "Cases"], counts)
    scores = (
        [letter, model.run, model.name, *(figure((part or {}).get(metric)) for part in (model.test, model.external))]
        for letter, model in zip("AB", result.models, strict=False)
    )
    say_table(["Model", "Run", "Study", "Test", "At evaluation-only sites"], scores)
    tests = (
        [one.cohort, one.output, one.statistic, with_interval((one.difference, *one.interval)), probability(one.p)]
        for one in result.paired
    )
    say_table(["Paired test", "Of", "Statistic", "B − A (95% CI)", "p"], tests)
