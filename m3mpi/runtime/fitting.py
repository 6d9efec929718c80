"""Scatter, train and gather: the missing modules of some fits, on the executor."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Entry, Journal, Spool, entry_of
from m3mpi.encoding.store import OnDisk, Store
from m3mpi.learners.core.grid import Grid, alone
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Batch, Fitted, Learner, Needs, Problem
from m3mpi.model.budget import LOAD_BYTES, module_needs
from m3mpi.partition.plan import Plan, module_seeds
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime import schedule
from m3mpi.runtime.executor import Executor
from m3mpi.runtime.repeating import fit_with_weights
from m3mpi.runtime.workers import Progress, Status

_BRIEF_SECONDS = 0.002


class Assignment(NamedTuple):
    """What every rank needs of a fit, so that a task is no more than a list of module numbers."""

    learner: Learner
    problem: Problem  # without its rows
    store: Store
    plan: Plan
    subset_seeds: np.ndarray
    width: float  # the values in a row
    are_counts: bool  # whether the rows' weights are counts
    spool: Spool | None = None

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        return fit_with_weights(self.learner, problem, batch, grid, self.are_counts)


class Task(NamedTuple):
    """Some modules of one fit. A module that is alone may have progress to resume from."""

    fit: int
    modules: np.ndarray
    saved: np.ndarray | None = None


def fit_batch(assignments: list[Assignment], tasks: list[Task], grid: Grid) -> list[Entry]:
    return [_fit_task(assignments[task.fit], task, grid) for task in tasks]


def _fit_task(assignment: Assignment, task: Task, grid: Grid) -> Entry:
    store, subsets = assignment.store, assignment.plan.subsets_of(task.modules)
    batch = Batch(subsets, module_seeds(assignment.subset_seeds, subsets))
    grid = grid if task.saved is None else grid._replace(progress=task.saved)
    if isinstance(store, OnDisk):
        # A learner that weighs columns keeps a weighted copy of what it loads.
        sizes = (
            store.subset_bytes + 4 * len(assignment.problem.columns.kept) * assignment.plan.sizes
        )
        parts = [_fit_from_disk(assignment, store, part, grid) for part in _loadable(sizes, batch)]
        fitted = Fitted(*map(np.concatenate, zip(*parts, strict=True)))
    else:
        fitted = assignment.fit(assignment.problem._replace(rows=store.rows), batch, grid)
    entry = entry_of(task.modules, fitted)
    return assignment.spool.store(entry) if assignment.spool and grid.rank == 0 else entry


def _loadable(sizes: np.ndarray, batch: Batch) -> Iterator[Batch]:
    """Runs of modules whose subsets, of so many bytes each, are few enough to load together."""
    first, loaded, total = 0, set[int](), 0
    for module, subsets in enumerate(batch.subsets.tolist()):
        more = sizes[list(set(subsets) - loaded)].sum()
        if loaded and total + more > LOAD_BYTES:
            yield Batch(*(field[first:module] for field in batch))
            first, loaded, total, more = module, set(), 0, sizes[subsets].sum()
        loaded.update(subsets)
        total += more
    yield Batch(*(field[first:] for field in batch))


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
    renumbered = batch._replace(subsets=subsets.searchsorted(batch.subsets))
    return assignment.fit(loaded.problem, renumbered, grid)


def rehearse(assignments: list[Assignment]) -> None:
    """Fits a module of two rows, which loads each learner's kernels or else compiles them."""
    kinds = {(type(fit.learner), fit.learner.features): fit for fit in assignments}
    for learner, problem, store, plan, *_ in kinds.values():
        if learner.is_compiled:
            ends = np.array([0, len(plan.sizes) - 1])
            tiny = problem.part(ends, store.zeros(2), np.ones(2, np.int64))
            batch = Batch(np.array([[0, 1]]), np.zeros(1, np.int64))
            learner.fit(tiny._replace(aids=learner.prepare(tiny)), batch, alone())


