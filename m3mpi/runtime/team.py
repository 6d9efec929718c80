"""A team of ranks as a learner's grid: the hook through which compiled code reaches MPI."""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from m3mpi.learners.core.grid import KEEP_BYTES, SHORT_SUM, SUM_INT64, Grid, TeamFailedError

OnProgress = Callable[[np.ndarray], None]
_HOOK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_TYPES = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)
_PIECE = 1 << 18  # values of one Allreduce; longer ones outgrow the cache and take thrice the time


class Team:
    """Every sum starts with a message of one fixed size, which carries short sums itself.

    A rank that fails can therefore send that message with an alarm set, whatever sum the others
    are waiting in, and all of them stop.
    """

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.saving, self.cancelled = np.zeros(1, np.int64), False
        self.seconds, self.count, self.bytes = 0.0, 0, 0
        self._opening = np.zeros(SHORT_SUM + 1, np.int64)
        self._opening_address = self._opening.ctypes.data
        self._alarmed = False
        if comm:
            from mpi4py import MPI

            self._in_place = MPI.IN_PLACE

    def run(self, work: Callable[[Grid], Any], on_progress: OnProgress) -> Any:
        """What the work returns, or TeamFailedError on the ranks that were not at fault."""
        rank, size = (self.comm.rank, self.comm.size) if self.comm else (0, 1)
        # Keeping the hook, or ctypes.cast, would make a cycle that holds the job's rows.
        hook = _HOOK(functools.partial(self._serve, on_progress))
        address, self._alarmed = ctypes.c_size_t.from_buffer(hook).value, False
        try:
            result = work(Grid(rank, size, address, self.saving, np.empty(0, np.int64)))
        except BaseException:
            if self.comm and not self._alarmed:
                self._open(alarm=True)
            raise
        if self.comm and self._open(alarm=False):
            raise TeamFailedError
        return result

    def _open(self, alarm: bool) -> bool:
        self._opening[-1] = alarm
        self.comm.Allreduce(self._in_place, self._opening)
        self._alarmed = bool(self._opening[-1])
        return self._alarmed

    def _serve(self, on_progress: OnProgress, request: int, address: int, count: int) -> int:
        if request == KEEP_BYTES:
            self.saving[0] = 0
            if not self.comm or self.comm.rank == 0:
                on_progress(_at(address, count // 8, _TYPES[SUM_INT64]).copy())
            return self.cancelled
        began, short = time.perf_counter(), request == SUM_INT64 and count <= SHORT_SUM
        if short:
            ctypes.memmove(self._opening_address, address, 8 * count)
        if self._open(alarm=False):
            return 1
        if short:
            ctypes.memmove(address, self._opening_address, 8 * count)
        else:
            values = _at(address, count, _TYPES[request])
            for first in range(0, count, _PIECE):
                self.comm.Allreduce(self._in_place, values[first : first + _PIECE])
        self.seconds += time.perf_counter() - began
        self.count += 1
        self.bytes += count * _TYPES[request].itemsize
        return 0


def _at(address: int, count: int, dtype: np.dtype[Any]) -> np.ndarray:
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)
