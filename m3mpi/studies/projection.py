"""A model of larger runs: measured module times, replayed through the real scheduling policy."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.protocol import Needs
from m3mpi.runtime import schedule
from m3mpi.runtime.waiting import POLL_SECONDS

# Used only where a study has no run of several ranks to measure them in.
ASSUMED_MESSAGES = {"seconds": 5e-5, "seconds_per_byte": 5e-10}
_READING_PASSES = 5  # scan, extract, summarise, sample and encode
_WRITING_PASSES = 2  # hash and write
_ENTRY_BYTES = 48  # to and from a rank, for each module
_MOST_MODULES = 5_000_000  # More would take too long to replay.


class Phase(NamedTuple):
    """Reading and encoding, or writing: parts that any rank can take, and what rank 0 must do."""

    serial_seconds: float = 0.0
    parts: float = 0.0
    part_seconds: float = 0.0  # of all the parts
    passes: int = 1  # over the parts, each of which waits for the last

    def grown(self, factor: float) -> Phase:
        return Phase(
            factor * self.serial_seconds,
            factor * self.parts,
            factor * self.part_seconds,
            self.passes,
        )

    def seconds(self, ranks: int, dispatch_seconds: float) -> float:
        if not self.parts:
            return self.serial_seconds
        turns = self.passes * math.ceil(self.parts / self.passes / ranks)
        shared = min(turns, self.parts) * self.part_seconds / self.parts
        return self.serial_seconds + max(shared, dispatch_seconds * self.parts * (ranks > 1))


class Model(NamedTuple):
    seconds: np.ndarray  # of each module, as measured
    needs: Needs  # as the scheduler saw them
    batch_seconds: float  # a rank's overhead for each batch
    message_seconds: float
    note_seconds: float  # on rank 0, for each batch: to note where its modules are
    note_seconds_per_module: float
    spread_seconds: float  # to pass the rows from one node to another
    start_seconds: float  # to start Python, MPI and numba
    reading: Phase = Phase()
    writing: Phase = Phase()


def _phase(run: dict[str, Any], names: tuple[str, ...], passes: int) -> Phase:
    parts = [
        [
            end - began
            for name, began, end in own["spans"]
            if name.removesuffix(" part") in names and name not in names
        ]
        for own in run["timelines"]
    ]
    whole = sum(run["seconds"].get(name, 0.0) for name in names)
    return Phase(
        max(whole - max(map(sum, parts)), 0), sum(map(len, parts)), sum(map(sum, parts)), passes
    )


def model_of(run: dict[str, Any], messages: dict[str, float] | None) -> Model:
    times = {key: np.array(values, float) for key, values in run["module_times"].items()}
    messages, gathered = messages or ASSUMED_MESSAGES, run["timelines"][0]["gathered"]
    busy = sum(rank["seconds"]["compute"] for rank in run["by_rank"])
    phases = run["seconds"]
    growing = sum(phases.get(name, 0.0) for name in ("read", "prepare", "train", "write"))
    return Model(
        times["seconds"],
        Needs(times["estimates"], times["words"], 0),
        max(busy - gathered["seconds"] - times["seconds"].sum(), 0) / gathered["count"],
        messages["seconds"],
        # Which part of this time grows with a batch is not known, so it counts both ways.
        gathered["seconds"] / gathered["count"],
        _ENTRY_BYTES * messages["seconds_per_byte"] + gathered["seconds"] / len(times["seconds"]),
        messages["seconds_per_byte"] * run["data_bytes"],
        phases["total"] - growing,
        _phase(run, ("read", "prepare"), _READING_PASSES),
        _phase(run, ("write",), _WRITING_PASSES),
    )


def lengthened(model: Model, seconds: float) -> Model | None:
    """The job with its modules repeated until one core needs so many seconds, if that is longer."""
    copies = math.ceil(seconds / model.seconds.sum())
    if copies <= 1 or copies * len(model.seconds) > _MOST_MODULES:
        return None
    rows = math.sqrt(copies)  # Modules grow with the square of the rows.
    return model._replace(
        seconds=np.tile(model.seconds, copies),
        needs=Needs(np.tile(model.needs.seconds, copies), np.tile(model.needs.words, copies), 0),
        spread_seconds=model.spread_seconds * rows,
        reading=model.reading.grown(rows),
        writing=model.writing.grown(copies),
    )


def training_seconds(model: Model, ranks: int) -> tuple[float, float]:
    """The training phase, and how much of it rank 0 spends serving the others."""
    batches = schedule.batches(model.needs, ranks)
    work = iter((model.seconds[b].sum() + model.batch_seconds, len(b)) for b in batches)
    running: list[tuple[float, int, int, float]] = []  # its end, rank, modules, serving before it
    free_at = serving = 0.0
    for rank, (seconds, size) in zip(range(ranks), work, strict=False):
        free_at = serving = serving + model.message_seconds * (rank > 0)
        heapq.heappush(running, (free_at + seconds, rank, size, serving))
    while running:
        end, rank, size, before = heapq.heappop(running)
        if rank == 0 and serving > before:  # serving took this much of the core from its batch
            heapq.heappush(running, (end + (serving - before), 0, size, serving))
            continue
        noticed = max(end + (POLL_SECONDS / 2 if rank and end > free_at else 0), free_at)
        cost = (
            2 * model.message_seconds * (rank > 0)
            + model.note_seconds
            + size * model.note_seconds_per_module
        )
        if following := next(work, None):
            start = noticed + 2 * model.message_seconds * (rank > 0)
            heapq.heappush(running, (start + following[0], rank, following[1], serving))
        free_at, serving = noticed + cost, serving + cost
    return free_at, serving


def _outside_seconds(model: Model, ranks: int) -> float:
    """All but start-up and training. Combining the nodes' rows takes about two passes over them."""
    dispatch = 2 * model.message_seconds + model.note_seconds
    phases = model.reading.seconds(ranks, dispatch) + model.writing.seconds(ranks, dispatch)
    return phases + 2 * model.spread_seconds * (ranks > 1)


def project(model: Model, sizes: list[int]) -> list[dict[str, float]]:
    alone, points = training_seconds(model, 1)[0], []
    all_alone = alone + _outside_seconds(model, 1)
    for ranks in sizes:
        seconds, serving = training_seconds(model, ranks)
        with_files = seconds + _outside_seconds(model, ranks)
        whole = with_files + model.start_seconds
        points.append(
            {
                "ranks": ranks,
                "seconds": seconds,
                "efficiency": alone / seconds / ranks,
                "rank_0_serving": serving / seconds,
                "slowest_module": float(model.seconds.max()) / seconds,
                "efficiency_with_files": all_alone / with_files / ranks,
                "whole_seconds": whole,
                "whole_efficiency": (all_alone + model.start_seconds) / whole / ranks,
            }
        )
    return points