class _Backlog:
    """The modules that some journals lack, numbered in one run across their fits."""

    def __init__(self, assignments: list[Assignment], journals: list[Journal], sink: Sink) -> None:
        missing = [journal.missing for journal in journals]
        self.modules = np.concatenate(missing)
        self.starts = offsets_of(np.array([len(modules) for modules in missing]))
        needs = (
            module_needs(fit.plan, fit.learner, fit.width, modules)
            for fit, modules in zip(assignments, missing, strict=True)
        )
        self.needs = Needs(*map(np.concatenate, zip(*needs, strict=True)))
        self.saved = {
            int(start + modules.searchsorted(module)): state
            for start, modules, journal in zip(self.starts, missing, journals, strict=False)
            for module, state in sink.progress(journal).items()
        }

    def tasks(self, batch: np.ndarray) -> list[Task]:
        fits = self.starts.searchsorted(batch, side="right") - 1
        saved = self.saved.get(int(batch[0])) if len(batch) == 1 else None
        return [Task(int(fit), self.modules[batch[fits == fit]], saved) for fit in np.unique(fits)]


def fit_missing(
    executor: Executor, sink: Sink, journals: list[Journal], grid: int | str, reporter: Reporter
) -> tuple[list[int], int]:
    """Fits what the journals lack of the shared assignments, as one pool of modules.

    Returns the ranks of each team, and the threads of each rank that shared a module.
    """
    assignments = executor.resident.shared
    if not any(len(journal.missing) for journal in journals):
        return [], 1
    backlog = _Backlog(assignments, journals, sink)
    teams, threads = _teams(backlog.needs, executor, grid)
    places = sum(count // threads for count in executor.threads) if max(teams) == 1 else len(teams)
    # Saved progress belongs to one module, which must therefore be alone in its batch.
    seconds, resumed = backlog.needs.seconds.astype(np.float64), list(backlog.saved)
    seconds[resumed] = np.maximum(seconds[resumed], schedule.longest_batch(places))
    batches = schedule.batches(backlog.needs._replace(seconds=seconds), places)
    items = list(map(backlog.tasks, batches))
    total, done, spent = seconds.sum(), 0, 0.0
    begun: dict[int, float] = {}  # the seconds' worth that is done of each long batch
    if resumed:
        reporter.say(f"resuming {len(resumed)} unfinished module(s) from their saved progress")

    def receive(number: int, result: list[Entry] | Progress | Status) -> None:
        nonlocal done, spent
        batch, tasks = batches[number], items[number]
        if isinstance(result, list):
            for task, entry in zip(tasks, result, strict=True):
                journals[task.fit].add(entry)
            done, spent = done + len(batch), spent + seconds[batch].sum()
            begun.pop(number, None)
        elif isinstance(result, Progress) and len(batch) == 1:
            sink.keep(journals[tasks[0].fit], int(tasks[0].modules[0]), result.state)
        elif isinstance(result, Status) and len(batch) == 1:
            begun[number] = max(result.done * seconds[batch[0]], begun.get(number, 0))
        share = (spent + sum(begun.values())) / total
        reporter.advance(
            f"{done} of {plural(len(seconds), 'module')}, {share:.0%} of the work,", share
        )

    reporter.begin()
    is_brief = total < _BRIEF_SECONDS and all(fit.learner.is_compiled for fit in assignments)
    if is_brief and executor.size == threads == 1 and not sink.marker:
        for number, item in enumerate(items):  # Starting a thread would take as long.
            receive(number, fit_batch(assignments, item, alone()))
    else:
        executor.map(fit_batch, items, receive, teams, threads, sink.every)
    return teams, threads


def _teams(needs: Needs, executor: Executor, grid: int | str) -> tuple[list[int], int]:
    teams = schedule.team_sizes(
        needs, executor.size, executor.cores, grid if executor.can_team else 1
    )
    if grid == "auto":
        teams = schedule.within_nodes(needs, teams, executor.node_ranks, executor.latency)
    return teams, schedule.team_width(needs, teams, executor.threads, grid)
