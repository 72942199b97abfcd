"""Where a site's tasks arrive. Whatever goes wrong, only the kind of cause goes back."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import torch

from fedward.causes import Cause
from fedward.errors import InputError, PayloadError
from fedward.messages import WITHHELD, Failed, Reply, Task, decode_message, encode_message
from fedward.privacy.secure_sum.signing import ProtocolError
from fedward.site.database import open_database
from fedward.site.guard import Guard
from fedward.site.outbound import Outbound
from fedward.site.participant import Participant, UnknownDatasetError
from fedward.site.policy import RefusalError
from fedward.site.secure_aggregation import Kit
from fedward.site.sent import record_sent
from fedward.site.state import SITE_LOG
from fedward.study import Study
from fedward.training.plugins import NotInstalledError

# The first that fits.
_CAUSES: tuple[tuple[type[Exception], Cause], ...] = (
    (UnknownDatasetError, Cause.UNKNOWN_DATASET),
    (NotInstalledError, Cause.MISSING_PACKAGE),
    (InputError, Cause.BAD_DATA),
    (ProtocolError, Cause.SECURE_SUM),
    (PayloadError, Cause.OUT_OF_SYNC),
    (FloatingPointError, Cause.NOT_FINITE),
    (MemoryError, Cause.OUT_OF_MEMORY),
    (torch.OutOfMemoryError, Cause.OUT_OF_MEMORY),
    (OSError, Cause.DISK),
    (Exception, Cause.ERROR),
)


class TaskHandler:
    """The executor calls `answer`, and the filters the rest.

    An update never enters FLARE's chain of filters until its last stage. In its place travels a refusal,
    which is what the server gets from a job that leaves a stage out.
    """

    def __init__(
        self,
        site: str,
        study: Study,
        home: Path,
        checkpoint: Callable[[], None] = lambda: None,
        kit: Kit = None,
    ) -> None:
        self._home, self._study = home, study
        self._join = lambda guard: Participant(site, guard, checkpoint, kit)
        self._participant: Participant | None = None
        self._guard: Guard | None = None
        self._held: Outbound | None = None
        self._answer = WITHHELD

    def answer(self, message: bytes) -> bytes:
        self._held = self._guard = None
        return self._attempt(lambda: self._work(message))

    def screen(self, message: object) -> bytes:
        """The policy may have changed while the site trained, and something else may have made the message."""

        def check() -> bytes:
            if message != self._answer:
                raise RefusalError(Cause.UNPROTECTED, "The job changed a reply before the site's own filter.")
            if self._guard:
                self._guard.admit()
            return self._answer

        return self._attempt(check)

    def protect(self, message: object) -> bytes:
        def noise_and_pay() -> bytes:
            if self._held and message == WITHHELD:
                self._held.protect()
            return self._answer

        return self._attempt(noise_and_pay)

    def compress(self, message: object) -> bytes:
        held, self._held = self._held, None
        return self._attempt(lambda: self._send(held.release()) if held and message == WITHHELD else self._answer)

    def _work(self, message: bytes) -> bytes:
        if not isinstance(task := decode_message(message), Task):
            raise PayloadError("it is not a task")
        self._guard = Guard(self._home, self._study, task.run)
        policy = self._guard.admit()
        if self._participant is None or self._participant.run != task.run:
            self._participant = self._join(self._guard)
        if isinstance(reply := self._participant.answer(task, policy), Outbound):
            self._held = reply
            return WITHHELD
        return self._send(reply)

    def _send(self, reply: Reply) -> bytes:
        assert self._guard
        with open_database(self._home) as database:
            return record_sent(database, self._guard.run, reply)

    def _attempt(self, stage: Callable[[], bytes]) -> bytes:
        try:
            self._answer = stage()
        except Exception as error:
            failed = Failed(self._cause_of(error))
            with suppress(Exception):
                self._send(failed)
            self._held, self._guard, self._answer = None, None, encode_message(failed)
        return self._answer

    def _cause_of(self, error: Exception) -> Cause:
        told = f"Declined: {error}\n" if isinstance(error, RefusalError) else "".join(traceback.format_exception(error))
        # Not through `logging`: FLARE can stream a site's error log to the server, and an exception may name a patient.
        with suppress(OSError), (self._home / SITE_LOG).open("a", errors="backslashreplace") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {told}")
        if isinstance(error, RefusalError):
            return error.cause
        return next(cause for kind, cause in _CAUSES if isinstance(error, kind))
