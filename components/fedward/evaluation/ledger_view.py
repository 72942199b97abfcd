"""Queries on a run's ledger."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from fedward.errors import InputError
from fedward.evaluation.scoring import site_mean
from fedward.ledger import (
    LEDGER_FILE,
    Committed,
    Contribution,
    Ended,
    Entered,
    Ledger,
    Planned,
    Protected,
    Resumed,
    Row,
    Scored,
    Spent,
    Started,
    Transfer,
)
from fedward.study import Study
from fedward.study.written import with_stated

BYTE_COUNTS = ("up", "down", "up_uncompressed", "down_uncompressed")
E = TypeVar("E")


def metrics_of(scored: Scored, within_sites: bool) -> dict[str, float | None]:
    return site_mean(scored.sites) if within_sites else scored.pooled.metrics


class LedgerView:
    """It can follow a ledger that is still being written."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder / LEDGER_FILE)
        self.rows: list[Row] = []
        self._planned: Study | None = None
        self.refresh()

    def refresh(self) -> None:
        self.rows += self.ledger.read_new()

    def entries(self, kind: type[E]) -> list[E]:
        return [row.entry for row in self.rows if isinstance(row.entry, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((row.entry for row in reversed(self.rows) if isinstance(row.entry, kind)), None)

    @property
    def started(self) -> Started:
        if not (self.rows and isinstance(started := self.rows[0].entry, Started)):
            raise InputError(f"{self.ledger.path.parent} is not the folder of a run: it has no {LEDGER_FILE}.")
        return started

    @property
    def run(self) -> str:
        return self.started.run

    @cached_property
    def submitted(self) -> Study:
        return with_stated(Study.model_validate(self.started.study), self.started.stated)

    @property
    def study(self) -> Study:
        """As it ran: the plan, once a recipe has made one."""
        if not self._planned and self.submitted.open_keys and (planned := self.last(Planned)):
            self._planned = Study.model_validate(planned.study)
        return self._planned or self.submitted

    @property
    def ending(self) -> Ended | None:
        """None while the run goes on."""
        marks = (row.entry for row in reversed(self.rows) if isinstance(row.entry, Ended | Resumed))
        return mark if isinstance(mark := next(marks, None), Ended) else None

    @property
    def finished(self) -> bool:
        return bool(self.ending and self.ending.status == "finished")

    def first_difference(self, study: Study) -> str | None:
        """The first key in which another study differs."""
        own, other = self.submitted.model_dump(), study.model_dump()
        return next((key for key in Study.model_fields if own.get(key) != other.get(key)), None)

    @property
    def metric(self) -> str:
        return self.study.target.main_metric

    @property
    def rounds(self) -> int:
        return committed.round if (committed := self.last(Committed)) else 0

    @property
    def seconds(self) -> float:
        """Without the time for which an interrupted run stood still."""
        steps = (
            after.time - before.time for before, after in pairwise(self.rows) if not isinstance(after.entry, Resumed)
        )
        return sum(step.total_seconds() for step in steps)

    def scored(self, part: str, model: int = 0) -> list[Scored]:
        return [entry for entry in self.entries(Scored) if (entry.part, entry.model) == (part, model)]

    def test(self, part: str = "test", model: int = 0) -> Scored | None:
        return next(reversed(self.scored(part, model)), None)

    def learning_curve(self, within_sites: bool = False) -> dict[int, float]:
        """The validation score after each round: pooled, or the mean of the sites' own."""
        metric = self.metric
        scores = {entry.round: metrics_of(entry, within_sites).get(metric) for entry in self.scored("validation")}
        return {number: score for number, score in scores.items() if score is not None}

    def bytes_so_far(self) -> dict[int, dict[str, int]]:
        """After each round, the set-up included."""
        totals, moved = Counter[str](), {}
        for transfer in sorted(self.entries(Transfer), key=lambda transfer: transfer.round):
            totals.update({name: getattr(transfer, name) for name in BYTE_COUNTS})
            moved[transfer.round] = dict(totals)
        return moved

    def bytes_moved(self, transfers: Iterable[Transfer] | None = None) -> dict[str, int]:
        counted = self.entries(Transfer) if transfers is None else list(transfers)
        return {name: sum(getattr(transfer, name) for transfer in counted) for name in BYTE_COUNTS}

    def weights(self) -> dict[str, float]:
        """Each site's share of all the weight that was given out."""
        totals: Counter[str] = Counter()
        for contribution in self.entries(Contribution):
            totals[contribution.site] += contribution.weight  # type: ignore[assignment]
        return {site: total / (totals.total() or 1) for site, total in totals.items()}

    def personalised(self, model: int = 0) -> bool:
        """Whether the sites' test scores are of models of their own."""
        if entered := self.entries(Entered):
            return entered[model].personalised
        study = self.study
        # Under differential privacy, fine-tuned models' scores stay at the sites.
        return study.strategy.keep_local != "none" if study.privacy.differential else study.strategy.personalised

    @property
    def pools_different_models(self) -> bool:
        """Such a pooled score rewards each model for knowing its own site's mix of labels. A mean over cases cannot."""
        return self.personalised() and not self.study.target.dense

    def protection(self) -> dict[str, Protected]:
        """Each site's last word on it."""
        return {row.site: row for row in self.entries(Protected)}

    def privacy_units(self) -> dict[str, str]:
        """What differential privacy really covers, at each site that applies it."""
        stated = {site: row.unit for site, row in self.protection().items() if row.unit}
        return stated | {row.site: row.unit for row in self.entries(Spent)}

    def spent(self) -> dict[str, Spent]:
        """Each site's greatest: a resumed run refunds nothing."""
        return {row.site: row for row in sorted(self.entries(Spent), key=lambda row: row.epsilon)}
