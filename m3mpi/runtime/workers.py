"""One round of scatter, compute and gather.

Rank 0's main thread hands out items as results come back, while its other threads compute.
Each other team's first rank, its leader, passes items to its own threads. Main threads do not
compute here, so they answer signals and messages at once.
"""

import collections
import enum
import functools
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from m3mpi.errors import InputError, RankError, Stopped
from m3mpi.learners.core.grid import Grid, TeamFailedError
from m3mpi.runtime.parcels import Parcel, opened
from m3mpi.runtime.rank import Rank
from m3mpi.runtime.team import Team
from m3mpi.runtime.timeline import activity_in
from m3mpi.runtime.waiting import POLL_SECONDS, announce

Work = Callable[[Any, Any, Grid], Any]
TaskFor = Callable[[int], tuple[int, Any] | None]  # a rank's next numbered item, if it has one
_STATUS_SECONDS = _SHORT_SECONDS = 1.0
_BUSY_SECONDS = 0.05  # between the looks of a main thread that expects no message


class Tag(enum.Enum):
    ITEM, SAVE, CANCEL = range(3)  # from rank 0
    RESULT, PROGRESS, STATUS, FAILURE, SIGNAL = range(3, 8)  # to it
    BROKEN = 8  # from a thread to its own rank


class BrokenError(RuntimeError):
    """A rank can no longer take its part, and cannot tell the others."""


class Progress(NamedTuple):
    """What a learner gave to `keep` in the middle of an item."""

    number: int
    state: np.ndarray


class Status(NamedTuple):
    """How much of a long item is done, as far as its learner can tell."""

    number: int
    done: float


