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
_ENTRY_BYTES = 48  # to and from a rank, for each module


class Model(NamedTuple):
    seconds: np.ndarray  # of each module, as measured
    needs: Needs  # as the scheduler saw them
    batch_seconds: float  # a rank's overhead for each batch
    message_seconds: float
    note_seconds: float  # on rank 0, for each batch: to note where its modules are
    note_seconds_per_module: float
    spread_seconds: float  # to pass the rows from one node to another
    serial_seconds: float  # to start, read and encode
    write_seconds: float


def model_of(run: dict[str, Any], messages: dict[str, float] | None) -> Model:
    times = {key: np.array(values, float) for key, values in run["module_times"].items()}
    messages, gathered = messages or ASSUMED_MESSAGES, run["timelines"][0]["gathered"]
    busy = sum(rank["seconds"]["compute"] for rank in run["by_rank"])
    phases = run["seconds"]
    return Model(
        times["seconds"],
        Needs(times["estimates"], times["words"], 0),
        max(busy - gathered["seconds"] - times["seconds"].sum(), 0) / gathered["count"],
        messages["seconds"],
        # Which part of this time grows with a batch is not known, so it counts both ways.
        gathered["seconds"] / gathered["count"],
        _ENTRY_BYTES * messages["seconds_per_byte"] + gathered["seconds"] / len(times["seconds"]),
        messages["seconds_per_byte"] * run["data_bytes"],
        phases["total"] - phases["train"] - phases["write"],
        phases["write"],
    )


def lengthened(model: Model, seconds: float, most_modules: int = 5_000_000) -> Model | None:
    """A job with so many more modules of the same kinds that one core needs that long."""
    copies = math.ceil(seconds / model.seconds.sum())
    if copies <= 1 or copies * len(model.seconds) > most_modules:
        return None
    rows = math.sqrt(copies)  # modules grow with the square of the rows
    return model._replace(
        seconds=np.tile(model.seconds, copies),
        needs=Needs(np.tile(model.needs.seconds, copies), np.tile(model.needs.words, copies), 0),
        spread_seconds=model.spread_seconds * rows,
        serial_seconds=model.serial_seconds * rows,
        write_seconds=model.write_seconds * copies,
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


def project(model: Model, sizes: list[int]) -> list[dict[str, float]]:
    alone, points = training_seconds(model, 1)[0], []
    for ranks in sizes:
        seconds, serving = training_seconds(model, ranks)
        # A pipelined broadcast of a large message takes about two passes, whatever the nodes.
        outside = (
            model.serial_seconds + model.write_seconds + 2 * model.spread_seconds * (ranks > 1)
        )
        points.append(
            {
                "ranks": ranks,
                "seconds": seconds,
                "efficiency": alone / seconds / ranks,
                "rank_0_serving": serving / seconds,
                "slowest_module": float(model.seconds.max()) / seconds,
                "whole_seconds": seconds + outside,
            }
        )
    return points
