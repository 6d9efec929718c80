"""Estimating a job's memory and disk before it trains, and refusing one that would not fit."""

from typing import NamedTuple

import numpy as np

from m3mpi.encoding.encoding import Encoding
from m3mpi.errors import MAX_MODULES, InputError
from m3mpi.learners.protocol import Learner, Needs
from m3mpi.limits import MB, has_window, node_memory, process_memory
from m3mpi.model.network import count_modules
from m3mpi.partition.plan import Plan

_PROCESS_BYTES = 140 * MB  # Python, numba and MPI
_READER_BYTES = 55 * MB  # Arrow and HDF5
_THREAD_BYTES = 60 * MB  # while it reads, or encodes what it read
LOAD_BYTES = 32 * MB  # of rows from disk at once, unless a single module needs more
_SLACK = 1.25  # What the allocator holds, for each byte in use.
_BYTES_PER_MODULE = 85  # on rank 0: where each lies, and how its fit went
_BYTES_PER_ROW = 12  # on rank 0: its class, and its place in its subset


class Budget(NamedTuple):
    modules: int
    subsets: int
    cells: int
    fewest_rows: int
    most_rows: int
    data_bytes: int
    memory_bytes: int
    rank_bytes: int  # of rank 0 alone, with what it shares
    file_bytes: int
    useful_ranks: int
    on_disk: bool  # whether the encoded rows lie there

    def fits(self, memory_mb: int | None) -> bool:
        return self.memory_bytes <= memory_limit(memory_mb) and self.rank_bytes <= process_memory()


def module_needs(plan: Plan, learner: Learner, width: float, modules: np.ndarray) -> Needs:
    return _needs(learner, plan.sizes[plan.subsets_of(modules)].sum(axis=1), width)


def _needs(learner: Learner, rows: np.ndarray, width: float) -> Needs:
    needs = learner.needs(rows.astype(np.float64), width)
    return Needs(*(np.full(len(rows), need) for need in needs))


def row_bytes(encoding: Encoding, stored: float, itemsize: int) -> float:
    return 8 * stored + 8 if encoding.is_sparse else encoding.width * itemsize


def refuse_too_many_modules(plan: Plan) -> None:
    if plan.modules > MAX_MODULES:
        raise InputError(
            f"the job has {plan.modules} modules, and the limit is {MAX_MODULES}; "
            "raise decompose.subset_size, or use the gzc learner, whose modules are implicit"
        )


def _module_sizes(plan: Plan) -> tuple[np.ndarray, float]:
    """The rows of a sample of the modules, and how many modules each stands for."""
    sample = np.linspace(0, plan.modules - 1, min(plan.modules, 20_000)).astype(np.int64)
    sizes = plan.sizes[plan.subsets_of(sample)].sum(axis=1) if plan.modules else np.ones(1)
    return sizes, plan.modules / len(sizes)


def useful_ranks(plan: Plan, learner: Learner, width: float) -> int:
    sizes, each = _module_sizes(plan)
    return _useful_ranks(_needs(learner, sizes, width), each)


def _useful_ranks(needs: Needs, each: float) -> int:
    teams = np.maximum(needs.useful_ranks, 1)
    useful = min(needs.seconds.sum() / (needs.seconds / teams).max(), teams.sum())
    return max(1, round(useful * each))


def idle_ranks(useful: int, ranks: int) -> str | None:
    """What to tell someone who gave a job more ranks than it can use."""
    if ranks <= useful:
        return None
    return (
        f"training can keep only about {useful} of the {ranks} ranks busy; "
        "decompose.subset_size or decompose.cell_size makes more modules"
    )


