"""The figures of a scaling study, from its raw runs. docs/scaling.md defines them."""

import itertools
import math
import statistics
from typing import Any, NamedTuple

from m3mpi.errors import InputError
from m3mpi.studies import ACTIVITIES

RunRecord = dict[str, Any]
Point = dict[str, Any]
EFFICIENT = 0.8


class Measure(NamedTuple):
    """What is timed, and the keys of its figures in a point."""

    name: str
    seconds: str
    speedup: str
    efficiency: str

    def spread(self, point: Point) -> tuple[float, float]:
        """The seconds of the quickest and the slowest repeat."""
        return point[f"{self.seconds}_least"], point[f"{self.seconds}_most"]


WHOLE = Measure("whole command", "wall_seconds", "whole_speedup", "whole_efficiency")
TRAINING = Measure("training", "seconds", "speedup", "efficiency")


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
    """The run of median length."""
    return sorted(runs, key=lambda run: run["wall_seconds"])[(len(runs) - 1) // 2]


def by_size(runs: list[RunRecord], weak: bool) -> dict[int, list[RunRecord]]:
    sizes = {
        n: [run for run in runs if run["ranks"] == n] for n in sorted({r["ranks"] for r in runs})
    }
    for group in sizes.values() if weak else [runs]:
        digests = {run["digest"][:12]: run["ranks"] for run in group}
        if len(digests) > 1:
            listed = ", ".join(f"{digest} on {ranks}" for digest, ranks in digests.items())
            raise InputError(
                f"runs that must agree have different digests ({listed} ranks): "
                "the data, the software or the kind of CPU changed during the study"
            )
    return sizes


def _point(ranks: int, runs: list[RunRecord]) -> Point:
    def median(figure: Any) -> float:
        return float(statistics.median(map(figure, runs)))

    low, high = median_interval([run["seconds"]["train"] for run in runs])
    walls = [run["wall_seconds"] for run in runs]
    wall, (wall_low, wall_high) = statistics.median(walls), median_interval(walls)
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
        "wall_seconds_low": wall_low,
        "wall_seconds_high": wall_high,
        "wall_seconds_least": min(walls),
        "wall_seconds_most": max(walls),
    }


def points(sizes: dict[int, list[RunRecord]], weak: bool) -> list[Point]:
    """The figures of each size, relative to the smallest, which counts as perfectly efficient."""
    measured = [_point(ranks, runs) for ranks, runs in sizes.items()]
    base = measured[0]
    for point in measured:
        growth = point["ranks"] / base["ranks"]
        work = growth if weak else 1
        parallel = point["load_balance"] * point["communication_efficiency"]
        scaling = base["useful_seconds"] * work / point["useful_seconds"]
        point |= {"parallel_efficiency": parallel, "computation_scaling": scaling}
        point["global_efficiency"] = parallel * scaling
        for measure in (TRAINING, WHOLE):
            relative = work * base[measure.seconds] / point[measure.seconds]
            point[measure.speedup] = relative * base["ranks"]
            point[measure.efficiency] = relative / growth
        point["karp_flatt"] = karp_flatt(point["speedup"] / base["ranks"], growth)
    return measured


def fair(measured: list[Point]) -> list[Point]:
    """The sizes whose ranks had a core each."""
    return [point for point in measured if not point["oversubscribed"]]


def _efficient(measured: list[Point], measure: Measure) -> list[Point]:
    return list(itertools.takewhile(lambda p: p[measure.efficiency] >= EFFICIENT, fair(measured)))


def largest_efficient(measured: list[Point], measure: Measure) -> int | None:
    """The largest size up to which every size that had its own cores stays efficient."""
    return max((point["ranks"] for point in _efficient(measured, measure)), default=None)


def noisy_sizes(measured: list[Point], weak: bool, measure: Measure) -> list[int]:
    """The sizes whose repeats overlap those of the size before, or of a weak study's smallest."""
    noisy, measured = [], fair(measured)
    for before, point in itertools.pairwise(measured):
        least, most = measure.spread(point)
        other_least, other_most = measure.spread(measured[0] if weak else before)
        if least <= other_most and other_least <= most:
            noisy.append(point["ranks"])
    return noisy


def recommended(measured: list[Point]) -> Point | None:
    """The quickest of the sizes whose whole command stays efficient."""
    return min(_efficient(measured, WHOLE), key=lambda point: point["wall_seconds"], default=None)
