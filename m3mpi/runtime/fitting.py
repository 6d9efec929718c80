"""Scatter, train and gather: fitting a plan's missing modules on the executor."""

import time
from typing import Any, NamedTuple

import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Entry, Spool, entry_of
from m3mpi.learners.core.grid import Grid, alone
from m3mpi.learners.protocol import Batch, Learner, Problem
from m3mpi.network.budget import module_needs
from m3mpi.network.plan import Plan, module_seeds
from m3mpi.reporting import Reporter
from m3mpi.runtime import schedule
from m3mpi.runtime.executor import Executor
from m3mpi.runtime.workers import Progress


class Assignment(NamedTuple):
    """What every rank needs, so that a batch is no more than a list of module numbers."""

    learner: Learner
    problem: Problem
    plan: Plan
    subset_seeds: np.ndarray
    spool: Spool | None = None


def fit_batch(assignment: Assignment, item: tuple[np.ndarray, Any], grid: Grid) -> Entry:
    modules, saved = item
    subsets = assignment.plan.subsets_of(modules)
    batch = Batch(subsets, module_seeds(assignment.subset_seeds, subsets))
    grid = grid if saved is None else grid._replace(progress=saved)
    entry = entry_of(modules, assignment.learner.fit(assignment.problem, batch, grid))
    return assignment.spool.store(entry) if assignment.spool and grid.rank == 0 else entry


def rehearse(assignment: Assignment) -> None:
    """Fits a module of two rows, which loads the learner's kernels or else compiles them."""
    learner, problem = assignment.learner, assignment.problem
    if learner.is_compiled:
        ends = [0, len(problem.labels) - 1]
        tiny = problem._replace(
            rows=problem.rows[np.array([0, problem.starts[-1] - 1])],
            starts=np.arange(3),
            labels=[problem.labels[end] for end in ends],
            class_rows=problem.class_rows[ends],
            weights=1.0,
        )
        batch = Batch(np.array([[0, 1]]), np.zeros(1, np.int64))
        learner.fit(tiny._replace(aids=learner.prepare(tiny)), batch, alone())


def fit_missing(
    executor: Executor, sink: Sink, width: float, grid: int | str, reporter: Reporter
) -> list[int]:
    """Fits what the sink's journal lacks of the executor's shared assignment. Returns the teams."""
    plan, learner, missing = executor.shared.plan, executor.shared.learner, sink.journal.missing
    if len(missing) == 0:
        return []
    needs, saved = module_needs(plan, learner, width, missing), sink.progress()
    teams = schedule.team_sizes(
        needs, executor.size, executor.cores, grid if executor.can_team else 1
    )
    places = sum(executor.threads) if max(teams) == 1 else len(teams)
    # Saved progress belongs to one module, which must therefore be alone in its batch.
    resumed = np.isin(missing, list(saved))
    seconds = np.where(
        resumed, np.maximum(needs.seconds, schedule.longest_batch(places)), needs.seconds
    )
    batches = schedule.batches(needs._replace(seconds=seconds), places)
    total, done, spent = seconds.sum(), 0, 0.0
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
        elif isinstance(result, Progress) and len(modules) == 1:
            sink.keep(int(modules[0]), result.state)
        reporter.advance(f"{done} of {len(missing)} modules", spent / total)

    reporter.begin()
    items = (
        (missing[own], saved.get(missing[own[0]]) if len(own) == 1 else None) for own in batches
    )
    executor.map(fit_batch, items, receive, teams, sink.every)
    return teams
