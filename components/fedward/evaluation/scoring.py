"""A run's statistics: as they arrive, as the ledger holds them, and as scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedward.errors import PayloadError
from fedward.ledger import Score, SparseTally
from fedward.metrics.statistics import Schema, Statistics, total
from fedward.targets import Target


@dataclass(frozen=True)
class Scoring:
    target: Target
    outputs: tuple[str, ...]

    def schema(self, final: bool) -> Schema:
        return self.target.schema(len(self.outputs), final)

    def validate(self, statistics: Statistics, cases: int) -> None:
        """Refuse statistics that could not have come from that many cases."""
        if not (count := self.target.count(statistics)):
            raise PayloadError("its scores count no case")
        if not (statistics.could_come_from(cases) and count <= cases and self.target.is_consistent(statistics)):
            raise PayloadError("its scores are impossible")

    def score(self, statistics: Statistics) -> Score:
        return self.target.score(statistics, self.outputs)

    def pool(self, by_site: Mapping[str, Statistics]) -> Score:
        return self.score(total(by_site.values()))

    def main(self, score: Score) -> float | None:
        return score.metrics[self.target.main_metric]

    def from_ledger(self, stored: SparseTally) -> Statistics:
        table = np.zeros(math.prod(stored.shape), np.int64)
        table[stored.places] = stored.counts
        return Statistics(self.schema(final=True), table.reshape(stored.shape))


def for_ledger(statistics: Statistics) -> SparseTally:
    table = statistics.table
    places = np.flatnonzero(table)
    return SparseTally(shape=table.shape, places=places.tolist(), counts=table.ravel()[places].tolist())
