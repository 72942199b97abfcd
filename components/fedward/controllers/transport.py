"""FLARE's task system as a transport of messages."""

import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode, ServerCommandKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import ReservedHeaderKey, Shareable, make_copy
from nvflare.apis.signal import Signal
from nvflare.apis.utils.fl_context_utils import gen_new_peer_ctx
from nvflare.fuel.utils import fobs

from fedward.controllers.presence import Presence
from fedward.messages import MESSAGE_KEY
from fedward.server.dispatcher import Delivery
from fedward.server.lifecycle import AbortedError

_ABORT_CHECK_SECONDS = 0.2


@dataclass
class _Errand:
    task: Task
    fetched: Shareable | None = None


class FlareTransport:
    def __init__(
        self,
        controller: Controller,
        fl_ctx: FLContext,
        abort: Signal,
        presence: Presence,
        before_send: Callable[[], None],
        after_send: Callable[[str], None],
    ) -> None:
        self._presence, self._before_send, self._after_send = presence, before_send, after_send
        self._controller, self._fl_ctx, self._abort = controller, fl_ctx, abort
        self._errands: dict[str, _Errand] = {}
        self._results: queue.SimpleQueue[tuple[str, Task, Shareable]] = queue.SimpleQueue()

    @property
    def sites(self) -> Sequence[str]:
        return [client.name for client in self._fl_ctx.get_engine().get_clients()]

    def send(self, site: str, task: str, message: bytes) -> None:
        self._before_send()
        errand = self._errands[site] = _Errand(
            Task(task, Shareable({MESSAGE_KEY: message}), result_received_cb=self._enqueue)
        )
        if not self._presence.is_lost(site):
            self._controller.send(errand.task, self._fl_ctx, targets=[site])
            self._after_send(site)

    def on_fetch(self, site: str, shareable: Shareable) -> None:
        """Keep what FLARE is about to send. It adds headers to it yet, so it is measured later."""
        if errand := self._errands.get(site):
            errand.fetched = shareable

    def receive(self, timeout: float) -> Delivery | None:
        due = time.monotonic() + timeout
        while not self._abort.triggered:
            if silent := next(filter(self._presence.is_lost, self._errands), None):
                return Delivery(silent, None, self.withdraw(silent), 0, lost=True)
            try:
                site, task, result = self._results.get(
                    timeout=min(_ABORT_CHECK_SECONDS, max(due - time.monotonic(), 0))
                )
            except queue.Empty:
                if time.monotonic() >= due:
                    return None
                continue
            if result.get_return_code() == ReturnCode.TASK_ABORTED:
                # FLARE stops a job at the sites first. That is no fault of theirs, and the server's turn is coming.
                continue
            if site in self._errands and self._errands[site].task is task:
                message = result.get(MESSAGE_KEY) if result.get_return_code() == ReturnCode.OK else None
                content = bytes(message) if isinstance(message, bytes | bytearray | memoryview) else None
                self._presence.note_reply(site, content or b"")
                return Delivery(site, content, _length(self._errands.pop(site).fetched), _length(result))
        raise AbortedError("The job was stopped.")

    def withdraw(self, site: str) -> int:
        errand = self._errands.pop(site)
        self._controller.cancel_task(errand.task)
        return _length(errand.fetched)

    def _enqueue(self, client_task: ClientTask, fl_ctx: FLContext) -> None:
        # FLARE holds its workflow lock here, so nothing is decoded yet.
        self._results.put((client_task.client.name, client_task.task, _as_sent(client_task.result, fl_ctx)))


def _as_sent(result: Shareable, fl_ctx: FLContext) -> Shareable:
    """Without the headers that the server's FLARE has added since it arrived, and with the one it took out."""
    sent = make_copy(result, exclude_headers=[ServerCommandKey.FL_CLIENT, ReservedHeaderKey.PEER_PROPS])
    # Its public part alone: the server has put the whole result into the private part.
    sent.set_peer_context(gen_new_peer_ctx(fl_ctx.get_peer_context()))
    return sent


def _length(shareable: Shareable | None) -> int:
    return 0 if shareable is None else len(fobs.dumps(shareable))
