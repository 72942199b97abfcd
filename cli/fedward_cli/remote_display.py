"""A run on the admin service, as the terminal shows it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fedward.wording import Metric, byte_size, epsilon, figure, probability, with_interval, withheld
from fedward_cli.terminal import say, say_table

if TYPE_CHECKING:
    from fedward_admin.schemas import CohortScores, Gain, Result, Run, RunDetail


def progress_of(run: "Run") -> str:
    rounds = f"round {run.rounds}/{run.planned_rounds or '?'}" if run.trains else "no training"
    parts = ["aborting" if run.aborting else run.status, rounds]
    if (score := run.test[run.metric] if run.test else run.validation) is not None:
        metric = _metric_of(run)
        parts.append(f"{metric.name} {metric.text(score)} ({'test' if run.test else 'validation'})")
    return " · ".join([*parts, byte_size(run.bytes.up + run.bytes.down)])


def say_run(run: "RunDetail", url: str) -> None:
    say(f"{run.id} ({run.name}): {progress_of(run)}\n{run.detail}".strip())
    rows = []
    for name, site in run.sites.items():
        spent, test = site.epsilon and epsilon(site.epsilon), (site.test or {}).get(run.metric)
        rows.append([name, site.cases, site.updates, figure(site.weight), spent, figure(test), site.trouble or ""])
    if run.trains or run.troubles:
        say_table(["Site", "Cases", "Updates", "Weight", "ε", "Test", ""], rows)
    if run.result:
        _say_result(run.result, run.metric)
        _say_evidence(run.result, run.metric, _metric_of(run))
    say(f"{url}/runs/{run.id}")


def _say_result(result: "Result", metric: str) -> None:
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


def _say_evidence(result: "Result", key: str, metric: Metric) -> None:
    """Of the main metric: each site's gain over the baselines, the folds, and the subgroups."""

    def gain(gains: dict[str, "Gain"]) -> str:
        return metric.interval((gains[key].value, *gains[key].interval) if key in gains else None)

    def rows(cohorts: Sequence["CohortScores"]) -> Iterator[list[object]]:
        for one in cohorts:
            value, interval = (one.test or {}).get(key), one.intervals.get(key)
            score = metric.interval((value, *interval)) if value is not None and interval else metric.text(value)
            yield [one.name, one.cases, score]

    scores = f"{metric.name} (95% CI)"
    for name, baseline in result.baselines.items():
        sites = ([site, metric.text(own.test.get(key)), gain(own.gain)] for site, own in baseline.sites.items())
        headings = ["Site", f"{metric.name}, {name}", "Federated less that (95% CI)"]
        say_table(headings, [*sites, ["Mean of all sites", "", gain(baseline.gain)]])
    spread = (
        [["Mean ± SD", "", " ± ".join(map(metric.text, own.values()))]] if (own := result.fold_mean.get(key)) else []
    )
    say_table(["Fold", "Cases", scores], [*rows(result.folds), *spread])
    for cases, groups in result.subgroups.items():
        say_table([f"Subgroup of {cases}", "Cases", scores], rows(groups))


def _metric_of(run: "Run") -> Metric:
    from fedward.targets import TARGETS

    return TARGETS[run.task].metrics[run.metric]
