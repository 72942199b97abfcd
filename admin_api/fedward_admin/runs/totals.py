"""The totals and curves of a run, added up from its ledger. They stay small however long the ledger is."""

import statistics
from collections import defaultdict
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from fedward import ledger
from fedward_admin.runs.tables import POOLED, RunSite
from fedward_admin.schemas import Bytes, Evenness, Figures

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


class Totals(Figures):
    round: int = 0
    planned_rounds: int | None = None
    """Where a recipe chose them."""
    committed: datetime | None = None
    pace: float | None = None
    """Seconds a round has lately taken."""
    subrun: str | None = None
    """The fold or baseline that is being trained."""
    extracted: float | None = None
    """The share of cases whose features a probe has computed."""
    cases: int | None = None
    weight: float = 0.0
    staleness: int = 0
    contribution: float | None = None
    contribution_error: float | None = None
    trouble: str | None = None
    fairness: Evenness | None = None
    protection: ledger.Protected | None = None


class History(BaseModel):
    """The totals so far and the curves that led to them, of one site or of all together."""

    totals: Totals = Field(default_factory=Totals)
    curves: dict[Measure, Curve] = Field(default_factory=dict)

    @classmethod
    def from_row(cls, row: RunSite) -> Self:
        return cls.model_validate({"totals": row.tally, "curves": row.curves})

    def as_columns(self) -> dict[str, Any]:
        document = self.model_dump(mode="json")
        return {"tally": document["totals"], "curves": document["curves"]}

    def plot(self, measure: Measure, number: int, value: float | None) -> None:
        if value is not None:
            if measure not in self.curves:
                self.curves[measure] = Curve()
            self.curves[measure].add(number, value, measure in _LATEST)


class RunTotals:
    """A history for each site, and one under `POOLED` for all sites together."""

    def __init__(self, metric: str, sites: dict[str, History]) -> None:
        self.metric, self.sites = metric, defaultdict(History, sites)
        self.pooled = self.sites[POOLED]

    def add(self, row: ledger.Row) -> None:
        match entry := row.entry:
            case ledger.Transfer():
                self._transfer(entry)
            case ledger.Contribution():
                self._contribution(entry)
            case ledger.Scored(model=0):
                self._scored(entry)
            case ledger.Committed():
                self._committed(entry, row.time)
            case ledger.Planned():
                self.pooled.totals.planned_rounds = entry.study["training"]["rounds"]
            case ledger.Pretrained():
                for site, size in entry.sent.items():
                    for history in (self.sites[site], self.pooled):
                        history.totals.pretrained_bytes += size
            case ledger.SubrunBegun() | ledger.SubrunScored():
                self.pooled.totals.subrun = entry.name if isinstance(entry, ledger.SubrunBegun) else None
            case ledger.Extracting():
                self.pooled.totals.extracted = entry.share
            case ledger.Probed():
                for site, error in (entry.shapley_errors or {}).items():
                    self.sites[site].totals.contribution_error = error
            case ledger.Joined():
                self.sites[entry.site].totals.cases = entry.cases
            case ledger.Protected():
                self.sites[entry.site].totals.protection = entry
            case ledger.Resumed():
                self.pooled.totals.committed = None
            case ledger.Spent():
                for history in (self.sites[entry.site], self.pooled):
                    history.totals.epsilon = max(history.totals.epsilon or 0.0, entry.epsilon)
                    history.plot("epsilon", entry.round, history.totals.epsilon)
            case ledger.Trouble():
                self.sites[entry.site].totals.trouble = f"{entry.outcome}: {entry.cause}"
                for history in (self.sites[entry.site], self.pooled):
                    history.totals.troubles += 1
            case ledger.Fairness():
                self.pooled.totals.fairness = Evenness.model_validate(entry)
                for site, contribution in entry.contributions.items():
                    self.sites[site].totals.contribution = contribution

    def _transfer(self, entry: ledger.Transfer) -> None:
        for history in (self.sites[entry.site], self.pooled):
            for name in Bytes.model_fields:
                setattr(history.totals.bytes, name, getattr(history.totals.bytes, name) + getattr(entry, name))
        # A late reply counts in the current round, so that a running total never falls.
        moved, number = self.pooled.totals.bytes, max(entry.round, self.pooled.totals.round)
        if number and moved.up_uncompressed:
            self.pooled.plot("moved", number, moved.up + moved.down)
            self.pooled.plot("full", number, moved.up_uncompressed + moved.down_uncompressed)

    def _contribution(self, entry: ledger.Contribution) -> None:
        own = self.sites[entry.site]
        own.totals.trouble = None
        own.plot("weight", entry.round, entry.weight)
        own.plot("agreement", entry.round, entry.agreement)
        for history in (own, self.pooled):
            history.totals.updates += 1
            history.totals.weight += entry.weight
            history.totals.staleness += entry.staleness
            history.plot("loss", entry.round, entry.loss)
            history.plot("staleness", entry.round, entry.staleness)

    def _scored(self, entry: ledger.Scored) -> None:
        for site, score in {POOLED: entry.pooled, **entry.sites}.items():
            history = self.sites[site]
            if entry.part == "test":
                history.totals.test = score.metrics
            elif entry.part == "validation":
                history.totals.validation = score.metrics.get(self.metric)
                history.plot("validation", entry.round, history.totals.validation)
        scores = [value for score in entry.sites.values() if (value := score.metrics.get(self.metric)) is not None]
        if entry.part == "validation" and len(scores) > 1:
            self.pooled.plot("spread", entry.round, statistics.stdev(scores))

    def _committed(self, entry: ledger.Committed, time: datetime) -> None:
        totals = self.pooled.totals
        if totals.committed:
            seconds = (time - totals.committed).total_seconds()
            totals.pace = seconds if totals.pace is None else 0.8 * totals.pace + 0.2 * seconds
        totals.round, totals.committed = entry.round, time
