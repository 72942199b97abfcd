"""Tallies and scores for either task."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedward.errors import PayloadError
from fedward.evaluation.classification import BINS, score_classes
from fedward.evaluation.segmentation import columns, score_regions
from fedward.ledger import Score
from fedward.study.model import TaskName
from fedward.update import Array

MAIN_METRIC: dict[TaskName, str] = {"classification": "balanced_accuracy", "segmentation": "dice"}


@dataclass(frozen=True)
class Scoring:
    task: TaskName
    outputs: tuple[str, ...]

    def shape(self, final: bool) -> tuple[int, int]:
        rows = len(self.outputs)
        return rows, (rows + 2 * BINS * final if self.task == "classification" else columns(final))

    def validate(self, tally: Array, cases: int) -> None:
        """Refuse a tally that could not have come from that many cases."""
        if not tally[:, : len(tally) if self.task == "classification" else 2].any():
            raise PayloadError("its scores count no case")
        score = self.score(tally)
        if score.count > cases or any((value or 0) > 1 for name, value in score.metrics.items() if name != "hd95"):
            raise PayloadError("its scores are impossible")

    def score(self, tally: Array) -> Score:
        return score_classes(tally) if self.task == "classification" else score_regions(tally, self.outputs)

    def pool(self, tallies: Mapping[str, Array]) -> Score:
        first, *others = tallies.values()
        return self.score(sum(others, first))

    def main(self, score: Score) -> float | None:
        return score.metrics[MAIN_METRIC[self.task]]
