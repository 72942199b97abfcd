"""The geometry of a line chart over rounds, for a template to draw as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 480, 270
LEFT, RIGHT, TOP, BOTTOM = 62, 466, 10, 228
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#999933", "#882255")


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    colour: str = "#17202a"
    bold: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[tuple[Series, str]]
    """Each series with its SVG points."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(
    title: str, series: Sequence[Series], label: Callable[[float], str], logarithmic: bool = False, rounds: int = 0
) -> Chart | None:
    """Rounds run along x, at least as far as `rounds`. None where there is nothing to draw."""
    if not (series := [one for one in series if one.points]):
        return None
    scale = (lambda value: math.log10(max(value, 1))) if logarithmic else float
    xs, ys = zip(*((x, scale(y)) for one in series for x, y in one.points), strict=True)
    across = round_ticks(0, max(*xs, rounds), least_step=1)
    up = round_ticks(min(ys), max(ys), 1) if logarithmic else round_ticks(min(0, *ys), max(ys), least_step=0.01)

    def x_of(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * value / across[-1], 1)

    def y_of(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - up[0]) / (up[-1] - up[0]), 1)

    # The first point twice, so that a series of one point shows as a dot.
    lines = [(one, " ".join(f"{x_of(x)},{y_of(scale(y))}" for x, y in (one.points[0], *one.points))) for one in series]
    y_ticks = [(y_of(tick), label(10**tick if logarithmic else tick)) for tick in up]
    return Chart(title, lines, [(x_of(tick), f"{tick:g}") for tick in across], y_ticks)


def round_ticks(low: float, high: float, least_step: float) -> list[float]:
    """Round numbers that enclose the range."""
    rough = max((high - low) / 6, least_step)
    decade = 10 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return [round(count * step, 10) for count in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
