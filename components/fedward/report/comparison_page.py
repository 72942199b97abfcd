"""comparison.html, and the figures on it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedward.errors import InputError
from fedward.evaluation.arms import Arm
from fedward.evaluation.cohorts import cohorts_of
from fedward.evaluation.comparison import Comparison, Outcome
from fedward.evaluation.ledger_view import metrics_of
from fedward.evaluation.means import Mean, mean_of
from fedward.evaluation.paired import paired_tests
from fedward.metrics import diagnostics
from fedward.report.methods import simulation_note
from fedward.report.plots import (
    GUIDE,
    Line,
    Pen,
    Plot,
    bytes_axis,
    categories,
    heights,
    linear,
    pen,
    rounds_axis,
    unit,
    widths,
)
from fedward.report.rendering import render
from fedward.wording import Metric

COMPARISON_PAGE = "comparison.html"
_RATES = np.linspace(0, 1, 201) ** 2
Styled = Sequence[tuple[Outcome, str, Pen]]
"""A block's arms, each with its name and pen."""


def write_comparison(comparison: Comparison, out: Path) -> None:
    files = {
        COMPARISON_PAGE: render_comparison(comparison).encode(errors="replace"),
        "comparison.json": json.dumps(comparison.as_json(), indent=2).encode() + b"\n",
        "comparison.csv": comparison.as_csv(),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}") from None


def render_comparison(comparison: Comparison) -> str:
    blocked = "" not in comparison.blocks

    def name(arm: Arm) -> str:
        return " · ".join(arm.labels[1:]) if blocked else arm.name

    pens = {one: pen(place) for place, one in enumerate(dict.fromkeys(map(name, comparison.arms)))}
    styled = {
        level: [(outcome, name(outcome.arm), pens[name(outcome.arm)]) for outcome in block if outcome.arm.finished]
        for level, block in comparison.blocks.items()
    }
    return render(
        "comparison",
        comparison.study,
        comparison=comparison,
        metrics_of=metrics_of,
        simulated=list(dict.fromkeys(filter(None, (simulation_note(arm.runs[0]) for arm in comparison.arms)))),
        overview=_overview(comparison, styled, blocked),
        curves={level: _curves(comparison.study.metrics[comparison.metric], block) for level, block in styled.items()},
        keys={level: [(label, own) for _, label, own in block] for level, block in styled.items()},
        paired=[(comparison.names_in(one), paired_tests(one)) for one in comparison.evaluations],
    )


def _overview(comparison: Comparison, styled: Mapping[str, Styled], blocked: bool) -> list[Plot]:
    """The test score along the first axis, and against the bytes that it cost."""
    metric, along, cost = comparison.metric, defaultdict(list), defaultdict(list)
    for place, block in enumerate(styled.values()):
        for outcome, name, own in block:
            if score := outcome.scores().get(metric):
                along[name, own].append((place, score))
                cost[name, own].append((outcome.traffic["up"] + outcome.traffic["down"], score))

    def line(name: str, own: Pen, marks: Sequence[tuple[float, Mean]], shift: float = 0) -> Line:
        spans = [(x + shift, score.mean - score.sd, score.mean + score.sd) for x, score in marks if score.sd]
        return Line(name, [(x + shift, score.mean) for x, score in marks], own, spans, dots=True)

    if not along:
        return []
    # Whiskers at one x would hide each other.
    apart = 0.04 * any(score.sd for marks in along.values() for _, score in marks)
    lines = [line(*key, marks, apart * (n - (len(along) - 1) / 2)) for n, (key, marks) in enumerate(along.items())]
    called = comparison.study.metrics[metric].name
    y = linear(f"{called}, test", heights(lines))
    note = "Mean ± SD over seeds." if apart else ""
    if blocked:
        x = categories(comparison.axes[0], list(styled))
        return [Plot(f"{called} by {comparison.axes[0]}", x, y, lines, note)]
    dots = [line(*key, marks) for key, marks in cost.items()]
    return [Plot("Test score against bytes", bytes_axis("Bytes, both ways", widths(dots)), y, dots, note)]


def _curves(metric: Metric, block: Styled) -> list[Plot]:
    by_round, by_upload, by_bytes, rocs = (list[Line]() for _ in range(4))
    low, high = (0, 1) if metric.proportion else (-np.inf, np.inf)
    for outcome, name, own in block:
        runs = outcome.arm.finished
        curves, moved = [run.learning_curve(outcome.within_sites) for run in runs], [run.bytes_so_far() for run in runs]
        # Only the rounds that every seed has, or the mean would jump where one stopped.
        rounds = sorted(set(curves[0]).intersection(*curves, *moved) - {0})
        scores = [mean for number in rounds if (mean := mean_of(curve[number] for curve in curves))]
        for lines, ways in ((by_round, ()), (by_upload, ("up",)), (by_bytes, ("up", "down"))):
            xs = [float(np.mean([sum(one[n][way] for way in ways) for one in moved])) if ways else n for n in rounds]
            marks = list(zip(xs, scores, strict=True))
            spans = [(x, max(y.mean - y.sd, low), min(y.mean + y.sd, high)) for x, y in marks if y.sd is not None]
            lines.append(Line(name, [(x, score.mean) for x, score in marks], own, spans))
        rocs.append(Line(name, _mean_roc(outcome), own))
    plots, target = [], block[0][0].target if block else None
    if widths(by_round):
        y = linear(f"{metric.name}, validation", heights(by_round) + ([] if target is None else [target]))
        for title, x, lines in (
            ("By round", rounds_axis(max(widths(by_round))), by_round),
            ("By bytes uploaded", bytes_axis("Bytes so far", widths(by_upload)), by_upload),
            ("By bytes both ways", bytes_axis("Bytes so far", widths(by_bytes)), by_bytes),
        ):
            mark = [] if target is None else [Line("", [(x.low, target), (x.high, target)], GUIDE)]
            plots.append(Plot(title, x, y, [*mark, *lines], legend=False))
    if widths(rocs):
        plots.append(Plot("Mean ROC, test", unit("1 − specificity"), unit("Sensitivity"), rocs, legend=False))
    return plots


def _mean_roc(outcome: Outcome) -> list[tuple[float, float]]:
    """Averaged vertically, over seeds, outputs and any sites. Empty where the target has no score histograms."""
    curves = [
        np.interp(_RATES, *np.array(diagnostics.roc(finding.histograms)).T)
        for run in outcome.arm.finished
        if (whole := cohorts_of(run).get("test"))
        for cohort in (whole.sites if outcome.within_sites else [whole])
        for finding in cohort.shown
        if finding.auc
    ]
    return [(0, 0), *zip(_RATES.tolist(), np.mean(curves, axis=0).tolist(), strict=True)] if curves else []
