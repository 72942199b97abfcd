"""Tallies and scores for either task."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedward.errors import PayloadError
from fedward.ledger import Score, SparseTally
from fedward.metrics.classification import FINAL_COLUMNS, histograms_of, score_classes
from fedward.metrics.segmentation import columns, histograms_in, score_regions
from fedward.study.model import TaskName
from fedward.update import Array

MAIN_METRIC: dict[TaskName, str] = {"classification": "balanced_accuracy", "segmentation": "dice"}


@dataclass(frozen=True)
class Scoring:
    task: TaskName
    outputs: tuple[str, ...]

    def shape(self, final: bool) -> tuple[int, int]:
        rows = len(self.outputs)
        return rows, (rows + FINAL_COLUMNS * final if self.task == "classification" else columns(final))

    def validate(self, tally: Array, cases: int) -> None:
        """Refuse a tally that could not have come from that many cases."""
        if not tally[:, : len(tally) if self.task == "classification" else 2].any():
            raise PayloadError("its scores count no case")
        score = self.score(tally)
        counted = max(score.count, self._most_in_a_histogram(tally))
        if counted > cases or any((value or 0) > 1 for name, value in score.metrics.items() if name != "hd95"):
            raise PayloadError("its scores are impossible")

    def _most_in_a_histogram(self, tally: Array) -> int:
        if tally.shape != self.shape(final=True):
            return 0
        if self.task == "classification":
            most = (max(one.own.sum() + one.others.sum(), *one[2:]) for one in histograms_of(tally))
            return int(max(most))
        return max(int(histograms_in(row).sum(axis=1).max()) for row in tally)

    def score(self, tally: Array) -> Score:
        return score_classes(tally) if self.task == "classification" else score_regions(tally, self.outputs)

    def pool(self, tallies: Mapping[str, Array]) -> Score:
        first, *others = tallies.values()
        return self.score(sum(others, first))

    def main(self, score: Score) -> float | None:
        return score.metrics[MAIN_METRIC[self.task]]


def sparse(tally: Array) -> SparseTally:
    places = np.flatnonzero(tally)
    return SparseTally(shape=tally.shape, places=places.tolist(), counts=tally.ravel()[places].tolist())


def dense(stored: SparseTally) -> Array:
    tally = np.zeros(stored.shape, np.int64)
    tally.put(stored.places, stored.counts)
    return tally
