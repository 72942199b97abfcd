"""How processes that train share one machine."""

import os

THREADS_VARIABLE = "OMP_NUM_THREADS"
ALLOCATOR_TUNING = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
"""Otherwise glibc hands each batch's activations back to the kernel, and faults them in again."""


def share_of_cores(processes: int = 1) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // processes)
