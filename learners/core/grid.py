"""The grid: the ranks and threads that train one module together.

The work comes in any number of pieces, which the papers call virtual processors.
A learner computes its `share`, calls `star_sum`, and every rank then takes the same decision.
The functions work from Python and from compiled code alike.
"""

from typing import NamedTuple

import numpy as np
from numba import carray

from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.system import call_at, nanoseconds, pointer_to

# What the hook is asked to do with the memory at an address.
SUM_INT32, SUM_INT64, SUM_FLOAT32, SUM_FLOAT64, KEEP_BYTES = range(5)
SHORT_SUM = 255  # a sum of up to so many int64 values costs one message round; any other, two
# The layout of `Grid.link`: the address of MPI_Allreduce and its handles, what the sums have cost,
# and a short sum's message. The message ends with an alarm, which a rank sets if it has failed.
FUNCTION, IN_PLACE, DATATYPE, OPERATION, COMM, CALLS, BYTES, NANOSECONDS, MESSAGE = range(9)


class Grid(NamedTuple):
    rank: int
    size: int
    hook: int  # address of `int hook(request, address, count)`, which returns 0 on success
    saving: np.ndarray  # one int64, which is set while a checkpoint is wanted
    progress: np.ndarray  # the int64 values that `keep` was given before a stop, or none
    done: np.ndarray  # one float64, which a learner may set to the share of its module that is done
    link: np.ndarray  # int64, if short sums can go straight to MPI; otherwise empty


def alone() -> Grid:
    return Grid(
        0, 1, 0, np.zeros(1, np.int64), np.empty(0, np.int64), np.zeros(1), np.empty(0, np.int64)
    )


class TeamFailedError(Exception):
    """Another rank of the team failed, and reports why."""


@inlined
def share(grid: Grid, processors: int) -> tuple[int, int]:
    """The range of virtual processors that this rank holds. It may be empty."""
    return processors * grid.rank // grid.size, processors * (grid.rank + 1) // grid.size


@kernel
def star_sum(grid: Grid, values: np.ndarray) -> None:
    """The papers' `*sum`: Allreduce in place, of a contiguous array of 4-byte or 8-byte numbers.

    Sums of floats depend on their order, so all ranks but one must hold zero in each place.
    """
    if values.size == 0:
        return
    is_float = isinstance(values.flat[0], (np.float32, np.float64))
    is_integer = isinstance(values.flat[0], (np.int32, np.int64, np.uint32, np.uint64))
    if not ((is_float or is_integer) and values.flags.c_contiguous):
        raise TypeError("star_sum takes a contiguous array of 4-byte or 8-byte integers or floats")
    if grid.size == 1:
        return
    request = (SUM_FLOAT32 if is_float else SUM_INT32) + (values.itemsize == 8)
    _sum_at(grid, request, np.int64(values.ctypes.data), values.size)


@on_demand
@kernel
def _sum_at(grid: Grid, request: int, address: int, count: int) -> None:
    if len(grid.link) and request == SUM_INT64 and count <= SHORT_SUM:
        began = nanoseconds()
        failed = short_sum(grid.link, carray(pointer_to(address), count, np.int64))
        count_sum(grid.link, 8 * count, nanoseconds() - began)
    else:
        failed = call_at(grid.hook, (request, address, count)) != 0
    if failed:
        raise TeamFailedError


@leaf
def short_sum(link: np.ndarray, values: np.ndarray) -> bool:
    """Adds up int64 values between ranks, and tells whether any rank has failed."""
    message = link[MESSAGE:]
    copy_values(values, message)
    buffers = link[IN_PLACE], np.int64(message.ctypes.data), len(message)
    if call_at(link[FUNCTION], (*buffers, link[DATATYPE], link[OPERATION], link[COMM])):
        raise RuntimeError("MPI_Allreduce failed")
    copy_values(message[: len(values)], values)
    return message[-1] != 0


@inlined
def count_sum(link: np.ndarray, size: int, spent: int) -> None:
    link[CALLS] += 1
    link[BYTES] += size
    link[NANOSECONDS] += spent


@kernel
def checkpoint_due(grid: Grid) -> bool:
    """Whether to call `keep` now. The whole team asks together, and gets one answer."""
    if grid.size == 1:
        return grid.saving[0] != 0
    votes = grid.saving.copy()
    star_sum(grid, votes)
    return votes[0] != 0


@kernel
def keep(grid: Grid, progress: np.ndarray) -> None:
    """Saves int64 values that return as `grid.progress`, on a grid of any size."""
    if call_at(grid.hook, (KEEP_BYTES, np.int64(progress.ctypes.data), progress.size * 8)):
        raise TeamFailedError
