"""Facts about MPI, the nodes and the folders, and the problems that they would cause a job."""

import contextlib
import functools
import math
import os
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from m3mpi import limits
from m3mpi.cluster import launcher
from m3mpi.errors import InputError
from m3mpi.learners.core.internals import MISSING_NAMES
from m3mpi.learners.core.jit import cache_root
from m3mpi.runtime import launch
from m3mpi.runtime.executor import Executor

_SLOW_SECONDS = 5e-4
_LITTLE_ROOM = 256 * limits.MB


class Problem(NamedTuple):
    problem: str
    cure: str


@contextlib.contextmanager
def _marker(folder: Path) -> Iterator[str]:
    """A temporary file, by which other ranks tell whether they see the same folder."""
    with contextlib.ExitStack() as stack:
        try:
            name = stack.enter_context(
                tempfile.NamedTemporaryFile(dir=folder, prefix=".m3mpi-")
            ).name
        except OSError:
            name = ""
        yield name


def _rank_facts(folder: str, markers: dict[str, str]) -> dict[str, Any]:
    places = {"output": Path(folder), "cache": cache_root()}
    return {
        "host": socket.gethostname(),
        "cores": launch.cores(),
        "cpu_quota": None if math.isinf(limits.cpu_quota()) else limits.cpu_quota(),
        "memory_bytes": limits.memory_limits(),
        "process_bytes": None if math.isinf(limits.process_memory()) else limits.process_memory(),
        "shared_memory_bytes": shutil.disk_usage("/dev/shm").free
        if os.path.isdir("/dev/shm")
        else None,
        **{
            f"sees_{name}": (places[name] / Path(marker).name).is_file()
            for name, marker in markers.items()
        },
        **{f"writes_{name}": os.access(place, os.W_OK) for name, place in places.items()},
    }


def examine(executor: Executor, folder: Path) -> tuple[dict[str, Any], list[Problem]]:
    problems, places = [], {"output": folder.absolute(), "cache": cache_root()}
    with _marker(places["output"]) as output, _marker(places["cache"]) as cache:
        markers = {"output": output, "cache": cache}
        ranks = executor.each(functools.partial(_rank_facts, str(places["output"]), markers))
    facts: dict[str, Any] = {"ranks": executor.size, "mpi": None, "launcher": None}
    try:
        facts["mpi"] = launch.library_version()
        facts["launcher"] = shlex.join(launcher.command(max(executor.size, 2)))
    except InputError as error:
        cause, _, cure = str(error).rpartition("; ")
        problems.append(Problem(cause, cure))
    facts["nodes"] = [
        _node(ranks, host, executor.threads)
        for host in dict.fromkeys(rank["host"] for rank in ranks)
    ]
    messages = executor.message_costs(1 << 20)
    facts["latency_seconds"] = messages and messages["seconds"]
    facts["bytes_per_second"] = messages and 1 / max(messages["seconds_per_byte"], 1e-12)
    for name, place in places.items():
        facts[name] = {
            "path": str(place),
            "writable": bool(markers[name]),
            "shared": all(rank[f"sees_{name}"] and rank[f"writes_{name}"] for rank in ranks),
            "free_bytes": shutil.disk_usage(place).free if place.is_dir() else 0,
        }
    problems += [problem for node in facts["nodes"] for problem in _node_problems(node)]
    return facts, problems + list(_job_problems(facts, executor))


def _node(ranks: list[dict[str, Any]], host: str, threads: list[int]) -> dict[str, Any]:
    local = [rank for rank, facts in enumerate(ranks) if facts["host"] == host]
    kept = ("host", "cpu_quota", "memory_bytes", "process_bytes", "shared_memory_bytes")
    cores = set().union(*(ranks[rank]["cores"] for rank in local))
    counts = {
        "ranks": len(local),
        "cores": len(cores),
        "threads": sum(threads[rank] for rank in local),
    }
    return {key: ranks[local[0]][key] for key in kept} | counts


def _node_problems(node: dict[str, Any]) -> Iterator[Problem]:
    host, ranks = node["host"], node["ranks"]
    if ranks > (cores := min(node["cores"], node["cpu_quota"] or math.inf)) and ranks > 1:
        yield Problem(
            f"{host} runs {ranks} ranks on {cores:g} cores",
            "start fewer ranks there, or ask for more cores",
        )
    if min(node["memory_bytes"].values()) < ranks * _LITTLE_ROOM:
        yield Problem(
            f"{host} has under 256 MB for each rank", "ask for more memory, as with --mem"
        )
    if node["process_bytes"] and node["process_bytes"] < 8 * _LITTLE_ROOM:
        yield Problem(
            f"on {host}, ulimit -v allows a rank under 2 GB of virtual memory", "raise it"
        )
    if ranks > 1 and (node["shared_memory_bytes"] or math.inf) < _LITTLE_ROOM:
        yield Problem(
            f"/dev/shm on {host} is small, so each rank will hold its own copy of the rows",
            "enlarge it, as with docker run --shm-size",
        )


def _job_problems(facts: dict[str, Any], executor: Executor) -> Iterator[Problem]:
    output, cache = facts["output"], facts["cache"]
    if not output["writable"]:
        yield Problem(f"{output['path']} is not writable", "name another folder with -o")
    elif not output["shared"]:
        yield Problem(
            f"not all ranks see {output['path']}, so their modules must pass through rank 0",
            "put the output on a file system that all nodes share",
        )
    if output["writable"] and output["free_bytes"] < _LITTLE_ROOM:
        yield Problem(
            f"the disk of {output['path']} is nearly full", "make room, or choose another"
        )
    if not cache["shared"]:
        yield Problem(
            f"not all ranks can use the kernel cache {cache['path']}, so each node will compile",
            "set NUMBA_CACHE_DIR to a writable folder that all nodes share",
        )
    if MISSING_NAMES:
        yield Problem(
            f"this numba lacks {', '.join(MISSING_NAMES)}, so every run compiles its kernels",
            "upgrade m3mpi, or install the oldest numba that it allows",
        )
    if executor.size > 1 and not executor.can_team:
        yield Problem(
            "without MPI_THREAD_MULTIPLE, ranks cannot share a module or notice a lost host",
            "load a build of MPI that has thread support",
        )
    if len(facts["nodes"]) > 1 and facts["latency_seconds"] > _SLOW_SECONDS:
        yield Problem(
            f"a message between nodes takes {1000 * facts['latency_seconds']:.1f} ms",
            "if the cluster has a faster network, use the site's MPI, which supports it",
        )
