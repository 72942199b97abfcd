"""The figures that a run of any target has: its curves over the rounds, and forest plots of its scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fedward.evaluation.cohorts import Cohort
from fedward.evaluation.results import Baseline, Measure, PartScores, Scores, Totals
from fedward.evaluation.summary import RunSummary
from fedward.metrics.intervals import Estimate, Mean
from fedward.report.plots import (
    BOLD,
    GUIDE,
    Bar,
    Forest,
    Line,
    Pen,
    Plot,
    bytes_axis,
    forest,
    heights,
    linear,
    pen,
    rounds_axis,
)
from fedward.report.tables import in_order
from fedward.text.wording import Metric

_MOST_SITES = 24
"""Beyond this no two lines could be told apart, and only all sites together are drawn."""
_CHANCE = {"auc": 0.5, "c_index": 0.5}
LEAST_DRAWN = 20
"""The fewest patients of whom one site's curves are drawn."""


def round_plots(summary: RunSummary) -> list[Plot]:
    """Returns those that have something to show."""
    study, metric = summary.study, summary.study.metrics[summary.metric]
    sites = in_order(summary) if len(summary.sites) <= _MOST_SITES else {}
    rounds = rounds_axis(summary.rounds if summary.finished else study.training.rounds)

    def line(label: str, totals: Totals, measure: Measure, own: Pen = BOLD) -> Line:
        curve = totals.curve(measure)
        points = curve.so_far if measure in ("epsilon", "moved", "full") else curve.means
        return Line(label, [(number, y) for number, y in points.items() if number or measure == "validation"], own)

    def each(measure: Measure, together: str | None = None) -> list[Line]:
        lines = [line(site, own, measure, pen(place)) for place, (site, own) in enumerate(sites.items())]
        return lines if together is None else [*lines, line(together, summary, measure)]

    def plot(title: str, label: str, lines: Sequence[Line], note: str = "") -> Plot:
        return Plot(title, rounds, linear(label, [0, *heights(lines)]), [one for one in lines if one.points], note)

    full = [line("At full precision", summary, "full", GUIDE)] * (summary.bytes.saving >= 1.05)
    sent = [*full, line("As sent", summary, "moved")]
    apart = "Folds and baselines come on top." * bool(summary.subruns)
    direction = "Lower is better." * metric.lower_is_better
    plots = [
        plot("Learning", f"{metric.name}, validation", each("validation", "All sites"), direction),
        plot("Training loss", "Mean loss", each("loss", "All sites")),
        Plot("Bytes, both ways", rounds, bytes_axis("So far", heights(sent)), sent, apart),
        plot("Weight of an update", "Weight", each("weight")),
        plot("Agreement with the other sites", "Cosine", each("agreement")),
        plot("Fairness", "Standard deviation", each("spread", ""), "Of the sites' validation scores."),
    ]
    if (limit := study.privacy.epsilon) and summary.epsilon:
        allowed = Line("The study's ε", [(0, limit), (rounds.high, limit)], GUIDE)
        plots.append(plot("Privacy spent", "ε", [allowed, *each("epsilon", None if sites else "Greatest")]))
    if study.strategy.schedule == "buffer":
        plots.append(plot("Staleness", "Model versions behind", each("staleness", "All sites")))
    return [one for one in plots if heights(one.lines) and summary.trains and not study.strategy.probe_only]


def axis_label(metric: Metric, shown: str) -> str:
    return f"{shown}; lower is better" if metric.lower_is_better else shown


def _bars(metric: Metric, key: str, rows: Iterable[Scores], pooled: bool = False) -> list[Bar]:
    return [Bar(one.name, *own, metric.interval(own), pooled) for one in rows if (own := one.estimate(key))]


def can_be_drawn(*cohorts: Cohort) -> bool:
    """A run's own result always is. A curve of a few patients at one site would show only chance."""
    sites = (one for one in cohorts if one.name in one.by_site)
    return all((own.patients if (own := one.statistics.design) else one.score.count) >= LEAST_DRAWN for one in sites)


def site_forest(metric: Metric, key: str, parts: Iterable[PartScores], paper: bool = False) -> Forest | None:
    bars = []
    for part in parts:
        bars += _bars(metric, key, part.sites.values())
        bars += _bars(metric, key, [part.pooled], pooled=True) if part.site_count > 1 else []
    drawn = forest(f"{metric.name} by site", axis_label(metric, f"{metric.name} (95% CI)"), bars * (len(bars) > 1))
    return drawn and replace(drawn, paper="performance-by-site" * paper, chance=_CHANCE.get(key))


def score_forest(metric: Metric, key: str, by: str, rows: Iterable[Scores], mean: Mean | None = None) -> Forest | None:
    bars = _bars(metric, key, rows)
    if mean and mean.sd is not None:
        spread = Estimate(mean.mean, mean.mean - mean.sd, mean.mean + mean.sd)
        bars.append(Bar("Mean ± SD", *spread.within(0, 1) if metric.proportion else spread, metric.spread(mean), True))
    return forest(f"{metric.name} by {by}", axis_label(metric, f"{metric.name} (95% CI)"), bars)


def gain_forest(metric: Metric, key: str, name: str, baseline: Baseline) -> Forest | None:
    gains = [(site, own.gain[key].estimate, False) for site, own in baseline.sites.items() if key in own.gain]
    gains += [("Mean", baseline.gain[key].estimate, True)] if len(gains) > 1 else []
    bars = [Bar(label, *gain, metric.interval(gain), pooled) for label, gain, pooled in gains]
    alone = "Federated less alone" if metric.lower_is_better else "Gain from joining"
    titles = {"pooled": "Federated less pooled", "clinical": "Adding the images", "image": "Adding the predictors"}
    title = f"{titles.get(name, alone)}: {metric.name}"
    return forest(title, axis_label(metric, "Difference and 95% CI"), bars, zero=True)


def paired_forests(summary: RunSummary, key: str) -> list[Forest | None]:
    """Draws the mean of the outputs where there is one, and otherwise each output."""
    metric, grouped = summary.study.metrics[key], defaultdict(list)
    own = [test for test in summary.findings.paired if test.statistic == key]
    for test in [test for test in own if test.output is None] or own:
        estimate = test.difference, *test.interval
        bar = Bar(test.cohort, *estimate, metric.interval(estimate), test.pooled)
        of = f", {test.output or 'mean'}" if any(one.output for one in own) else ""
        grouped[metric.name + of].append(bar)
    label = axis_label(metric, "Model B less model A (95% CI)")
    return [forest(title, label, bars, zero=True) for title, bars in grouped.items()]
