"""The tables of a comparison, for the terminal, comparison.html and the dashboard."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fedward.data.names import natural_key
from fedward.evaluation.comparison import Comparison, Outcome, Part, scores_of
from fedward.evaluation.summary import RunSummary
from fedward.metrics.intervals import mean_of
from fedward.report.tables import NOTHING, Row, Table, from_columns
from fedward.study.written import as_written, keys_in
from fedward.text.wording import Metric, byte_size, epsilon, figure, setting

_PARTS: dict[Part, str] = {
    "test": "On the sites' test cases",
    "folds": "Cross-validated",
    "external": "At the evaluation-only sites",
}
Cell = Callable[[Outcome], str]


def score_tables(comparison: Comparison, brief: bool = False) -> Iterator[Table]:
    several = any(len(arm.finished) > 1 for arm in comparison.arms)
    for part, title in _PARTS.items():
        scored = dict.fromkeys(key for outcome in comparison.outcomes for key in outcome.scores(part))
        cells: dict[str, Cell] = {"Seeds": lambda one: str(len(one.arm.finished))} if several else {}
        for key in [comparison.metric] if brief else scored:
            metric = comparison.study.metrics[key]
            cells[metric.name + ", lower is better" * metric.lower_is_better] = _score(metric, key, part, several)
        if part == "test":
            cells["Cohen's h"] = lambda one: figure(one.cohens_h)
        if scored:
            yield _of_arms(comparison, part, f"{title} ({'mean ± SD over seeds' if several else '95% CI'})", cells)


def _score(metric: Metric, key: str, part: Part, several: bool) -> Cell:
    def cell(one: Outcome) -> str:
        mean = one.scores(part).get(key)
        return metric.text(mean.mean, one.interval(key, part)) if mean and not several else metric.spread(mean)

    return cell


def site_table(comparison: Comparison) -> Table:
    def score(site: str) -> Cell:
        return lambda one: comparison.main.spread(
            mean_of(
                (run.sites[site].test or {}).get(comparison.metric) for run in one.arm.finished if site in run.sites
            )
        )

    sites = sorted({site for run in comparison.runs for site in run.sites}, key=natural_key)
    apart = {site for run in comparison.runs for site, own in run.sites.items() if own.role == "evaluates"}
    trained = {site for run in comparison.runs for site, own in run.sites.items() if own.role == "trains"}
    marks = {site: f" (evaluation only{' in some runs' * (site in trained)})" for site in apart}
    rows = [Row([site + marks.get(site, ""), *map(score(site), comparison.outcomes)]) for site in sites]
    headings = ["Site", *(one.arm.name for one in comparison.outcomes)]
    return Table("by-site", f"{comparison.main.name} at each site", headings, rows)


def cost_table(comparison: Comparison, brief: bool = False) -> Table:
    def size(key: str) -> Cell:
        return lambda one: byte_size(count) if (count := one.traffic.get(key)) else NOTHING

    def ratio(key: str) -> Cell:
        return lambda one: f"{times:.1f}×" if (times := one.traffic.get(key)) else NOTHING

    def rounds(read: Callable[[RunSummary], float | None]) -> Cell:
        return lambda one: f"{mean.mean:.4g}" if (mean := mean_of(map(read, one.arm.finished))) else NOTHING

    def spent(one: Outcome) -> str:
        return epsilon(max(each)) if (each := [run.epsilon for run in one.arm.runs if run.epsilon]) else NOTHING

    cells = {"Rounds": rounds(lambda run: run.rounds), "Round kept": rounds(lambda run: run.selected_round)}
    if not brief:
        cells |= {"Up": size("up"), "Down": size("down"), "Ratio, up": ratio("up_ratio")}
    cells |= {"Ratio": ratio("ratio"), "Folds and baselines": size("subruns"), "Moved in all": size("moved")}
    return _of_arms(comparison, "cost", "The whole run", cells | {"Pretrained weights": size("pretrained"), "ε": spent})


def target_table(comparison: Comparison) -> Table:
    def size(cost: str) -> Cell:
        return lambda one: byte_size(mean.mean) if (mean := one.to_target(cost)) else NOTHING

    cells: dict[str, Cell] = {
        "Target": lambda one: comparison.main.text(one.target),
        "Reached": lambda one: NOTHING if one.target is None else f"{len(one.arrivals)} of {len(one.arm.finished)}",
        "Rounds": lambda one: Metric("Rounds", decimals=1).spread(one.to_target("rounds")),
        "Uploaded": size("up"),
        "Both ways": size("bytes"),
    }
    return _of_arms(comparison, "target", "Until the validation score first reached the target", cells)


def run_table(comparison: Comparison) -> Table:
    rows = []
    for arm, run in ((one, own) for one in comparison.arms for own in one.runs):
        score = comparison.main.text(scores_of(run, "test", comparison.within_sites).get(comparison.metric))
        outcome = run.ended.cause or run.ended.status if run.ended else "not finished"
        rows.append(Row([arm.name, run.folder.name, run.run, outcome, str(run.study.seed), str(run.rounds), score]))
    headings = ["Arm", "Folder", "Run", "Outcome", "Seed", "Rounds", f"{comparison.main.name}, test"]
    return Table("runs", "Each run", headings, rows, words=4)


def difference_table(comparison: Comparison) -> Table:
    """It leaves out the keys that only follow from a preset, a codec or a task."""
    studies = [arm.runs[0].study for arm in comparison.arms]
    stated = {key for study in studies for key in keys_in(as_written(study), study)} - {"name", "description"}
    documents = [study.model_dump(mode="json") for study in studies]
    values = {key: [setting(document, key) for document in documents] for key in sorted(stated)}
    rows = [Row([key, *own]) for key, own in values.items() if len(set(own)) > 1]
    headings = ["Key", *(arm.name for arm in comparison.arms)]
    return Table("differences", "Where the studies differ", headings, rows, words=len(headings))


def _of_arms(comparison: Comparison, name: str, title: str, cells: Mapping[str, Cell]) -> Table:
    columns: dict[str, Sequence[str]] = {
        " · ".join(comparison.axes) or "Study": [o.arm.name for o in comparison.outcomes]
    }
    columns |= {heading: list(map(cell, comparison.outcomes)) for heading, cell in cells.items()}
    return from_columns(name, title, columns)
