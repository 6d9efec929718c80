"""One process of a run: its place among the ranks, and whether it has been told to stop."""

import contextlib
import time
import traceback
from collections.abc import Iterator
from typing import Any

from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.runtime.nodes import Nodes
from m3mpi.runtime.timeline import Timeline
from m3mpi.runtime.waiting import IDLE_POLL_SECONDS, POLL_SECONDS, until


class Rank:
    """Made by all ranks of a communicator together, or by one process with None.

    `born` is when the process started. `may_abort` lets it end the whole program rather than wait
    for a rank or a host that does not answer, which suits the command line but not a library.
    """

    def __init__(self, comm: Any, born: float | None, may_abort: bool) -> None:
        self.comm: Any = None
        self.rank, self.size = 0, 1
        self.may_abort = may_abort
        self.stuck = False  # whether other ranks wait for this one, so that only an abort ends them
        self.stop_within: float | None = None  # set by a signal: the seconds left to save work
        self._interruptible = True
        if comm:
            self._join(comm)
        self.nodes = Nodes(comm)
        self.timeline = Timeline(born or time.time())

    def _join(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        # pkl5 sends a message's arrays apart from its pickle, so they may have any size.
        self.comm, self.status = pkl5.Intracomm(comm.Dup()), MPI.Status()
        self.rank, self.size = comm.rank, comm.size

    @property
    def idle_nap(self) -> float:
        """The seconds that an idle rank sleeps. Each step of a barrier may wait for one."""
        return IDLE_POLL_SECONDS if self.nodes.cores >= self.size else POLL_SECONDS

    def meet(self) -> None:
        """A barrier at which ranks may wait long."""
        until(self.comm.Ibarrier().Test, self.idle_nap)

    def finish(self) -> None:
        """From here on a signal changes nothing: the work is done."""
        self._interruptible = False

    def interrupt(self, seconds: float) -> None:
        """For a signal handler. Rank 0 stops at once, unless it is in the middle of an order."""
        first = self.stop_within is None
        self.stop_within = seconds if first else self.stop_within
        if first and self.rank == 0 and self._interruptible:
            raise Stopped

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        before, self._interruptible = self._interruptible, False
        try:
            yield
        finally:
            self._interruptible = before
        if before and self.stop_within is not None:
            raise Stopped

    def described(self, error: BaseException) -> Exception:
        """The error in a form that any rank can raise."""
        if isinstance(error, InputError):
            return error
        trace = "".join(traceback.format_exception(error))
        return RankError(f"{failed_here(self.rank, error)}\n{trace}")
