"""From subsets to a network: train the modules that are missing, and gather them."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi import __version__
from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Journal, entry_of
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.encoding import Encoding
from m3mpi.learners.core.batches import blank
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner, Problem
from m3mpi.model import budget
from m3mpi.model.hashing import fingerprint
from m3mpi.model.modules import Modules
from m3mpi.model.network import Network
from m3mpi.model.recipe import Recipe
from m3mpi.model.registry import StoredLearner
from m3mpi.partition.subsets import setting
from m3mpi.reporting import plural
from m3mpi.runtime import fitting
from m3mpi.training import decompose, weighting
from m3mpi.training.decompose import Rows, Subsets
from m3mpi.training.gather import gather
from m3mpi.training.run import Run

_SETTLING_ROWS = 1 << 16


class Decomposition(NamedTuple):
    """All that a network is fitted from."""

    encoding: Encoding
    learner: Learner
    recipe: Recipe
    subsets: Subsets
    rows: Rows
    keep_rows: bool = False
    reused: tuple[np.ndarray, Modules] | None = None  # modules that exist, and their numbers


class Outcome(NamedTuple):
    network: Network
    journal: Journal
    trained: int
    teams: list[int]
    team_threads: int
    rows: Rows
    reused: int = 0  # of the paper's modules, where those are implicit

    @property
    def data_bytes(self) -> int:
        size = budget.row_bytes(
            self.network.encoding, self.rows.width, np.dtype(self.rows.store.dtype).itemsize
        )
        return int(self.network.plan.starts[-1] * size)


def fit(decomposition: Decomposition, run: Run) -> Outcome:
    encoding, _, recipe, subsets, rows, keep_rows, reused = decomposition
    executor, sink, plan, phase = run.executor, run.sink, subsets.plan, run.executor.timeline.phase
    with phase("prepare"):
        assignment = _assignment(decomposition)
        stored = StoredLearner.of(assignment.learner)
        journal = sink.open(_key(decomposition, stored), plan.modules)
        if reused:
            _reuse(sink, *reused)
    with phase("load"):
        if executor.size > 1 or sink.spool:  # Here first, so that a job compiles only once.
            fitting.rehearse(assignment)
    with phase("distribute"):
        assignment = executor.share(assignment._replace(spool=sink.spool))
    with phase("load"):
        executor.start("m3mpi.runtime.fitting:rehearse")
        executor.wait()
    trained = len(journal.missing)
    done = f", after {plan.modules - trained} already done" if trained < plan.modules else ""
    run.reporter.say(
        f"training {plural(trained, stored.name + ' module')} on "
        f"{plural(executor.size, 'rank')} of {plural(executor.threads[0], 'thread')}{done}"
    )
    with phase("train"):
        teams, width = fitting.fit_missing(executor, sink, rows.width, run.grid, run.reporter)
    with phase("write"):
        modules, places = gather(journal.modules(), assignment.learner, plan, run)
        kept = None
        if keep_rows:  # Under MPI the rows lie in a shared window, which is freed.
            kept = None if executor.comm else rows.store.rows
            kept = rows.store.take(np.arange(plan.starts[-1])) if kept is None else kept
        network = Network(
            encoding,
            stored,
            plan,
            modules,
            anchors=rows.store.take(places).astype(encoding.dtype, copy=False),
            anchor_places=places,
            recipe=recipe,
            subset_sources=subsets.sources,
            origins=subsets.origins,
            row_weights=subsets.weights,
            gates=subsets.gates,
            kept_rows=kept,
        )
    return Outcome(network, journal, trained, teams, width, rows)


def fit_aside(
    dataset: Dataset,
    encoder: Encoder,
    learner: Learner,
    recipe: Recipe,
    run: Run,
    on_disk: bool = False,
) -> Network:
    """A network that serves only to be tried on other rows."""
    source = len(recipe.sources) - 1
    subsets = decompose.subsets_of(
        dataset, encoder, recipe.decompose, learner, recipe.seed, source=source
    )
    rows = decompose.encode(dataset, subsets.plan, subsets.origins, encoder, learner, run, on_disk)
    network = fit(Decomposition(encoder.encoding, learner, recipe, subsets, rows), run).network
    decompose.discard(rows.store, run)
    return network.in_memory()


def problem_of(encoding: Encoding, learner: Learner, recipe: Recipe, subsets: Subsets) -> Problem:
    """The learner's problem, still without its rows and what is computed from them."""
    plan, (class_rows, source_rows) = subsets.plan, _distinct_rows(subsets)
    reweight = setting("reweight", recipe.decompose, learner)
    return Problem(
        None,
        plan.starts,
        [plan.classes[own] for own in plan.subset_class],
        class_rows,
        encoding.levels,
        encoding.ordered,
        weights=(source_rows / plan.sizes) ** reweight
        * weighting.of_subsets(learner, recipe, plan),
        row_weights=subsets.weights,
        spreads=subsets.gates.spreads[plan.subset_cell],
        columns=encoding.columns,
    )


