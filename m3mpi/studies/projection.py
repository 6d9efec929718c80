"""A model of larger runs: measured module times, replayed through the real scheduling policy."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from m3mpi.learners.protocol import Needs
from m3mpi.runtime import schedule
from m3mpi.runtime.waiting import IDLE_POLL_SECONDS, POLL_SECONDS
from m3mpi.studies.metrics import Point, RunRecord

# Used only where a study has no run of several ranks to measure them in.
ASSUMED_MESSAGES = {"seconds": 5e-5, "seconds_per_byte": 5e-10}
_ASSUMED_SERVING = 2e-4
_READING, _WRITING = ("read", "prepare"), ("write",)
_ENTRY_BYTES = 48  # to and from a rank, for each module
_MOST_MODULES = 5_000_000  # More would take too long to replay.


class Phase(NamedTuple):
    """Reading and encoding, or writing: parts that any rank can take, and what rank 0 must do."""

    serial_seconds: float = 0.0
    parts: float = 0.0
    part_seconds: float = 0.0  # of all the parts
    rounds: int = 1  # in which the parts are handed out, each after the last has ended
    serving_seconds: float = 0.0  # on rank 0, to hand out one part and take in its result
    fixed_seconds: float = 0.0  # as much of the serial time as is known not to grow with the job

    def grown(self, rows: float, parts: float) -> Phase:
        growing = self.serial_seconds - self.fixed_seconds
        return self._replace(
            serial_seconds=self.fixed_seconds + rows * growing,
            parts=parts * self.parts,
            part_seconds=parts * self.part_seconds,
        )

    def seconds(self, ranks: int, barrier_seconds: float) -> float:
        if ranks == 1 or not self.parts:
            return self.serial_seconds + self.part_seconds
        each, serving = self.part_seconds / self.parts, self.parts * self.serving_seconds
        turns = self.rounds * math.ceil(self.parts / self.rounds / ranks)
        # Rank 0 serves while the others work, but a round ends no sooner than its last part.
        shared = max(min(turns, self.parts) * each + serving / ranks, serving + self.rounds * each)
        return self.serial_seconds + shared + 3 * self.rounds * barrier_seconds


class Model(NamedTuple):
    seconds: np.ndarray  # of each module, as measured
    needs: Needs  # as the scheduler saw them
    batch_seconds: float = 0.0  # a rank's overhead for each batch
    message_seconds: float = 0.0
    serving_seconds: float = 0.0  # on rank 0, to hand out a batch and note where its modules are
    serving_seconds_per_module: float = 0.0
    spread_seconds: float = 0.0  # to pass the rows from one node to another
    start_seconds: float = 0.0  # to launch, start Python and numba, and exit
    joining_seconds: float = 0.0  # what MPI adds to that
    reading: Phase = Phase()
    writing: Phase = Phase()


def processor_use(run: RunRecord, phases: tuple[str, ...], key: str) -> list[float]:
    """Each rank's count or processor seconds of one kind. `Timeline.usage` describes them."""
    ranks = (timeline["processor"] for timeline in run["timelines"])
    return [sum(rank.get(phase, {}).get(key, 0) for phase in phases) for rank in ranks]


def _serving_seconds(run: RunRecord, phases: tuple[str, ...]) -> float:
    parts = sum(processor_use(run, phases, "parts"))
    if run["ranks"] == 1 or not parts:
        return _ASSUMED_SERVING
    return processor_use(run, phases, "serving")[0] / parts


def _phase(run: RunRecord, together: RunRecord, names: tuple[str, ...]) -> Phase:
    activities = [f"{name} part" for name in names]
    parts = [
        [end - began for name, began, end in timeline["spans"] if name in activities]
        for timeline in run["timelines"]
    ]
    return Phase(
        max(sum(run["seconds"].get(name, 0.0) for name in names) - max(map(sum, parts)), 0),
        sum(map(len, parts)),
        sum(map(sum, parts)),
        max(1, int(processor_use(run, names, "rounds")[0])),
        _serving_seconds(together, names),
    )


def _start_seconds(run: RunRecord) -> float:
    growing = (*_READING, "train", *_WRITING)
    return run["wall_seconds"] - sum(run["seconds"].get(name, 0.0) for name in growing)


