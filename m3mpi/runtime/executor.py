"""The ranks of a run. Rank 0 runs the program as if alone, and the others serve it."""

import contextlib
import itertools
import math
import pickle
import pkgutil
import socket
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.runtime import launch
from m3mpi.runtime.timeline import Timeline, ping_pong
from m3mpi.runtime.waiting import announce

if TYPE_CHECKING:
    from m3mpi.runtime.workers import Work

Result = TypeVar("Result")


class Executor:
    """Made by all ranks of a communicator together, or by one process with None."""

    def __init__(
        self,
        comm: Any = None,
        born: float | None = None,
        may_abort: bool = False,
        threads: int | None = None,
    ) -> None:
        self.comm: Any = None
        self.rank, self.size, self.node_ranks = 0, 1, 1
        self.may_abort, self.stuck = may_abort, False
        self.stop_within: float | None = None  # set by a signal: the seconds left to save work
        self.shared: Any = None
        self._window: Any = None
        self._interruptible = True
        own = launch.cores()
        self.threads, self.cores = [launch.threads_for(own, [own])], len(own)
        if comm is not None and comm.size > 1:
            self._join(comm, own)
        self.use_threads(threads)
        self.timeline = Timeline(born or time.time())

    def use_threads(self, threads: int | None) -> None:
        self.threads = [threads] * self.size if threads else self.threads

    def _join(self, comm: Any, own: set[int]) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        # Arrays travel beside the pickled outline of a message, as plain buffers of any size.
        self.comm, self.status = pkl5.Intracomm(comm.Dup()), MPI.Status()
        self.rank, self.size = comm.rank, comm.size
        self._node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._leaders = comm.Split(0 if self._node.rank == 0 else MPI.UNDEFINED)
        self.node_ranks = self._node.size
        host = socket.gethostname()
        everyone = comm.allgather((host, own))
        threads = launch.threads_for(own, [cores for where, cores in everyone if where == host])
        self.threads = comm.allgather(threads)
        self.cores = len({(where, core) for where, cores in everyone for core in cores})
        self._multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE

    @property
    def can_team(self) -> bool:
        """A team sums in its computing thread while the main thread passes messages."""
        return self.size > 1 and self._multiple

    def lead(self, program: Callable[[], Any], tell_all: bool = False) -> Any:
        """Runs the program on rank 0. If it fails there, or anywhere, every rank raises.

        With `tell_all`, every rank returns what the program did.
        """
        if self.rank:
            self.stuck = True  # should this rank fail outside its work, the others cannot know
            while (order := announce(self.comm))[0] != "end":
                getattr(self, order[0])(*order[1:])
            self.stuck = False
            self._leave()
            if order[1] is not None:
                raise order[1]
            return order[2]
        failure = result = None
        try:
            return (result := program())
        except BaseException as error:
            failure = _portable(error)
            raise
        finally:
            self.finish()
            if self.comm and not self.stuck:
                announce(self.comm, ("end", failure, result if tell_all else None))
                self._leave()

    def finish(self) -> None:
        """From here on a signal changes nothing: the work is done."""
        self._interruptible = False

    def interrupt(self, seconds: float) -> None:
        """For a signal handler. Rank 0 stops at once unless other ranks count on it."""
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

    def _order(self, name: str, *arguments: Any, own: tuple[Any, ...] = ()) -> Any:
        """Has all ranks call the named method. Only rank 0 passes it `own` as well."""
        with self.uninterrupted():
            if self.comm:
                announce(self.comm, (name, *arguments))
            return getattr(self, name)(*arguments, *own)

    def start(self, function: str) -> None:
        """Has the other ranks call `module:function` with `shared`, while rank 0 goes on."""
        self._order("_start", function)

    def _start(self, function: str) -> None:
        if self.rank:
            # It is only a head start: the same fault meets the real work, and is reported there.
            with contextlib.suppress(Exception), self.timeline.phase("load"):
                pkgutil.resolve_name(function)(self.shared)

    def share(self, value: Result) -> Result:
        """Makes the value every rank's `shared`. Its arrays last until the next `share`."""
        self._order("_share", own=(value,))
        return self.shared

    def _share(self, value: Any = None) -> None:
        if not self.comm:
            self.shared = value
            return
        from m3mpi.runtime.sharing import spread

        began, before = time.time(), self._window
        self.shared, self._window = spread(value, self.comm, self._node, self._leaders)
        if before:
            before.Free()
        if self.rank:
            self.timeline.spans.append(("distribute", began, time.time()))

    def map(
        self,
        work: "Work",
        items: Iterable[Any],
        receive: Callable[[int, Any], None],
        teams: list[int] | None = None,
        save_every: float = math.inf,
    ) -> None:
        """Calls work(shared, item, grid) somewhere, and receive(number, result) here.

        `teams` are the sizes of the teams, of which the first take the first items.
        """
        self._order(
            "_map",
            work,
            teams or [1] * self.size,
            self.threads,
            own=(iter(items), receive, save_every),
        )

    def _map(self, work: "Work", teams: list[int], threads: list[int], *directing: Any) -> None:
        from m3mpi.runtime.workers import Dispatcher, Worker, serve

        firsts = [0, *itertools.accumulate(teams)]
        own = sum(first <= self.rank for first in firsts) - 1
        team = self.comm.Split(own) if max(teams) > 1 else None
        places = {
            first: threads[first] if size == 1 else 1
            for first, size in zip(firsts, teams, strict=False)
        }
        if own < len(teams):
            worker = Worker(
                self, work, self.shared, team if teams[own] > 1 else None, places[firsts[own]]
            )
            if self.rank:
                serve(self, worker)
            else:
                Dispatcher(self, worker, places).run(*directing)
        if team:
            team.Free()

    def wait(self) -> None:
        """Returns once every rank has done what it was told."""
        self._order("_wait")

    def _wait(self) -> None:
        """Nothing, since every order opens with a barrier."""

    def records(self) -> list[dict[str, Any]]:
        """Every rank's timeline."""
        return list(self._order("_records"))

    def _records(self) -> Any:
        own = self.timeline.record() | {"cores": sorted(launch.cores())}
        return self.comm.gather(own) if self.comm else [own]

    def message_costs(self, size: int) -> dict[str, float] | None:
        return self._order("_message_costs", size) if self.comm else None

    def _message_costs(self, size: int) -> dict[str, float]:
        return ping_pong(self.comm, size)

    def _leave(self) -> None:
        self.shared = None
        for handle in (self._window, self._leaders, self._node, self.comm):
            if handle:
                handle.Free()


def _portable(error: BaseException) -> BaseException:
    """The error as other ranks will raise it."""
    if isinstance(error, (InputError, RankError, Stopped)):
        return error
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RankError(f"{failed_here(0, error)}\n{traceback.format_exc()}")
