"""Components that run inside FLARE's long-lived server and site processes.

Kits name these classes by their paths, so this module and its classes keep their names.
"""

import json
import logging
import shlex
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.server_process_launcher import ServerProcessJobLauncher
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from fedward.errors import InputError
from fedward.flare.connections import guard_connections
from fedward.flare.message_filters import filter_messages
from fedward.flare.processes import is_job_process
from fedward.flare.queries import answer_at_site, relay_to_sites
from fedward.flare.server_engine import ServerEngine, end_orphaned_jobs
from fedward.identity.handshake import CHECK_SECONDS
from fedward.identity.revocation import KitRevocations
from fedward.machine.resources import DEVICES_VARIABLE
from fedward.privacy.secure_sum.signing import Signer
from fedward.site.asking import APPROVAL_COMMAND, Question, answer_to
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.info import SITE_INFO_COMMAND, SiteInfo, datasets_on_offer
from fedward.site.jobs import job_environment
from fedward.site.preview import PREVIEW_COMMAND, Check, answer_check
from fedward.site.registry import home_of
from fedward.wire.messages import DROP_COMMAND
from fedward_provision.bindings import Bindings
from fedward_provision.certificates import read_certificate
from fedward_provision.kit import ADMIN_USER, REMOVED_FILE, Kit, certificate_file
from fedward_provision.node import READY_FILE, Node, Standing
from fedward_provision.server_admission import ServerAdmission
from fedward_provision.site_admission import JobAdmission, SiteAdmission, give_up

logger = logging.getLogger(__name__)


class WorkspaceStorage(FilesystemStorage):
    """FLARE's storage wants an absolute path, and a kit cannot know where it will run."""

    def __init__(self, folder: str) -> None:
        super().__init__(str(Path(folder).absolute()))


class ServerLauncher(ServerProcessJobLauncher):
    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        return _quoted(super().get_command(job_meta, fl_ctx))


class SiteLauncher(ClientProcessJobLauncher):
    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        running = []
        for job in Node.here().jobs():
            with suppress(psutil.Error):
                running.append(job.environ().get(DEVICES_VARIABLE, ""))
        limits = [f"{name}={value}" for name, value in job_environment(home_of(), running).items()]
        command = _quoted(super().get_command(job_meta, fl_ctx))
        return f"/usr/bin/env {shlex.join(limits)} {command}" if limits else command


def _quoted(command: str) -> str:
    """FLARE builds a job's command line as text and splits it again, which a path with a space would not survive."""
    workspace, arguments = str(Path.cwd()), command.removeprefix(sys.executable)
    return shlex.quote(sys.executable) + arguments.replace(workspace, shlex.quote(workspace))


class SiteHooks(FLComponent):
    def __init__(self) -> None:
        """FLARE builds its components before it dials, in the site's process and in each job's."""
        super().__init__()
        node = Node.here()
        if is_job_process(sys.orig_argv):
            guard_connections(JobAdmission(node).guard)
            return
        try:
            guard_connections(SiteAdmission(node, _running_kit(node)).guard)
        except (InputError, OSError) as error:
            give_up(node, str(error))

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        # A site gets this event once the server has admitted it.
        if event_type == EventType.SYSTEM_START:
            # The working folder holds a copy of the kit that the site runs with.
            expires = read_certificate(Path(certificate_file("site"))).not_valid_after_utc
            (kinds := DatasetKinds(home_of())).known(datasets_on_offer(home_of()))
            answer_at_site(fl_ctx, SITE_INFO_COMMAND, partial(_site_info, expires, version("fedward"), kinds))
            own = Signer.of_kit(Path.cwd() / "startup", home_of())
            answer_at_site(fl_ctx, APPROVAL_COMMAND, partial(_answer, own))
            answer_at_site(fl_ctx, PREVIEW_COMMAND, partial(_preview, own.name, kinds))
            Path(READY_FILE).touch()


def _running_kit(node: Node) -> Kit:
    if not (kit := node.kit()):
        raise InputError("Start FLARE with `fedward server start` or `fedward site start`.")
    return kit


def _site_info(expires: datetime, release: str, kinds: DatasetKinds, question: str) -> str:
    offered = datasets_on_offer(home_of())
    info = SiteInfo(datasets=offered, certificate_expires=expires, version=release, kinds=kinds.known(offered))
    return info.model_dump_json()


def _preview(site: str, kinds: DatasetKinds, question: str) -> str:
    return answer_check(home_of(), site, Check.model_validate_json(question), kinds)


def _answer(own: Signer, question: str) -> str:
    return answer_to(home_of(), own, Question.model_validate_json(question)).model_dump_json()


class ServerHooks(FLComponent):
    def __init__(self) -> None:
        """FLARE builds its components before it listens. It builds them in each job's process too, which does not."""
        super().__init__()
        if is_job_process(sys.orig_argv):
            return
        node = Node.here()
        try:
            self._revocations, self._bindings = (
                KitRevocations(_running_kit(node).folder, node.home),
                Bindings(node.home),
            )
            self._revocations.require_sound()
        except InputError as error:
            give_up(node, str(error))
        node.note(Standing())
        self._admission = ServerAdmission(self._revocations, self._bindings)
        guard_connections(self._admission.guard)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            relay_to_sites(SITE_INFO_COMMAND)
            relay_to_sites(PREVIEW_COMMAND)
            relay_to_sites(APPROVAL_COMMAND)
            end_orphaned_jobs(fl_ctx)
            filter_messages(fl_ctx, ADMIN_USER)
            self._keep_out_removed_sites(engine := ServerEngine(fl_ctx))
            self._admission.open(partial(_expel, engine))
            for step in (self._revocations.refresh, self._bindings.save, partial(self._keep_out_removed_sites, engine)):
                threading.Thread(target=_repeat, args=(step,), daemon=True).start()
            Path(READY_FILE).touch()

    def _keep_out_removed_sites(self, engine: ServerEngine) -> None:
        try:
            removed = json.loads(Path(REMOVED_FILE).read_bytes())["sites"]
            self._admission.removed = {*self._admission.removed, *removed}
            engine.disable_sites(removed)
            _drop_from_jobs(engine, removed)
        except (OSError, ValueError, KeyError, TypeError) as error:
            # Someone may be copying the file. Sites that were disabled stay so.
            logger.warning("Cannot read the kit's %s: %s", REMOVED_FILE, error)


def _expel(engine: ServerEngine, site: str) -> None:
    engine.forget_site(site)
    _drop_from_jobs(engine, [site])


def _drop_from_jobs(engine: ServerEngine, sites: list[str]) -> None:
    for job in engine.jobs_with(sites):
        engine.send_command(job, DROP_COMMAND, {"sites": sites})


def _repeat(step: Callable[[], None]) -> None:
    """Each step has its own thread, so that a job that is slow to answer delays no revocation."""
    while True:
        try:
            step()
        except Exception:
            logger.exception("A check of who may connect failed, and is tried again.")
        time.sleep(CHECK_SECONDS)
