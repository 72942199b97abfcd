"""The report's figures."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product

from fedward.evaluation.cohorts import Cohort
from fedward.evaluation.paired import PairedTest
from fedward.evaluation.record import RunRecord
from fedward.ledger import Contribution, Joined
from fedward.metrics import diagnostics
from fedward.metrics.operating_points import OutputScores
from fedward.report.plots import (
    BOLD,
    COLOURS,
    GREY,
    GUIDE,
    Axis,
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
    unit,
    widths,
)
from fedward.study import Study
from fedward.wording import Metric, figure

MOST_CLASSES_DRAWN = 2 * len(COLOURS)
_DIAGONAL = Line("", [(0, 0), (1, 1)], GUIDE)


def _drawn_classes(cohort: Cohort) -> list[tuple[OutputScores, Pen]]:
    """A class keeps its colour from site to site. Of too many to tell apart, the hardest are drawn."""
    usable = [(finding, pen(place)) for place, finding in enumerate(cohort.shown) if finding.auc]
    if len(cohort.shown) <= MOST_CLASSES_DRAWN:
        return usable
    hardest = sorted((finding for finding, _ in usable), key=lambda finding: finding.auc or ())[: len(COLOURS)]
    return [(finding, pen(place)) for place, finding in enumerate(hardest)]


def class_keys(cohort: Cohort) -> list[tuple[str, Pen]]:
    return [(finding.name, own) for finding, own in _drawn_classes(cohort)]


def diagnostic_plots(cohort: Cohort) -> list[Plot]:
    if not ((drawn := _drawn_classes(cohort)) and (calibration := cohort.calibration)):
        return []

    def lines(curve: Callable[..., diagnostics.Points]) -> list[Line]:
        return [Line(finding.name, curve(finding.histograms), own) for finding, own in drawn]

    marks = [
        Line("", [(1 - at.specificity.value, at.sensitivity.value)], own, dots=True)
        for finding, own in drawn
        if (at := finding.decisions) and at.specificity and at.sensitivity
    ]
    points = [(predicted, observed.value) for predicted, observed in calibration.groups]
    reliability = Line("", points, Pen(), [(x, *observed[1:]) for x, observed in calibration.groups], dots=True)
    shares = [float(one.own.sum() / (one.own + one.others).sum()) for one in (f.histograms for f, _ in drawn)]
    benefit = linear("Net benefit", (0, max(shares)))
    treat_all, chance = [], []
    if len(cohort.shown) == 1:
        odds = [(step / 100, step / (100 - step)) for step in range(1, 96)]
        treat_all = [Line("", [(x, shares[0] - (1 - shares[0]) * weight) for x, weight in odds], GUIDE)]
        chance = [Line("", [(0, shares[0]), (1, shares[0])], GUIDE)]
    return [
        Plot(
            "ROC",
            unit("1 − specificity"),
            unit("Sensitivity"),
            [_DIAGONAL, *lines(diagnostics.roc), *marks],
            "Dot: the threshold." if marks else "",
            legend=False,
        ),
        Plot(
            "Precision–recall",
            unit("Recall (sensitivity)"),
            unit("Precision (PPV)"),
            [*chance, *lines(diagnostics.precision_recall)],
            "Dashed: prevalence." if chance else "",
            legend=False,
        ),
        Plot(
            "Calibration" if len(cohort.shown) == 1 else "Pooled calibration",
            unit("Predicted probability"),
            unit("Observed share (95% CI)"),
            [_DIAGONAL, reliability],
            f"Brier {figure(calibration.brier)}, ECE {figure(calibration.error)}, slope {figure(calibration.slope)}.",
        ),
        Plot(
            "Decision curve",
            unit("Threshold probability"),
            Axis(benefit.label, -0.12 * benefit.high, benefit.high, benefit.ticks),
            [Line("", [(0, 0), (1, 0)], Pen(GREY, width=1.2)), *treat_all, *lines(diagnostics.net_benefit)],
            "Grey: treat none." + " Dashed: treat all." * bool(treat_all),
            legend=False,
        ),
    ]


def _rows(cohorts: Sequence[Cohort]) -> list[tuple[Cohort, bool]]:
    """Each cohort's sites, and then their pool."""
    return [
        row
        for cohort in cohorts
        for row in (*((site, False) for site in cohort.sites), *([(cohort, True)] if len(cohort.sites) > 1 else []))
    ]


def _axis_label(metric: Metric, shown: str) -> str:
    return f"{shown}; lower is better" if metric.lower_is_better else shown


