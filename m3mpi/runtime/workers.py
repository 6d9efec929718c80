"""One round of scatter, compute and gather.

Rank 0's main thread hands out items as results come back, while its other threads compute.
Each other team's first rank, its leader, passes items to its own threads. Main threads do not
compute here, so they answer signals and messages at once.
"""

import collections
import enum
import functools
import math
import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.learners.core.grid import Grid, TeamFailedError
from m3mpi.runtime.team import Team
from m3mpi.runtime.waiting import POLL_SECONDS, announce

if TYPE_CHECKING:
    from m3mpi.runtime.executor import Executor

Work = Callable[[Any, Any, Grid], Any]
TaskFor = Callable[[int], tuple[int, Any] | None]  # a rank's next numbered item, if it has one
_STATUS_SECONDS = _SHORT_SECONDS = 1.0


class Tag(enum.Enum):
    ITEM, SAVE, CANCEL, END = range(4)  # from rank 0
    RESULT, PROGRESS, STATUS, FAILURE, SIGNAL, ENDED = range(4, 10)  # to it
    BROKEN = 10  # from a thread to its own rank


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


class Worker:
    """A rank's computing threads. They take numbered items, and post what comes of them.

    `comm` joins the ranks of this one's team, or is None for a rank that works alone. It
    takes `places` items at once, each with `width` threads.
    """

    def __init__(
        self,
        executor: Executor,
        work: Work,
        context: Any,
        comm: Any,
        places: int,
        width: int = 1,
        activity: str = "compute",
    ) -> None:
        self.executor, self.work, self.context, self.comm = executor, work, context, comm
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Not a SimpleQueue, whose timed wait never ends if a signal handler outlasts it.
        self.posts: queue.Queue[tuple[Tag, Any]] = queue.Queue()
        self.teams: list[Team] = []
        self.threads: list[threading.Thread] = []
        self.places, self.width, self.busy = places, width, 0
        self.activity = activity
        self._running: dict[Team, list[Any]] = {}  # each one's item, and when to tell of it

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
            self.executor.stuck = True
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
                self.executor.timeline.collectives[key] += cost

    def start_thread(self) -> None:
        self.teams.append(Team(self.comm, self.width))
        self.threads.append(
            threading.Thread(target=self._guarded, args=self.teams[-1:], daemon=True)
        )
        self.threads[-1].start()

    def _guarded(self, team: Team) -> None:
        """A failure between items leaves the team's other ranks waiting, so all must be ended."""
        try:
            self._work(team)
        except BaseException as error:
            self.posts.put((Tag.BROKEN, self._described(error)))

    def _work(self, team: Team) -> None:
        while (task := self._next_task()) is not None:
            number, item = task
            began = time.time()
            self._running[team] = [number, began + _STATUS_SECONDS]
            faults: list[Exception | None] = []
            try:
                result = team.run(
                    functools.partial(self.work, self.context, item),
                    functools.partial(self._post_progress, number),
                )
            except TeamFailedError:
                faults = [None]
            except BaseException as error:
                faults = [self._described(error)]
            del self._running[team]
            self.executor.timeline.spans.append((self.activity, began, time.time()))
            if faults and self.comm:
                faults = self.comm.allgather(faults[0])
            if faults:
                self.posts.put((Tag.FAILURE, next(filter(None, faults), None)))
            else:
                self.posts.put((Tag.RESULT, (number, result)))

    def _next_task(self) -> Any:
        task = self.items.get() if not self.comm or self.comm.rank == 0 else None
        return announce(self.comm, task) if self.comm else task

    def _post_progress(self, number: int, state: np.ndarray) -> None:
        self.posts.put((Tag.PROGRESS, Progress(number, state)))

    def _described(self, error: BaseException) -> Exception:
        if isinstance(error, InputError):
            return error
        return RankError(f"{failed_here(self.executor.rank, error)}\n{traceback.format_exc()}")


