"""What a training run records about itself."""

import os
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi import __version__
from m3mpi.model import budget
from m3mpi.runtime import launch
from m3mpi.runtime.executor import Executor
from m3mpi.studies import ACTIVITIES, ACTIVITY_OF
from m3mpi.training.fit import Outcome

_PROBE_BYTES = 1 << 22


def time_by_rank(records: list[dict[str, Any]], total: float) -> list[dict[str, Any]]:
    """Each rank's seconds by activity. With several threads, `compute` adds up theirs."""
    ranks = []
    for rank, record in enumerate(records):
        seconds = dict.fromkeys(ACTIVITIES, 0.0)
        for name, began, ended in record["spans"]:
            # Rank 0's own phases already span its parts of them.
            name = name.removesuffix(" part") if rank else name
            if name in ACTIVITY_OF:
                seconds[ACTIVITY_OF[name]] += ended - began
        seconds["collective"] = record["collectives"]["seconds"]
        seconds["compute"] -= seconds["collective"]
        seconds["wait"] = max(0.0, total - sum(seconds.values()))
        counts = {f"collective_{key}": record["collectives"][key] for key in ("count", "bytes")}
        ranks.append({"seconds": seconds, **counts, "peak_bytes": record["peak_bytes"]})
    return ranks


def machine() -> dict[str, Any]:
    from threadpoolctl import threadpool_info

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    mpi = sys.modules.get("mpi4py.MPI")
    libraries = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        "cpu": names[0] if names else platform.machine(),
        "cpus": os.cpu_count(),
        "system": f"{platform.system()} {platform.release()}",
        "mpi": launch.library_version() if mpi else None,
        "blas": sorted(
            {f"{p['internal_api']} {p['version']} {p.get('architecture', '')}" for p in libraries}
        ),
        "versions": {"m3mpi": __version__, "python": platform.python_version()}
        | {name: metadata.version(name) for name in ("numpy", "numba", "mpi4py", "h5py")},
    }


def run_record(facts: dict[str, Any], outcome: Outcome, executor: Executor) -> dict[str, Any]:
    """The facts of `--json`, and all that a report or a projection needs besides."""
    network, journal, records = outcome.network, outcome.journal, executor.records()
    needs = budget.module_needs(
        network.plan, network.learner, outcome.rows.width, np.arange(network.plan.modules)
    )
    born = executor.timeline.born
    for record in records:
        record["spans"] = [
            (name, began - born, ended - born) for name, began, ended in record["spans"]
        ]
    return facts | {
        "machine": machine(),
        "cores": executor.cores,
        "rows": int(network.plan.starts[-1]),
        "columns": len(network.encoding.schema.used),
        "data_bytes": outcome.data_bytes,
        "useful_ranks": budget.useful_ranks(network.plan, network.learner, outcome.rows.width),
        "timelines": records,
        "messages": executor.message_costs(_PROBE_BYTES),
        "module_times": {
            "seconds": journal.seconds.tolist(),
            "iterations": journal.iterations.astype(np.int64).tolist(),
            "words": journal.lengths.tolist(),
            "estimates": needs.seconds.tolist(),
        },
    }
