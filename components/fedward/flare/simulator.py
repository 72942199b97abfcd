"""Runs FLARE's simulator in this process, without the seconds that it sleeps as it starts."""

import shlex
import sys
import time
from collections.abc import Collection
from types import SimpleNamespace

from nvflare.private.fed.app.simulator import simulator_runner

_SHORT_SLEEP_SECONDS = 0.02


def run_simulator(job: str, workspace: str, sites: Collection[str]) -> None:
    """It patches FLARE and `sys`, so call it in a process that does nothing else."""
    # FLARE sleeps a whole second at each of three steps.
    simulator_runner.time = SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(_SHORT_SLEEP_SECONDS))
    # FLARE builds each site's command line as text, and splits it again.
    sys.executable = shlex.quote(sys.executable)
    # With fewer threads than sites, FLARE would start a new process for every task.
    runner = simulator_runner.SimulatorRunner(
        job, workspace, clients=",".join(sites), threads=len(sites), log_config="full", max_clients=len(sites)
    )
    runner.run_process({})
