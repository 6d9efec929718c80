"""The memory and the processors that this node and this process may use."""

import functools
import math
import operator
import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

MB = 2**20
_BUFFER_BYTES = 4 * MB  # of each rank, in /dev/shm
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _settings(controller: str, *names: str) -> Iterator[list[str]]:
    """The words in these files, for this process's control group and each of its ancestors."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers == "" or controller in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                paths = [CGROUPS / controllers / level.relative_to("/") / name for name in names]
                if all(os.access(path, os.R_OK) for path in paths):
                    yield " ".join(path.read_text() for path in paths).split()


def memory_limits() -> dict[str, int]:
    """In bytes, for all the ranks of a node together, by who sets them."""
    limits = {"the machine": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")}
    for names in (["MEM_PER_NODE"], ["MEM_PER_CPU", "CPUS_ON_NODE"]):
        factors = [os.environ.get(f"SLURM_{name}", "") for name in names]
        if all(factor.isdigit() and int(factor) for factor in factors):
            limits["Slurm"] = functools.reduce(operator.mul, map(int, factors), MB)
    settings = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    allowed = [int(words[0]) for words in settings if words[0].isdigit()]
    if min(allowed, default=math.inf) < limits["the machine"]:
        limits["a control group"] = min(allowed)
    return limits


@functools.cache
def node_memory() -> tuple[str, int]:
    """Who sets the lowest of the `memory_limits`, and its bytes."""
    return min(memory_limits().items(), key=lambda limit: limit[1])


def has_window(size: float, ranks: int = 2) -> bool:
    """Whether a node's ranks can share so many bytes.

    Containers keep /dev/shm small, and a window larger than that would end in a bus error. Open MPI
    aborts unless 5% more is free, and MPI's own buffers there grow as they are used.
    """
    if ranks == 1 or not os.path.isdir("/dev/shm"):
        return True
    return shutil.disk_usage("/dev/shm").free > 1.05 * size + ranks * _BUFFER_BYTES


def process_memory() -> float:
    """`ulimit -v`, which holds for each rank alone."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


@functools.cache
def cpu_quota() -> float:
    """How many processors' worth of time a container grants, whichever they may run on."""
    settings = [
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = (int(quota) / int(period) for quota, period in settings if quota.isdigit())
    return min(shares, default=math.inf)
