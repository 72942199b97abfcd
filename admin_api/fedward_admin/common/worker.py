"""A background thread that repeats one step."""

import logging
import threading
from abc import ABC, abstractmethod

from fedward_admin.common.shortages import shortage_in

_STOP_SECONDS = 2
_RETRY_SECONDS = 5
logger = logging.getLogger(__name__)


class Worker(ABC):
    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._work, name=type(self).__name__, daemon=True)
        self._woken, self._stopping = threading.Event(), False
        self.shortage: str | None = None
        """What this machine lacked in the last step."""

    @abstractmethod
    def step(self) -> float:
        """Returns the seconds to wait before the next step."""

    def close(self) -> None:  # noqa: B027
        """Called in the thread, after its last step."""

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """A step is safe to interrupt, so this does not wait for one that FLARE is blocking."""
        self._stopping = True
        self.wake()
        if self.alive:
            self._thread.join(_STOP_SECONDS)

    def note_shortage(self, shortage: str | None, path: object = None) -> None:
        """Logs when one begins and ends, and not at every try."""
        if shortage and shortage != self.shortage:
            logger.error("%s is held up%s. %s.", self._thread.name, f" at {path}" if path else "", shortage)
        elif self.shortage and not shortage:
            logger.warning("%s goes on. Until now: %s.", self._thread.name, self.shortage)
        self.shortage = shortage

    def _work(self) -> None:
        while not self._stopping:
            try:
                pause = self.step()
                self.note_shortage(None)
            except Exception as error:
                pause = _RETRY_SECONDS
                if shortage := shortage_in(error):
                    self.note_shortage(shortage, getattr(error, "filename", None))
                else:
                    logger.exception("%s failed, and will try again.", self._thread.name)
            if self._woken.wait(pause):
                self._woken.clear()
        self.close()
