"""What FLARE keeps of a message that it has received.

It remembers each one for five minutes, to acknowledge it again if the sender repeats it. Left alone, it starts a timer
thread for each, and holds the message's content all that time.
"""

import heapq
import itertools
import threading
import time

from nvflare.fuel.f3.streaming.byte_receiver import RxTask
from nvflare.fuel.f3.streaming.stream_types import StreamFuture


def remember_messages_cheaply() -> None:
    """For this whole process: no thread and no content for each message. A second call changes nothing."""
    if not hasattr(RxTask, "_expiry"):
        RxTask._expiry = _Expiry()
        RxTask._schedule_remove_task = lambda task, ttl=None: RxTask._expiry.add(task, ttl)


class _Expiry:
    """Each new message clears up after earlier ones, so this needs no thread at all."""

    def __init__(self) -> None:
        self._lock, self._order = threading.Lock(), itertools.count()
        self._by_time: list[tuple[float, int, RxTask]] = []
        self._with_content: list[RxTask] = []

    def add(self, task: RxTask, ttl: float | None) -> None:
        now, expired = time.monotonic(), []
        with self._lock:
            self._with_content = [one for one in self._with_content if not _drop_content(one, now)] + [task]
            while self._by_time and self._by_time[0][0] <= now:
                expired.append(heapq.heappop(self._by_time)[2])
            task.expires = now + (task.completed_task_ttl if ttl is None else ttl)
            heapq.heappush(self._by_time, (task.expires, next(self._order), task))
        for one in expired:
            one._remove_task()


def _drop_content(task: RxTask, now: float) -> bool:
    """False while its reader may still need it. A future with a result is in its reader's hands already."""
    future = task.stream_future
    if not task.failed and future and future.done():
        task.stream_future = empty = StreamFuture(task.sid, task.headers)
        empty.set_result(None)
        return True
    return task.failed or task.expires <= now
