"""What a run shows in the terminal. Names come from users, so nothing here is read as markup."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Column, Table

from fedward.evaluation.record import RunRecord, saving
from fedward.evaluation.wording import METRIC_NAMES, byte_size, duration, figure, withheld
from fedward.ledger import Committed, Joined, Readiness, Trouble
from fedward.simulation.preparation import Simulation
from fedward.study import Study

_WARNINGS_SHOWN = 3
_HEADLINE_METRICS = ("balanced_accuracy", "macro_f1", "auc", "dice", "hd95")


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(line: str) -> None:
    plain_console(stderr=True).print(line, soft_wrap=True)


class RunDisplay:
    """A live line in a terminal, and a line for each round in a log."""

    def __init__(self, study: Study) -> None:
        self._rounds = study.training.rounds
        self._console = plain_console(stderr=True)
        columns = (SpinnerColumn(), BarColumn(bar_width=10), TextColumn("{task.description}", markup=False))
        self._progress = Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal
        )
        self._task = self._progress.add_task("", total=self._rounds)
        self._rows = 0
        self._began = datetime.now(UTC)

    def __enter__(self) -> Self:
        self._progress.start()
        self._progress.update(self._task, description="checking the data")
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def starting(self, simulation: Simulation) -> None:
        for warning in simulation.warnings[:_WARNINGS_SHOWN]:
            self._console.print(f"Warning: {warning}", soft_wrap=True)
        if (more := len(simulation.warnings) - _WARNINGS_SHOWN) > 0:
            self._console.print(f"`fedward data check` lists {more} more warnings.")
        self.say(f"starting FLARE with {', '.join(simulation.sites)}")

    def say(self, line: str) -> None:
        self._show(line, 0)

    def update(self, record: RunRecord) -> None:
        fresh, self._rows = record.rows[self._rows :], len(record.rows)
        for trouble in (row.entry for row in fresh if isinstance(row.entry, Trouble) and row.time >= self._began):
            self._console.print(
                f"{trouble.site}, round {trouble.round}: {trouble.outcome}: {trouble.cause}", soft_wrap=True
            )
        if any(isinstance(row.entry, Committed | Joined) for row in fresh):
            self._show(self._describe(record), record.rounds)

    def _describe(self, record: RunRecord) -> str:
        done, moved = record.rounds, record.bytes_moved()
        parts = [f"round {done}/{self._rounds}"]
        if scored := record.scored("validation"):
            parts.append(f"{METRIC_NAMES[record.metric]} {figure(scored[-1].pooled.metrics[record.metric])}")
        parts.append(f"{byte_size(moved['up'] + moved['down'])}")
        if done == self._rounds:
            parts.append("testing")
        elif done:
            times = [row.time for row in record.rows if isinstance(row.entry, Committed | Joined)][-min(done, 10) - 1 :]
            pace = (times[-1] - times[0]).total_seconds() / (len(times) - 1)
            parts.append(f"{duration(pace * (self._rounds - done))} left")
        return " · ".join(parts)

    def _show(self, line: str, done: int) -> None:
        self._progress.update(self._task, description=line, completed=done)
        if not self._console.is_terminal:
            self._console.print(line, soft_wrap=True)


def print_results(record: RunRecord, out: Path) -> None:
    console = plain_console()
    if readiness := record.last(Readiness):
        console.print(_readiness_table(readiness))
    if record.rounds:
        _print_scores(record, console)
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)


def _readiness_table(readiness: Readiness) -> Table:
    sites = readiness.sites.values()
    table = Table("Readiness", *(Column(site, justify="right") for site in readiness.sites), box=box.SIMPLE_HEAD)
    table.add_row("Data", *("ready" if site.ready else "problems" for site in sites))
    table.add_row("Patients", *(withheld(site.patients) for site in sites))
    table.add_row("Cases", *(withheld(site.cases) for site in sites))
    for label in next(iter(sites)).labels:
        table.add_row(f"  {label}", *(withheld(site.labels[label]) for site in sites))
    for name, row in readiness.divergence.items():
        table.add_row(f"KL({name} ‖ column)", *(figure(row.get(site)) for site in readiness.sites))
    return table


def _print_scores(record: RunRecord, console: Console) -> None:
    summary = record.summary()
    metrics = [metric for metric in summary["test"] or () if metric in _HEADLINE_METRICS]
    headings = ("Training cases", "Weight", *(METRIC_NAMES[metric] for metric in metrics))
    table = Table("Site", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE_HEAD)

    def scores(test: dict[str, float | None] | None) -> list[str]:
        return [figure((test or {}).get(metric), metric) for metric in metrics]

    for site, values in summary["sites"].items():
        table.add_row(site, str(values["cases"]), figure(values["weight"]), *scores(values["test"]))
    cases = sum(values["cases"] for values in summary["sites"].values())
    table.add_row("All sites", str(cases), "", *scores(summary["test"]), style="bold")
    moved = summary["bytes"]
    fewer = f", {saving(moved):.1f}× fewer bytes than at full precision" if saving(moved) >= 1.05 else ""
    tested = f"test scores after round {summary['selected_round']}" if metrics else "no site had cases to test on"
    console.print(
        f"{record.study.name}: {summary['rounds']} rounds in {duration(summary['seconds'])}; {tested}", soft_wrap=True
    )
    console.print(table)
    console.print(f"Moved {byte_size(moved['up'])} up and {byte_size(moved['down'])} down{fewer}.", soft_wrap=True)
