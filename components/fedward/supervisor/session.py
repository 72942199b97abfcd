"""FLARE's admin session, typed, and opened again whenever it breaks."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509
from nvflare.apis.job_def import RunStatus
from nvflare.fuel.flare_api import api_spec as flare
from nvflare.fuel.flare_api.flare_api import Session
from pydantic import ValidationError

from fedward.errors import InputError, RunError
from fedward.flare.admin_session import NO_ANSWER, deployment_errors, drop_session, quiet_session
from fedward.flare.queries import ask
from fedward.identity.handshake import (
    Answer,
    DistrustedError,
    Hello,
    ask_server,
    guard_admin_sessions,
    revoked_words,
)
from fedward.identity.revocation import KitRevocations
from fedward.privacy.secure_sum.signing import ProtocolError, Signer
from fedward.site import asking
from fedward.site.info import SITE_INFO_COMMAND, SiteInfo
from fedward.site.preview import PREVIEW_COMMAND, Check, Preview
from fedward.site.signed_request import Asker, sign_request
from fedward.study import Study
from fedward.wire.messages import DISK_COMMAND, MAKE_WAY_COMMAND, ROWS_COMMAND

T = TypeVar("T")
_CONNECT_SECONDS = 10
_COMMAND_SECONDS = 15
_NOT_ANSWERING = (flare.JobNotRunning, flare.InternalError, flare.NoReply)
_ALIVE = (RunStatus.SUBMITTED, RunStatus.APPROVED, RunStatus.DISPATCHED, RunStatus.RUNNING)


class UnreachableError(RunError):
    """The server does not answer. Nothing is lost, and the same call may succeed later."""


@dataclass(frozen=True)
class Job:
    status: str
    """The value of one of FLARE's `RunStatus`, or UNKNOWN."""
    refusals: dict[str, str]
    """What each site that would not deploy the job answered."""

    @property
    def alive(self) -> bool:
        return self.status in _ALIVE


@dataclass(frozen=True)
class JobProgress:
    """A running job's new ledger rows, and the state of its sites."""

    rows: list[str]
    sites: list[str]
    lost: dict[str, float]
    troubles: dict[str, str]


