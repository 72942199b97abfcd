"""Components that run inside FLARE's long-lived server and site processes."""

import json
import shlex
import sys
import threading
import time
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import RunProcessKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.server_process_launcher import ServerProcessJobLauncher
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage
from nvflare.private.fed.server.server_cmd_modules import ServerCommandModules

from fedward.messages import DROP_COMMAND
from fedward_provision.cards import CardCollector, CardWriter
from fedward_provision.kit import REMOVED_FILE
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
        return _quoted(super().get_command(job_meta, fl_ctx))


def _quoted(command: str) -> str:
    """FLARE builds a job's command line as text and splits it again, which a path with a space would not survive."""
    workspace, arguments = str(Path.cwd()), command.removeprefix(sys.executable)
    return shlex.quote(sys.executable) + arguments.replace(workspace, shlex.quote(workspace))


class SiteHooks(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        # At a site this comes once the server has admitted it.
        if event_type == EventType.SYSTEM_START:
            fl_ctx.get_engine().admin_agent.register_processor(CardWriter())
            Path(READY_FILE).touch()


class ServerHooks(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            engine = fl_ctx.get_engine()
            ServerCommandModules.register_cmd_module(CardCollector())
            # FLARE would show the jobs of a server that crashed as running for ever.
            engine.job_runner.update_unfinished_jobs(fl_ctx)
            threading.Thread(target=self._keep_out_removed_sites, args=(engine,), daemon=True).start()
            Path(READY_FILE).touch()

    def _keep_out_removed_sites(self, engine: Any) -> None:
        while True:
            try:
                removed = json.loads(Path(REMOVED_FILE).read_bytes())["sites"]
                manager = engine.server.client_manager
                engine.disable_clients([site for site in removed if not manager.is_client_disabled(site)])
                # FLARE would let a disabled site go on in the jobs that it has joined.
                for job, process in list(engine.run_processes.items()):
                    if any(site.name in removed for site in list(process[RunProcessKey.PARTICIPANTS].values())):
                        engine.send_app_command(job, DROP_COMMAND, {"sites": removed}, _CHECK_SECONDS)
            except (OSError, ValueError, KeyError) as error:
                # It may be in the middle of being copied. Sites that were disabled stay so.
                self.logger.warning(f"Cannot read the kit's {REMOVED_FILE}: {error}")
            time.sleep(_CHECK_SECONDS)
