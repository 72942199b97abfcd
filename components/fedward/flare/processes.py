"""The private modules that FLARE runs as programs. Importing this does not load FLARE."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

MAIN_MODULES = {
    "server": "nvflare.private.fed.app.server.server_train",
    "client": "nvflare.private.fed.app.client.client_train",
}
JOB_MODULES = frozenset(
    {"nvflare.private.fed.app.server.runner_process", "nvflare.private.fed.app.client.worker_process"}
)


def run_main(side: Literal["server", "client"], workspace: Path, settings: Sequence[str]) -> None:
    """Run FLARE's long-lived server or site in this process. Each setting is `key=value`."""
    sys.argv[1:] = main_arguments(side, workspace, settings)
    runpy.run_module(MAIN_MODULES[side], run_name="__main__")


def main_arguments(side: str, workspace: Path, settings: Sequence[str]) -> list[str]:
    return ["-m", str(workspace), "-s", f"fed_{side}.json", "--set", *settings]


def is_job_process(command: Sequence[str]) -> bool:
    return not JOB_MODULES.isdisjoint(command)
