"""Giving every rank an object whose arrays are held once on each node."""

import itertools
import os
import pickle
import shutil
from typing import Any

import numpy as np

_PIECE = 1 << 30  # Open MPI refuses a message of 2 GiB
_LINE = 64


def spread(value: Any, world: Any, node: Any, leaders: Any) -> tuple[Any, Any]:
    """Collective. Returns rank 0's value as each rank now has it, and a window to free after."""
    from mpi4py import MPI

    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, 5, buffer_callback=buffers.append) if world.rank == 0 else b""
    sources = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    outline, sizes = world.bcast((outline, [len(source) for source in sources]))
    starts = [0, *itertools.accumulate(-(-size // _LINE) * _LINE for size in sizes)]
    total, window = starts[-1] + _LINE, None
    # A window larger than /dev/shm, which containers keep small, would end in a bus error.
    room = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else total
    if node.size > 1 and node.bcast(room >= total):
        window = MPI.Win.Allocate_shared(total if node.rank == 0 else 0, 1, comm=node)
        memory = np.asarray(window.Shared_query(0)[0])
        window.Fence()
    else:
        memory = np.empty(total, np.uint8)
    skip = node.bcast(-memory.ctypes.data % _LINE) if window else -memory.ctypes.data % _LINE
    memory = memory[skip : skip + starts[-1]]
    views = [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    for view, source in zip(views, sources, strict=False):
        view[:] = source
    for comm in filter(None, [leaders, None if window else node]):
        for first in range(0, len(memory), _PIECE):
            comm.Bcast(memory[first : first + _PIECE])
    if window:
        window.Fence()
    return pickle.loads(outline, buffers=views), window
