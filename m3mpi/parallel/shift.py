"""One round of scatter, compute and gather.

Rank 0's main thread hands out items as results come back, while its other threads compute.
Each other team's leader passes items to its own threads. Main threads enter no kernel here,
so they answer signals and messages at once.
"""

import collections
import enum
import functools
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from learners.core.grid import Grid, TeamFailedError
from m3mpi.errors import InputError, RankError, Stopped, failed_here
from m3mpi.parallel.team import Team
from m3mpi.parallel.waiting import POLL_SECONDS, announce

if TYPE_CHECKING:
    from m3mpi.parallel.crew import Crew

Work = Callable[[Any, Any, Grid], Any]


class Say(enum.Enum):
    ITEM, SAVE, CANCEL, END = range(4)  # from rank 0
    RESULT, PROGRESS, FAILURE, SIGNAL = range(4, 8)  # to it


class Progress(NamedTuple):
    """What a learner gave to `keep` in the middle of an item."""

    number: int
    state: np.ndarray


class Hands:
    """A rank's computing threads. They take numbered items, and post what comes of them.

    `comm` joins the ranks of this one's team, or is None for a rank that works alone.
    """

    def __init__(self, crew: "Crew", work: Work, context: Any, comm: Any, threads: int) -> None:
        self.crew, self.work, self.context, self.comm = crew, work, context, comm
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Not a SimpleQueue, whose timed wait never ends if a signal handler outlasts it.
        self.posts: queue.Queue[tuple[Say, Any]] = queue.Queue()
        self.teams: list[Team] = []
        self.threads: list[threading.Thread] = []
        self.most_threads, self.busy = threads, 0

    def hear(self, say: Say, item: Any) -> None:
        if say == Say.ITEM:
            self.busy += 1
            self.items.put(item)
            if len(self.threads) < min(self.busy, self.most_threads):
                self._start_thread()
        for team in self.teams if say in (Say.SAVE, Say.CANCEL) else ():
            team.cancelled |= say == Say.CANCEL
            team.saving[0] = 1

    def next_post(self, seconds: float) -> tuple[Say, Any] | None:
        try:
            post = self.posts.get(timeout=seconds)
        except queue.Empty:
            return None
        self.busy -= post[0] != Say.PROGRESS
        return post

    def finish(self) -> None:
        if self.comm and not self.threads:
            self._start_thread()  # to dismiss the team
        for _ in self.threads:
            self.items.put(None)
        for thread in self.threads:
            thread.join()
        for team in self.teams:
            for key in self.crew.timeline.collectives:
                self.crew.timeline.collectives[key] += getattr(team, key)

    def _start_thread(self) -> None:
        self.teams.append(Team(self.comm))
        self.threads.append(threading.Thread(target=self._toil, args=self.teams[-1:], daemon=True))
        self.threads[-1].start()

    def _toil(self, team: Team) -> None:
        while (task := self._next_task()) is not None:
            number, item = task
            began = time.time()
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
            self.crew.timeline.spans.append(("compute", began, time.time()))
            if faults and self.comm:
                faults = self.comm.allgather(faults[0])
            if faults:
                self.posts.put((Say.FAILURE, next(filter(None, faults), None)))
            else:
                self.posts.put((Say.RESULT, (number, result)))

    def _next_task(self) -> Any:
        task = self.items.get() if not self.comm or self.comm.rank == 0 else None
        return announce(self.comm, task) if self.comm else task

    def _post_progress(self, number: int, state: np.ndarray) -> None:
        self.posts.put((Say.PROGRESS, Progress(number, state)))

    def _described(self, error: BaseException) -> Exception:
        if isinstance(error, InputError):
            return error
        return RankError(f"{failed_here(self.crew.rank, error)}\n{traceback.format_exc()}")


