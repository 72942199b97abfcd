"""Tasks out and replies in, each with a deadline, and with its bytes counted."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from fedward.compression.pacing import Traffic
from fedward.errors import PayloadError
from fedward.storage.ledger import Transfer, Trouble
from fedward.wire.causes import Cause, Fault
from fedward.wire.messages import (
    Evaluate,
    Failed,
    OfferWeights,
    Refine,
    Refined,
    Reply,
    Setup,
    Task,
    Train,
    Trained,
    decode_message,
    encode_message,
    reply_to,
    task_name,
)
from fedward.wire.update import Layout


@dataclass(frozen=True)
class Delivery:
    site: str
    message: bytes | None
    """None where the transport itself reports a failure."""
    down: int
    up: int
    lost: bool = False
    """The site no longer answers."""


class Transport(Protocol):
    """Carries one task at a time for each site."""

    @property
    def sites(self) -> Sequence[str]: ...

    def send(self, site: str, task: str, message: bytes) -> None:
        """Return at once."""

    def receive(self, timeout: float) -> Delivery | None:
        """The next reply, or None after the time-out."""

    def withdraw(self, site: str) -> int:
        """Give up on the site's task, and return the bytes that it had fetched."""


@dataclass(frozen=True)
class Answer:
    site: str
    task: Task
    outcome: Reply | Trouble


@dataclass(frozen=True)
class _Pending:
    task: Task
    round: int
    due: float


class Dispatcher:
    def __init__(self, transport: Transport, deadline: float) -> None:
        self._transport, self._deadline = transport, deadline
        self._pending: dict[str, _Pending] = {}
        self._early: Delivery | None = None
        self.layout = Layout(())
        self.transfers: list[Transfer] = []
        """Those not yet in the ledger."""
        self.totals = (Traffic(), Traffic())
        """Up, and down."""
        self.held: defaultdict[str, set[int]] = defaultdict(set)
        """The model versions that each site is known to hold."""

    @property
    def busy(self) -> list[str]:
        return sorted(self._pending)

    def ask(self, site: str, task: Task, round_number: int) -> None:
        self._pending[site] = _Pending(task, round_number, time.monotonic() + self._deadline)
        self._transport.send(site, task_name(type(task)), encode_message(task))

    def has_answer(self, within: float) -> bool:
        """Wait a little, and say whether `next_answer` would return at once. If so, call that next."""
        self._early = self._early or self._transport.receive(within)
        return bool(self._early) or any(pending.due <= time.monotonic() for pending in self._pending.values())

    def next_answer(self) -> Answer:
        site, first = min(self._pending.items(), key=lambda item: item[1].due)
        delivery, self._early = self._early or self._transport.receive(max(first.due - time.monotonic(), 0)), None
        if delivery is None:
            self.withdraw(site)
            cause = f"it did not answer within strategy.deadline ({self._deadline:g} s)"
            return Answer(site, first.task, Trouble.of(site, first.round, Fault.LATE, cause))
        pending = self._pending.pop(delivery.site)
        outcome = self._read(delivery, pending)
        if delivery.down or not delivery.lost:
            self._count(delivery, pending, outcome)
        return Answer(delivery.site, pending.task, outcome)

    def withdraw(self, site: str) -> None:
        if fetched := self._transport.withdraw(site):
            self._count(Delivery(site, None, fetched, 0), self._pending[site], None)
        del self._pending[site]

    def _read(self, delivery: Delivery, pending: _Pending) -> Reply | Trouble:
        site, task = delivery.site, pending.task
        trouble = partial(Trouble.of, site, pending.round)
        if delivery.lost:
            return trouble(Fault.SILENT)
        if delivery.message is None:
            return trouble(Fault.TRANSPORT)
        try:
            reply = decode_message(delivery.message)
        except PayloadError as error:
            return trouble(Fault.BAD_REPLY, error)
        if isinstance(reply, Failed):
            if reply.cause == Cause.OUT_OF_SYNC:
                self.held[site].clear()
            return trouble(reply.cause)
        if not isinstance(reply, Reply) or not isinstance(reply, reply_to(task)):
            return trouble(Fault.BAD_REPLY, "it answers another task")
        if isinstance(task, Train | Evaluate):
            self.held[site] = {task.model.version} | (self.held[site] & {task.keep})
        return reply

    def _count(self, delivery: Delivery, pending: _Pending, outcome: Reply | Trouble | None) -> None:
        task, trained = pending.task, isinstance(outcome, Trained)
        payloads = task.model.payloads if isinstance(task, Train | Evaluate) else ()
        first_model = len(task.first_model) if isinstance(task, Setup) else 0
        # They have a ledger row of their own.
        pretrained = sum(map(len, task.files)) if isinstance(task, OfferWeights) else 0
        transfer = Transfer(
            round=pending.round,
            site=delivery.site,
            task=task_name(type(task)),
            down=max(delivery.down - pretrained, 0),
            up=delivery.up,
            down_uncompressed=self.layout.nbytes if payloads else first_model,
            up_uncompressed=self.layout.nbytes if trained else 0,
            down_payload=sum(map(len, payloads)) + first_model,
            up_payload=len(outcome.payload) if isinstance(outcome, Trained | Refined) else 0,
        )
        self.transfers.append(transfer)
        # The other tasks do not shrink with the model, and differ between a simulation, real sites and a stated plan.
        up, down = self.totals
        if isinstance(task, Setup | Train | Evaluate):
            up.add(transfer.up, transfer.up_payload, isinstance(task, Train))
            down.add(transfer.down, transfer.down_payload, isinstance(task, Train))
        elif isinstance(task, Refine):
            up.extend(transfer.up, transfer.up_payload)
            down.extend(transfer.down, 0)
