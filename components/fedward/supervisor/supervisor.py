"""Keeps a run going: whenever its FLARE job is lost, a new job resumes from the server's last checkpoint."""

import logging
import math
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from nvflare.apis.job_def import RunStatus

from fedward.errors import InputError, trying_to
from fedward.evaluation.record import RunRecord
from fedward.job import export_job, require_empty, sites_needed
from fedward.machine.logs import in_run
from fedward.machine.processes import account_name
from fedward.site.signed_request import LONGEST_NAME, one_line
from fedward.storage.files import locked
from fedward.storage.ledger import Committed, Ended, SubrunScored, Trouble
from fedward.study import Study
from fedward.supervisor import approvals
from fedward.supervisor.mirror import DivergedError, Mirror
from fedward.supervisor.session import AdminSession, Job, UnreachableError
from fedward.supervisor.state import QUEUED, Supervision
from fedward.wire.causes import SERVER_DISK_FULL, Cause, Fault
from fedward.wire.messages import JOB_RESULTS

_WATCH_SECONDS = 0.5
_ASK_SECONDS = 5
_MAX_JOBS_WITHOUT_ROUND = 5
_Progress = Committed | SubrunScored

logger = logging.getLogger(__name__)


class Supervisor:
    """Supervises any number of runs, each known by its folder. Use it from one thread.

    `silence` is the seconds after which a silent site is dropped from the current job.
    `patience` is the seconds for which a run waits for its sites or its server before it fails.
    """

    def __init__(self, kit: Path, *, silence: float = 40, patience: float = 24 * 3600) -> None:
        self._admin, self._silence, self._patience = AdminSession(kit), silence, patience
        self._mirrors: dict[Path, Mirror] = {}
        self._asked: dict[str, float] = {}
        """When the sites were last asked whether they object to each run."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._admin.close()

    def sites(self) -> list[str]:
        """Those connected now."""
        return sorted(self._admin.sites())

    def begin(self, study: Study, folder: Path, sites: Sequence[str] = (), lead: str | None = None) -> Supervision:
        """Open a run in a new or empty folder, for the named sites or else for all that are connected.

        The stewards see `lead` as who asks. Without it, they see the name of this process's account.
        """
        require_empty(folder)
        if not 0 < len(lead := one_line(account_name() if lead is None else lead)) <= LONGEST_NAME:
            raise InputError(f"The lead's name needs 1 to {LONGEST_NAME} characters.")
        invited = invite(study, self.sites(), sites)
        state = Supervision(run=secrets.token_hex(6), study=study, sites=invited, lead=lead)
        with trying_to(f"write to {folder}"):
            state.write(folder)
        return state

    def resume(self, folder: Path) -> Supervision:
        """Let a run that failed or was aborted go on."""
        with _locked_state(folder) as state:
            if state.status == "finished":
                raise InputError(f"The run in {folder} has finished.")
            if state.over:
                _set_status(state, "waiting", "", fruitless_jobs=0, abort_wanted=False, objections={})
            state.waiting_since = None
            return state

    def abort(self, folder: Path) -> Supervision:
        """Ask the run to stop. It is `aborted` once `advance` has seen its job end."""
        with _locked_state(folder) as state:
            state.abort_wanted = not state.over
        return self.advance(folder)

    def abort_last_job(self, folder: Path, jobs: Sequence[str]) -> None:
        """Stop the job of a run whose folder is damaged."""
        self._mirrors.pop(folder, None)
        for job in jobs[-1:]:
            self._admin.abort(job)

    def advance(self, folder: Path) -> Supervision:
        """Copy the run's new ledger rows, and start a job if it needs one. An outage raises nothing."""
        with _locked_state(folder) as state:
            if state.over:
                return state
            if folder not in self._mirrors:
                self._mirrors[folder] = Mirror(folder)
            mirror = self._mirrors[folder]
            mirror.record.refresh()
            try:
                # FLARE can then neither begin a job nor note that one has ended.
                if not state.abort_wanted and self._admin.disk_is_full():
                    self._wait(state, SERVER_DISK_FULL)
                else:
                    (self._watch if state.status == "running" else self._launch)(state, mirror)
            except UnreachableError as error:
                self._wait(state, str(error))
            except (DivergedError, InputError) as error:
                self._fail(state, str(error))
            if state.over:
                ending = mirror.record.ending if state.status == "finished" else None
                mirror.write_views(ending or Ended.model_validate({"status": state.status, "cause": state.detail}))
                del self._mirrors[folder]
                self._asked.pop(state.run, None)
            return state

    def follow(
        self, folder: Path, on_progress: Callable[[Supervision, RunRecord], None] = lambda state, record: None
    ) -> Supervision:
        """Advance the run until it is over."""
        record = RunRecord(folder)
        while True:
            state = self.advance(folder)
            record.refresh()
            on_progress(state, record)
            if state.over:
                return state
            time.sleep(_WATCH_SECONDS)

    def _launch(self, state: Supervision, mirror: Mirror) -> None:
        if state.abort_wanted:
            return _set_status(state, "aborted", "The run was aborted.")
        connected = self._admin.sites()
        approvals.note_small_sites(state, mirror.record)
        present = [site for site in state.expected if self._has_reconnected(state, site, connected)]
        absent = [site for site in state.expected if site not in present]
        self._ask_stewards(state)
        # It would only load torch to say so again.
        present = [site for site in present if site not in state.paused]
        if reason := approvals.why_declined(state):
            return _set_status(state, "failed", reason)
        if reason := approvals.why_waiting(state, absent):
            # People, and a site's hours, can take days, so the run's patience does not apply.
            return _set_status(state, "waiting", reason)
        # After a restart of the server the sites come back one by one, and the quorum alone should not run ahead.
        reconnecting = absent and state.jobs and time.time() - (state.waiting_since or time.time()) < self._silence
        needed = absent and not approvals.can_run_without(state, {*state.objections, *absent})
        if reconnecting or needed or len(present) < sites_needed(state.study, len(state.expected)):
            return self._wait(state, f"Waiting for {', '.join(absent)}.")
        job = mirror.folder / "job"
        shutil.rmtree(job, ignore_errors=True)
        poll = 0.05 if self._admin.host in ("localhost", "127.0.0.1") else 1.0
        request = self._admin.signed_request(state.asker, state.study, state.run)
        export_job(
            state.study, job, run=state.run, poll_seconds=poll, sites=present, silence=self._silence, request=request
        )
        state.jobs.append(self._admin.submit(job, token=f"{state.run}-{len(state.jobs)}"))
        state.heartbeats, state.left_out = connected, [site for site in state.expected if site not in present]
        _set_status(state, "running", QUEUED, rows_before_job=len(mirror.record.rows), refusals={})
        return None

    def _watch(self, state: Supervision, mirror: Mirror) -> None:
        job = self._admin.job(state.jobs[-1])
        state.refusals = job.refusals
        if not job.alive:
            return self._handle_ended_job(state, mirror, job)
        if state.abort_wanted:
            self._admin.abort(state.jobs[-1])
        if job.status == RunStatus.SUBMITTED:
            return self._wait(state, QUEUED)
        connected = self._admin.sites()
        state.detail, state.waiting_since = "", None
        # A job that has finished answers no more, and FLARE would log each question as an error.
        copied = len(mirror.record.rows)
        if not mirror.record.finished and (progress := self._admin.progress(state.jobs[-1], after=copied)):
            mirror.extend(progress.rows)
            state.heartbeats |= progress.lost
            state.detail = " ".join(f"{site}: {cause}." for site, cause in sorted(progress.troubles.items()))
            outside = {*state.expected, *progress.lost} - (set(progress.sites) - set(progress.lost))
            outside -= {*job.refusals, *state.paused}
            returned = {site for site in outside if self._has_reconnected(state, site, connected)}
            # A site in trouble may only be pausing, and then needs a new job once it is back.
            if (awaited := {*state.awaiting, *state.paused}) or progress.troubles:
                self._ask_stewards(state)
                returned |= awaited - state.objections.keys()
            if returned:
                state.detail = f"Back after this round: {', '.join(sorted(returned))}."
                self._admin.stop_after_round(state.jobs[-1])
        return None

    def _handle_ended_job(self, state: Supervision, mirror: Mirror, job: Job) -> None:
        """Decide whether the run ends with its job, or waits for another job."""
        with self._admin.download(state.jobs[-1]) as workspace:
            if workspace:
                mirror.reconcile(workspace / JOB_RESULTS)
        state.heartbeats = self._admin.sites()
        entries = [row.entry for row in mirror.record.rows[state.rows_before_job :]]
        # A site with too few patients has no part in why a job ended.
        entries = [entry for entry in entries if not (isinstance(entry, Trouble) and entry.outcome == "left out")]
        ending = entries[-1] if entries and isinstance(entries[-1], Ended) else None
        trouble = next((entry for entry in reversed(entries) if isinstance(entry, Trouble | _Progress)), None)
        silent = isinstance(trouble, Trouble) and trouble.code is Fault.SILENT
        refused = " ".join(f"{site} refused the job: {why}." for site, why in job.refusals.items())
        fruitless = 0 if any(isinstance(entry, _Progress) for entry in entries) else state.fruitless_jobs + 1
        lost = ending.cause if ending and ending.cause else f"The job ended as {job.status}."
        causes = {entry.site: entry.code for entry in entries if isinstance(entry, Trouble)}
        failed = ending and ending.status == "failed" and not silent and ending.cause != SERVER_DISK_FULL
        # Waiting does not mend a disk that fills again, or a site that falls silent again, with every job.
        may_recur = bool({Cause.DISK_FULL, Fault.SILENT} & {*causes.values()})
        hopeless = may_recur and fruitless >= _MAX_JOBS_WITHOUT_ROUND

        if mirror.complete:
            _set_status(state, "finished", "")
        elif state.abort_wanted:
            _set_status(state, "aborted", "The run was aborted.")
        elif failed and not hopeless and approvals.note_refusals(state, causes):
            self._asked.pop(state.run, None)
            counted = fruitless if may_recur else min(fruitless, state.fruitless_jobs)
            _set_status(state, "waiting", approvals.why_waiting(state, ()) or "", fruitless_jobs=counted)
        elif failed:
            limits = [state.reasons.get(site, "") for site, cause in causes.items() if cause is Cause.EPSILON_TOO_GREAT]
            _set_status(state, "failed", " ".join([lost, *limits]).strip())
        elif job.status == RunStatus.FINISHED_ABORTED:
            _set_status(state, "aborted", "The job was aborted at the server.")
        elif job.status == RunStatus.FAILED_TO_RUN and refused:
            _set_status(state, "failed", refused)
        elif fruitless >= _MAX_JOBS_WITHOUT_ROUND:
            _set_status(state, "failed", f"{fruitless} jobs in a row ended without a round. The last: {lost}")
        else:
            _set_status(state, "waiting", lost, fruitless_jobs=fruitless)

    def _ask_stewards(self, state: Supervision) -> None:
        """Outside any job, so that every steward sees the study at once, and waiting costs the sites nothing."""
        if not state.study.browsers.alone and time.monotonic() > self._asked.get(state.run, -math.inf) + _ASK_SECONDS:
            answers = self._admin.answers(state.asker, state.study, state.run)
            approvals.note_answers(state, {site: answer.objection for site, answer in answers.items()})
            approvals.note_reasons(state, answers)
            self._asked[state.run] = time.monotonic()

    def _wait(self, state: Supervision, reason: str) -> None:
        state.detail, state.waiting_since = reason, state.waiting_since or time.time()
        if time.time() - state.waiting_since > self._patience:
            self._fail(state, f"Gave up after {self._patience:g} s. {reason}")

    def _fail(self, state: Supervision, reason: str) -> None:
        if state.status == "running":
            with suppress(UnreachableError):
                self._admin.abort(state.jobs[-1])
        _set_status(state, "failed", reason)

    @staticmethod
    def _has_reconnected(state: Supervision, site: str, connected: dict[str, float]) -> bool:
        """The server still lists a dead site for a while, so only a newer heartbeat counts."""
        return connected.get(site, 0.0) > state.heartbeats.get(site, 0.0)