def assist(crew: "Crew", hands: Hands) -> None:
    """The part of every rank but 0."""
    signalled, leads = False, not hands.comm or hands.comm.rank == 0
    while leads:
        if crew.comm.iprobe(0):
            say, item = crew.comm.recv(source=0)
            if say == Say.END:
                break
            hands.hear(say, item)
        elif crew.stop_within is not None and not signalled and hands.busy:
            signalled = True  # only while busy, when rank 0 is sure to listen
            crew.comm.send((Say.SIGNAL, crew.stop_within), 0)
        elif post := hands.next_post(
            0.05 if hands.busy >= hands.most_threads else POLL_SECONDS / 10
        ):
            crew.comm.send(post, 0)
    hands.finish()


class Director:
    """The part of rank 0. `places` gives each leader's rank and how many items it can take."""

    def __init__(self, crew: "Crew", hands: Hands, places: dict[int, int]) -> None:
        self.crew, self.hands, self.leaders = crew, hands, list(places)
        turns = range(max(places.values()))
        self.free = collections.deque(
            rank for turn in turns for rank in places if turn < places[rank]
        )
        self.capacity = len(self.free)
        self.sending: collections.deque[Any] = collections.deque()

    def run(self, items: Iterator[Any], receive: Callable[[int, Any], None], every: float) -> None:
        try:
            self._deal(enumerate(items), receive, every)
        except Stopped:
            self._wind_down(receive, self.crew.stop_within or 0.0)
            raise
        except BaseException:
            self._wind_down(lambda *_: None, 1.0)
            raise
        self._dismiss()

    def _deal(
        self, items: Iterator[tuple[int, Any]], receive: Callable[[int, Any], None], every: float
    ) -> None:
        next_save, news = time.monotonic() + every, None
        while True:
            # The next item goes out before the last result is stored, so no rank waits for a disk.
            while self.free and self.crew.stop_within is None and (task := next(items, None)):
                self._tell(self.free.popleft(), Say.ITEM, task)
            if news:
                receive(*news)
            if self.crew.stop_within is not None:
                raise Stopped
            if len(self.free) == self.capacity:
                return
            if time.monotonic() >= next_save:
                next_save = time.monotonic() + every
                self._tell_all(Say.SAVE)
            news = self._listen()

    def _listen(self) -> tuple[int, Any] | None:
        comm, rank = self.crew.comm, 0
        if comm and comm.iprobe(status=self.crew.status):
            rank = self.crew.status.Get_source()
            post = comm.recv(source=rank)
        else:
            post = self.hands.next_post(POLL_SECONDS if len(self.leaders) > 1 else 0.05)
        if post is None:
            return None
        say, content = post
        if say == Say.SIGNAL:
            self.crew.stop_within = content
        if say in (Say.RESULT, Say.FAILURE):
            self.free.append(rank)
        if say == Say.FAILURE and content:
            raise content
        if say == Say.PROGRESS:
            return content.number, content
        return content if say == Say.RESULT else None

    def _wind_down(self, receive: Callable[[int, Any], None], seconds: float) -> None:
        """Asks all to stop at their next safe point. A crew that may abort waits only so long."""
        self._tell_all(Say.CANCEL)
        deadline = time.monotonic() + seconds
        self.crew.stuck = True
        while len(self.free) < self.capacity:
            if self.crew.may_abort and time.monotonic() > deadline:
                return
            try:
                if news := self._listen():
                    receive(*news)
            except (InputError, RankError):
                continue  # the first failure is the one to report
        self._dismiss()
        self.crew.stuck = False

    def _dismiss(self) -> None:
        self._tell_all(Say.END)
        for request in self.sending:
            request.wait()
        self.hands.finish()

    def _tell_all(self, say: Say) -> None:
        for rank in self.leaders:
            self._tell(rank, say, None)

    def _tell(self, rank: int, say: Say, item: Any) -> None:
        if rank == 0:
            self.hands.hear(say, item)
            return
        self.sending.append(self.crew.comm.isend((say, item), rank))
        while self.sending and self.sending[0].test()[0]:
            self.sending.popleft()