def _assignment(decomposition: Decomposition) -> fitting.Assignment:
    encoding, learner, recipe, subsets, rows = decomposition[:5]
    plan, problem = subsets.plan, problem_of(encoding, learner, recipe, subsets)
    problem = problem._replace(rows=rows.store.rows, survey=rows.survey)
    if learner.settles:
        learner = learner.settle(_sample(problem, rows))
    aids = None if problem.rows is None else learner.prepare(problem)
    problem = problem._replace(rows=None, aids=aids)  # Each rank finds the rows in the store.
    return fitting.Assignment(learner, problem, rows.store, plan, plan.subset_seeds(recipe.seed))


def _sample(problem: Problem, rows: Rows) -> Problem:
    step = -(-problem.starts[-1] // _SETTLING_ROWS)
    if step == 1 and problem.rows is not None:
        return problem
    sizes = -(-np.diff(problem.starts) // step)
    starts = offsets_of(sizes)
    places = np.arange(starts[-1]) * step + np.repeat(
        problem.starts[:-1] - starts[:-1] * step, sizes
    )
    return problem._replace(rows=rows.store.take(places), starts=starts)


def _distinct_rows(subsets: Subsets) -> tuple[np.ndarray, np.ndarray]:
    """For each subset, the rows of its class: in all, and in its own source."""
    plan, sources = subsets.plan, subsets.sources
    rows = np.zeros((len(plan.classes), sources.max() + 1), np.int64)
    np.maximum.at(rows, (plan.subset_class, sources), subsets.origins[plan.starts[1:] - 1] + 1)
    return rows.sum(axis=1)[plan.subset_class], rows[plan.subset_class, sources]


def _key(decomposition: Decomposition, stored: StoredLearner) -> str:
    """The checkpoint's key: a hash of all that the modules depend on. Data may still move."""
    encoding, learner, recipe, subsets, rows = decomposition[:5]
    plan = subsets.plan
    facts: list[Any] = [
        [__version__, stored, plan.classes, plan.whole, recipe.seed],
        [recipe.class_weight, recipe.balanced, setting("reweight", recipe.decompose, learner)],
        [encoding.form, encoding.width, rows.hashes.tolist(), fingerprint(None, subsets.origins)],
        [fingerprint(None, own) for own in (subsets.weights, *subsets.gates, *encoding.columns)],
    ]
    layout = (
        plan.subset_class,
        plan.subset_cell,
        plan.sizes,
        subsets.sources,
        encoding.levels,
        encoding.ordered,
    )
    return fingerprint(facts, np.concatenate(layout, dtype=np.int64))


def _reuse(sink: Sink, numbers: np.ndarray, modules: Modules) -> None:
    wanted = np.flatnonzero(sink.journal.starts[numbers] < 0)
    for piece in modules.take(wanted).pieces():
        lengths = np.diff(piece.offsets)
        fitted = blank(len(lengths), 0)._replace(words=piece.words, lengths=lengths)
        sink.add(entry_of(numbers[wanted[piece.modules]], fitted))
