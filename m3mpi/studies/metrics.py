"""The figures of a scaling study, from its raw runs. docs/scaling.md defines them."""

import itertools
import math
import statistics
from typing import Any

from m3mpi.errors import InputError
from m3mpi.studies import ACTIVITIES

RunRecord = dict[str, Any]
Point = dict[str, Any]
EFFICIENT = 0.8


def median_interval(values: list[float]) -> tuple[float, float] | tuple[None, None]:
    """The narrowest pair of order statistics that holds the median with 95% confidence."""
    count, outside, tail = len(values), 0, 0.0
    while (tail := tail + math.comb(count, outside) / 2**count) <= 0.025:
        outside += 1
    ranked = sorted(values)
    return (ranked[outside - 1], ranked[-outside]) if outside else (None, None)


def karp_flatt(speedup: float, ranks: float) -> float | None:
    """The serial share of the work that would explain this speed-up under Amdahl's law."""
    return (1 / speedup - 1 / ranks) / (1 - 1 / ranks) if ranks > 1 else None


def useful_seconds(run: RunRecord) -> list[float]:
    return [rank["seconds"]["compute"] for rank in run["by_rank"]]


def typical(runs: list[RunRecord]) -> RunRecord:
    """The run of median training time."""
    return sorted(runs, key=lambda run: run["seconds"]["train"])[(len(runs) - 1) // 2]


def by_size(runs: list[RunRecord], weak: bool) -> dict[int, list[RunRecord]]:
    sizes = {
        n: [run for run in runs if run["ranks"] == n] for n in sorted({r["ranks"] for r in runs})
    }
    for group in sizes.values() if weak else [runs]:
        digests = {run["digest"][:12]: run["ranks"] for run in group}
        if len(digests) > 1:
            found = ", ".join(f"{digest} on {ranks}" for digest, ranks in digests.items())
            raise InputError(
                f"runs that must agree have different digests ({found} ranks): "
                "the data, the software or the kind of CPU changed during the study"
            )
    return sizes


def _point(ranks: int, runs: list[RunRecord]) -> Point:
    def median(figure: Any) -> float:
        return float(statistics.median(map(figure, runs)))

    low, high = median_interval([run["seconds"]["train"] for run in runs])
    wall = median(lambda run: run["wall_seconds"])
    return {
        "ranks": ranks,
        "seconds": median(lambda run: run["seconds"]["train"]),
        "speedup": None,
        "efficiency": None,
        "karp_flatt": None,
        "seconds_low": low,
        "seconds_high": high,
        "seconds_least": min(run["seconds"]["train"] for run in runs),
        "seconds_most": max(run["seconds"]["train"] for run in runs),
        "repeats": len(runs),
        "useful_seconds": median(lambda run: sum(useful_seconds(run))),
        "load_balance": median(
            lambda r: statistics.mean(useful_seconds(r)) / max(useful_seconds(r))
        ),
        "communication_efficiency": median(
            lambda r: max(useful_seconds(r)) / r["seconds"]["train"]
        ),
        "wall_seconds": wall,
        "core_hours": ranks * wall / 3600,
        "peak_mb": max(rank["peak_bytes"] for run in runs for rank in run["by_rank"]) / 2**20,
        "rows": runs[0]["rows"],
        "columns": runs[0]["columns"],
        "modules": runs[0]["modules"],
        "oversubscribed": any(run["cores"] < ranks for run in runs),
        **{
            f"{name}_seconds": median(
                lambda r, name=name: statistics.mean(rank["seconds"][name] for rank in r["by_rank"])
            )
            for name in ACTIVITIES
        },
    }


def points(sizes: dict[int, list[RunRecord]], weak: bool) -> list[Point]:
    """The figures of each size, relative to the smallest, which counts as perfectly efficient."""
    found = [_point(ranks, runs) for ranks, runs in sizes.items()]
    base = found[0]
    for point in found:
        growth, ratio = point["ranks"] / base["ranks"], base["seconds"] / point["seconds"]
        relative = ratio * growth if weak else ratio
        point["speedup"], point["efficiency"] = relative * base["ranks"], relative / growth
        point["karp_flatt"] = karp_flatt(relative, growth)
        parallel = point["load_balance"] * point["communication_efficiency"]
        scaling = base["useful_seconds"] * (growth if weak else 1) / point["useful_seconds"]
        point |= {"parallel_efficiency": parallel, "computation_scaling": scaling}
        point["global_efficiency"] = parallel * scaling
    return found


def largest_efficient(found: list[Point]) -> int | None:
    """The largest size up to which every size that had its own cores stays efficient."""
    largest = None
    for point in (point for point in found if not point["oversubscribed"]):
        if point["efficiency"] < EFFICIENT:
            break
        largest = point["ranks"]
    return largest


def noisy_sizes(found: list[Point], weak: bool) -> list[int]:
    """The sizes whose repeats overlap those of the size before, or of a weak study's smallest."""
    found = [point for point in found if not point["oversubscribed"]]
    pairs = ((found[0] if weak else before, own) for before, own in itertools.pairwise(found))
    return [
        own["ranks"]
        for other, own in pairs
        if own["seconds_least"] <= other["seconds_most"]
        and other["seconds_least"] <= own["seconds_most"]
    ]


def recommended(found: list[Point]) -> Point | None:
    """The quickest whole command among the sizes that stay efficient."""
    largest = largest_efficient(found) or 0
    efficient = (point for point in found if point["ranks"] <= largest)
    return min(efficient, key=lambda point: point["wall_seconds"], default=None)