class AdminSession:
    def __init__(self, kit: Path) -> None:
        self._kit = kit.absolute()
        self._session: Session | None = None
        self._key: tuple[int, Signer] | None = None
        try:
            settings = json.loads((kit / "startup" / "fed_admin.json").read_bytes())["admin"]
        except (OSError, ValueError, KeyError):
            raise InputError(f"{kit} is not an admin kit: it has no readable startup/fed_admin.json.") from None
        self._user, self.host, self.port = settings["username"], settings["host"], settings["port"]

    @property
    def _signer(self) -> Signer:
        """It is read again once the kit is renewed, and no more often, since checking a key is slow."""
        try:
            changed = (self._kit / "startup" / "client.crt").stat().st_mtime_ns
            if not (self._key and self._key[0] == changed):
                self._key = changed, Signer.of_kit(self._kit / "startup", self._kit)
        except (OSError, ProtocolError) as error:
            raise UnreachableError(f"The admin kit cannot sign: {error}.") from None
        return self._key[1]

    def close(self) -> None:
        if self._session:
            with suppress(*NO_ANSWER):
                self._session.close()
            self._session = None

    def sites(self) -> dict[str, float]:
        """The connected sites, each with the time of its last heartbeat by the server's clock."""
        with self._connected() as session:
            return {site.name: site.last_connect_time for site in session.get_connected_client_list()}

    def site_info(self) -> dict[str, SiteInfo]:
        """What each site says about itself. A site that does not answer in time is left out."""
        return self._ask_sites(SITE_INFO_COMMAND, SiteInfo.model_validate_json)

    def previews(self, study: Study, sites: list[str]) -> dict[str, Preview]:
        """Asks what these sites would make of a study that has not been submitted. A slow site is left out."""
        check = Check(study=study.model_dump(mode="json"), sites=sites)
        return self._ask_sites(PREVIEW_COMMAND, Preview.model_validate_json, check.model_dump_json())

    def notices(self) -> dict[str, str]:
        """By name, whom the server has refused in the past week: a second machine, a revoked key, another release.

        It needs no login, and is empty while the server does not answer.
        """
        with suppress(UnreachableError):
            return answer.notices if (answer := self._probe()) else {}
        return {}

    def disk_is_full(self) -> bool:
        with self._connected() as session:
            return ask(session, DISK_COMMAND).get("full") is True

    def signed_request(self, asker: Asker | None, study: Study, run: str) -> str | None:
        return sign_request(self._signer, asker, study, run) if asker else None

    def answers(self, asker: Asker | None, study: Study, run: str) -> dict[str, asking.Answer]:
        """Asks whether each site would take the run. A site that is slow to answer is left out."""
        request = self.signed_request(asker, study, run)
        question = asking.Question(study=study.model_dump(mode="json"), run=run, request=request)
        return self._ask_sites(asking.APPROVAL_COMMAND, asking.Answer.model_validate_json, question.model_dump_json())

    def submit(self, folder: Path, token: str) -> str:
        """The same token always gives the same job, so a submission whose answer was lost can be repeated."""
        with self._connected() as session:
            try:
                return session.submit_job(str(folder.absolute()), submit_token=token)
            except flare.SubmitTokenConflict as conflict:
                return conflict.existing_job_id
            except (flare.AuthorizationError, flare.InvalidJobDefinition) as error:
                raise InputError(f"The server refused the job: {error}") from None

    def job(self, job: str) -> Job:
        with self._connected() as session:
            try:
                meta = session.get_job_meta(job)
            except flare.JobNotFound:
                return Job("UNKNOWN", {})
        return Job(meta["status"], deployment_errors(meta))

    def progress(self, job: str, after: int) -> JobProgress | None:
        answer = self.command(job, ROWS_COMMAND, {"after": after})
        # Before the sites repeat rounds, and pay for them, in a run that cannot be continued.
        if answer and answer.get("length", after) < after:
            raise InputError(
                f"The server's ledger has {answer['length']} rows, and {after} were copied from it before. "
                "Was the server restored from an older backup? Start the study again."
            )
        return JobProgress(answer["rows"], answer["sites"], answer["lost"], answer["troubles"]) if answer else None

    def stop_after_round(self, job: str) -> None:
        self.command(job, MAKE_WAY_COMMAND, {})

    def abort(self, job: str) -> None:
        with self._connected() as session, suppress(flare.JobNotFound, *_NOT_ANSWERING):
            session.abort_job(job)

    @contextmanager
    def download(self, job: str) -> Iterator[Path | None]:
        """The server's folder of a job that has ended. There is none if it never started, or the server crashed."""
        location = None
        with self._connected() as session, suppress(flare.InternalError, flare.JobNotFound):
            location = session.download_job_result(job)
        try:
            yield Path(location, "workspace") if location else None
        finally:
            if location:
                shutil.rmtree(location, ignore_errors=True)

    def command(self, job: str, topic: str, request: dict[str, Any]) -> dict[str, Any] | None:
        """None while the job starts or ends."""
        with self._connected() as session, suppress(*_NOT_ANSWERING):
            return session.do_app_command(job, topic, request)
        return None

    def _ask_sites(self, topic: str, parse: Callable[[str], T], question: str = "") -> dict[str, T]:
        with self._connected() as session:
            answers, parsed = ask(session, topic, question), {}
        for site, text in answers.items():
            with suppress(ValidationError):
                parsed[site] = parse(text)
        return parsed

    @contextmanager
    def _connected(self) -> Iterator[Session]:
        try:
            if self._session is None:
                self._probe()
                guard_admin_sessions()
                self._session = quiet_session(self._user, self._kit)
                self._session.try_connect(_CONNECT_SECONDS)
                self._session.set_timeout(_COMMAND_SECONDS)
            yield self._session
        except UnreachableError:
            raise
        except NO_ANSWER as error:
            if self._session:
                drop_session(self._session)
                self._session = None
            silent = f"The server at {self.host}:{self.port} does not answer, or refuses this kit."
            raise UnreachableError(revoked_words("admin") if self._is_revoked() else silent) from error

    def _probe(self) -> Answer | None:
        """Says at once why either end refuses the other, where FLARE's session would only time out."""
        hello = Hello(release=version("fedward"), purpose="probe")
        try:
            answer = ask_server(self._kit, self.host, self.port, hello, KitRevocations(self._kit, self._kit))
        except DistrustedError as error:
            raise UnreachableError(str(error)) from None
        except (OSError, ValueError):
            return None
        if answer and answer.refusal:
            raise UnreachableError(answer.refusal.text)
        return answer

    def _is_revoked(self) -> bool:
        with suppress(OSError, ValueError):
            certificate = x509.load_pem_x509_certificate((self._kit / "startup" / "client.crt").read_bytes())
            return KitRevocations(self._kit, self._kit).covers(certificate)
        return False
