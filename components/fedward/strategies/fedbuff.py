"""How a buffer (FedBuff; Nguyen et al., 2022) allows for sites that report at different rates."""

import math
import statistics
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedward.settings import Count
from fedward.strategies.combining import CombiningSettings
from fedward.strategies.schedule import ScheduleSettings

MOST_REPEATS = 8
"""More passes over a handful of cases would only learn them by heart."""
LEAST_VOTES = 3
"""Among fewer sites, no rule can outvote one."""


class BufferSettings(ScheduleSettings, CombiningSettings):
    buffer_size: Count = 3
    """buffer: updates in one server step. With a robust `combine`, they come from as many different sites."""
    staleness: Literal["polynomial", "sqrt", "constant"] = "polynomial"
    """buffer: an update τ steps old counts 1/√(1+τ), 1/(1+√τ), or in full."""
    max_staleness: Annotated[int, Field(ge=0)] = 50
    """buffer: older updates are rejected."""
    rate_correction: bool = True
    """buffer: weigh each site down by how often it reports, so that a fast one cannot dominate."""
    even_work: bool = True
    """buffer: a small site trains more epochs for each update, so that it cannot use up the run's updates."""
    mixing: bool = False
    """buffer: move towards the site's model instead of adding its change, as FedAsync does."""
    normalise_lr: bool = False
    """Scale the learning rate of a short last batch by its share of a full one."""

    @model_validator(mode="after")
    def _check_buffer(self) -> Self:
        if self.mixing and self.schedule != "buffer":
            raise ValueError("mixing needs schedule: buffer")
        if self.schedule == "buffer" and self.robust and self.buffer_size < LEAST_VOTES:
            raise ValueError(
                f"combine: {self.combine} needs a buffer_size of {LEAST_VOTES} or more, not {self.buffer_size}"
            )
        return self


def discount(function: str, staleness: int) -> float:
    if function == "polynomial":
        return 1 / math.sqrt(1 + staleness)
    return 1 / (1 + math.sqrt(staleness)) if function == "sqrt" else 1.0


def buffered_weight(
    strategy: BufferSettings, site: str, staleness: int, shares: Mapping[str, float], reports: Mapping[str, int]
) -> float:
    """s(τ)/K × the site's share ÷ how often it reports, so that over time each site counts by its share.

    Without the correction every site is taken to report equally often. The correction stops at a whole update
    before the discount: a rare site's update is also a very old one, and at full weight would wreck the model.
    """
    rate = reports[site] / sum(reports.values()) if strategy.rate_correction else 1 / len(shares)
    return discount(strategy.staleness, staleness) * min(1.0, shares[site] / rate / strategy.buffer_size)


def even_repeats(sizes: Mapping[str, int]) -> dict[str, int]:
    """How often each site's cases fit into the mean site's. On like machines all then report about equally often."""
    typical = statistics.fmean(sizes.values() or [0])
    return {site: min(max(int(typical // size), 1), MOST_REPEATS) for site, size in sizes.items()}


def draw_staleness(scale: float, greatest: int, random: np.random.Generator) -> int:
    """Half-normal, as in the OCT paper's Algorithm 1."""
    return min(greatest, round(abs(random.normal(0, scale))))
