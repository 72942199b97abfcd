"""How a buffer (FedBuff; Nguyen et al., 2022) allows for sites that report at different rates."""

import math
import statistics
from collections.abc import Mapping

import numpy as np

from fedward.study.strategy import Strategy

MOST_REPEATS = 8
"""More passes over a handful of cases would only learn them by heart."""


def discount(function: str, staleness: int) -> float:
    if function == "polynomial":
        return 1 / math.sqrt(1 + staleness)
    return 1 / (1 + math.sqrt(staleness)) if function == "sqrt" else 1.0


def buffered_weight(
    strategy: Strategy, site: str, staleness: int, shares: Mapping[str, float], reports: Mapping[str, int]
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
