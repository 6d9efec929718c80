"""The ranks of a run. Rank 0 runs the program as if alone, and the others carry out its orders.

An order names a method that all ranks then call together.
"""

import array
import collections
import contextlib
import functools
import itertools
import math
import operator
import pkgutil
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from m3mpi.dataset import resident
from m3mpi.errors import InputError
from m3mpi.io.packing import pieces_of
from m3mpi.runtime import launch
from m3mpi.runtime.parcels import Parcel, opened
from m3mpi.runtime.rank import Rank
from m3mpi.runtime.services import Services
from m3mpi.runtime.timeline import ping_pong
from m3mpi.runtime.watchdog import host_timeout

if TYPE_CHECKING:  # It imports numba, which commands without data need not wait for.
    from m3mpi.runtime.workers import Round, Work


class Executor(Rank):
    """A rank that gives orders, if it is rank 0, or else carries them out."""

    def __init__(
        self,
        comm: Any = None,
        born: float | None = None,
        may_abort: bool = False,
        threads: int | None = None,
    ) -> None:
        comm = comm if comm is not None and comm.size > 1 else None
        timeout = host_timeout(comm) if may_abort else None
        super().__init__(comm, born, may_abort)
        self._folders: list[str] = []  # rank 0's `sys.path`, as the others last heard of it
        self.threads, self.cores = self.nodes.threads, self.nodes.cores
        self.use_threads(threads)
        name = uuid.uuid4().hex
        self.resident = resident.begin(self.comm.bcast(name) if self.comm else name, self.rank)
        self._services = Services(self.comm, self.nodes, self.resident, self.timeline)
        if timeout:
            self._services.watch_hosts(timeout)

    def use_threads(self, threads: int | None) -> None:
        self.threads = [threads] * self.size if threads else self.threads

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
            return self._follow()
        try:
            result = program()
            self._end(None, for_others(result) if for_others and self.comm else None)
        except BaseException as error:
            try:
                self._end(error, None)
            except Exception:  # The other ranks cannot read this kind of error.
                self._end(self.described(error), None)
            raise
        return result

    def _follow(self) -> Any:
        self.stuck = True  # If this rank fails between tasks, it cannot tell the others.
        while True:
            match self._announce():
                case "end", failure, result:
                    break
                case name, *arguments:
                    operator.attrgetter(name)(self)(*arguments)
        self.stuck = False
        self._leave()
        if failure is not None:
            raise failure
        return result

    def _end(self, failure: BaseException | None, result: object) -> None:
        self.finish()
        if self.comm and not self.stuck:
            self._announce(("end", failure, result))
            self._leave()

    def _announce(self, order: Any = None) -> Any:
        """Rank 0's next order. While waiting for it, the ranks tell of any signal that they got."""
        parcel = None if self.rank else Parcel.of(order)
        self.meet()
        seconds = self._least(math.inf if self.stop_within is None else self.stop_within)
        if self.rank == 0 and seconds < math.inf:
            self.stop_within = seconds
        parcel = self.comm.bcast(parcel)
        return self._unpickled(lambda: opened(parcel) if self.rank else order)

    def _least(self, value: float) -> float:
        from mpi4py import MPI

        least = array.array("d", [value])
        self.comm.Allreduce(MPI.IN_PLACE, least, MPI.MIN)
        return least[0]

    def _unpickled(self, unpickle: Callable[[], Any]) -> Any:
        """Collective. If this fails anywhere, rank 0 raises the error and the others get None."""
        value = failure = None
        try:
            value = unpickle()
        except Exception as error:
            failure = self.described(error)
        first = self._least(self.rank if failure else math.inf)
        if first == math.inf:
            return value
        failure = self.comm.bcast(failure, int(first))
        if self.rank:
            return None
        self.stuck = False
        raise failure

    def _order(self, name: str, *arguments: Any, at_rank_0: tuple[Any, ...] = ()) -> Any:
        """Has all ranks call the named method. Rank 0 passes it some more arguments."""
        self.timeline.usage["orders"] += 1
        with self.uninterrupted(), self.timeline.doing("together"):
            if self.comm and sys.path != self._folders:  # All ranks need a plug-in's folder.
                self._folders = list(sys.path)
                self._announce(("_extend_path", self._folders))
            if self.comm:
                self._announce((name, *arguments))
            # A failure in a collective step leaves the others waiting. `_map` handles failures.
            self.stuck = bool(self.comm) and name != "_map"
            result = operator.attrgetter(name)(self)(*arguments, *at_rank_0)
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
            self._order("_share", at_rank_0=(pieces_of(value),))
        else:
            self.resident.shared = value
        return self.resident.shared

    def _share(self, pieces: list[memoryview] | None = None) -> None:
        self.resident.shared = self._unpickled(self._services.spread(pieces or []))

    def allocate(self, size: int) -> None:
        """Gives every rank so many bytes as its resident `rows`, in place of any earlier ones.

        There must be several ranks. Each writes its part, and after `combine` all have the whole.
        """
        self._order("_services.allocate", size)

    def combine(self) -> None:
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
            self.timeline.usage["rounds"] += len(items) > 1
            for number, item in enumerate(items):
                with self.timeline.part() if len(items) > 1 else contextlib.nullcontext():
                    result = work(None, item, None)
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
        from m3mpi.runtime.workers import Round

        tasks = enumerate(items)
        queues: dict[int, Any] = collections.defaultdict(collections.deque)
        for owner, task in zip(owners or (), tasks, strict=False):
            queues[owner].append(task)

        def task_for(rank: int) -> tuple[int, Any] | None:
            return queues[rank].popleft() if queues[rank] else next(tasks, None)

        shape = teams or [1] * self.size, self.threads, width
        self._order(
            "_map",
            Round(work, *shape, self.timeline.present),
            at_rank_0=(task_for, receive, save_every),
        )

    def _map(self, round: Round, *dispatching: Any) -> None:
        round.take_part(self, self.resident.shared, *dispatching)

    def wait(self) -> None:
        """Returns once every rank has done what it was told."""
        self._order("_wait")

    def _wait(self) -> None:
        """Does nothing, since every order opens with a barrier."""

    def records(self) -> list[dict[str, Any]]:
        """Every rank's timeline."""
        return list(self._order("_records"))

    def _records(self) -> Any:
        return self._each(lambda: self.timeline.record() | {"cores": sorted(launch.cores())})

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