def serve(executor: Executor, worker: Worker, is_leader: bool) -> None:
    """The part of every rank but 0. Only a team's leader gets items and posts results."""
    comm, has_signalled = executor.comm, False
    if worker.comm and not is_leader:
        worker.start_thread()
    while True:
        if comm.iprobe(0):
            tag, item = comm.recv(source=0)
            if tag == Tag.END:
                break
            worker.receive(tag, item)
        elif executor.stop_within is not None and not has_signalled:
            has_signalled = True
            comm.send((Tag.SIGNAL, executor.stop_within), 0)
        elif not is_leader:
            worker.next_post(POLL_SECONDS)
        elif post := worker.next_post(0.05 if worker.busy >= worker.places else POLL_SECONDS / 10):
            comm.send(post, 0)
    worker.finish()
    comm.send((Tag.ENDED, None), 0)


class Dispatcher:
    """The part of rank 0. `places` gives each leader's rank and how many items it can take."""

    def __init__(self, executor: Executor, worker: Worker, places: dict[int, int]) -> None:
        self.tells_status, self.began = False, time.monotonic()
        self.executor, self.worker, self.leaders = executor, worker, list(places)
        turns = range(max(places.values()))
        self.free = collections.deque(
            rank for turn in turns for rank in places if turn < places[rank]
        )
        self.busy, self.serving = 0, executor.size - 1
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
            self._wind_down(receive, self.executor.stop_within or 0.0)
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
            # The next item goes out before the last result is stored, so no rank waits for a disk.
            while self.free and self.executor.stop_within is None:
                if task := task_for(rank := self.free.popleft()):
                    self.busy += 1
                    self._tell(rank, Tag.ITEM, task)
            if news:
                receive(*news)
            if self.executor.stop_within is not None:
                raise Stopped
            if not self.busy:
                return
            if time.monotonic() >= next_save:
                next_save = time.monotonic() + every
                self._tell_all(Tag.SAVE)
            news = self._listen()

    @property
    def _wait_seconds(self) -> float:
        """How long to wait for this rank's own threads before looking for messages again."""
        if not self.busy:
            return POLL_SECONDS / 20
        return POLL_SECONDS if len(self.leaders) > 1 else 0.05

    def _listen(self) -> tuple[int, Any] | None:
        comm, rank = self.executor.comm, 0
        if comm and comm.iprobe(status=self.executor.status):
            rank = self.executor.status.Get_source()
            post = comm.recv(source=rank)
        else:
            post = self.worker.next_post(self._wait_seconds)
        if post is None:
            return None
        tag, content = post
        if tag == Tag.SIGNAL:
            self.executor.stop_within = content
        if tag in (Tag.RESULT, Tag.FAILURE):
            self.free.extend([rank] * self._items_due(rank))
            self.busy -= 1
        self.serving -= tag == Tag.ENDED
        if tag == Tag.FAILURE and content:
            raise content
        if tag == Tag.PROGRESS or (tag == Tag.STATUS and self.tells_status):
            return content.number, content
        return content if tag == Tag.RESULT else None

    def _items_due(self, rank: int) -> int:
        """How many items to send a rank that has finished one.

        A rank on another node whose items are short gets one ahead, so that it need not wait for
        a reply. A long item is never queued, since it might wait there while others are idle.
        """
        if rank not in self.executor.nodes.far_ranks:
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
        self.executor.stuck = True
        while self.busy:
            if self.executor.may_abort and time.monotonic() > deadline:
                return
            try:
                if news := self._listen():
                    receive(*news)
            except InputError, RankError:
                continue  # the first failure is the one to report
        self._dismiss()
        self.executor.stuck = False

    def _dismiss(self) -> None:
        for rank in range(1, self.executor.size):
            self._tell(rank, Tag.END, None)
        self.worker.finish()
        while self.serving:  # A rank may still report a signal before it ends.
            self._listen()
        for request in self.sending:
            request.wait()

    def _tell_all(self, tag: Tag) -> None:
        for rank in self.leaders:
            self._tell(rank, tag, None)

    def _tell(self, rank: int, tag: Tag, item: Any) -> None:
        if rank == 0:
            self.worker.receive(tag, item)
            return
        self.sending.append(self.executor.comm.isend((tag, item), rank))
        while self.sending and self.sending[0].test()[0]:
            self.sending.popleft()
