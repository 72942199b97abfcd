"""Long polling: the server delays its answer to an idle site's request for a task until it has one.

A task then starts at once, and a waiting site sends fewer requests than one that keeps asking.
"""

import threading
from collections.abc import Sequence
from typing import Any

from nvflare.apis.client import Client
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

MAX_HELD_SITES = 32
"""Each held request takes one of FLARE's 64 threads for callbacks, which results need too."""
_HOLD_SECONDS = 2.0
"""Well within the 5 s that a site waits for an answer."""
_PAUSE_SECONDS = 0.01


class LongPolling:
    def __init__(self, sites: Sequence[str], fl_ctx: FLContext) -> None:
        """With more than `MAX_HELD_SITES` sites it does nothing, and they poll at the job's own interval."""
        self._work = {site: threading.Event() for site in sites} if len(sites) <= MAX_HELD_SITES else {}
        if self._work:
            runner = fl_ctx.get_prop(FLContextKey.RUNNER)
            self._get_task, runner._try_to_get_task = runner._try_to_get_task, self._wait_for_task
            runner.config.task_request_interval = _PAUSE_SECONDS

    def wake(self, site: str) -> None:
        """Call it once FLARE has the site's task."""
        if work := self._work.get(site):
            work.set()

    def release(self) -> None:
        """Answer every waiting request, so that the sites learn at once that the job is over."""
        held, self._work = self._work, {}
        for work in held.values():
            work.set()

    def _wait_for_task(self, client: Client, fl_ctx: FLContext) -> tuple[str, str, Any]:
        if not (work := self._work.get(client.name)):
            return self._get_task(client, fl_ctx)
        # Clear first, so that a task that arrives just after the check still ends the wait.
        work.clear()
        found = self._get_task(client, fl_ctx)
        if not found[0] and work.wait(_HOLD_SECONDS):
            return self._get_task(client, fl_ctx)
        return found
