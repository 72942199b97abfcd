"""A run outlives its FLARE job: whenever a job is lost, a new one goes on from the server's last checkpoint."""

import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.job import export_job, require_empty, sites_needed
from fedward.ledger import MODEL_FILE, SILENT, Committed, Ended, Trouble
from fedward.messages import JOB_RESULTS
from fedward.storage import locked
from fedward.study import Study
from fedward.supervisor.admin import Admin, Job, UnreachableError
from fedward.supervisor.mirror import DivergedError, Mirror
from fedward.supervisor.state import Supervision

_WATCH_SECONDS = 0.5
_FRUITLESS_JOBS = 5


class Supervisor:
    """Looks after any number of runs, each known by its folder. Use it from one thread.

    `silence` is the seconds after which a site that says nothing is given up for the job in hand.
    `patience` is the seconds for which a run waits for its sites or its server before it fails.
    """

    def __init__(self, kit: Path, *, silence: float = 40, patience: float = 24 * 3600) -> None:
        self._admin, self._silence, self._patience = Admin(kit), silence, patience
        self._mirrors: dict[Path, Mirror] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._admin.close()

    def sites(self) -> list[str]:
        """Those connected now."""
        return sorted(self._admin.sites())

    def begin(self, study: Study, folder: Path, sites: Sequence[str] = ()) -> Supervision:
        """Open a run in a new or empty folder, for the named sites or else for all that are connected."""
        require_empty(folder)
        state = Supervision(run=secrets.token_hex(6), study=study, sites=invite(study, self.sites(), sites))
        try:
            state.write(folder)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}") from None
        return state

    def resume(self, folder: Path) -> Supervision:
        """Let a run that failed or was aborted go on."""
        with _holding(folder) as state:
            if state.status == "finished":
                raise InputError(f"The run in {folder} has finished.")
            if state.over:
                _become(state, "waiting", "", fruitless_jobs=0, abort_wanted=False)
            state.waiting_since = None
            return state

    def abort(self, folder: Path) -> Supervision:
        """Ask the run to stop. It is `aborted` once `advance` has seen its job end."""
        with _holding(folder) as state:
            state.abort_wanted = not state.over
        return self.advance(folder)

    def disown(self, folder: Path, jobs: Sequence[str]) -> None:
        """Stop the job of a run whose folder is damaged."""
        self._mirrors.pop(folder, None)
        for job in jobs[-1:]:
            self._admin.abort(job)

    def advance(self, folder: Path) -> Supervision:
        """Look at the run once: copy its new ledger rows, and start a job if it needs one. It raises no outage."""
        with _holding(folder) as state:
            if state.over:
                return state
            if folder not in self._mirrors:
                self._mirrors[folder] = Mirror(folder)
            mirror = self._mirrors[folder]
            mirror.record.refresh()
            try:
                (self._watch if state.status == "running" else self._launch)(state, mirror)
            except UnreachableError as error:
                self._wait(state, str(error))
            except (DivergedError, InputError) as error:
                self._give_up(state, str(error))
            if state.over:
                ending = mirror.record.ending if state.status == "finished" else None
                mirror.write_views(ending or Ended.model_validate({"status": state.status, "cause": state.detail}))
                del self._mirrors[folder]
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
            return _become(state, "aborted", "The run was aborted.")
        connected = self._admin.sites()
        present = [site for site in state.sites if site in connected and self._is_back(state, site, connected)]
        absent = [site for site in state.sites if site not in present]
        # After a restart of the server the sites come back one by one, and the quorum alone should not run ahead.
        gathering = absent and state.jobs and time.time() - (state.waiting_since or time.time()) < self._silence
        if gathering or len(present) < sites_needed(state.study, len(state.sites)):
            return self._wait(state, f"Waiting for {', '.join(absent)}.")
        job = mirror.folder / "job"
        shutil.rmtree(job, ignore_errors=True)
        poll = 0.05 if self._admin.host in ("localhost", "127.0.0.1") else 1.0
        export_job(state.study, job, run=state.run, poll_seconds=poll, sites=present, silence=self._silence)
        state.jobs.append(self._admin.submit(job, token=f"{state.run}-{len(state.jobs)}"))
        state.heartbeats = connected
        _become(state, "running", "", rows_before_job=len(mirror.record.rows), refusals={})
        return None

    def _watch(self, state: Supervision, mirror: Mirror) -> None:
        job = self._admin.job(state.jobs[-1])
        state.refusals = job.refusals
        if not job.alive:
            return self._conclude(state, mirror, job)
        if state.abort_wanted:
            self._admin.abort(state.jobs[-1])
        if job.status == "SUBMITTED":
            return self._wait(state, "The job is in the server's queue.")
        connected = self._admin.sites()
        state.detail, state.waiting_since = "", None
        # A job that has finished answers no more, and FLARE would log each question as an error.
        if not mirror.record.finished and (view := self._admin.view(state.jobs[-1], after=len(mirror.record.rows))):
            mirror.extend(view.rows)
            state.heartbeats |= view.lost
            state.detail = " ".join(f"{site}: {cause}." for site, cause in sorted(view.troubles.items()))
            outside = {*state.sites, *view.lost} - (set(view.sites) - set(view.lost)) - set(job.refusals)
            if returned := sorted(site for site in outside if self._is_back(state, site, connected)):
                state.detail = f"Back after this round: {', '.join(returned)}."
                self._admin.make_way(state.jobs[-1])
        return None

    def _conclude(self, state: Supervision, mirror: Mirror, job: Job) -> None:
        """The job has ended. Its end is the run's, or else the run waits for another."""
        with self._admin.download(state.jobs[-1]) as workspace:
            if workspace:
                mirror.reconcile(workspace / JOB_RESULTS)
        state.heartbeats = self._admin.sites()
        entries = [row.entry for row in mirror.record.rows[state.rows_before_job :]]
        ending = entries[-1] if entries and isinstance(entries[-1], Ended) else None
        trouble = next((entry for entry in reversed(entries) if isinstance(entry, Trouble | Committed)), None)
        silent = isinstance(trouble, Trouble) and trouble.cause == SILENT
        refused = " ".join(f"{site} refused the job: {why}." for site, why in job.refusals.items())
        fruitless = 0 if any(isinstance(entry, Committed) for entry in entries) else state.fruitless_jobs + 1
        lost = ending.cause if ending and ending.cause else f"The job ended as {job.status}."

        if mirror.record.finished and (mirror.folder / MODEL_FILE).exists():
            _become(state, "finished", "")
        elif state.abort_wanted:
            _become(state, "aborted", "The run was aborted.")
        elif ending and ending.status == "failed" and not silent:
            _become(state, "failed", lost)
        elif job.status == "FINISHED:ABORTED":
            _become(state, "aborted", "The job was aborted at the server.")
        elif job.status == "FINISHED:FAILED_TO_RUN" and refused:
            _become(state, "failed", refused)
        elif fruitless >= _FRUITLESS_JOBS:
            _become(state, "failed", f"{fruitless} jobs in a row ended without a round. The last: {lost}")
        else:
            _become(state, "waiting", lost, fruitless_jobs=fruitless)

    def _wait(self, state: Supervision, reason: str) -> None:
        state.detail, state.waiting_since = reason, state.waiting_since or time.time()
        if time.time() - state.waiting_since > self._patience:
            self._give_up(state, f"Gave up after {self._patience:g} s. {reason}")

    def _give_up(self, state: Supervision, reason: str) -> None:
        if state.status == "running":
            with suppress(UnreachableError):
                self._admin.abort(state.jobs[-1])
        _become(state, "failed", reason)

    @staticmethod
    def _is_back(state: Supervision, site: str, connected: dict[str, float]) -> bool:
        """The server lists a dead site for a while yet, so only a newer heartbeat counts."""
        return connected.get(site, 0.0) > state.heartbeats.get(site, 0.0)


def invite(study: Study, connected: Sequence[str], named: Sequence[str]) -> list[str]:
    """The named sites, or else all that are connected, if enough of them are there to begin."""
    invited = sorted(set(named or connected))
    present = [site for site in invited if site in connected]
    if len(present) < (needed := sites_needed(study, len(invited))):
        absent = "".join(f" {site} is not." for site in invited if site not in connected)
        raise InputError(f"The study needs {needed} of its sites. Connected: {', '.join(present) or 'none'}.{absent}")
    return invited


def _become(state: Supervision, status: str, detail: str, **fields: Any) -> None:
    for name, value in {"status": status, "detail": detail, "waiting_since": None, **fields}.items():
        setattr(state, name, value)


@contextmanager
def _holding(folder: Path) -> Iterator[Supervision]:
    """Under a lock, so that two processes that look after one run do not both start a job."""
    Supervision.read(folder)
    with locked(folder):
        state = Supervision.read(folder)
        before = state.model_copy(deep=True)
        yield state
        if state != before:
            state.write(folder)
