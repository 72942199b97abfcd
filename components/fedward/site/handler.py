"""Where a site's tasks arrive. Whatever goes wrong, only the kind of cause goes back."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import torch

from fedward.causes import Cause
from fedward.errors import InputError, PayloadError
from fedward.messages import WITHHELD, Failed, InSubrun, Reply, Task, Trained, decode_message, encode_message
from fedward.privacy.secure_sum.signing import ProtocolError
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.gate.subruns import SubrunGate
from fedward.site.local_dataset import UnknownDatasetError
from fedward.site.participant import Participant
from fedward.site.policy import RefusalError
from fedward.site.secure_aggregation import Kit
from fedward.site.state import SITE_LOG, subrun_id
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
        self._home = home
        self._gate_for = lambda run: Gate(site, study, run, home)
        self._participant_for = lambda gate, parent=None: Participant(gate, checkpoint, kit, parent)
        self._run: tuple[Gate, Participant] | None = None
        self._subrun: tuple[Gate, Participant] | None = None
        self._task: Task | None = None
        self._held: drafts.LocalUpdate | None = None
        self._released: Reply | None = None
        self._answer = WITHHELD

    def answer(self, message: bytes) -> bytes:
        self._task = self._held = self._released = None
        return self._attempt(lambda: self._work(message))

    def screen(self, message: object) -> bytes:
        """The policy may have changed while the site trained, and something else may have made the message."""

        def check() -> bytes:
            if message != self._answer:
                raise RefusalError(Cause.UNPROTECTED, "The job changed a reply before the site's own filter.")
            if self._task:
                self._gate.admit(self._task)
            return self._answer

        return self._attempt(check)

    def protect(self, message: object) -> bytes:
        def noise_and_pay() -> bytes:
            if self._held and message == WITHHELD:
                self._released = self._released or self._gate.release(self._held)
            return self._answer

        return self._attempt(noise_and_pay)

    def compress(self, message: object) -> bytes:
        held, self._held = self._held, None

        def encode() -> bytes:
            if not (held and message == WITHHELD):
                return self._answer
            if self._gate.budget and not self._released:
                raise RefusalError(Cause.UNPROTECTED, "The job has no PrivacyFilter before its CompressionFilter.")
            released, self._released = self._released or self._gate.release(held), None
            assert isinstance(released, Trained)
            return self._gate.send(self._gate.compress(held, released))

        return self._attempt(encode)

    @property
    def _gate(self) -> Gate:
        current = self._subrun or self._run
        assert current
        return current[0]

    def _work(self, message: bytes) -> bytes:
        outer = decode_message(message)
        name, task = (outer.name, decode_message(outer.task)) if isinstance(outer, InSubrun) else (None, outer)
        if not isinstance(task, Task):
            raise PayloadError("it is not a task")
        if not (self._run and self._run[0].run == task.run):
            self._run = (gate := self._gate_for(task.run)), self._participant_for(gate)
        if self._subrun and self._subrun[0].run != subrun_id(task.run, name or ""):
            self._subrun = None
        self._task = task
        if name is not None and not self._subrun:
            self._run[0].admit(task)
            self._subrun = (gate := SubrunGate(self._run[0], name)), self._participant_for(gate, self._run[1])
        gate, participant = self._subrun or self._run
        gate.admit(task)
        if isinstance(draft := participant.answer(task), drafts.LocalUpdate):
            self._held = draft
            return WITHHELD
        return gate.send(gate.release(draft))

    def _attempt(self, stage: Callable[[], bytes]) -> bytes:
        try:
            self._answer = stage()
        except Exception as error:
            failed = Failed(self._cause_of(error))
            with suppress(Exception):
                if self._task:
                    self._gate.send(failed)
            self._task = self._held = self._released = None
            self._answer = encode_message(failed)
        return self._answer

    def _cause_of(self, error: Exception) -> Cause:
        told = f"Declined: {error}\n" if isinstance(error, RefusalError) else "".join(traceback.format_exception(error))
        # Not through `logging`: FLARE can stream a site's error log to the server, and an exception may name a patient.
        with suppress(OSError), (self._home / SITE_LOG).open("a", errors="backslashreplace") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {told}")
        if isinstance(error, RefusalError):
            return error.cause
        return next(cause for kind, cause in _CAUSES if isinstance(error, kind))
