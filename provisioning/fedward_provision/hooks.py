"""Components that run inside FLARE's long-lived server and site processes.

Kits name these classes by their paths, so this module and its classes keep their names.
"""

import json
import shlex
import sys
import threading
import time
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.server_process_launcher import ServerProcessJobLauncher
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from fedward.flare.server_engine import ServerEngine, end_orphaned_jobs
from fedward.flare.site_queries import answer_at_site, register_at_server
from fedward.messages import DROP_COMMAND
from fedward.site.approvals import APPROVAL_COMMAND, objection_to
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.info import SITE_INFO_COMMAND, SiteInfo, datasets_on_offer
from fedward.site.jobs import job_environment
from fedward.site.registry import home_of
from fedward.study import parse_study
from fedward_provision.certificates import read_certificate
from fedward_provision.kit import REMOVED_FILE, certificate_file
from fedward_provision.node import READY_FILE

_CHECK_SECONDS = 2


class WorkspaceStorage(FilesystemStorage):
    """FLARE's storage wants an absolute path, and a kit cannot know where it will run."""

    def __init__(self, folder: str) -> None:
        super().__init__(str(Path(folder).absolute()))


class ServerLauncher(ServerProcessJobLauncher):
    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        return _quoted(super().get_command(job_meta, fl_ctx))


class SiteLauncher(ClientProcessJobLauncher):
    def get_command(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> str:
        limits = [f"{name}={value}" for name, value in job_environment(home_of()).items()]
        command = _quoted(super().get_command(job_meta, fl_ctx))
        return f"/usr/bin/env {shlex.join(limits)} {command}" if limits else command


def _quoted(command: str) -> str:
    """FLARE builds a job's command line as text and splits it again, which a path with a space would not survive."""
    workspace, arguments = str(Path.cwd()), command.removeprefix(sys.executable)
    return shlex.quote(sys.executable) + arguments.replace(workspace, shlex.quote(workspace))


class SiteHooks(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        # A site gets this event once the server has admitted it.
        if event_type == EventType.SYSTEM_START:
            # The working folder holds a copy of the kit that the site runs with.
            expires = read_certificate(Path(certificate_file("site"))).not_valid_after_utc
            (kinds := DatasetKinds(home_of())).known(datasets_on_offer(home_of()))
            answer_at_site(fl_ctx, SITE_INFO_COMMAND, partial(_site_info, expires, version("fedward"), kinds))
            answer_at_site(fl_ctx, APPROVAL_COMMAND, _objection)
            Path(READY_FILE).touch()


def _site_info(expires: datetime, release: str, kinds: DatasetKinds, question: str) -> str:
    offered = datasets_on_offer(home_of())
    info = SiteInfo(datasets=offered, certificate_expires=expires, version=release, kinds=kinds.known(offered))
    return info.model_dump_json()


def _objection(question: str) -> str:
    asked = json.loads(question)
    return json.dumps(objection_to(home_of(), parse_study(asked["study"]), asked["run"]))


class ServerHooks(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            register_at_server(SITE_INFO_COMMAND)
            register_at_server(APPROVAL_COMMAND)
            end_orphaned_jobs(fl_ctx)
            threading.Thread(target=self._keep_out_removed_sites, args=(ServerEngine(fl_ctx),), daemon=True).start()
            Path(READY_FILE).touch()

    def _keep_out_removed_sites(self, engine: ServerEngine) -> None:
        while True:
            try:
                removed = json.loads(Path(REMOVED_FILE).read_bytes())["sites"]
                engine.disable_sites(removed)
                for job in engine.jobs_with(removed):
                    engine.send_command(job, DROP_COMMAND, {"sites": removed})
            except (OSError, ValueError, KeyError) as error:
                # Someone may be copying the file. Sites that were disabled stay so.
                self.logger.warning(f"Cannot read the kit's {REMOVED_FILE}: {error}")
            time.sleep(_CHECK_SECONDS)
