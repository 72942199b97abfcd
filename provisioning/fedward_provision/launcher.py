"""The process in which FLARE's server or site runs. Its one argument is the kit's folder."""

import fcntl
import logging
import os
import shutil
import sys
import threading
from importlib.metadata import version
from pathlib import Path

from fedward.flare.processes import run_main
from fedward.machine.flare_process import prepare_flare_process
from fedward.machine.processes import end
from fedward.site.notices import Notifier
from fedward_provision.certificates import read_certificate
from fedward_provision.housekeeping import start_housekeeping
from fedward_provision.kit import REMOVED_FILE, Kit
from fedward_provision.node import READY_FILE, Node

_HEARTBEAT_SECONDS = 4


def _launch(kit: Kit, node: Node) -> None:
    os.umask(0o077)
    node.workspace.mkdir(parents=True, exist_ok=True)
    os.chdir(node.workspace)
    try:
        fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"A server or site is already running in {node.home}.")
    # A server or site that was killed leaves its jobs running.
    end(node.jobs())
    Path(READY_FILE).unlink(missing_ok=True)
    shutil.rmtree("tmp", ignore_errors=True)
    for name in ("tmp", "transfer"):
        Path(name).mkdir(exist_ok=True)
    # Copies, because FLARE does not follow links. The kit itself can then be read-only, or replaced at any time.
    for name in ("startup", "local"):
        shutil.rmtree(name, ignore_errors=True)
        shutil.copytree(kit.folder / name, name)
        Path(name).chmod(0o700)
    if kit.manifest.role == "server":
        Path(REMOVED_FILE).unlink(missing_ok=True)
        Path(REMOVED_FILE).symlink_to(kit.folder / REMOVED_FILE)

    prepare_flare_process(node.home, Path("audit.log"))
    logging.getLogger(__package__).info("%s is starting, on fedward %s.", kit.manifest.name, version("fedward"))
    start_housekeeping(node, at_site=kit.manifest.role == "site")
    settings = ["secure_train=true", "org=fedward", "config_folder=config"]
    if kit.manifest.role == "server":
        run_main("server", Path.cwd(), settings)
    else:
        notifier = Notifier(node.home, kit.manifest.name, read_certificate(kit.certificate).not_valid_after_utc)
        threading.Thread(target=notifier.run, daemon=True, name="notices").start()
        settings += [f"uid={kit.manifest.name}", f"heart_beat_interval={_HEARTBEAT_SECONDS}"]
        run_main("client", Path.cwd(), settings)


if __name__ == "__main__":
    _launch(Kit.read(Path(sys.argv[1])), Node.here())
