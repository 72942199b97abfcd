"""Where a site's tasks arrive. Whatever goes wrong, only the kind of cause goes back."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import torch

from fedward.errors import InputError, PayloadError
from fedward.messages import Cause, Failed, Task, Train, Trained, decode_message, encode_message
from fedward.site.participant import Participant, UnknownDatasetError
from fedward.site.state import SITE_LOG
from fedward.site.uplink import Uplink
from fedward.study import Study
from fedward.training.plugins import NotInstalledError
from fedward.training.workload import Workload

# The first that fits.
_CAUSES: tuple[tuple[type[Exception], Cause], ...] = (
    (UnknownDatasetError, Cause.UNKNOWN_DATASET),
    (NotInstalledError, Cause.MISSING_PACKAGE),
    (InputError, Cause.BAD_DATA),
    (PayloadError, Cause.OUT_OF_SYNC),
    (FloatingPointError, Cause.NOT_FINITE),
    (MemoryError, Cause.OUT_OF_MEMORY),
    (torch.OutOfMemoryError, Cause.OUT_OF_MEMORY),
    (OSError, Cause.DISK),
    (Exception, Cause.ERROR),
)


class Desk:
    def __init__(
        self,
        site: str,
        study: Study,
        home: Path,
        workload: type[Workload],
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self._home = home
        self._join = lambda run: Participant(site, study, home, run, workload, checkpoint)
        self._participant: Participant | None = None
        self._uplink: Uplink | None = None

    def answer(self, message: bytes) -> bytes:
        """The reply to a task, with any update at full precision."""
        self._uplink = None
        try:
            task = decode_message(message)
            if not isinstance(task, Task):
                raise PayloadError("it is not a task")
            if self._participant is None or self._participant.run != task.run:
                self._participant = self._join(task.run)
            reply = self._participant.answer(task)
            if isinstance(task, Train):
                self._uplink = self._participant.uplink(task)
            return encode_message(reply)
        except Exception as error:
            return self._failure(error)

    def compress(self, message: bytes) -> bytes:
        """The last answer as it should leave the site."""
        if self._uplink is None:
            return message
        try:
            reply = decode_message(message)
            return encode_message(self._uplink.compress(reply)) if isinstance(reply, Trained) else message
        except Exception as error:
            return self._failure(error)

    def _failure(self, error: Exception) -> bytes:
        # Not through `logging`: FLARE can stream a site's error log to the server, and an exception may name a patient.
        with suppress(OSError), (self._home / SITE_LOG).open("a", errors="backslashreplace") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {''.join(traceback.format_exception(error))}")
        return encode_message(Failed(next(cause for kind, cause in _CAUSES if isinstance(error, kind))))
