"""Tables in the terminal. Names come from users, so nothing here is read as markup."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from fedward.evaluation.comparison import Comparison
from fedward.evaluation.paired import PairedTest, paired_tests
from fedward.evaluation.record import RunRecord
from fedward.evaluation.subgroups import POPULATIONS, subgroups_of
from fedward.evaluation.subruns import baselines_of, folds_of
from fedward.simulation.grid import in_words
from fedward.wording import Metric, byte_size, figure, probability

if TYPE_CHECKING:
    from fedward.simulation.search import Trial


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain_table(words: Sequence[str], numbers: Sequence[str]) -> Table:
    """What does not fit a narrow terminal is folded, and never cut."""
    sides = ((words, "left"), (numbers, "right"))
    columns = (Column(heading, justify=side, overflow="fold") for headings, side in sides for heading in headings)  # type: ignore[arg-type]
    return Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True)


def paired_table(tests: Sequence[PairedTest], metrics: Mapping[str, Metric]) -> Table:
    pooled = [test for test in tests if test.pooled]
    table = plain_table(["Paired tests", "Of", "Statistic"], ["B − A (95% CI)", "p"])
    for test in [test for test in pooled if test.output is None] or pooled:
        metric = metrics[test.statistic]
        words = (test.cohort, test.output or "mean", metric.name)
        table.add_row(*words, metric.interval(test.difference), probability(test.p))
    return table


def evidence_tables(record: RunRecord) -> Iterator[Table]:
    """Of the main metric: each site's gain over the baselines, the folds, and the subgroups."""
    key, metric = record.metric, record.study.metrics[record.metric]
    if baselines := baselines_of(record):
        table = plain_table([f"{metric.name}, federated less"], [one.title.lower() for one in baselines])
        for site in baselines[0].federated:
            table.add_row(site, *(metric.interval(one.gains.get(site, {}).get(key)) for one in baselines))
        table.add_row("Mean (95% CI)", *(metric.interval(one.mean_gain.get(key)) for one in baselines), style="bold")
        yield table
    if folds := folds_of(record):
        table = plain_table(["Fold"], ["Cases", f"{metric.name} (95% CI)"])
        for cohort in filter(None, folds.cohorts.values()):
            table.add_row(cohort.name, f"{cohort.score.count:,}", metric.interval(cohort.intervals.get(key)))
        table.add_row("Mean ± SD", "", " ± ".join(map(metric.text, folds.means.get(key, ()))), style="bold")
        yield table
    for population, found in subgroups_of(record).items():
        table = plain_table([f"Subgroup of {POPULATIONS[population]}"], ["Cases", f"{metric.name} (95% CI)"])
        for attribute, name, cohort in ((one.attribute, *group) for one in found for group in one.groups.items()):
            table.add_row(f"{attribute}: {name}", f"{cohort.score.count:,}", metric.interval(cohort.intervals.get(key)))
        yield table


def print_comparison(comparison: Comparison) -> None:
    console, metric, metrics = plain_console(), comparison.metric, comparison.study.metrics
    effect = ["Cohen's h"] * metrics[metric].proportion
    numbers = ["Seeds", metrics[metric].name, *effect, "Target", "Rounds to it", "Bytes to it", "Bytes in all"]
    table = plain_table([" · ".join(axis.removeprefix("compression.") for axis in comparison.axes) or "Study"], numbers)
    for outcome in comparison.outcomes:
        score, rounds, cost = outcome.scores().get(metric), outcome.to_target("rounds"), outcome.to_target("bytes")
        seeds, traffic = len(outcome.arm.finished), outcome.traffic
        some = f" ({len(outcome.arrivals)}/{seeds})" if len(outcome.arrivals) < seeds else ""
        table.add_row(
            outcome.arm.name,
            str(seeds),
            score.in_words(metrics[metric].decimals) if score else "–",
            *[figure(outcome.cohens_h)] * len(effect),
            figure(outcome.target),
            f"{rounds.mean:.3g}{some}" if rounds else "–",
            byte_size(cost.mean) if cost else "–",
            byte_size(traffic["up"] + traffic["down"]) if traffic else "–",
        )
    console.print(table)
    for evaluation in comparison.evaluations:
        console.print(
            " against ".join(f"{a}: {b}" for a, b in zip("AB", comparison.names_in(evaluation), strict=False))
        )
        tests = paired_tests(evaluation)
        console.print(paired_table(tests, metrics) if tests else "No site released a paired test.")
    for caution in comparison.cautions():
        console.print(caution, soft_wrap=True)


def print_search(trials: Sequence["Trial"], best: "Trial", out: Path) -> None:
    from fedward.simulation.search import BEST_STUDY

    table = plain_table(["Trial", *best.settings, "Outcome"], ["Rounds", "Best validation"])
    for trial in trials:
        cells = (*map(in_words, trial.settings.values()), trial.outcome, str(trial.rounds), figure(trial.score))
        table.add_row(trial.folder, *cells, style="bold" if trial is best else "")
    console = plain_console()
    console.print(table)
    console.print(f"Best by validation: {best.folder}. Its study is {out / BEST_STUDY}", soft_wrap=True)
    console.print(f"Report: {out / best.folder / 'report.html'}", soft_wrap=True)
