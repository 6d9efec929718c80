"""The ranks of a run. Rank 0 runs the program as if alone, and the others carry out its orders.

An order names a method that all ranks then call together.
"""

import collections
import contextlib
import functools
import itertools
import math
import operator
import pickle
import pkgutil
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from m3mpi.dataset import resident
from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.io.packing import pieces_of
from m3mpi.runtime import launch
from m3mpi.runtime.nodes import Nodes
from m3mpi.runtime.services import Services
from m3mpi.runtime.timeline import Timeline, ping_pong
from m3mpi.runtime.waiting import until
from m3mpi.runtime.watchdog import host_timeout

if TYPE_CHECKING:
    from m3mpi.runtime.workers import Work


class Executor:
    """Made by all ranks of a communicator together, or by one process with None.

    `born` is when the process started. `may_abort` lets it end the whole program rather than wait
    for a rank or a host that does not answer, which suits the command line but not a library.
    """

    def __init__(
        self,
        comm: Any = None,
        born: float | None = None,
        may_abort: bool = False,
        threads: int | None = None,
    ) -> None:
        comm = comm if comm is not None and comm.size > 1 else None
        timeout = host_timeout(comm) if may_abort else None
        self.comm: Any = None
        self.rank, self.size = 0, 1
        self.may_abort = may_abort
        self.stuck = False  # whether other ranks wait for this one, so that only an abort ends them
        self.stop_within: float | None = None  # set by a signal: the seconds left to save work
        self._folders: list[str] = []  # rank 0's `sys.path`, as the others last heard of it
        self._interruptible = True
        if comm:
            self._join(comm)
        self.nodes = Nodes(comm)
        self.threads, self.cores = self.nodes.threads, self.nodes.cores
        self.use_threads(threads)
        name = uuid.uuid4().hex
        self.resident = resident.begin(self.comm.bcast(name) if self.comm else name, self.rank)
        self.timeline = Timeline(born or time.time())
        self._services = Services(self.comm, self.nodes, self.resident, self.timeline)
        if timeout:
            self._services.watch_hosts(timeout)

    def use_threads(self, threads: int | None) -> None:
        self.threads = [threads] * self.size if threads else self.threads

    def _join(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        # pkl5 sends a message's arrays apart from its pickle, so they may have any size.
        self.comm, self.status = pkl5.Intracomm(comm.Dup()), MPI.Status()
        self.rank, self.size = comm.rank, comm.size

    @property
    def node_ranks(self) -> int:
        return int(self.nodes.local.size) if self.nodes.local else 1

    @property
    def latency(self) -> float:
        return self.nodes.latency

    @property
    def can_team(self) -> bool:
        """Whether ranks can share a module, for which two threads of each must call MPI at once."""
        return self.nodes.is_thread_safe

    def lead(
        self, program: Callable[[], Any], for_others: Callable[[Any], Any] | None = None
    ) -> Any:
        """Runs the program on rank 0. If it fails there, or anywhere, every rank raises.

        The other ranks return what `for_others` makes of the program's result.
        """
        if self.rank:
            self.stuck = True  # If this rank fails between tasks, it cannot tell the others.
            while (order := self._announce())[0] != "end":
                operator.attrgetter(order[0])(self)(*order[1:])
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

    def _order(self, name: str, *arguments: Any, own: tuple[Any, ...] = ()) -> Any:
        """Has all ranks call the named method. Only rank 0 passes it `own` as well."""
        with self.uninterrupted():
            if self.comm and sys.path != self._folders:  # All ranks need a plug-in's folder.
                self._folders = list(sys.path)
                self._announce(("_extend_path", self._folders))
            if self.comm:
                self._announce((name, *arguments))
            # A failure in a collective step leaves the others waiting. `_map` handles failures.
            self.stuck = bool(self.comm) and name != "_map"
            result = operator.attrgetter(name)(self)(*arguments, *own)
            self.stuck = False
            return result

    def _extend_path(self, folders: list[str]) -> None:
        sys.path += [folder for folder in folders if folder not in sys.path]

    def start(self, function: str) -> None:
        """Has the other ranks call `module:function` with `shared`, while rank 0 goes on."""
        self._order("_start", function)

    def _start(self, function: str) -> None:
        if self.rank:
            # This only saves time later. Any failure recurs in the real work, which reports it.
            with contextlib.suppress(Exception), self.timeline.phase("load"):
                pkgutil.resolve_name(function)(self.resident.shared)

    def share[Result](self, value: Result) -> Result:
        """Makes the value every rank's `shared`. Its arrays last until the next `share`."""
        if self.comm:
            # What cannot be pickled must fail before the other ranks wait for it.
            self._order("_services.share", own=(pieces_of(value),))
        else:
            self.resident.shared = value
        return self.resident.shared

    def allocate(self, size: int) -> None:
        """Gives every rank so many bytes as its resident `rows`, in place of any earlier ones.

        Each rank writes its part, and after `combine` all have the whole.
        """
        self._order("_services.allocate", size)

    def combine(self) -> None:
        if self.comm:
            self._order("_services.combine")

    def serve_files(self) -> None:
        """From now on, each rank can read files that only another can see."""
        if not self.nodes.is_thread_safe:
            raise InputError(
                "the ranks share no folder for their rows, and MPI lacks the threads to pass them "
                "on; put the output on a file system that all nodes see"
            )
        self._order("_services.serve_files")

    def each[Result](self, function: Callable[[], Result]) -> list[Result]:
        """What a quick function, which cannot fail, returns on each rank."""
        return list(self._order("_each", function))

    def _each(self, function: Callable[[], Any]) -> Any:
        return self.comm.gather(function()) if self.comm else [function()]

    def run[Result](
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

        work = functools.partial(_result_or_refusal, function)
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
        work: Work,
        items: Iterable[Any],
        receive: Callable[[int, Any], None],
        teams: list[int] | None = None,
        width: int = 1,
        save_every: float | None = None,
        owners: Sequence[int] | None = None,
    ) -> None:
        """Calls work(shared, item, grid) somewhere, and receive(number, result) here.

        `teams` are the sizes of the teams, of which the first take the first items. `width` is
        how many of each rank's threads share an item. `owners` are the ranks that must take the
        first items. Running items save their progress every `save_every` seconds.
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
        work: Work,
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
        """Does nothing, since every order opens with a barrier."""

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
        self._services.close()
        self.nodes.close()
        self.comm.Free()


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


def _result_or_refusal(function: Callable[[Any], Any], _: Any, item: Any, grid: Any) -> Any:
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
