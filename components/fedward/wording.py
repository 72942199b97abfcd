"""How figures are written, in the terminal and in the report."""

import math
from typing import NamedTuple


class Metric(NamedTuple):
    """How a score is named and read. Each target lists its own."""

    name: str
    decimals: int = 3
    lower_is_better: bool = False
    proportion: bool = True
    """Whether it lies between 0 and 1, as Cohen's h assumes."""
    distance: bool = False
    """Whether it is in pixels for pictures, and in millimetres for volumes."""
    relative: bool = False
    """Whether it compares two models, and so has no value for one."""

    def text(self, value: float | None) -> str:
        return figure(value, self.decimals)

    def interval(self, estimate: tuple[float, float, float] | None) -> str:
        return with_interval(estimate, self.decimals)


def figure(value: float | None, decimals: int = 3) -> str:
    return "–" if value is None else f"{value:z.{decimals}f}".replace("-", "−")


def with_interval(estimate: tuple[float, float, float] | None, decimals: int = 3) -> str:
    if estimate is None:
        return "–"
    value, low, high = (figure(one, decimals) for one in estimate)
    return f"{value} ({low} to {high})" if estimate[1] < 0 else f"{value} ({low}–{high})"


def probability(value: float | None) -> str:
    return "–" if value is None else "< 0.001" if value < 0.001 else "> 0.999" if 0.999 < value < 1 else f"{value:.3f}"


def epsilon(spent: float) -> str:
    """Rounded up, so that it claims no more privacy than there was."""
    return f"{math.ceil(round(spent * 100, 6)) / 100:.2f}"


def withheld(count: int | None) -> str:
    return "withheld" if count is None else f"{count:,}"


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A name can hold a terminal's escape codes, or bytes that are no letters."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
