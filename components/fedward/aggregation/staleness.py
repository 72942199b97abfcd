"""The weights of updates in a buffer (FedBuff; Nguyen et al., 2022)."""

import math
from collections.abc import Mapping

import numpy as np

from fedward.study.strategy import Strategy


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


def draw_staleness(scale: float, greatest: int, random: np.random.Generator) -> int:
    """Half-normal, as in the OCT paper's Algorithm 1."""
    return min(greatest, round(abs(random.normal(0, scale))))