def site_forests(study: Study, cohorts: Sequence[Cohort]) -> list[Forest]:
    """Of each headline metric that has intervals."""
    forests = []
    for key in study.target.headline_metrics:
        metric = study.metrics[key]
        bars = [
            Bar(one.name, *estimate, metric.interval(estimate), pooled)
            for one, pooled in _rows(cohorts)
            if (estimate := one.intervals.get(key))
        ]
        forests.append(forest(f"{metric.name} by site", _axis_label(metric, "Score and 95% CI"), bars))
    return [one for one in forests if one and len(one.bars) > 1]


def spread_forests(study: Study, cohorts: Sequence[Cohort]) -> list[Forest]:
    """Of each region's headline metrics, over single cases."""
    forests = []
    for region, key in product(cohorts[0].regions if cohorts else (), study.target.headline_metrics):
        metric, bars = study.metrics[key], []
        for one, pooled in _rows(cohorts):
            if (spread := one.regions[region].get(key)) and spread.quartiles:
                low, median, high = spread.quartiles
                bars.append(Bar(one.name, median, low, high, metric.interval((median, low, high)), pooled))
        title = f"{region}: {metric.name} of single cases"
        forests.append(forest(title, _axis_label(metric, "Median and quartiles"), bars))
    return [one for one in forests if one]


def tabled(tests: Sequence[PairedTest], main: str) -> list[PairedTest]:
    """Of many outputs: their mean everywhere, and each one's main statistic in the pools. summary.json has the rest."""
    if all(test.output for test in tests):
        return list(tests)
    return [test for test in tests if test.output is None or (test.pooled and test.statistic == main)]


def paired_forests(tests: Sequence[PairedTest], main: str, metric: Metric) -> list[Forest]:
    """Of the main statistic: for the mean of the outputs where there is one, and otherwise for each."""
    own, grouped = [test for test in tests if test.statistic == main], defaultdict(list)
    for test in [test for test in own if test.output is None] or own:
        bar = Bar(test.cohort, *test.difference, metric.interval(test.difference), test.pooled)
        grouped[f"{metric.name}, {test.output or 'mean'}"].append(bar)
    forests = (forest(title, "Model B less model A (95% CI)", bars, zero=True) for title, bars in grouped.items())
    return [one for one in forests if one]


def _over_rounds(title: str, label: str, lines: Sequence[Line]) -> Plot | None:
    lines = [line for line in lines if line.points]
    return Plot(title, rounds_axis(max(widths(lines))), linear(label, [0, *heights(lines)]), lines) if lines else None


def _site_lines(record: RunRecord, points: Mapping[str, Sequence[tuple[float, float]]]) -> list[Line]:
    sites = dict.fromkeys([*(joined.site for joined in record.entries(Joined)), *points])
    return [Line(site, points.get(site, []), pen(place)) for place, site in enumerate(sites)]


def learning(record: RunRecord) -> Plot | None:
    metric, points = record.metric, defaultdict(list)
    for scored in record.scored("validation"):
        for site, score in scored.sites.items():
            if (value := score.metrics[metric]) is not None:
                points[site].append((scored.round, value))
    pooled = Line("all sites", list(record.learning_curve().items()), BOLD)
    lines = [*_site_lines(record, points), pooled]
    return _over_rounds("Validation score by round", record.study.metrics[metric].name, lines)


def score_against_bytes(record: RunRecord) -> Plot | None:
    curve, moved = record.learning_curve(), record.bytes_so_far()
    rounds = [number for number in curve if number and number in moved]
    lines = [
        Line(name, [(moved[number][up] + moved[number][down], curve[number]) for number in rounds], own)
        for name, up, down, own in (
            ("the same messages at full precision", "up_uncompressed", "down_uncompressed", GUIDE),
            ("measured", "up", "down", BOLD),
        )
    ]
    if not rounds:
        return None
    lines = lines if lines[0].points[-1][0] > 1.05 * lines[1].points[-1][0] else lines[1:]
    x, y = (
        bytes_axis("Bytes so far, both ways", widths(lines)),
        linear(record.study.metrics[record.metric].name, [0, *heights(lines)]),
    )
    return Plot("Validation score against bytes", x, y, lines)


def by_site(record: RunRecord, title: str, label: str, read: Callable[[Contribution], float | None]) -> Plot | None:
    values: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in record.entries(Contribution):
        if (value := read(row)) is not None:
            values[row.site][row.round].append(value)
    means = {site: [(number, statistics.fmean(one)) for number, one in own.items()] for site, own in values.items()}
    return _over_rounds(title, label, _site_lines(record, means))
