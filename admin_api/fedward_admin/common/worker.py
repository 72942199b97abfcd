"""A background thread that repeats one step."""

import logging
import threading
from abc import ABC, abstractmethod

_STOP_SECONDS = 2


class Worker(ABC):
    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._work, name=type(self).__name__, daemon=True)
        self._woken, self._stopping = threading.Event(), False

    @abstractmethod
    def step(self) -> float:
        """Returns the seconds to wait before the next step."""

    @abstractmethod
    def close(self) -> None: ...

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

    def _work(self) -> None:
        while not self._stopping:
            try:
                pause = self.step()
            except Exception:
                logging.getLogger(__name__).exception("%s failed, and will try again.", self._thread.name)
                pause = 5
            if self._woken.wait(pause):
                self._woken.clear()
        self.close()
