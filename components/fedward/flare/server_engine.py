"""Controls FLARE's long-lived server process from a component inside it."""

from collections.abc import Collection
from typing import Any

from nvflare.apis.fl_constant import RunProcessKey
from nvflare.apis.fl_context import FLContext

_COMMAND_SECONDS = 2


def end_orphaned_jobs(fl_ctx: FLContext) -> None:
    """FLARE would show the jobs of a server that crashed as running for ever."""
    fl_ctx.get_engine().job_runner.update_unfinished_jobs(fl_ctx)


class ServerEngine:
    def __init__(self, fl_ctx: FLContext) -> None:
        self._engine = fl_ctx.get_engine()

    def disable_sites(self, sites: Collection[str]) -> None:
        """Disconnect them and refuse them from now on. They stay in the jobs that they have joined."""
        manager = self._engine.server.client_manager
        self._engine.disable_clients([site for site in sites if not manager.is_client_disabled(site)])

    def forget_site(self, site: str) -> None:
        """FLARE would list it, and send it jobs, until its heartbeats have long been missed."""
        self._engine.remove_clients([client.token for client in self._engine.get_clients() if client.name == site])

    def jobs_with(self, sites: Collection[str]) -> list[str]:
        """The running jobs in which any of these sites takes part."""
        # Copies, because FLARE's threads change both dictionaries.
        return [
            job
            for job, process in list(self._engine.run_processes.items())
            if any(site.name in sites for site in list(process[RunProcessKey.PARTICIPANTS].values()))
        ]

    def send_command(self, job: str, topic: str, request: dict[str, Any]) -> None:
        self._engine.send_app_command(job, topic, request, _COMMAND_SECONDS)
