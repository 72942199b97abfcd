"""What a run's rows add up to, kept small however many there are."""

import statistics
from collections import defaultdict
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from fedward import ledger
from fedward_admin.schemas import Bytes, Evenness, Figures
from fedward_admin.tables import POOLED

MOST_POINTS = 120
Measure = Literal["validation", "spread", "loss", "weight", "agreement", "staleness", "epsilon", "moved", "full"]
_LATEST: tuple[Measure, ...] = ("epsilon", "moved", "full")
"""These are running totals. The others are averaged."""


class Curve(BaseModel):
    width: int = 1
    """Rounds in a bucket. It doubles as the run grows."""
    buckets: dict[int, tuple[int, float, int]] = Field(default_factory=dict)
    """The last round, the sum and the count."""

    def add(self, number: int, value: float, latest: bool) -> None:
        while number > self.width * MOST_POINTS:
            self.width, narrow, self.buckets = self.width * 2, self.buckets, {}
            for bucket in narrow.values():
                self._merge(*bucket, latest)
        self._merge(number, value, 1, latest)

    def _merge(self, number: int, total: float, count: int, latest: bool) -> None:
        key = -(-number // self.width)
        if held := self.buckets.get(key):
            number = max(number, held[0])
            total, count = (max(total, held[1]), 1) if latest else (total + held[1], count + held[2])
        self.buckets[key] = (number, total, count)

    @property
    def points(self) -> list[tuple[int, float]]:
        return [(number, total / count) for number, total, count in sorted(self.buckets.values())]


class Tally(Figures):
    round: int = 0
    committed: datetime | None = None
    pace: float | None = None
    """Seconds a round has lately taken."""
    cases: int | None = None
    weight: float = 0.0
    staleness: int = 0
    contribution: float | None = None
    trouble: str | None = None
    fairness: Evenness | None = None


class Book(BaseModel):
    tally: Tally = Field(default_factory=Tally)
    curves: dict[Measure, Curve] = Field(default_factory=dict)

    def plot(self, measure: Measure, number: int, value: float | None) -> None:
        if value is not None:
            if measure not in self.curves:
                self.curves[measure] = Curve()
            self.curves[measure].add(number, value, measure in _LATEST)


class Reckoning:
    """One book for each site, and one for all together."""

    def __init__(self, metric: str, books: dict[str, Book]) -> None:
        self.metric, self.books = metric, defaultdict(Book, books)
        self.pooled = self.books[POOLED]

    def add(self, row: ledger.Row) -> None:
        match entry := row.entry:
            case ledger.Transfer():
                self._transfer(entry)
            case ledger.Contribution():
                self._contribution(entry)
            case ledger.Scored():
                self._scored(entry)
            case ledger.Committed():
                self._committed(entry, row.time)
            case ledger.Joined():
                self.books[entry.site].tally.cases = entry.cases
            case ledger.Resumed():
                self.pooled.tally.committed = None
            case ledger.Spent():
                for book in (self.books[entry.site], self.pooled):
                    book.tally.epsilon = max(book.tally.epsilon or 0.0, entry.epsilon)
                    book.plot("epsilon", entry.round, book.tally.epsilon)
            case ledger.Trouble():
                self.books[entry.site].tally.trouble = f"{entry.outcome}: {entry.cause}"
                for book in (self.books[entry.site], self.pooled):
                    book.tally.troubles += 1
            case ledger.Fairness():
                self.pooled.tally.fairness = Evenness.model_validate(entry)
                for site, contribution in entry.contributions.items():
                    self.books[site].tally.contribution = contribution

    def _transfer(self, entry: ledger.Transfer) -> None:
        for book in (self.books[entry.site], self.pooled):
            for name in Bytes.model_fields:
                setattr(book.tally.bytes, name, getattr(book.tally.bytes, name) + getattr(entry, name))
        # By the rounds committed: an old task's reply may come late, and a running total must not go back.
        moved, number = self.pooled.tally.bytes, max(entry.round, self.pooled.tally.round)
        if number and moved.up_uncompressed:
            self.pooled.plot("moved", number, moved.up + moved.down)
            self.pooled.plot("full", number, moved.up_uncompressed + moved.down_uncompressed)

    def _contribution(self, entry: ledger.Contribution) -> None:
        own = self.books[entry.site]
        own.tally.trouble = None
        own.plot("weight", entry.round, entry.weight)
        own.plot("agreement", entry.round, entry.agreement)
        for book in (own, self.pooled):
            book.tally.updates += 1
            book.tally.weight += entry.weight
            book.tally.staleness += entry.staleness
            book.plot("loss", entry.round, entry.loss)
            book.plot("staleness", entry.round, entry.staleness)

    def _scored(self, entry: ledger.Scored) -> None:
        for site, score in {POOLED: entry.pooled, **entry.sites}.items():
            book = self.books[site]
            if entry.part == "test":
                book.tally.test = score.metrics
            elif entry.part == "validation":
                book.tally.validation = score.metrics.get(self.metric)
                book.plot("validation", entry.round, book.tally.validation)
        scores = [value for score in entry.sites.values() if (value := score.metrics.get(self.metric)) is not None]
        if entry.part == "validation" and len(scores) > 1:
            self.pooled.plot("spread", entry.round, statistics.stdev(scores))

    def _committed(self, entry: ledger.Committed, time: datetime) -> None:
        tally = self.pooled.tally
        if tally.committed:
            seconds = (time - tally.committed).total_seconds()
            tally.pace = seconds if tally.pace is None else 0.8 * tally.pace + 0.2 * seconds
        tally.round, tally.committed = entry.round, time
