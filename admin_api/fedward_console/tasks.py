"""Work that outlasts a request, such as reading a dataset. What it finds names patients, so it stays in memory."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from threading import Lock, Thread
from typing import Any

from fedward.data.catalogue.store import ON_HEADER
from fedward.errors import InputError
from fedward_admin.common.tables import now

_MOST_KEPT = 30
_QUICK_SECONDS = 1.0
logger = logging.getLogger(__name__)


@dataclass
class Task:
    stage: str
    done: int = 0
    total: int = 0
    """Zero while it is unknown."""
    result: Any = None
    error: str = ""
    ended: datetime | None = None

    def advance(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.stage, self.done, self.total = stage, done, total


class Tasks:
    def __init__(self) -> None:
        self._tasks, self._lock = dict[Hashable, Task](), Lock()

    def find(self, key: Hashable) -> Task | None:
        return self._tasks.get(key)

    def start(self, key: Hashable, stage: str, work: Callable[[Task], Any]) -> Task:
        """Unless the same is running. It waits a moment, so that quick work needs no progress bar."""
        with self._lock:
            if (earlier := self._tasks.get(key)) and not earlier.ended:
                return earlier
            self._tasks.pop(key, None)
            for old in [other for other, task in self._tasks.items() if task.ended][:-_MOST_KEPT]:
                del self._tasks[old]
            self._tasks[key] = task = Task(stage)
        (thread := Thread(target=_run, args=(task, work), daemon=True)).start()
        thread.join(_QUICK_SECONDS)
        return task


def _run(task: Task, work: Callable[[Task], Any]) -> None:
    ON_HEADER.set(lambda: task.advance("Reading the files' headers", task.done + 1))
    try:
        task.result = work(task)
    except InputError as error:
        task.error = str(error)
    except Exception:
        logger.exception("%s failed.", task.stage)
        task.error = "That failed unexpectedly. Ask your IT staff to look at console/fedward.log in the site's home."
    task.ended = now()
