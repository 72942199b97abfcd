"""The asynchronous schedule: FedBuff (Nguyen et al., 2022), and FedAsync (Xie et al., 2019) with a buffer of one."""

import math
from collections import Counter, deque
from functools import partial

import numpy as np

from fedward.aggregation.agreement import agreements
from fedward.aggregation.staleness import buffered_weight, draw_staleness
from fedward.compression.downlink import Snapshot
from fedward.ledger import Trouble
from fedward.messages import Train
from fedward.server.coordinator import Coordinator
from fedward.server.received import Received
from fedward.update import Array, Vector

_STRIKES = 3
"""A site whose updates cannot be used this many times running is dropped."""


def train_with_buffer(coordinator: Coordinator) -> None:
    _Buffered(coordinator).run()


class _Buffered:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._session, self._study = coordinator, coordinator.session, coordinator.study
        self._progress = coordinator.progress
        self._per_round = self._progress.sites_at_start
        self._wanted = self._study.training.rounds * self._per_round
        self._buffer: list[tuple[Received, Snapshot | None]] = []
        self._last: dict[str, Received] = {}
        self._tallies: dict[str, Array] = {}
        self._strikes: Counter[str] = Counter()
        self._bases: dict[str, Snapshot] = {}
        """The model that each busy site started from."""
        simulated = self._study.simulation.staleness
        kept = 1 + min(self._study.strategy.max_staleness, math.ceil(4 * simulated))
        self._recent = deque([coordinator.downlink.latest], maxlen=kept)
        self._random = np.random.default_rng([self._study.seed, self._progress.round, 4])

    def run(self) -> None:
        dispatcher = self._session.dispatcher
        while self._taken < self._wanted:
            for site in self._to_ask():
                dispatcher.ask(site, self._task(site), self._round)
            answer = self._session.next_answer(self._task, self._round)
            base = self._bases.pop(answer.site)
            admitted = self._coordinator.admit(answer)
            if isinstance(admitted, Trouble):
                self._bear(admitted)
            elif self._coordinator.downlink.latest.version - base.version > self._study.strategy.max_staleness:
                cause = "its update is older than strategy.max_staleness"
                self._session.note(Trouble(round=self._round, site=answer.site, outcome="late", cause=cause))
            else:
                self._take(*admitted, base)
        for site in dispatcher.busy:
            dispatcher.withdraw(site)

    @property
    def _taken(self) -> int:
        return self._progress.reports.total()

    @property
    def _round(self) -> int:
        return min(self._taken // self._per_round + 1, self._study.training.rounds)

    def _to_ask(self) -> list[str]:
        idle = [site for site in self._session.sites if site not in self._session.dispatcher.busy]
        if not self._study.simulation.staleness:
            return idle
        # As in the OCT paper: each buffer is filled by different sites, drawn at random.
        fresh = [site for site in idle if all(update.site != site for update, _ in self._buffer)] or idle
        return [fresh[self._random.integers(len(fresh))]]

    def _task(self, site: str) -> Train:
        # A site never goes back behind a model that it has already seen.
        seen = max(self._session.dispatcher.held[site], default=0)
        oldest = min(len(self._recent) - 1, self._recent[-1].version - seen)
        self._bases[site] = self._recent[-1 - draw_staleness(self._study.simulation.staleness, oldest, self._random)]
        self._progress.tickets += 1
        return self._coordinator.train_task(site, self._progress.tickets, self._round, self._bases[site])

    def _bear(self, trouble: Trouble) -> None:
        self._strikes[trouble.site] += 1
        tolerant = self._study.strategy.quorum or trouble.outcome == "rejected"
        if tolerant and self._strikes[trouble.site] < _STRIKES:
            self._session.note(trouble)
            return
        self._session.sites.remove(trouble.site)
        self._session.tolerate(trouble, len(self._session.sites), self._per_round)

    def _take(self, update: Received, tally: Array | None, base: Snapshot) -> None:
        site, round_number = update.site, self._round
        self._coordinator.accept(update)
        self._strikes[site] = 0
        self._last[site] = update
        if tally is not None:
            self._tallies[site] = tally
        self._buffer.append((update, base if self._study.strategy.mixing else None))
        if len(self._buffer) == self._study.strategy.buffer_size or self._taken == self._wanted:
            self._step(round_number)
            while self._progress.round < self._taken // self._per_round:
                # Each site's latest score, so the curve pools slightly different versions and selects none.
                self._coordinator.validated(self._progress.round, self._tallies, None)
                self._coordinator.commit()

    def _step(self, round_number: int) -> None:
        coordinator, strategy, latest = self._coordinator, self._study.strategy, self._coordinator.downlink.latest
        updates = [update for update, _ in self._buffer]
        others = {site: update.delta for site, update in self._last.items()}
        scores = agreements({update.site: update.delta for update in updates}, others)
        shares = coordinator.shares(sorted({*self._session.sites, *scores}), self._last)
        weights = [
            buffered_weight(strategy, u.site, latest.version - u.version, shares, self._progress.reports)
            for u in updates
        ]
        deltas = [partial(_towards, update, base, latest) for update, base in self._buffer]
        coordinator.step(round_number, updates, weights, [scores[update.site] for update in updates], deltas)
        self._recent.append(coordinator.downlink.latest)
        self._buffer = []


def _towards(update: Received, base: Snapshot | None, latest: Snapshot) -> Vector:
    """The site's change or, given the model that it started from, the way from the latest model to its own."""
    if base is None:
        return update.delta()
    return base.weights.parameters + update.delta() - latest.weights.parameters
