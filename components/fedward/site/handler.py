"""Where a site's tasks arrive. Whatever goes wrong, only the kind of cause goes back."""

import logging
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import torch

from fedward.errors import InputError, PayloadError
from fedward.machine.logs import in_run, log_at_site_only
from fedward.machine.resources import is_out_of_memory, memory_capped
from fedward.privacy.secure_sum.signing import ProtocolError
from fedward.site.asking import note_job
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.gate.subruns import SubrunGate
from fedward.site.jobs import RunLock, require_hours, require_room
from fedward.site.local_dataset import UnknownDatasetError
from fedward.site.participant import Participant
from fedward.site.policy import RefusalError
from fedward.site.resources import Resources
from fedward.site.scope import Scope
from fedward.site.secure_aggregation import Kit
from fedward.site.state import subrun_id
from fedward.storage.disk import is_full
from fedward.study import Study
from fedward.training.plugins import NotInstalledError
from fedward.wire.causes import Cause
from fedward.wire.messages import (
    WITHHELD,
    Failed,
    InSubrun,
    Reply,
    SecureSumTask,
    Task,
    Train,
    Trained,
    decode_message,
    encode_message,
    task_name,
)

# The first that fits.
_CAUSES: tuple[tuple[type[Exception], Cause], ...] = (
    (UnknownDatasetError, Cause.UNKNOWN_DATASET),
    (NotInstalledError, Cause.MISSING_PACKAGE),
    (InputError, Cause.BAD_DATA),
    (ProtocolError, Cause.SECURE_SUM),
    (PayloadError, Cause.OUT_OF_SYNC),
    (FloatingPointError, Cause.NOT_FINITE),
    (OSError, Cause.DISK),
    (Exception, Cause.ERROR),
)
_RESERVED_BY_A_THREAD = 48 << 20
"""Its stack and its BLAS buffer, which count against the cap although they are hardly used."""

_OUT_OF_ROOM = (Cause.DISK_FULL, Cause.QUOTA_FULL, Cause.CASES_TOO_LARGE, Cause.OUT_OF_MEMORY)
logger = logging.getLogger(__name__)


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
        own_process: bool = False,
        request: bytes | None = None,
    ) -> None:
        """With `own_process`, it holds the whole process to the site's memory while it works on a task.

        `request` is the lead's signed name, if the job has one.
        """
        startup = kit if isinstance(kit, Path) else None
        self._note_job = lambda run: note_job(home, site, study, run, request, startup)
        self._home, self._own_process = home, own_process
        self._lock: RunLock | None = None
        self._scope_for = lambda run: Scope(Gate(site, study, run, home, checkpoint), kit)
        self._participant: Participant | None = None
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
            return self._gate.send(held.uplink.task, self._gate.compress(held, released))

        return self._attempt(encode)

    @property
    def _gate(self) -> Gate:
        assert self._participant
        return self._participant.gate

    def _work(self, message: bytes) -> bytes:
        outer = decode_message(message)
        name, task = (outer.name, decode_message(outer.task)) if isinstance(outer, InSubrun) else (None, outer)
        if not isinstance(task, Task):
            raise PayloadError("it is not a task")
        if not (self._participant and self._participant.scope.gate.run == task.run):
            scope, self._lock = self._scope_for(task.run), None
            self._participant = Participant(scope.gate, scope)
        self._task, scope = task, self._participant.scope
        require_room(self._home)
        if not self._lock:
            self._note_job(task.run)
        if self._gate.run != (task.run if name is None else subrun_id(task.run, name)):
            self._participant = Participant(scope.gate, scope)
            if name is not None:
                scope.gate.admit(task)
                self._participant = Participant(SubrunGate(scope.gate, name), scope)
        participant, gate = self._participant, self._gate
        gate.admit(task)
        self._lock = self._lock or RunLock(self._home, task.run, gate.terms.policy)
        # A round that has begun may end, and its secure sum with it.
        if not isinstance(task, SecureSumTask):
            require_hours(gate.terms.policy)
        started = time.monotonic()
        with self._in_run():
            with self._capped(gate):
                draft = participant.answer(task)
            level = logging.DEBUG if isinstance(task, SecureSumTask) else logging.INFO
            logger.log(level, "Did the task %s in %.1f s.", task_name(type(task)), time.monotonic() - started)
        if isinstance(draft, drafts.LocalUpdate):
            self._held = draft
            return WITHHELD
        return gate.send(task, gate.release(draft))

    def _attempt(self, stage: Callable[[], bytes]) -> bytes:
        try:
            self._answer = stage()
        except Exception as error:
            failed = Failed(_cause_of(error))
            if self._participant and failed.cause in _OUT_OF_ROOM:
                self._participant.scope.drop_cases()
            self._log(error, failed.cause)
            with suppress(Exception):
                if self._task:
                    self._gate.send(self._task, failed)
            self._task = self._held = self._released = None
            self._answer = encode_message(failed)
        return self._answer

    def _capped(self, gate: Gate) -> AbstractContextManager[None]:
        """For what no estimate foresees, such as one huge scan. CUDA maps more memory than it ever uses."""
        if not self._own_process or torch.cuda.is_available():
            return nullcontext()
        untouched = _RESERVED_BY_A_THREAD * (2 + torch.get_num_threads())
        return memory_capped(Resources(self._home, gate.terms.policy).spare_memory() + untouched)

    def _in_run(self) -> AbstractContextManager[None]:
        return in_run(
            self._gate.run if self._task else None, self._task.round if isinstance(self._task, Train) else None
        )

    def _log(self, error: Exception, cause: Cause) -> None:
        """An exception's text may name a patient, so the other logs get only its cause."""
        told = f"Declined: {error}" if isinstance(error, RefusalError) else "".join(traceback.format_exception(error))
        with self._in_run():
            level = logging.WARNING if cause.is_refusal or cause.is_temporary else logging.ERROR
            logger.log(level, "The site did not do a task: %s. See errors.log.", cause)
            log_at_site_only(self._home, told)


def _cause_of(error: Exception) -> Cause:
    """A lack of disk or memory comes first, since it can break anything."""
    if is_full(error):
        return Cause.DISK_FULL
    if is_out_of_memory(error):
        return Cause.OUT_OF_MEMORY
    if isinstance(error, RefusalError):
        return error.cause
    return next(cause for kind, cause in _CAUSES if isinstance(error, kind))
