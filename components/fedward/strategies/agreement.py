"""The contribution score: the cosine between a site's update and the sum of the other sites' directions.

It uses no count or score that a site reports, and an update's length does not matter.
"""

from collections.abc import Mapping

import numpy as np

from fedward.strategies.combining import Deferred
from fedward.update import Array, dot, norm


def agreements(scored: Mapping[str, Deferred], others: Mapping[str, Deferred]) -> dict[str, float | None]:
    """Score each of `scored` against the rest of both. None where there is no other direction."""
    everyone = {**others, **scored}
    if len(everyone) < 2:
        return dict.fromkeys(scored)
    total = np.zeros(1)
    for site in sorted(everyone):
        total = total + _direction(everyone[site])
    scores: dict[str, float | None] = {}
    for site, delta in scored.items():
        own = _direction(delta)
        rest = total - own
        length = norm(rest)
        scores[site] = float(np.clip(dot(own, rest) / length, -1, 1)) if length > 1e-6 else None
    return scores


def _direction(delta: Deferred) -> Array:
    values = delta()
    return values / np.float64(norm(values) or 1)
