"""`m3mpi doctor`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from m3mpi.cli.common import Output, columns, listing, megabytes
from m3mpi.cluster.doctor import examine
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.studies.record import machine


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    (facts, problems), host = examine(executor, Path(arguments.output)), machine()
    latency = "not measured; run doctor under a launcher"
    if facts["latency_seconds"]:
        speed = megabytes(facts["bytes_per_second"])
        latency = f"{1e6 * facts['latency_seconds']:.0f} us and {speed}/s, first rank to last"
    lines = {
        "software": ", ".join(f"{name} {version}" for name, version in host["versions"].items()),
        "machine": f"{host['cpu']}, {host['system']}",
        "MPI": facts["mpi"] or "none",
        "launcher": facts["launcher"] or "none",
        "latency": latency,
        "output folder": _folder(facts["output"]),
        "kernel cache": _folder(facts["cache"]),
    }
    nodes = [
        ["node", "ranks", "cores", "threads", "memory", "ulimit -v"],
        *map(_node, facts["nodes"]),
    ]
    advice = [f"problem: {problem}\n   cure: {cure}" for problem, cure in problems]
    text = "\n\n".join([listing(lines), columns(nodes), *(advice or ["no problems found"])])
    return Output(facts | {"machine": host, "problems": [one._asdict() for one in problems]}, text)


def _folder(facts: dict[str, Any]) -> str:
    writable, shared = ("" if facts[key] else "not " for key in ("writable", "shared"))
    free = megabytes(facts["free_bytes"])
    return f"{facts['path']}: {writable}writable, {shared}seen by all ranks, {free} free"


def _node(node: dict[str, Any]) -> list[Any]:
    size, setter = min((size, setter) for setter, size in node["memory_bytes"].items())
    cores = (
        node["cores"]
        if node["cpu_quota"] is None
        else f"{node['cores']}, quota {node['cpu_quota']:g}"
    )
    process = megabytes(node["process_bytes"]) if node["process_bytes"] else "-"
    return [
        node["host"],
        node["ranks"],
        cores,
        node["threads"],
        f"{megabytes(size)}, set by {setter}",
        process,
    ]
