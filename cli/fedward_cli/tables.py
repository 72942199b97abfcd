"""Tables in the terminal. Names come from users, so nothing here is read as markup."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box, table
from rich.console import Console

from fedward.evaluation.comparison import Comparison
from fedward.evaluation.paired import paired_verdict
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import warnings_of
from fedward.report.comparison_tables import cost_table, score_tables, target_table
from fedward.report.exploration import exploration_notes, exploration_tables
from fedward.report.headline import bytes_card
from fedward.report.methods import outline, why_kept
from fedward.report.patients import patient_tables
from fedward.report.tables import Row, RunTables, Table
from fedward.text.wording import printable
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward.simulation.search import Trial

_SITES_ACROSS = 3


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_tables(*tables: Table) -> None:
    """What does not fit a narrow terminal is folded, and never cut."""
    for one in filter(None, tables):
        drawn = table.Table(box=box.SIMPLE_HEAD, collapse_padding=True)
        for place, heading in enumerate(one.headings):
            drawn.add_column(printable(heading), justify="left" if place < one.words else "right", overflow="fold")
        for row in one.rows:
            drawn.add_row(*map(printable, row.cells), style="bold" if row.total else "")
        say(one.title)
        plain_console().print(drawn)
        if one.note:
            say(f"{one.note}\n")


def print_summary(summary: RunSummary) -> None:
    """It shows a run alike whether it ran here or on the admin service."""
    tables, moved = RunTables(summary, "brief"), bytes_card(summary)
    for warning in warnings_of(summary):
        say(f"Warning: {warning.text}")
    say(" ".join([f"{summary.study.name}: {outline(summary)}", *why_kept(summary), *paired_verdict(summary)]) + "\n")
    if summary.readiness:
        print_tables(*patient_tables(summary, _SITES_ACROSS), *exploration_tables(summary))
        for note in exploration_notes(summary):
            say(f"{note}\n")
    print_tables(*tables.results(), tables.sites(), tables.spending())
    say("; ".join([f"All sites moved {moved.value}", *moved.notes]) + ".")


def print_comparison(comparison: Comparison) -> None:
    for sentence in comparison.verdict():
        say(sentence)
    print_tables(*score_tables(comparison, brief=True), cost_table(comparison, brief=True), target_table(comparison))
    for evaluation in comparison.evaluations:
        say(" against ".join(f"{a}: {b}" for a, b in zip("AB", comparison.names_in(evaluation), strict=False)))
        say(" ".join(paired_verdict(evaluation)))
        print_tables(RunTables(evaluation, "brief").paired())
    for caution in comparison.cautions():
        say(caution)


def print_search(trials: "list[Trial]", best: "Trial", out: Path) -> None:
    from fedward.simulation.grid import in_words
    from fedward.simulation.search import BEST_STUDY

    words, rows = ["Trial", *best.settings, "Outcome"], []
    for trial in trials:
        cells = (
            *map(in_words, trial.settings.values()),
            trial.outcome,
            str(trial.rounds),
            trial.metric.text(trial.score),
        )
        rows.append(Row([trial.folder, *cells], trial is best))
    print_tables(Table("trials", "The trials", [*words, "Rounds", "Best validation"], rows, len(words)))
    say(f"Best by validation: {best.folder}. Its study is {out / BEST_STUDY}")
    say(f"Report: {out / best.folder / 'report.html'}")
