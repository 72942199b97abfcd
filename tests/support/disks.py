"""Small disks that a test can fill."""

import os
import subprocess
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def own_disk(folder, megabytes):
    """Hides what the folder held."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "fedward-test", folder]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True, timeout=30).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], timeout=30)


@contextmanager
def filled(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    try:
        yield
    finally:
        (folder / "filler").unlink()
