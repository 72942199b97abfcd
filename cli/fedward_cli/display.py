"""What a run shows in the terminal. Names come from users, so nothing here is read as markup."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from fedward.evaluation.record import RunRecord
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import unusable_gpus
from fedward.simulation.preparation import Simulation
from fedward.storage.ledger import Committed, Extracting, FoldSites, Joined, Planned, SubrunBegun, Trouble, UnusableGpu
from fedward.study import Study
from fedward.text.wording import byte_size, duration
from fedward.wire.causes import Cause
from fedward_cli.patients import in_words
from fedward_cli.tables import plain_console, print_summary
from fedward_cli.terminal import plan_in_words, say, say_privacy

_WARNINGS_SHOWN = 3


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
        say_privacy(simulation.study, err=True)
        if simulation.verdict:
            say(in_words(simulation.verdict), err=True)
        self._console.print(f"Each simulated site has the policy in {simulation.policy}", soft_wrap=True)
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
            declined = isinstance(trouble.code, Cause) and trouble.code.is_refusal and trouble.outcome == "failed"
            outcome = "declined" if declined else trouble.outcome
            when = f"round {trouble.round}" if trouble.round else "at the start"
            self._console.print(f"{trouble.site}, {when}: {outcome}: {trouble.cause}", soft_wrap=True)
        for planned in (row.entry for row in fresh if isinstance(row.entry, Planned)):
            self._rounds = record.study.training.rounds
            self._progress.update(self._task, total=self._rounds)
            if planned.minutes is not None and planned.megabytes is not None:
                plan = plan_in_words(record.study, planned.minutes, planned.megabytes)
                self._console.print(f"Plan: {plan}", soft_wrap=True)
        for warning in unusable_gpus(record.totals) if any(isinstance(row.entry, UnusableGpu) for row in fresh) else ():
            self._console.print(f"Warning: {warning}", soft_wrap=True)
        for share in [row.entry.share for row in fresh if isinstance(row.entry, Extracting)][-1:]:
            then = "finishing the fit" if record.last(Planned) else "comparing the sites' images"
            doing = "fitting the probe" if record.last(Planned) and record.study.target.dense else "computing features"
            self._show(f"{doing}: {share:.0%}" if share < 1 else then, share * self._rounds)
        for name in (row.entry.name for row in fresh if isinstance(row.entry, SubrunBegun)):
            names = record.entries(FoldSites)[0].subruns
            self._show(f"{name}: {names.index(name) + 1} of {len(names)} folds and baselines", 0)
        if any(isinstance(row.entry, Committed | Joined) for row in fresh):
            self._show(self._describe(record.totals), record.rounds)

    def _describe(self, summary: RunSummary) -> str:
        parts, metric = [f"round {summary.rounds}/{self._rounds}"], summary.study.metrics[summary.metric]
        if summary.validation is not None:
            parts.append(f"{metric.name} {metric.text(summary.validation)}")
        parts.append(byte_size(summary.moved))
        if summary.rounds == self._rounds:
            parts.append("testing")
        elif summary.seconds_left:
            parts.append(f"{duration(summary.seconds_left)} left")
        return " · ".join(parts)

    def _show(self, line: str, done: float) -> None:
        self._progress.update(self._task, description=line, completed=done)
        if not self._console.is_terminal:
            self._console.print(line, soft_wrap=True)


def print_results(record: RunRecord, out: Path) -> None:
    print_summary(record.run_summary)
    say(f"Report: {out / 'report.html'}")