def estimate(
    plan: Plan,
    learner: Learner,
    encoding: Encoding,
    stored: float,
    itemsize: int,
    table_bytes: int,
    keep_rows: bool,
    node: tuple[int, int],
    on_disk: bool,
) -> Budget:
    """`stored` is the values in a row, and `node` the ranks on a node and the threads of each."""
    refuse_too_many_modules(plan)
    sizes, each = _module_sizes(plan)
    needs = _needs(learner, sizes, stored)
    in_full = needs if stored == encoding.width else _needs(learner, sizes, encoding.width)
    words = in_full.words.sum() * each
    rows, (ranks, threads) = int(plan.starts[-1]), node
    data = rows * row_bytes(encoding, stored, itemsize)
    rivals = len(plan.sizes) / (len(plan.cell_starts) - 1)
    anchors = data * min(1.0, needs.anchor_share.mean() * rivals**0.4)
    most_rows, at_once = int(sizes.max()), min(ranks * threads, plan.modules * ranks)
    weighted = 4 * rows * len(encoding.columns.kept)  # A learner keeps these beside the rows.
    loaded = max((data + weighted) * most_rows / rows, min(data + weighted, LOAD_BYTES))
    working = _SLACK * at_once * (needs.work_bytes.max() + on_disk * loaded)
    working += weighted * (not on_disk)
    if on_disk:
        copies = 0  # of the encoded rows, in a node's memory
    elif encoding.is_sparse:
        copies = 3
    else:
        copies = 1 if has_window(data, ranks) else ranks
    peak = copies * data + max(table_bytes, working, 2 * anchors + keep_rows * on_disk * data)
    memory = ranks * (_PROCESS_BYTES + _READER_BYTES) + _BYTES_PER_ROW * rows + peak
    memory += _BYTES_PER_MODULE * plan.modules
    others = (ranks - 1) * (_PROCESS_BYTES + _READER_BYTES) + (copies == ranks) * (ranks - 1) * data
    others += (peak - copies * data) * (ranks - 1) / ranks
    return Budget(
        modules=count_modules(plan, learner),
        subsets=len(plan.sizes),
        cells=len(plan.cell_starts) - 1,
        fewest_rows=int(sizes.min()),
        most_rows=most_rows,
        data_bytes=int(data),
        memory_bytes=int(memory),
        rank_bytes=int(memory - others),
        file_bytes=int(
            4 * words + 8 * plan.modules + 4 * rows + anchors + keep_rows * data + 12_000
        ),
        useful_ranks=_useful_ranks(needs, each),
        on_disk=on_disk,
    )


def memory_limit(memory_mb: int | None) -> int:
    return memory_mb * MB if memory_mb else node_memory()[1]


def affordable_threads(memory_mb: int | None, ranks: int, work_bytes: float = 0) -> int:
    """How many threads of each of a node's ranks have room to read, or for so much work."""
    spare = memory_limit(memory_mb) / ranks - _PROCESS_BYTES - _READER_BYTES
    return int(spare // max(work_bytes, _THREAD_BYTES))


def threads_for_trial(memory_mb: int | None, ranks: int, work_bytes: float) -> int:
    """Refuses a job whose trial, before its own needs are known, would overrun the memory."""
    needed = int(ranks * (_PROCESS_BYTES + _READER_BYTES + work_bytes))
    if needed > memory_limit(memory_mb):
        raise _too_little_memory(needed, memory_mb, "run fewer ranks on a node, or allow more")
    return affordable_threads(memory_mb, ranks, work_bytes)


def _too_little_memory(needed: int, memory_mb: int | None, advice: str) -> InputError:
    setter, size = node_memory()
    limit = f"memory_mb is {memory_mb}" if memory_mb else f"{setter} allows {size // MB} MB"
    return InputError(
        f"the job needs about {needed // MB} MB of memory on a node, and {limit}; {advice}"
    )


def allowance(memory_mb: int | None, ranks: int) -> float:
    """The bytes of rows that each of a node's ranks may hold before they are encoded."""
    each = min(memory_limit(memory_mb) / ranks, process_memory())
    return max(each - _PROCESS_BYTES - _READER_BYTES, 0) / 4


def check(budget: Budget, memory_mb: int | None, disk_bytes: int | None) -> None:
    """`disk_bytes` is the room beside the output, or None if the network stays in memory."""
    memory = memory_limit(memory_mb)
    needed = budget.memory_bytes + (2 * budget.file_bytes if disk_bytes is None else 0)
    fewer_modules = "raise decompose.subset_size, or use id3, which needs one model for all classes"
    if needed > memory:
        advice = "run fewer ranks or threads on a node, or set a smaller decompose.subset_size"
        if budget.data_bytes > needed / 4 and not budget.on_disk:
            advice = "set decompose.method: cells, or decompose.subset_size, for smaller modules"
            advice = "the command line can keep the rows on disk" if disk_bytes is None else advice
        elif budget.modules > 100_000 or budget.file_bytes > needed / 4:
            advice = fewer_modules
        raise _too_little_memory(needed, memory_mb, advice)
    if budget.rank_bytes > process_memory():
        raise InputError(
            f"a rank needs about {budget.rank_bytes // MB} MB of memory, and ulimit -v allows it "
            f"{process_memory() // MB} MB; raise that limit, or set decompose.method: cells"
        )
    # The checkpoint and the network stand side by side for a moment. Small sizes are left to try.
    needed = 2 * budget.file_bytes + budget.on_disk * budget.data_bytes
    if disk_bytes is not None and needed > max(disk_bytes, 64 * MB):
        advice = "choose an output on a larger disk" if budget.on_disk else fewer_modules
        raise InputError(
            f"the network of {budget.modules} modules needs about {needed // MB} MB "
            f"of disk while it is made, and {disk_bytes // MB} MB are free; {advice}"
        )
