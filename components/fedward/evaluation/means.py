"""A score's mean and spread, over seeds or folds."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from fedward.wording import figure


class Mean(NamedTuple):
    mean: float
    sd: float | None
    """The sample standard deviation, where there are two values or more."""

    def in_words(self, decimals: int = 3) -> str:
        return figure(self.mean, decimals) + ("" if self.sd is None else f" ± {figure(self.sd, decimals)}")


def mean_of(values: Iterable[float | None]) -> Mean | None:
    known = [value for value in values if value is not None]
    return Mean(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None) if known else None