def model_of(run: RunRecord, together: RunRecord) -> Model:
    """The work is that of one run, and the cost of working together that of a larger one."""
    times = {key: np.array(values, float) for key, values in run["module_times"].items()}
    messages = together["messages"] or ASSUMED_MESSAGES
    busy = sum(rank["seconds"]["compute"] for rank in run["by_rank"])
    return Model(
        times["seconds"],
        Needs(times["estimates"], times["words"], 0),
        max(busy - times["seconds"].sum(), 0)
        / max(sum(processor_use(run, ("train",), "parts")), 1),
        messages["seconds"],
        _serving_seconds(together, ("train",)),
        _ENTRY_BYTES * messages["seconds_per_byte"],
        messages["seconds_per_byte"] * run["data_bytes"],
        _start_seconds(run),
        max(_start_seconds(together) - _start_seconds(run), 0),
        _phase(run, together, _READING),
        _phase(run, together, _WRITING),
    )


def with_fixed_costs(model: Model, tiny: RunRecord) -> Model:
    """A run of the job on a few rows shows which serial time, such as imports, will not grow."""

    def split(phase: Phase, names: tuple[str, ...]) -> Phase:
        fixed = _phase(tiny, tiny, names).serial_seconds
        return phase._replace(fixed_seconds=min(fixed, phase.serial_seconds))

    return model._replace(
        reading=split(model.reading, _READING), writing=split(model.writing, _WRITING)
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
        reading=model.reading.grown(rows, rows),
        # All ranks write the modules. Rank 0 writes what the network keeps of each row.
        writing=model.writing.grown(rows, copies),
    )


def _barrier_seconds(model: Model, ranks: int) -> float:
    """With the messages of the order that it opens, all of which pass along a tree."""
    return math.log2(ranks) * (IDLE_POLL_SECONDS + model.message_seconds)


def training_seconds(model: Model, ranks: int) -> tuple[float, float]:
    """The training phase, and how much of it rank 0 spends serving the others."""
    batches = schedule.batches(model.needs, ranks)
    work = iter((model.seconds[b].sum() + model.batch_seconds, len(b)) for b in batches)
    running: list[tuple[float, int, int, float]] = []  # its end, rank, modules, serving before it
    half = model.serving_seconds / 2  # to hand a batch out, or to take it in
    free_at = serving = 0.0
    for rank, (seconds, size) in zip(range(ranks), work, strict=False):
        free_at = serving = serving + half
        heapq.heappush(running, (free_at + seconds, rank, size, serving))
    while running:
        end, rank, size, before = heapq.heappop(running)
        if rank == 0 and serving > before:  # serving took this much of the core from its batch
            heapq.heappush(running, (end + (serving - before), 0, size, serving))
            continue
        noticed = max(end + (POLL_SECONDS / 2 if rank and end > free_at else 0), free_at)
        cost = half + size * model.serving_seconds_per_module
        if following := next(work, None):
            start = noticed + half + 2 * model.message_seconds * (rank > 0)
            heapq.heappush(running, (start + following[0], rank, following[1], serving + half))
            cost += half
        free_at, serving = noticed + cost, serving + cost
    return free_at + 3 * _barrier_seconds(model, ranks), serving


def _file_seconds(model: Model, ranks: int) -> dict[str, float]:
    """All but start-up and training. Combining the nodes' rows takes about two passes over them."""
    barrier = _barrier_seconds(model, ranks)
    return {
        "reading_seconds": model.reading.seconds(ranks, barrier),
        "spreading_seconds": 2 * model.spread_seconds * (ranks > 1),
        "writing_seconds": model.writing.seconds(ranks, barrier),
    }


def project(model: Model, sizes: list[int]) -> list[Point]:
    alone, points = training_seconds(model, 1)[0], []
    all_alone = alone + sum(_file_seconds(model, 1).values())
    for ranks in sizes:
        seconds, serving = training_seconds(model, ranks)
        files = _file_seconds(model, ranks)
        with_files = seconds + sum(files.values())
        whole = with_files + model.start_seconds + model.joining_seconds * (ranks > 1)
        points.append(
            {
                "ranks": ranks,
                "seconds": seconds,
                "efficiency": alone / seconds / ranks,
                "rank_0_serving": serving / seconds,
                "slowest_module": float(model.seconds.max()) / seconds,
                **files,
                "efficiency_with_files": all_alone / with_files / ranks,
                "whole_seconds": whole,
                "whole_efficiency": (all_alone + model.start_seconds) / whole / ranks,
            }
        )
    return points
