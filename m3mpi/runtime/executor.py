"""The ranks of a run. Rank 0 runs the program as if alone, and the others serve it."""

import collections
import contextlib
import functools
import itertools
import math
import pickle
import pkgutil
import socket
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from m3mpi.data import resident
from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.runtime import launch
from m3mpi.runtime.timeline import Timeline, ping_pong, sum_seconds
from m3mpi.runtime.waiting import until
from m3mpi.runtime.watchdog import Watchdog, host_timeout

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
        self._memories: dict[str, Any] = {}  # what this rank has in common with its node
        self.far_ranks: set[int] = set()  # those on other nodes than rank 0's
        self.latency = 0.0  # seconds for a sum among the nodes
        self._server: Any = None
        self._watchdog: Any = None
        self._folders: list[str] = []  # where the other ranks look for modules
        self._interruptible = True
        self._timeout = host_timeout(comm) if may_abort else 0
        own = launch.cores()
        self.threads, self.cores = [launch.threads_for(own, [own])], len(own)
        if comm is not None and comm.size > 1:
            self._join(comm, own)
        name = uuid.uuid4().hex
        self.resident = resident.begin(self.comm.bcast(name) if self.comm else name, self.rank)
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
        homes = comm.allgather(self._node.bcast(comm.rank))
        self.far_ranks = {rank for rank, home in enumerate(homes) if home}
        if self.far_ranks and self._leaders:
            self.latency = sum_seconds(self._leaders)
            if self.may_abort and self._multiple:
                hosts = [everyone[home][0] for home in sorted(set(homes))]
                self._watchdog = Watchdog(self._leaders, hosts, self._timeout)

    @property
    def can_team(self) -> bool:
        """A team sums in its computing thread while the main thread passes messages."""
        return self.size > 1 and self._multiple

    def lead(
        self, program: Callable[[], Any], for_others: Callable[[Any], Any] | None = None
    ) -> Any:
        """Runs the program on rank 0. If it fails there, or anywhere, every rank raises.

        The other ranks return what `for_others` makes of the program's result.
        """
        if self.rank:
            self.stuck = True  # should this rank fail outside its work, the others cannot know
            while (order := self._announce())[0] != "end":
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
                self._announce(
                    ("end", failure, for_others(result) if for_others and not failure else None)
                )
                self._leave()

    def _announce(self, order: Any = None) -> Any:
        """Rank 0's next order. While waiting for it, the ranks tell of any signal that they got."""
        until(self.comm.Ibarrier().Test)
        seconds = self.comm.reduce(math.inf if self.stop_within is None else self.stop_within, min)
        if self.rank == 0 and seconds < math.inf:
            self.stop_within = seconds
        return self.comm.bcast(order)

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
            if self.comm and sys.path != self._folders:  # A plug-in's, which all ranks will need.
                self._folders = list(sys.path)
                self._announce(("_search", self._folders))
            if self.comm:
                self._announce((name, *arguments))
            # A failure in a collective step leaves the others waiting. `_map` sees to its own.
            self.stuck = bool(self.comm) and name != "_map"
            result = getattr(self, name)(*arguments, *own)
            self.stuck = False
            return result

    def _search(self, folders: list[str]) -> None:
        sys.path += [folder for folder in folders if folder not in sys.path]

    def start(self, function: str) -> None:
        """Has the other ranks call `module:function` with `shared`, while rank 0 goes on."""
        self._order("_start", function)

    def _start(self, function: str) -> None:
        if self.rank:
            # It is only a head start: the same fault meets the real work, and is reported there.
            with contextlib.suppress(Exception), self.timeline.phase("load"):
                pkgutil.resolve_name(function)(self.resident.shared)

    def share(self, value: Result) -> Result:
        """Makes the value every rank's `shared`. Its arrays last until the next `share`."""
        if self.comm:
            from m3mpi.runtime.sharing import packed

            # What cannot be pickled must fail before the other ranks wait for it.
            self._order("_share", own=(packed(value),))
        else:
            self.resident.shared = value
        return self.resident.shared

    def _share(self, value: Any = None) -> None:
        from m3mpi.runtime.sharing import spread

        began = time.time()
        self.resident.shared, memory = spread(value, self.comm, self._node, self._leaders)
        self._keep("shared", memory)
        if self.rank:
            self.timeline.spans.append(("distribute", began, time.time()))

    def _keep(self, role: str, memory: Any) -> None:
        if before := self._memories.pop(role, None):
            before.free()
        self._memories[role] = memory

    def allocate(self, size: int) -> None:
        """Gives every rank so many bytes as its resident `rows`, in place of any earlier ones.

        Each rank writes its part, and after `combine` all have the whole.
        """
        self._order("_allocate", size)

    def _allocate(self, size: int) -> None:
        import numpy as np

        if not self.comm:
            self.resident.rows = np.empty(size, np.uint8)
            return
        from m3mpi.runtime.sharing import NodeMemory

        self._keep("rows", None)
        self._keep("rows", memory := NodeMemory.allocate(size, self._node, self._leaders))
        memory.clear()
        self.resident.rows = memory.memory

    def combine(self) -> None:
        if self.comm:
            self._order("_combine")

    def _combine(self) -> None:
        with self.timeline.phase("distribute"):
            self._memories["rows"].combine()

    def serve_files(self) -> None:
        """From now on, each rank can read what only another can see."""
        if not self._multiple:
            raise InputError(
                "the ranks share no folder for their rows, and MPI lacks the threads to pass them "
                "on; put the output on a file system that all nodes see"
            )
        self._order("_serve_files")

    def _serve_files(self) -> None:
        from m3mpi.runtime.remote import FileServer

        self._server = self._server or FileServer(self.comm)
        self.resident.read_remote = self._server.read_into

    def each(self, function: Callable[[], Result]) -> list[Result]:
        """What a quick function, which cannot fail, returns on each rank."""
        return list(self._order("_each", function))

    def _each(self, function: Callable[[], Any]) -> Any:
        return self.comm.gather(function()) if self.comm else [function()]

    def run(
        self,
        function: Callable[[Any], Result],
        items: Sequence[Any],
        owners: Sequence[int] | None = None,
        receive: Callable[[int, Result | InputError], None] | None = None,
    ) -> list[Result]:
        """function(item) for each item, on its owner's rank or else anywhere.

        The results, or the first InputError, come in the order of the items, whichever rank is
        quickest. They go to `receive` if that is given, and are then not kept.
        """
        results: list[Result] = []

        def keep(_: int, result: Result | InputError) -> None:
            if isinstance(result, InputError):
                raise result
            results.append(result)

        work = functools.partial(_guarded, function)
        if sum(self.threads) == 1 or (len(items) < 2 and not any(owners or ())):
            for number, item in enumerate(items):
                began, result = time.time(), work(None, item, None)
                if len(items) > 1:
                    self.timeline.spans.append((self.timeline.activity, began, time.time()))
                (receive or keep)(number, result)
        else:
            self.map(work, items, in_order(receive or keep), owners=owners)
        return results

    def map(
        self,
        work: "Work",
        items: Iterable[Any],
        receive: Callable[[int, Any], None],
        teams: list[int] | None = None,
        width: int = 1,
        save_every: float | None = None,
        owners: Sequence[int] | None = None,
    ) -> None:
        """Calls work(shared, item, grid) somewhere, and receive(number, result) here.

        `teams` are the sizes of the teams, of which the first take the first items. `width` is
        how many of each rank's threads share an item.
        """
        tasks = enumerate(items)
        queues: dict[int, Any] = collections.defaultdict(collections.deque)
        for owner, task in zip(owners or (), tasks, strict=False):
            queues[owner].append(task)

        def task_for(rank: int) -> tuple[int, Any] | None:
            return queues[rank].popleft() if queues[rank] else next(tasks, None)

        shape = teams or [1] * self.size, self.threads, width, self.timeline.activity
        self._order("_map", work, *shape, own=(task_for, receive, save_every))

    def _map(
        self,
        work: "Work",
        teams: list[int],
        threads: list[int],
        width: int,
        activity: str,
        *own: Any,
    ) -> None:
        from m3mpi.runtime.workers import Dispatcher, Worker, serve

        firsts = [0, *itertools.accumulate(teams)]
        number = sum(first <= self.rank for first in firsts) - 1
        team = self.comm.Split(number) if max(teams) > 1 else None
        places = {
            first: max(1, threads[first] // width) if size == 1 else 1
            for first, size in zip(firsts, teams, strict=False)
        }
        comm = team if number < len(teams) and teams[number] > 1 else None
        worker = Worker(
            self, work, self.resident.shared, comm, places.get(firsts[number], 1), width, activity
        )
        if self.rank:
            serve(self, worker, self.rank in places)
        else:
            Dispatcher(self, worker, places).run(*own)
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
        self.resident.shared = self.resident.rows = None
        if self._server:
            self._server.close()
        for role in list(self._memories):
            self._keep(role, None)
        if self._watchdog:
            self._watchdog.close()
        for comm in filter(None, (self._leaders, self._node, self.comm)):
            comm.Free()


def in_order(receive: Callable[[int, Any], None]) -> Callable[[int, Any], None]:
    """Holds each result back until those before it have come."""
    early: dict[int, Any] = {}
    turns = itertools.count()
    due = next(turns)

    def reorder(number: int, result: Any) -> None:
        nonlocal due
        early[number] = result
        while due in early:
            number, due = due, next(turns)
            receive(number, early.pop(number))

    return reorder


def _guarded(function: Callable[[Any], Any], _: Any, item: Any, grid: Any) -> Any:
    try:
        return function(item)
    except InputError as error:
        return error


def _portable(error: BaseException) -> BaseException:
    """The error as other ranks will raise it."""
    if isinstance(error, (InputError, RankError, Stopped)):
        return error
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RankError(f"{failed_here(0, error)}\n{traceback.format_exc()}")
