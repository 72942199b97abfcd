"""What a machine has, and how processes that train share it."""

import os
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

THREADS_VARIABLE = "OMP_NUM_THREADS"
ALLOCATOR_TUNING = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
"""Otherwise glibc hands each batch's activations back to the kernel, and faults them in again."""
UNUSABLE_GPU = (
    "it has an NVIDIA GPU that torch cannot use. Install a CUDA build of torch that fits the driver, and let the "
    "site's account open /dev/nvidia*. To use the CPU on purpose, set CUDA_VISIBLE_DEVICES to -1."
)


def share_of_cores(processes: int = 1) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // processes)


Megabytes = Annotated[int, Field(ge=0, lt=2**31)]


class Machine(NamedTuple):
    """What one site may use. It holds nothing that changes from one moment to the next, so a plan can be repeated."""

    memory: Megabytes
    cache: Megabytes
    """The part of `memory` that may hold prepared cases."""
    cores: Annotated[float, Field(ge=0.001, le=100_000)]
    bfloat16: bool = False
    """Whether the CPU has instructions for it."""
    gpu_memory: Megabytes = 0
    gpu_share: Annotated[float, Field(ge=0.001, le=1)] = 1.0
    """Less than one where simulated sites take turns on the GPU."""


def memory_limit() -> int:
    """In bytes: the machine's, or less where a container or a systemd unit sets a limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    groups, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    own = Path(groups.read_text().rpartition("::/")[2].strip() if groups.exists() else "")
    for file in (root / group / "memory.max" for group in (own, *own.parents)):
        if os.path.isfile(file) and (text := file.read_text().strip()).isdecimal():  # noqa: PTH113 (it may not look)
            limits.append(int(text))
    return min(limits)
