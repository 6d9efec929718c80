"""A team of ranks, each with some threads, as a learner's grid.

This is the hook through which compiled code reaches the others. Threads add up in memory, and
then the first of them calls Allreduce. A rank of one thread makes its short sums without the hook.
"""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from m3mpi.learners.core.grid import (
    CALLS,
    KEEP_BYTES,
    MESSAGE,
    SHORT_SUM,
    SUM_INT64,
    Grid,
    TeamFailedError,
    count_sum,
    short_sum,
)
from m3mpi.learners.core.system import wait_for_all

OnProgress = Callable[[np.ndarray], None]
_HOOK = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)
_TYPES = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)
_FAILED = 1 << 62
_PIECE = 1 << 18  # values of one Allreduce; longer ones outgrow the cache and take thrice the time


class Team:
    """One rank's part of a team. `comm` joins its ranks, or is None for a rank alone.

    Every sum between ranks starts with a message of one fixed size, which carries short sums
    itself. A rank that fails can therefore send that message with an alarm set, whatever sum the
    others are waiting in, and all of them stop.
    """

    def __init__(self, comm: Any, threads: int = 1) -> None:
        self.comm, self.threads = comm, threads
        self.saving, self.cancelled = np.zeros(1, np.int64), False
        self.done = np.zeros(1)
        self._link = np.zeros(MESSAGE + SHORT_SUM + 1, np.int64)
        self._arrivals = np.zeros(threads, np.int64)  # how many barriers each thread has reached
        self._terms: list[Any] = [None] * threads
        if comm:
            from mpi4py import MPI

            self._in_place = MPI.IN_PLACE
            function = ctypes.c_int64.from_buffer(ctypes.CDLL(MPI.__file__).MPI_Allreduce).value
            handles = int(MPI.IN_PLACE), MPI.INT64_T.handle, MPI.SUM.handle, comm.handle
            self._link[:CALLS] = function, *(ctypes.c_int64(handle).value for handle in handles)

    @property
    def costs(self) -> dict[str, float]:
        """The count, bytes and seconds of all its sums so far."""
        calls, size, spent = self._link[CALLS:MESSAGE].tolist()
        return {"count": calls, "bytes": size, "seconds": spent / 1e9}

    def run(self, work: Callable[[Grid], Any], on_progress: OnProgress) -> Any:
        """What the work returns on the first thread, or TeamFailedError on the ranks that were
        not at fault."""
        self._link[-1], self.done[0] = 0, 0
        try:
            result = self._run_threads(work, on_progress)
        except BaseException:
            if self.comm and not self._link[-1]:
                self._open(alarm=True)
            raise
        if self.comm and self._open(alarm=False):
            raise TeamFailedError
        return result

    def _run_threads(self, work: Callable[[Grid], Any], on_progress: OnProgress) -> Any:
        rank, size = (self.comm.rank, self.comm.size) if self.comm else (0, 1)
        results: dict[int, Any] = {}
        faults: list[BaseException] = []

        def serve(thread: int, *request: int) -> int:
            """ctypes would print an exception and go on as if nothing had happened."""
            try:
                return self._serve(thread, on_progress, *request)
            except BaseException as error:
                faults.append(error)
                return 1

        def take_part(thread: int) -> None:
            # Keeping the hook, or ctypes.cast, would make a cycle that holds the job's rows.
            hook = _HOOK(functools.partial(serve, thread))
            place, address = rank * self.threads + thread, ctypes.c_size_t.from_buffer(hook).value
            none = np.empty(0, np.int64)
            link = self._link if self.comm and self.threads == 1 else none
            grid = Grid(place, size * self.threads, address, self.saving, none, self.done, link)
            try:
                results[thread] = work(grid)
            except BaseException as error:
                faults.append(error)
                self._arrivals[thread] = _FAILED

        self._arrivals[:] = 0
        others = [
            threading.Thread(target=take_part, args=[n], daemon=True)
            for n in range(1, self.threads)
        ]
        for other in others:
            other.start()
        take_part(0)
        for other in others:
            other.join()
        if faults:
            raise faults[0]
        return results[0]

    def _serve(
        self, thread: int, on_progress: OnProgress, request: int, address: int, count: int
    ) -> int:
        if request == KEEP_BYTES:
            if thread:
                return 0
            self.saving[0] = 0
            if not self.comm or self.comm.rank == 0:
                on_progress(_at(address, count // 8, _TYPES[SUM_INT64]).copy())
            return self.cancelled
        began, values = time.perf_counter_ns(), _at(address, count, _TYPES[request])
        failed = self._sum_threads(thread, values) if self.threads > 1 else self._sum_ranks(values)
        if thread == 0:
            count_sum(self._link, values.nbytes, time.perf_counter_ns() - began)
        return failed

    def _sum_threads(self, thread: int, values: np.ndarray) -> bool:
        """Each thread adds up one slice of everyone's values, and then hands it back to all."""
        self._terms[thread] = values
        self._meet(thread)
        share = slice(
            len(values) * thread // self.threads, len(values) * (thread + 1) // self.threads
        )
        total, *others = (terms[share] for terms in self._terms)
        for other in others:
            total += other
        if self.comm:
            self._meet(thread)
            if thread == 0 and self._sum_ranks(values):
                return True
            self._meet(thread)
        for other in others:
            other[:] = total
        self._meet(thread)
        return False

    def _meet(self, thread: int) -> None:
        self._arrivals[thread] += 1
        wait_for_all(self._arrivals, self._arrivals[thread])
        if self._arrivals.max() == _FAILED:
            raise TeamFailedError

    def _sum_ranks(self, values: np.ndarray) -> bool:
        """Whether another rank has failed."""
        if values.dtype == np.int64 and len(values) <= SHORT_SUM:
            return bool(short_sum(self._link, values))
        if self._open(alarm=False):
            return True
        for first in range(0, len(values), _PIECE):
            self.comm.Allreduce(self._in_place, values[first : first + _PIECE])
        return False

    def _open(self, alarm: bool) -> bool:
        self._link[-1] = alarm
        return bool(short_sum(self._link, self._link[:0]))


def _at(address: int, count: int, dtype: np.dtype[Any]) -> np.ndarray:
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)
