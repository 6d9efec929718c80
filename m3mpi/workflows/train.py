"""From a design to a network. The command line and the estimator both come through here."""

from typing import NamedTuple

import msgspec
import numpy as np

from m3mpi import __version__
from m3mpi.checkpoint.folder import Sink
from m3mpi.checkpoint.journal import Journal, entry_of
from m3mpi.config.options import Job
from m3mpi.data.examples import Examples
from m3mpi.learners.core.batches import blank
from m3mpi.learners.protocol import Learner, Problem
from m3mpi.network import answers, budget
from m3mpi.network.modules import Modules
from m3mpi.network.network import Network, anchor_places, fingerprint
from m3mpi.network.partition import setting
from m3mpi.network.registry import section_of
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime import fitting
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.decompose import Design, Material

CALIBRATION_SHARE = 0.2


class Run(NamedTuple):
    """The surroundings of a training run, none of which bears on its result."""

    executor: Executor
    sink: Sink
    reporter: Reporter


class Outcome(NamedTuple):
    network: Network
    journal: Journal
    trained: int
    teams: list[int]
    width: float
    data_bytes: int
    reused: int = 0  # of the paper's modules, where those are implicit


def train(design: Design, run: Run) -> Outcome:
    job, temperature = design.job, None
    with run.executor.timeline.phase("prepare"):
        design.check(run.executor, run.sink)
    if job.probability and design.examples:
        with run.executor.timeline.phase("calibrate"):
            temperature = _calibrate(design.examples, job, design.learner, run)
    with run.executor.timeline.phase("prepare"):
        material = design.material()
    material.recipe = msgspec.structs.replace(material.recipe, temperature=temperature)
    return fit(material, job, run)


def _calibrate(examples: Examples, job: Job, learner: Learner, run: Run) -> float:
    run.reporter.say("calibrating probabilities on held-out rows")
    rest, held = examples.split(0, CALIBRATION_SHARE, job.seed)
    network = fit(Design(rest, job, learner).material(), job, run).network.in_memory()
    found = answers.scores(network, network.encoding.encode(held.features))
    return answers.fit_temperature(found, held.labels)


def fit(material: Material, job: Job, run: Run) -> Outcome:
    """Takes the rows out of the material, so that a node holds them once."""
    (executor, sink, reporter), plan, phase = run, material.plan, run.executor.timeline.phase
    encoding, recipe = material.encoding, material.recipe
    with phase("prepare"):
        assignment = _assignment(material)
        material.rows = None
        journal = sink.open(_key(material, assignment.learner), plan.modules)
        if material.reused:
            _reuse(sink, *material.reused)
    with phase("load"):
        fitting.rehearse(assignment)  # here first, so that a job compiles once and not per rank
    with phase("distribute"):
        assignment = executor.share(assignment._replace(spool=sink.spool))
    with phase("load"):
        executor.start("m3mpi.runtime.fitting:rehearse")
        executor.wait()
    trained, rows = len(journal.missing), assignment.problem.rows
    width = budget.work_width(encoding, rows.size / rows.shape[0])
    done = f", after {plan.modules - trained} already done" if trained < plan.modules else ""
    reporter.say(
        f"training {plural(trained, section_of(assignment.learner)['name'] + ' module')} on "
        f"{plural(executor.size, 'rank')} of {plural(executor.threads[0], 'thread')}{done}"
    )
    with phase("train"):
        teams = fitting.fit_missing(executor, sink, width, job.grid, reporter)
    with phase("write"):
        modules = journal.modules()
        places = anchor_places(assignment.learner, plan, modules)
        network = Network(
            encoding,
            assignment.learner,
            plan,
            modules,
            anchors=rows[places].astype(encoding.dtype, copy=False),
            anchor_places=places,
            recipe=recipe,
            subset_sources=material.subset_sources,
            origins=material.origins,
            # Under MPI the rows lie in a shared window, which is freed.
            kept_rows=(rows.copy() if executor.comm else rows) if material.keep_rows else None,
        )
    data_bytes = int(rows.shape[0] * budget.row_bytes(encoding, width, rows.dtype.itemsize))
    return Outcome(network, journal, trained, teams, width, data_bytes)


def _assignment(material: Material) -> fitting.Assignment:
    plan, encoding = material.plan, material.encoding
    class_rows, source_rows = _distinct_rows(material)
    reweight = setting("reweight", material.recipe.decompose, material.learner)
    labels = [plan.classes[own] for own in plan.subset_class]
    problem = Problem(
        material.rows, plan.starts, labels, class_rows, encoding.levels, encoding.is_numeric
    )._replace(weights=(source_rows / plan.sizes) ** reweight)
    learner = material.learner.settle(problem)
    problem = problem._replace(aids=learner.prepare(problem))
    return fitting.Assignment(learner, problem, plan, plan.subset_seeds(material.recipe.seed))


def _distinct_rows(material: Material) -> tuple[np.ndarray, np.ndarray]:
    """For each subset, the rows of its class: in all, and in its own source."""
    plan, sources = material.plan, material.subset_sources
    rows = np.zeros((len(plan.classes), sources.max() + 1), np.int64)
    last_origins = np.maximum.reduceat(material.origins, plan.starts[:-1])
    np.maximum.at(rows, (plan.subset_class, sources), last_origins + 1)
    return rows.sum(axis=1)[plan.subset_class], rows[plan.subset_class, sources]


def _key(material: Material, learner: Learner) -> str:
    """Names all that the modules depend on. Paths are left out, so data may move."""
    plan, encoding, recipe = material.plan, material.encoding, material.recipe
    facts = [
        [__version__, section_of(learner), plan.classes, plan.whole, recipe.seed],
        setting("reweight", recipe.decompose, learner),
        [encoding.form, encoding.width, *(source.fingerprints for source in recipe.sources)],
    ]
    layout = plan.subset_class, plan.sizes, material.subset_sources, material.origins
    arrays = [*layout, encoding.levels, encoding.is_numeric]
    return fingerprint(facts, np.concatenate(arrays, dtype=np.int64))


def _reuse(sink: Sink, numbers: np.ndarray, modules: Modules) -> None:
    wanted = np.flatnonzero(sink.journal.starts[numbers] < 0)
    for piece in modules.take(wanted).pieces():
        fitted = blank(len(piece.modules), 0)._replace(
            words=piece.words, lengths=np.diff(piece.offsets)
        )
        sink.add(entry_of(numbers[wanted[piece.modules]], fitted))
