"""Ending processes, and knowing when their locks and ports are free."""

import getpass
import os
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from fedward.errors import RunError

_STOP_SECONDS = 10


def alive(process: psutil.Process) -> bool:
    """A process that ends loses its command line, and may show as a zombie, before its last thread closes its files."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def end(processes: Iterable[psutil.Process]) -> None:
    """Asks first, then kills, and returns when they are gone."""
    left = list(processes)
    for signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in left:
            with suppress(psutil.NoSuchProcess):
                signal(process)
        due = time.monotonic() + _STOP_SECONDS
        while (left := list(filter(alive, left))) and time.monotonic() < due:
            time.sleep(0.02)
    if left:
        raise RunError(f"Process {left[0].pid} does not end.")


def account_name() -> str:
    """Of whoever runs this process. In a container, the account may have only a number."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
