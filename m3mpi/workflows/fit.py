"""From a decomposition to a network: share the rows, train the missing modules, and gather."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from m3mpi import __version__
from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Journal, entry_of
from m3mpi.learners.core.batches import blank
from m3mpi.learners.protocol import Problem
from m3mpi.network import answers, budget
from m3mpi.network.hashing import fingerprint
from m3mpi.network.modules import Modules
from m3mpi.network.network import Network, anchor_places
from m3mpi.network.partition import setting
from m3mpi.network.registry import StoredLearner
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime import fitting
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.decompose import Decomposition, Subsets


class Run(NamedTuple):
    """The surroundings of a training run, none of which bears on its result."""

    executor: Executor
    sink: Sink
    reporter: Reporter
    grid: int | str = "auto"


class Outcome(NamedTuple):
    network: Network
    journal: Journal
    trained: int
    teams: list[int]
    width: float
    data_bytes: int
    reused: int = 0  # of the paper's modules, where those are implicit


def fit(decomposition: Decomposition, run: Run) -> Outcome:
    executor, sink, reporter, grid = run
    encoding, plan, phase = (
        decomposition.encoding,
        decomposition.subsets.plan,
        executor.timeline.phase,
    )
    with phase("prepare"):
        assignment = _assignment(decomposition)
        stored = StoredLearner.of(assignment.learner)
        journal = sink.open(_key(decomposition, stored), plan.modules)
        if decomposition.reused:
            _reuse(sink, *decomposition.reused)
    with phase("load"):
        fitting.rehearse(assignment)  # Here first, so that a job compiles once and not per rank.
    with phase("distribute"):
        assignment = executor.share(assignment._replace(spool=sink.spool))
        rows = assignment.problem.rows
        subsets = decomposition.subsets._replace(rows=rows)
        decomposition = replace(decomposition, subsets=subsets)  # The node now holds them once.
    with phase("load"):
        executor.start("m3mpi.runtime.fitting:rehearse")
        executor.wait()
    trained, width = len(journal.missing), budget.work_width(encoding, rows.size / rows.shape[0])
    done = f", after {plan.modules - trained} already done" if trained < plan.modules else ""
    reporter.say(
        f"training {plural(trained, stored.name + ' module')} on "
        f"{plural(executor.size, 'rank')} of {plural(executor.threads[0], 'thread')}{done}"
    )
    with phase("train"):
        teams = fitting.fit_missing(executor, sink, width, grid, reporter)
    with phase("write"):
        modules = journal.modules()
        places = anchor_places(assignment.learner, plan, modules)
        network = Network(
            encoding,
            stored,
            plan,
            modules,
            anchors=rows[places].astype(encoding.dtype, copy=False),
            anchor_places=places,
            recipe=decomposition.recipe,
            subset_sources=subsets.sources,
            origins=subsets.origins,
            # Under MPI the rows lie in a shared window, which is freed.
            kept_rows=(rows.copy() if executor.comm else rows) if decomposition.keep_rows else None,
        )
    if calibrated := decomposition.calibrated:
        with phase("calibrate"):
            scores = answers.scores(network.in_memory(), calibrated.probes)
            found = calibrated.calibration.with_means(
                scores, calibrated.probe_weights, calibrated.means
            )
            network = replace(network, recipe=network.recipe.with_calibration(found))
    data_bytes = int(rows.shape[0] * budget.row_bytes(encoding, width, rows.dtype.itemsize))
    return Outcome(network, journal, trained, teams, width, data_bytes)


def _assignment(decomposition: Decomposition) -> fitting.Assignment:
    subsets, encoding, recipe = decomposition.subsets, decomposition.encoding, decomposition.recipe
    plan, (class_rows, source_rows) = subsets.plan, _distinct_rows(subsets)
    reweight = setting("reweight", recipe.decompose, decomposition.learner)
    problem = Problem(
        subsets.rows,
        plan.starts,
        [plan.classes[own] for own in plan.subset_class],
        class_rows,
        encoding.levels,
        encoding.ordered,
        weights=(source_rows / plan.sizes) ** reweight,
    )
    learner = decomposition.learner.settle(problem)
    problem = problem._replace(aids=learner.prepare(problem))
    return fitting.Assignment(learner, problem, plan, plan.subset_seeds(recipe.seed))


def _distinct_rows(subsets: Subsets) -> tuple[np.ndarray, np.ndarray]:
    """For each subset, the rows of its class: in all, and in its own source."""
    plan, sources = subsets.plan, subsets.sources
    rows = np.zeros((len(plan.classes), sources.max() + 1), np.int64)
    last_origins = np.maximum.reduceat(subsets.origins, plan.starts[:-1])
    np.maximum.at(rows, (plan.subset_class, sources), last_origins + 1)
    return rows.sum(axis=1)[plan.subset_class], rows[plan.subset_class, sources]


def _key(decomposition: Decomposition, stored: StoredLearner) -> str:
    """Names all that the modules depend on. Paths are left out, so data may move."""
    subsets, encoding, recipe = decomposition.subsets, decomposition.encoding, decomposition.recipe
    plan = subsets.plan
    facts: list[Any] = [
        [__version__, stored, plan.classes, plan.whole, recipe.seed],
        [
            recipe.class_weight,
            recipe.balanced,
            setting("reweight", recipe.decompose, decomposition.learner),
        ],
        [encoding.form, encoding.width, *(source.fingerprints for source in recipe.sources)],
    ]
    layout = plan.subset_class, plan.sizes, subsets.sources, subsets.origins
    return fingerprint(
        facts, np.concatenate([*layout, encoding.levels, encoding.ordered], dtype=np.int64)
    )


def _reuse(sink: Sink, numbers: np.ndarray, modules: Modules) -> None:
    wanted = np.flatnonzero(sink.journal.starts[numbers] < 0)
    for piece in modules.take(wanted).pieces():
        lengths = np.diff(piece.offsets)
        fitted = blank(len(lengths), 0)._replace(words=piece.words, lengths=lengths)
        sink.add(entry_of(numbers[wanted[piece.modules]], fitted))