def invite(study: Study, connected: Sequence[str], named: Sequence[str]) -> list[str]:
    """The named sites, or else all that are connected, if enough of them are there to begin."""
    invited = sorted(set(named or connected))
    present = [site for site in invited if site in connected]
    if len(present) < (needed := sites_needed(study, len(invited))):
        absent = "".join(f" {site} is not." for site in invited if site not in connected)
        raise InputError(f"The study needs {needed} of its sites. Connected: {', '.join(present) or 'none'}.{absent}")
    return invited


def _set_status(state: Supervision, status: str, detail: str, **fields: Any) -> None:
    for name, value in {"status": status, "detail": detail, "waiting_since": None, **fields}.items():
        setattr(state, name, value)


@contextmanager
def _locked_state(folder: Path) -> Iterator[Supervision]:
    """Under a lock, so that two processes that supervise one run do not both start a job."""
    Supervision.read(folder)
    with locked(folder):
        state = Supervision.read(folder)
        before = state.model_copy(deep=True)
        yield state
        if state != before:
            state.write(folder)
        if (state.status, state.detail) != (before.status, before.detail):
            with in_run(state.run):
                logger.log(
                    logging.ERROR if state.status == "failed" else logging.INFO,
                    "The run is %s. %s",
                    state.status,
                    state.detail,
                )
