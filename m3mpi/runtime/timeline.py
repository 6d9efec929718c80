"""Where each rank's time went."""

import array
import collections
import contextlib
import resource
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts at the size of whatever process launched this one.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def activity_in(phase: str) -> str:
    """What the threads that take a phase's parts are doing."""
    return "compute" if phase in ("", "train", "calibrate") else f"{phase} part"


class Timeline:
    """Phases follow one another on rank 0. Spans are what a rank's threads did within them."""

    def __init__(self, born: float) -> None:
        self.born = born
        self.spans: list[tuple[str, float, float]] = [("start", born, time.time())]
        self.phases: dict[str, float] = {}
        self.collectives = {"seconds": 0.0, "count": 0, "bytes": 0}
        self.usages: dict[str, Any] = collections.defaultdict(collections.Counter)
        self.present = ""  # phase
        self._doing, self._counted = "alone", time.thread_time()

    @property
    def usage(self) -> dict[str, float]:
        """The present phase's processor seconds by what they went on, and some counts.

        Unlike the clock, they show what limits a run even where ranks outnumber cores. The main
        thread is `alone`, `serving` other threads and ranks, or in a step that all take `together`.
        Any thread may be `working` on `parts`. It also counts `orders` and `rounds`.
        """
        return self.usages[self.present]

    def _count(self) -> None:
        before, self._counted = self._counted, time.thread_time()
        self.usage[self._doing] += self._counted - before

    @contextlib.contextmanager
    def doing(self, what: str) -> Iterator[None]:
        self._count()
        before, self._doing = self._doing, what
        try:
            yield
        finally:
            self._count()
            self._doing = before

    @contextlib.contextmanager
    def part(self) -> Iterator[None]:
        """Work that any rank could have done, and that the main thread does."""
        began = time.time()
        with self.doing("working"):
            yield
        self.usage["parts"] += 1
        self.spans.append((activity_in(self.present), began, time.time()))

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Phases within a phase count towards the outer one."""
        if self.present:
            yield
            return
        self._count()
        began, self.present = time.time(), name
        try:
            yield
        finally:
            self._count()
            self.present = ""
            self.spans.append((name, began, time.time()))
            self.phases[name] = self.phases.get(name, 0.0) + time.time() - began

    def seconds(self) -> dict[str, float]:
        start = self.spans[0][2] - self.born
        return {"start": start, "train": 0.0, **self.phases, "total": time.time() - self.born}

    def record(self) -> dict[str, Any]:
        return {
            "host": socket.gethostname(),
            "spans": self.spans,
            "collectives": self.collectives,
            "processor": self.usages,
            "peak_bytes": peak_bytes(),
        }


def ping_pong(comm: Any, size: int) -> dict[str, float]:
    """Collective. The latency between the first and last ranks, and the seconds for each byte."""
    import numpy as np

    last, times = comm.size - 1, []
    for payload in (np.zeros(8, np.uint8), np.ones(size, np.uint8)):
        laps = []
        for _ in range(9 if comm.rank in (0, last) else 0):
            began = time.perf_counter()
            if comm.rank == 0:
                comm.send(payload, last)
            comm.recv(source=last - comm.rank)
            if comm.rank == last:
                comm.send(payload, 0)
            laps.append((time.perf_counter() - began) / 2)
        times.append(float(np.median(laps or [0])))
    return {"seconds": times[0], "seconds_per_byte": max(times[1] - times[0], 0) / size}


def sum_seconds(comm: Any) -> float:
    """Collective. The usual time of a short Allreduce.

    A rank that comes late finds the others' terms waiting, and then waits twice as long in the
    next sum. So single sums can seem to take no time, and they are timed in pairs.
    """
    term, total, laps = array.array("q", [0]), array.array("q", [0]), []
    comm.Allreduce(term, total)  # The first sum opens connections, and waits for the last rank.
    for _ in range(3):
        began = time.perf_counter()
        comm.Allreduce(term, total)
        comm.Allreduce(term, total)
        laps.append((time.perf_counter() - began) / 2)
    return sorted(laps)[1]
