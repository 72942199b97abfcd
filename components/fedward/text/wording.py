"""How figures are written, in the terminal and on every page."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml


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

    @property
    def sign(self) -> int:
        """A score times this is greater when it is better."""
        return -1 if self.lower_is_better else 1

    def progress(self, value: float, chance: float) -> float:
        """The share of the way from chance to a perfect score, which is 0 for an error and otherwise 1."""
        way = (0 if self.lower_is_better else 1) - chance
        return (value - chance) / way if way else 0.0

    def text(self, value: float | None, interval: tuple[float, float] | None = None) -> str:
        """Every score is written by this, so that it reads the same wherever it is shown."""
        return figure(value, self.decimals) + (f" ({self.span(interval)})" if interval and value is not None else "")

    def span(self, interval: tuple[float, float]) -> str:
        return (" to " if interval[0] < 0 else "–").join(map(self.text, interval))

    def interval(self, estimate: tuple[float, float, float] | None) -> str:
        return self.text(estimate[0], estimate[1:]) if estimate else self.text(None)

    def spread(self, mean: tuple[float, float | None] | None) -> str:
        """Writes a mean with its standard deviation, if it has one."""
        return " ± ".join(self.text(one) for one in mean if one is not None) if mean else self.text(None)


def figure(value: float | None, decimals: int = 3) -> str:
    return "–" if value is None else f"{value:z.{decimals}f}".replace("-", "−")


def probability(value: float | None) -> str:
    return "–" if value is None else "< 0.001" if value < 0.001 else "> 0.999" if 0.999 < value < 1 else f"{value:.3f}"


def epsilon(spent: float) -> str:
    """It is rounded up, so that it claims no more privacy than there was."""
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


def setting(document: Any, key: str) -> str:
    """Writes the value at a dotted key as a study file would have it."""
    for part in key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    if isinstance(document, dict):
        document = {name: value for name, value in document.items() if value is not None}
    return yaml.safe_dump([document], default_flow_style=True, allow_unicode=True, width=math.inf).strip()[1:-1]


def printable(text: str) -> str:
    """A name can hold a terminal's escape codes, or bytes that are no letters."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"
