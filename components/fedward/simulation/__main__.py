"""The child process in which FLARE's simulator runs. It loads what it can, and then reads its order from a pipe.

It reaches into FLARE's private modules for speed alone, which is why pyproject.toml holds FLARE to one minor release.
"""

import gc
import importlib
import json
import os
import shlex
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from fedward.job import COMPONENT_PREFIXES
from fedward.simulation.simulator import WORKERS_FILE

_NAP_SECONDS = 0.02
_RUNNER = "fedward.simulation.workers"


def _simulate(
    workspace: str, job: str, log: str, niceness: dict[str, int], threads: int | None, libraries: list[str]
) -> None:
    with Path(log).open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    _load(libraries)
    from nvflare import SimulatorRunner
    from nvflare.app_common.default_component_policy import DEFAULT_CLASS_ALLOW_LIST

    from fedward.simulation.workers import start_workers
    from fedward.storage import write_atomically

    workers = start_workers(niceness, threads)
    write_atomically(Path(WORKERS_FILE), json.dumps({site: worker.pid for site, worker in workers.items()}).encode())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    resources = Path(workspace, "local", "resources.json")
    resources.parent.mkdir(parents=True)
    resources.write_text(json.dumps({"class_allow_list": [*DEFAULT_CLASS_ALLOW_LIST, *COMPONENT_PREFIXES]}))
    _shorten_waits()
    # FLARE builds each site's command line as text, and splits it again.
    sys.executable = shlex.quote(sys.executable)
    # With fewer threads than sites, FLARE would start a new process for every task.
    runner = SimulatorRunner(
        job, workspace, clients=",".join(workers), threads=len(workers), log_config="full", max_clients=len(workers)
    )
    runner.run_process({})


def _load(libraries: list[str]) -> None:
    """Once, for the server and all sites."""
    # Collections would find nothing here, and later ones would copy the shared pages into each site.
    gc.disable()
    for name in libraries:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _shorten_waits() -> None:
    from nvflare.private.fed.app.simulator import simulator_runner

    # Its start sleeps a whole second at each of three steps.
    simulator_runner.time = SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(_NAP_SECONDS))


def _die_with_parent() -> None:
    """The pipe from `fedward run` closes when that ends, even by SIGKILL."""
    os.read(0, 1)
    for process in (*psutil.Process().children(recursive=True), psutil.Process()):
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    # torch loads its compiler with the first optimiser.
    _load([*(prefix.rstrip(".") for prefix in COMPONENT_PREFIXES), "torch._dynamo", _RUNNER])
    if order := sys.stdin.buffer.readline():
        _simulate(sys.argv[1], **json.loads(order))
