"""The memory and the processors that this node and this process may use."""

import functools
import math
import operator
import os
import resource
from collections.abc import Iterator
from pathlib import Path

MB = 2**20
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
        if all(own.isdigit() and int(own) for own in factors):
            limits["Slurm"] = functools.reduce(operator.mul, map(int, factors), MB)
    found = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    allowed = [int(words[0]) for words in found if words[0].isdigit()]
    if min(allowed, default=math.inf) < limits["the machine"]:
        limits["a control group"] = min(allowed)
    return limits


@functools.cache
def node_memory() -> tuple[str, int]:
    """Who sets the lowest of the `memory_limits`, and its bytes."""
    return min(memory_limits().items(), key=lambda limit: limit[1])


def process_memory() -> float:
    """`ulimit -v`, which holds for each rank alone."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


@functools.cache
def cpu_quota() -> float:
    """How many processors' worth of time a container grants, whichever they may run on."""
    found = [
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = (int(quota) / int(period) for quota, period in found if quota.isdigit())
    return min(shares, default=math.inf)
