"""A server or a site as processes on this machine."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

import psutil
from pydantic import BaseModel

from fedward.errors import InputError, RunError
from fedward.flare.processes import is_job_process
from fedward.machine.processes import end
from fedward.machine.resources import ALLOCATOR_TUNING
from fedward.site.registry import HOME_VARIABLE, home_of
from fedward.storage.files import locked, write_atomically
from fedward_provision.kit import Kit

READY_FILE = "ready"
CONSOLE_FOLDER, CONSOLE_RESTORED_FILE = "console", "restored"
"""The file tells a site's console that its accounts come from a backup."""
NODE_VARIABLE = "FEDWARD_NODE"
"""Marks every process of a node, so that they are found even after their parent was killed."""
_LAUNCHER = "fedward_provision.launcher"
_STANDING_FILE = "standing.json"

State = Literal["stopped", "starting", "listening", "connecting", "connected"]


class Standing(BaseModel):
    """What a node's process has to say to whoever looks after it."""

    format: int = 1
    refusal: str = ""
    """Why it ended."""
    warning: str = ""


@dataclass(frozen=True)
class Node:
    home: Path
    """Absolute, with no link in it."""

    @classmethod
    def at(cls, home: Path) -> "Node":
        return cls(home.resolve())

    @classmethod
    def here(cls) -> "Node":
        """The node whose home this process uses."""
        return cls.at(home_of())

    @property
    def workspace(self) -> Path:
        """FLARE's folder: its logs and jobs, and a copy of the kit."""
        return self.home / "flare"

    @property
    def console_folder(self) -> Path:
        """A site's console keeps its accounts and its history there."""
        return self.home / CONSOLE_FOLDER

    @property
    def log(self) -> Path:
        """What FLARE printed before its own log was open, and when it crashed."""
        return self.home / "start.log"

    def processes(self) -> list[psutil.Process]:
        # psutil would otherwise take a new process for an earlier one that had its id.
        psutil.process_iter.cache_clear()
        found = psutil.process_iter(["environ"])
        return [process for process in found if (process.info["environ"] or {}).get(NODE_VARIABLE) == str(self.home)]

    def parent(self) -> psutil.Process | None:
        """The long-lived process. The others are its jobs."""
        return next((process for process in self.processes() if _LAUNCHER in command_of(process)), None)

    def kit(self) -> Kit | None:
        """The kit that the node is running with."""
        command = command_of(parent) if (parent := self.parent()) else []
        return Kit.read(Path(command[-1])) if command else None

    def jobs(self) -> list[psutil.Process]:
        return [process for process in self.processes() if is_job_process(command_of(process))]

    def state(self) -> State:
        """A site is `connected` once the server has admitted it, and for as long as its connection stands."""
        if not ((parent := self.parent()) and (kit := self.kit())):
            return "stopped"
        ready = (self.workspace / READY_FILE).exists()
        if kit.manifest.role == "server":
            return "listening" if ready else "starting"
        with suppress(psutil.Error):
            links = parent.net_connections("tcp") if ready else ()
            if any(link.raddr[1:] == (kit.manifest.port,) for link in links if link.status == psutil.CONN_ESTABLISHED):
                return "connected"
        return "connecting"

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """It cannot start meanwhile. The lock also sees a node in another container."""
        self.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.workspace, f"A server or site is running in {self.home}. Stop it first."):
            end(self.jobs())
            yield

    def standing(self) -> Standing:
        try:
            return Standing.model_validate_json((self.workspace / _STANDING_FILE).read_bytes())
        except (OSError, ValueError):
            return Standing()

    def note(self, standing: Standing) -> None:
        with suppress(OSError):
            write_atomically(self.workspace / _STANDING_FILE, standing.model_dump_json().encode())

    def spawn(self, kit: Path, defaults: Mapping[str, str] = {}) -> subprocess.Popen[bytes]:
        """Start it in the background."""
        for name in (READY_FILE, _STANDING_FILE):
            (self.workspace / name).unlink(missing_ok=True)
        self.home.mkdir(parents=True, exist_ok=True)
        with self.log.open("wb") as log:
            return subprocess.Popen(
                self._command(kit),
                env=self._environment(defaults),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )

    def become(self, kit: Path) -> NoReturn:
        """Start it in place of this process, for a service manager."""
        os.execve(sys.executable, self._command(kit), self._environment({}))

    def await_ready(self, process: subprocess.Popen[bytes], seconds: float) -> bool:
        due = time.monotonic() + seconds
        while not (self.workspace / READY_FILE).exists():
            if process.poll() is not None:
                if refusal := self.standing().refusal:
                    # The command ends with the code that it would have had in the foreground.
                    raise (InputError if process.returncode == 2 else RunError)(refusal)
                last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RunError(f"FLARE ended as it started. {last}\nSee {self.log} and {self.workspace / 'log.txt'}")
            if time.monotonic() > due:
                return False
            time.sleep(0.1)
        return True

    def stop(self) -> None:
        """The node's state is always on disk, so this need not wait for its jobs to finish."""
        # The parent first: otherwise it would report its jobs as failed, and FLARE would end them at every site.
        if parent := self.parent():
            end([parent])
        while processes := self.processes():
            end(processes)

    def _command(self, kit: Path) -> list[str]:
        return [sys.executable, "-P", "-u", "-m", _LAUNCHER, str(kit.absolute())]

    def _environment(self, defaults: Mapping[str, str]) -> dict[str, str]:
        tuning = ALLOCATOR_TUNING | {"NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT": "15"}
        fixed = {
            HOME_VARIABLE: str(self.home),
            NODE_VARIABLE: str(self.home),
            "TMPDIR": str(self.workspace / "tmp"),
            # FLARE then leaves the text of exceptions out of what it logs and sends.
            "NVFLARE_SECURE_LOGGING": "1",
        }
        return {**tuning, **defaults, **os.environ, **fixed}


def command_of(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:
        return []
