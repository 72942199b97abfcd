"""The sites' shares of an average, and what the server knows of a site when it chooses them."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

Shares = dict[str, float]


@dataclass(frozen=True)
class Claim:
    """The site reports all of this but `agreement`, which the server measures."""

    cases: int
    size: int
    quality: float | None = None
    error_without: float | None = None
    agreement: float | None = None
    """Its mean over the run so far."""


def normalised(values: Mapping[str, float]) -> Shares:
    total = sum(values.values())
    return {site: value / total if total else 1 / len(values) for site, value in values.items()}


def normalised_with_gaps(values: Mapping[str, float | None]) -> Shares:
    """A site too small to measure gets the others' mean."""
    typical = statistics.fmean([value for value in values.values() if value is not None] or [1])
    return normalised({site: typical if value is None else value for site, value in values.items()})