class Round(NamedTuple):
    """What all ranks are told about a round. `Executor.map` describes the fields."""

    work: Work
    teams: list[int]
    threads: list[int]
    width: int
    phase: str

    def take_part(self, process: Rank, shared: Any, *dispatching: Any) -> None:
        """Collective. Only rank 0 gives the arguments of `Dispatcher.run`."""
        firsts = [0, *itertools.accumulate(self.teams)]
        number = sum(first <= process.rank for first in firsts) - 1
        team = process.comm.Split(number) if max(self.teams) > 1 else None
        places = {
            first: max(1, self.threads[first] // self.width) if size == 1 else 1
            for first, size in zip(firsts, self.teams, strict=False)
        }
        comm = team if number < len(self.teams) and self.teams[number] > 1 else None
        worker = Worker(process, self, shared, comm, places.get(firsts[number], 1))
        if process.rank:
            serve(process, worker, process.rank in places)
        else:
            Dispatcher(process, worker, places).run(*dispatching)
        if team:
            team.Free()


class Worker:
    """A rank's computing threads. They take numbered items, and post what comes of them.

    `comm` joins the ranks of this one's team, or is None for a rank that works alone. It
    takes `places` items at once.
    """

    def __init__(self, process: Rank, round: Round, shared: Any, comm: Any, places: int) -> None:
        self.process, self.round, self.shared, self.comm = process, round, shared, comm
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Not a SimpleQueue, whose timed wait never ends if a signal handler outlasts it.
        self.posts: queue.Queue[tuple[Tag, Any]] = queue.Queue()
        self.teams: list[Team] = []
        self.threads: list[threading.Thread] = []
        self.places, self.busy = places, 0
        self._spent: list[float] = []  # each item's processor seconds
        self._running: dict[Team, list[Any]] = {}  # each one's item, and when to tell of it

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def receive(self, tag: Tag, item: Any) -> None:
        if tag == Tag.ITEM:
            self.busy += 1
            self.items.put(item)
            if len(self.threads) < min(self.busy, self.places):
                self.start_thread()
        for team in self.teams if tag in (Tag.SAVE, Tag.CANCEL) else ():
            team.cancelled |= tag == Tag.CANCEL
            team.saving[0] = 1

    def next_post(self, seconds: float) -> tuple[Tag, Any] | None:
        try:
            post = self.posts.get(timeout=seconds)
        except queue.Empty:
            return self._status()
        if post[0] == Tag.BROKEN:
            self.process.stuck = True
            raise BrokenError(str(post[1]))
        self.busy -= post[0] != Tag.PROGRESS
        return post

    def _status(self) -> tuple[Tag, Status] | None:
        for team, running in list(self._running.items()):
            if (now := time.time()) >= running[1]:
                running[1] = now + _STATUS_SECONDS
                return Tag.STATUS, Status(running[0], float(team.done[0]))
        return None

    def finish(self) -> None:
        if self.comm and not self.threads:
            self.start_thread()  # to dismiss the team
        for _ in self.threads:
            self.items.put(None)
        for thread in self.threads:
            thread.join()
        for team in self.teams:
            for key, cost in team.costs.items():
                self.process.timeline.collectives[key] += cost
        usage = self.process.timeline.usages[self.round.phase]
        usage["parts"] += len(self._spent)
        usage["working"] += sum(self._spent)
        usage["rounds"] += 1

    def start_thread(self) -> None:
        self.teams.append(Team(self.comm, self.round.width))
        self.threads.append(
            threading.Thread(target=self._guarded, args=self.teams[-1:], daemon=True)
        )
        self.threads[-1].start()

    def _guarded(self, team: Team) -> None:
        """A failure between items leaves the team's other ranks waiting, so all must be ended."""
        try:
            self._work(team)
        except BaseException as error:
            self.posts.put((Tag.BROKEN, self.process.described(error)))

    def _work(self, team: Team) -> None:
        while (task := self._next_task()) is not None:
            number, item = task
            began, used = time.time(), time.thread_time()
            self._running[team] = [number, began + _STATUS_SECONDS]
            faults: list[Exception | None] = []
            try:
                result = team.run(
                    functools.partial(self._result_of, item),
                    functools.partial(self._post_progress, number),
                )
            except TeamFailedError:
                faults = [None]
            except BaseException as error:
                faults = [self.process.described(error)]
            del self._running[team]
            self._spent.append(time.thread_time() - used)
            self.process.timeline.spans.append((activity_in(self.round.phase), began, time.time()))
            if faults and self.comm:
                faults = self.comm.allgather(faults[0])
            if faults:
                self.posts.put((Tag.FAILURE, next(filter(None, faults), None)))
            else:
                self.posts.put((Tag.RESULT, (number, result)))

    def _result_of(self, item: Any, grid: Grid) -> Any:
        result = self.round.work(self.shared, opened(item), grid)
        return Parcel.of(result) if self.process.rank and grid.rank == 0 else result

    def _next_task(self) -> Any:
        task = self.items.get() if not self.comm or self.comm.rank == 0 else None
        return announce(self.comm, task) if self.comm else task

    def _post_progress(self, number: int, state: np.ndarray) -> None:
        self.posts.put((Tag.PROGRESS, Progress(number, state)))


def serve(process: Rank, worker: Worker, is_leader: bool) -> None:
    """The part of every rank but 0. Only a team's leader gets items and posts results."""
    comm, signal = process.comm, None
    if worker.comm and not is_leader:
        worker.start_thread()
    dismissal = comm.Ibarrier()
    while not dismissal.Test():
        if comm.iprobe(0):
            worker.receive(*comm.recv(source=0))
        elif process.stop_within is not None and signal is None:
            signal = comm.issend((Tag.SIGNAL, process.stop_within), 0)
        elif not is_leader:  # Each waking would delay its computing thread, and so the whole team.
            worker.next_post(_BUSY_SECONDS if worker.is_running else POLL_SECONDS)
        elif post := worker.next_post(
            _BUSY_SECONDS if worker.busy >= worker.places else process.idle_nap
        ):
            comm.send(post, 0)
    worker.finish()
    if signal is not None:
        signal.wait()
    process.meet()


class Dispatcher:
    """The part of rank 0. `places` gives each leader's rank and how many items it can take."""

    def __init__(self, process: Rank, worker: Worker, places: dict[int, int]) -> None:
        self.tells_status, self.began = False, time.monotonic()
        self.process, self.worker, self.leaders = process, worker, list(places)
        turns = range(max(places.values()))
        self.free = collections.deque(
            rank for turn in turns for rank in places if turn < places[rank]
        )
        self.busy = 0
        self.heard: dict[int, float] = {}  # when each rank on another node last gave a result
        self.ahead: set[int] = set()  # those that are sent an item before they are free
        self.sending: collections.deque[Any] = collections.deque()

    def run(
        self, task_for: TaskFor, receive: Callable[[int, Any], None], every: float | None
    ) -> None:
        """With `every`, the seconds between checkpoints, `receive` hears of progress too."""
        self.tells_status = every is not None
        try:
            self._dispatch(task_for, receive, math.inf if every is None else every)
        except Stopped:
            self._wind_down(receive, self.process.stop_within or 0.0)
            raise
        except BrokenError:
            raise
        except BaseException:
            self._wind_down(lambda *_: None, 1.0)
            raise
        self._dismiss()

    def _dispatch(
        self, task_for: TaskFor, receive: Callable[[int, Any], None], every: float
    ) -> None:
        next_save, news = time.monotonic() + every, None
        while True:
            if self.free or news:
                with self.process.timeline.doing("serving"):
                    # The next item goes out before a result is stored, so no rank waits for a disk.
                    self._hand_out(task_for)
                    if news:
                        receive(*news)
            if self.process.stop_within is not None:
                raise Stopped
            if not self.busy:
                return
            if time.monotonic() >= next_save:
                next_save = time.monotonic() + every
                self._tell_all(Tag.SAVE)
            news = self._listen()

    def _hand_out(self, task_for: TaskFor) -> None:
        while self.free and self.process.stop_within is None:
            if task := task_for(rank := self.free.popleft()):
                number, item = task
                travels = rank or self.worker.comm
                self._tell(rank, Tag.ITEM, (number, Parcel.of(item) if travels else item))
                self.busy += 1

    @property
    def _wait_seconds(self) -> float:
        """How long to wait for this rank's own threads before looking for messages again."""
        if not self.busy:
            return POLL_SECONDS / 20
        return POLL_SECONDS if len(self.leaders) > 1 else _BUSY_SECONDS

    def _listen(self) -> tuple[int, Any] | None:
        comm, rank = self.process.comm, 0
        if comm and comm.iprobe(status=self.process.status):
            rank = self.process.status.Get_source()
            with self.process.timeline.doing("serving"):
                post = comm.recv(source=rank)
        else:
            post = self.worker.next_post(self._wait_seconds)
        if post is None:
            return None
        tag, content = post
        if tag == Tag.SIGNAL:
            self.process.stop_within = content
        if tag in (Tag.RESULT, Tag.FAILURE):
            self.free.extend([rank] * self._items_due(rank))
            self.busy -= 1
        if tag == Tag.FAILURE and content:
            raise content
        if tag == Tag.PROGRESS or (tag == Tag.STATUS and self.tells_status):
            return content.number, content
        if tag != Tag.RESULT:
            return None
        try:
            with self.process.timeline.doing("serving"):
                return content[0], opened(content[1])
        except Exception as error:
            raise self.process.described(error) from None

    def _items_due(self, rank: int) -> int:
        """How many items to send a rank that has finished one.

        A rank on another node whose items are short gets one ahead, so that it need not wait for
        a reply. A long item is never queued, since it might wait there while others are idle.
        """
        if rank not in self.process.nodes.far_ranks:
            return 1
        now, was_ahead = time.monotonic(), rank in self.ahead
        is_quick = now - self.heard.get(rank, self.began) < _SHORT_SECONDS
        self.heard[rank] = now
        (self.ahead.add if is_quick else self.ahead.discard)(rank)
        return 1 + is_quick - was_ahead

    def _wind_down(self, receive: Callable[[int, Any], None], seconds: float) -> None:
        """Asks all to stop at their next safe point. If it may abort, it waits only so long."""
        self._tell_all(Tag.CANCEL)
        deadline = time.monotonic() + seconds
        self.process.stuck = True
        while self.busy:
            if self.process.may_abort and time.monotonic() > deadline:
                return
            try:
                if news := self._listen():
                    receive(*news)
            except InputError, RankError:
                continue  # the first failure is the one to report
        self._dismiss()
        self.process.stuck = False

    def _dismiss(self) -> None:
        """Barriers end the round, since a message to each rank would take long with many.

        The first dismisses the ranks, and they enter the second once any signal has been heard.
        """
        comm = self.process.comm
        for request in self.sending:
            request.wait()
        if comm:
            self.process.meet()
        self.worker.finish()
        if comm:
            ending = comm.Ibarrier()
            while not ending.Test():
                self._listen()

    def _tell_all(self, tag: Tag) -> None:
        for rank in self.leaders:
            self._tell(rank, tag, None)

    def _tell(self, rank: int, tag: Tag, item: Any) -> None:
        if rank == 0:
            self.worker.receive(tag, item)
            return
        # An item's result shows that it arrived. Any other message must be known to have.
        send = self.process.comm.isend if tag == Tag.ITEM else self.process.comm.issend
        self.sending.append(send((tag, item), rank))
        while self.sending and self.sending[0].test()[0]:
            self.sending.popleft()
