"""The one fit: from decompositions to networks, with all their modules in one pool."""

from typing import NamedTuple

import numpy as np

from m3mpi import __version__
from m3mpi.checkpoint.journal import Journal, entry_of
from m3mpi.learners.core.batches import blank
from m3mpi.model import budget
from m3mpi.model.hashing import fingerprint
from m3mpi.model.modules import Modules
from m3mpi.model.network import Network
from m3mpi.model.registry import StoredLearner
from m3mpi.reporting import plural
from m3mpi.runtime import fitting
from m3mpi.training.blueprint import Decomposition
from m3mpi.training.gather import gather
from m3mpi.training.run import Run
from m3mpi.training.storing import EncodedRows


class Outcome(NamedTuple):
    network: Network
    journal: Journal
    trained: int
    teams: list[int]
    team_threads: int
    rows: EncodedRows
    reused: int = 0  # of the paper's modules, where those are implicit

    @property
    def data_bytes(self) -> int:
        size = budget.row_bytes(
            self.network.encoding, self.rows.width, np.dtype(self.rows.store.dtype).itemsize
        )
        return int(self.network.plan.starts[-1] * size)


def fit(decompositions: list[Decomposition], run: Run) -> list[Outcome]:
    """Trains the modules that the journals lack. The networks have yet to be calibrated."""
    executor, sink, phase = run.executor, run.sink, run.executor.timeline.phase
    with phase("prepare"):
        learners = [StoredLearner.of(part.assignment.learner) for part in decompositions]
        journals = [_journal(*pair, run) for pair in zip(decompositions, learners, strict=True)]
        assignments = [
            decomposition.assignment._replace(spool=journal.spool)
            for decomposition, journal in zip(decompositions, journals, strict=True)
        ]
    with phase("load"):
        if executor.size > 1 or sink.marker:  # Here first, so that a job compiles only once.
            fitting.rehearse(assignments)
    with phase("distribute"):
        executor.share(assignments)
    with phase("load"):
        executor.start("m3mpi.runtime.fitting:rehearse")
        executor.wait()
    missing = [len(journal.missing) for journal in journals]
    saved = sum(assignment.plan.modules for assignment in assignments) - sum(missing)
    names = " and ".join(dict.fromkeys(learner.name for learner in learners))
    run.reporter.say(
        f"training {plural(sum(missing), names + ' module')}"
        + f" of {len(journals)} fits" * (len(journals) > 1)
        + f" on {plural(executor.size, 'rank')} of {plural(executor.threads[0], 'thread')}"
        + f", after {saved} already done" * (saved > 0)
    )
    with phase("train"):
        teams, threads = fitting.fit_missing(executor, sink, journals, run.grid, run.reporter)
    with phase("write"):
        return [
            Outcome(
                _network(part, learner, journal, run), journal, count, teams, threads, part.rows
            )
            for part, learner, journal, count in zip(
                decompositions, learners, journals, missing, strict=True
            )
        ]


def _journal(decomposition: Decomposition, learner: StoredLearner, run: Run) -> Journal:
    key = _key(decomposition, learner) if run.sink.marker else ""  # Only files need a name.
    journal = run.sink.open(key, decomposition.subsets.plan.modules)
    if decomposition.reused:
        _reuse(journal, *decomposition.reused)
    return journal


def _key(decomposition: Decomposition, learner: StoredLearner) -> str:
    """The journal's key: a hash of all that the modules depend on. Data may still move."""
    encoding, recipe, subsets, rows, assignment = decomposition[:5]
    plan, problem = subsets.plan, assignment.problem
    arrays = (
        *(plan.subset_class, plan.subset_cell, plan.sizes, subsets.sources, subsets.origins),
        *(problem.weights, problem.row_weights, problem.held_out, problem.levels, problem.ordered),
        *(*subsets.gates, *encoding.columns),
    )
    facts = [
        [__version__, learner, plan.classes, plan.whole, recipe.seed, assignment.are_counts],
        [recipe.class_weight, recipe.balanced, encoding.form, encoding.width],
        [fingerprint(None, array) for array in arrays],
    ]
    return fingerprint(facts, rows.hashes)


def _reuse(journal: Journal, numbers: np.ndarray, modules: Modules) -> None:
    wanted = np.flatnonzero(journal.starts[numbers] < 0)
    for piece in modules.take(wanted).pieces():
        lengths = np.diff(piece.offsets)
        fitted = blank(len(lengths), 0)._replace(words=piece.words, lengths=lengths)
        journal.add(entry_of(numbers[wanted[piece.modules]], fitted))


def _network(
    decomposition: Decomposition, learner: StoredLearner, journal: Journal, run: Run
) -> Network:
    encoding, recipe, subsets, rows, assignment = decomposition[:5]
    modules, places = gather(journal.modules(), assignment.learner, subsets.plan, run)
    return Network(
        encoding,
        learner,
        subsets.plan,
        modules,
        anchors=rows.store.take(places).astype(encoding.dtype, copy=False),
        anchor_places=places,
        recipe=recipe,
        subset_sources=subsets.sources,
        origins=subsets.origins,
        facts=subsets.facts,
        gates=subsets.gates,
        extents=subsets.extents,
        kept_rows=rows.store.lasting_rows() if decomposition.keep_rows else None,
    )
