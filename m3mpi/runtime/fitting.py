"""Scatter, train and gather: fitting a plan's missing modules on the executor."""

import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Entry, Spool, entry_of
from m3mpi.encoding.store import OnDisk, Store
from m3mpi.learners.core.grid import Grid, alone
from m3mpi.learners.protocol import Batch, Fitted, Learner, Problem
from m3mpi.model.budget import module_needs
from m3mpi.partition.plan import Plan, module_seeds
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime import schedule
from m3mpi.runtime.executor import Executor
from m3mpi.runtime.repeating import fit_with_weights
from m3mpi.runtime.workers import Progress, Status

_BYTES_AT_ONCE = 1 << 26  # of rows from disk, unless a single module needs more
_BRIEF_SECONDS = 0.002


class Assignment(NamedTuple):
    """What every rank needs, so that a batch is no more than a list of module numbers."""

    learner: Learner
    problem: Problem  # without its rows
    store: Store
    plan: Plan
    subset_seeds: np.ndarray
    spool: Spool | None = None


def fit_batch(assignment: Assignment, item: tuple[np.ndarray, Any], grid: Grid) -> Entry:
    (modules, saved), store = item, assignment.store
    subsets = assignment.plan.subsets_of(modules)
    batch = Batch(subsets, module_seeds(assignment.subset_seeds, subsets))
    grid = grid if saved is None else grid._replace(progress=saved)
    if isinstance(store, OnDisk):
        parts = [_fit_from_disk(assignment, store, own, grid) for own in _loadable(store, batch)]
        fitted = Fitted(*map(np.concatenate, zip(*parts, strict=True)))
    else:
        fitted = fit_with_weights(
            assignment.learner, assignment.problem._replace(rows=store.rows), batch, grid
        )
    entry = entry_of(modules, fitted)
    return assignment.spool.store(entry) if assignment.spool and grid.rank == 0 else entry


def _loadable(store: OnDisk, batch: Batch) -> Iterator[Batch]:
    """Runs of modules whose subsets are few enough to be loaded together."""
    sizes, first, loaded, total = store.subset_bytes, 0, set[int](), 0
    for module, subsets in enumerate(batch.subsets.tolist()):
        more = sizes[list(set(subsets) - loaded)].sum()
        if loaded and total + more > _BYTES_AT_ONCE:
            yield Batch(*(own[first:module] for own in batch))
            first, loaded, total, more = module, set(), 0, sizes[subsets].sum()
        loaded.update(subsets)
        total += more
    yield Batch(*(own[first:] for own in batch))


class _Loaded:
    """Some subsets as a problem of their own. The threads that share a module load it once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.problem: Problem | None = None


_IN_USE: weakref.WeakValueDictionary[Any, _Loaded] = weakref.WeakValueDictionary()
_IN_USE_LOCK, _last = threading.Lock(), threading.local()


def _fit_from_disk(assignment: Assignment, store: OnDisk, batch: Batch, grid: Grid) -> Fitted:
    subsets, learner, whole = np.unique(batch.subsets), assignment.learner, assignment.problem
    with _IN_USE_LOCK:  # A thread keeps its last subsets, and lets go of them only here.
        _last.loaded = loaded = _IN_USE.setdefault((store.name, subsets.tobytes()), _Loaded())
    with loaded.lock:
        if loaded.problem is None:
            problem = whole.part(subsets, store.load(subsets), assignment.plan.sizes[subsets])
            loaded.problem = problem._replace(aids=learner.prepare(problem))
    return fit_with_weights(
        learner, loaded.problem, batch._replace(subsets=subsets.searchsorted(batch.subsets)), grid
    )


def rehearse(assignment: Assignment) -> None:
    """Fits a module of two rows, which loads the learner's kernels or else compiles them."""
    learner, ends = assignment.learner, np.array([0, len(assignment.plan.sizes) - 1])
    if learner.is_compiled:
        tiny = assignment.problem.part(ends, assignment.store.zeros(2), np.ones(2, np.int64))
        batch = Batch(np.array([[0, 1]]), np.zeros(1, np.int64))
        learner.fit(tiny._replace(aids=learner.prepare(tiny)), batch, alone())


def fit_missing(
    executor: Executor, sink: Sink, width: float, grid: int | str, reporter: Reporter
) -> tuple[list[int], int]:
    """Fits what the sink's journal lacks of the shared assignment.

    Returns the ranks of each team, and the threads of each rank that shared a module.
    """
    assignment, missing = executor.resident.shared, sink.journal.missing
    plan, learner = assignment.plan, assignment.learner
    if len(missing) == 0:
        return [], 1
    needs, saved = module_needs(plan, learner, width, missing), sink.progress()
    teams = schedule.team_sizes(
        needs, executor.size, executor.cores, grid if executor.can_team else 1
    )
    if grid == "auto":
        teams = schedule.within_nodes(needs, teams, executor.node_ranks, executor.latency)
    threads = schedule.team_width(needs, teams, executor.threads, grid)
    places = sum(own // threads for own in executor.threads) if max(teams) == 1 else len(teams)
    # Saved progress belongs to one module, which must therefore be alone in its batch.
    resumed = np.isin(missing, list(saved))
    seconds = np.where(
        resumed, np.maximum(needs.seconds, schedule.longest_batch(places)), needs.seconds
    )
    batches = schedule.batches(needs._replace(seconds=seconds), places)
    total, done, spent = seconds.sum(), 0, 0.0
    begun: dict[int, float] = {}  # the seconds' worth that is done of each long batch
    if saved:
        reporter.say(f"resuming {len(saved)} unfinished module(s) from their saved progress")

    def receive(number: int, result: Any) -> None:
        nonlocal done, spent
        modules = missing[batches[number]]
        if isinstance(result, Entry):
            began = time.thread_time()
            sink.add(result)
            executor.timeline.gathered["seconds"] += time.thread_time() - began
            executor.timeline.gathered["count"] += 1
            done, spent = done + len(modules), spent + seconds[batches[number]].sum()
            begun.pop(number, None)
        elif isinstance(result, Progress) and len(modules) == 1:
            sink.keep(int(modules[0]), result.state)
        elif isinstance(result, Status) and len(modules) == 1:
            begun[number] = max(result.done * seconds[batches[number][0]], begun.get(number, 0))
        share = (spent + sum(begun.values())) / total
        reporter.advance(
            f"{done} of {plural(len(missing), 'module')}, {share:.0%} of the work,", share
        )

    reporter.begin()
    items = (
        (missing[own], saved.get(missing[own[0]]) if len(own) == 1 else None) for own in batches
    )
    if (
        executor.size == threads == 1
        and not sink.spool
        and learner.is_compiled
        and total < _BRIEF_SECONDS
    ):
        for number, item in enumerate(items):  # Starting a thread would take as long.
            receive(number, fit_batch(assignment, item, alone()))
    else:
        executor.map(fit_batch, items, receive, teams, threads, sink.every)
    return teams, threads
