"""How many cores this rank may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from wids.process import usable_cores

CGROUP = Path("/sys/fs/cgroup")


def cores_for_rank(ranks: int) -> int:
    """Those that this process may run on, or its share of the job's if that is fewer."""
    own = job = usable_cores()
    if hasattr(os, "sched_getaffinity"):
        # A launcher that binds each rank to its own cores has all of them itself.
        with suppress(OSError):
            job = max(own, len(os.sched_getaffinity(os.getppid())))
    return max(1, min(own, math.ceil(min(job, _quota()) / _ranks_on_node(ranks))))


def _quota() -> float:
    """A container's limit in cores, from version 2 or 1 of cgroups."""
    for names in ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        with suppress(OSError, ValueError):  # no limit is written as "max", or as -1
            words = " ".join((CGROUP / name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return quota / period
    return math.inf


def _ranks_on_node(ranks: int) -> int:
    for name in "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE":
        if (count := os.environ.get(name, "")).isdecimal() and int(count):
            return int(count)
    # Lightning sets neither. It starts a rank for each GPU, or all ranks here if there is none.
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch and ranks > 1 else 0
    return min(ranks, gpus or ranks)
