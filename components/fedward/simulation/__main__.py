"""The child process in which FLARE's simulator runs: JOB WORKSPACE SITE..."""

import json
import os
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from fedward.job import COMPONENT_PREFIXES


def _simulate(job: str, workspace: str, *sites: str) -> None:
    from nvflare import SimulatorRunner
    from nvflare.app_common.default_component_policy import DEFAULT_CLASS_ALLOW_LIST

    resources = Path(workspace, "local", "resources.json")
    resources.parent.mkdir(parents=True)
    resources.write_text(json.dumps({"class_allow_list": [*DEFAULT_CLASS_ALLOW_LIST, *COMPONENT_PREFIXES]}))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    # FLARE builds each site's command line as text, and splits it again.
    sys.executable = shlex.quote(sys.executable)
    # With fewer threads than sites, FLARE would start a new process for every task.
    SimulatorRunner(job, workspace, clients=",".join(sites), threads=len(sites), log_config="full").run()


def _die_with_parent() -> None:
    """The pipe from `fedward run` closes when that ends, even by SIGKILL."""
    os.read(0, 1)
    for process in (*psutil.Process().children(recursive=True), psutil.Process()):
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _simulate(*sys.argv[1:])
