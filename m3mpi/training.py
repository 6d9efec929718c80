"""From examples to a network. The command line and the estimator both come through here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from learners.core.batches import blank
from learners.protocol import Learner, Problem
from m3mpi import __version__
from m3mpi.data import cells
from m3mpi.data.encoding import Encoding, fit_encoding, stored_values
from m3mpi.data.examples import Examples
from m3mpi.data.vocabulary import by_label
from m3mpi.model import answers, budget
from m3mpi.model.modules import Modules
from m3mpi.model.network import LabelType, Network, Recipe, Source, anchor_places, fingerprint
from m3mpi.model.partition import Partition
from m3mpi.model.plan import Plan
from m3mpi.model.registry import section_of
from m3mpi.options import Data, Job
from m3mpi.parallel import fitting
from m3mpi.parallel.checkpoint import Memory
from m3mpi.parallel.crew import Crew
from m3mpi.parallel.journal import Journal, entry_of
from m3mpi.reporting import Reporter, plural

CALIBRATION_SHARE = 0.2


class Run(NamedTuple):
    """The surroundings of a training run, none of which bears on its result."""

    crew: Crew
    store: Memory
    reporter: Reporter


class Outcome(NamedTuple):
    network: Network
    journal: Journal
    trained: int
    teams: list[int]
    width: float
    data_bytes: int
    reused: int = 0  # of the paper's modules, where those are implicit


@dataclass
class Material:
    """All that a network is fitted from. Rows lie subset after subset."""

    encoding: Encoding
    learner: Learner
    plan: Plan
    recipe: Recipe
    rows: Any
    subset_sources: np.ndarray
    origins: np.ndarray
    keep_rows: bool
    reused: tuple[np.ndarray, Modules] | None = None  # modules that exist, and their numbers


class Design:
    """A job's shape, known before any row is encoded."""

    def __init__(
        self, examples: Examples, job: Job, learner: Learner, encoding: Encoding | None = None
    ) -> None:
        self.job, self.first = job, encoding is None
        weights = getattr(learner, "class_weight", None)
        if isinstance(weights, dict):
            weights = by_label(weights, examples.classes.keys, "learner.class_weight", self.first)
            learner = msgspec.structs.replace(learner, class_weight=weights)
        self.examples: Examples | None = examples
        self.learner, self.stored = learner, stored_values(examples.features)
        self.encoding = encoding or fit_encoding(
            examples.schema, examples.features, learner, job.data.scale
        )
        width = budget.work_width(self.encoding, self.stored)
        self.partition = Partition(examples, job.decompose, learner, width, self.first)
        numbers, categories = examples.features
        self.table_bytes = categories.nbytes + (
            numbers.nbytes if isinstance(numbers, np.ndarray) else 12 * numbers.nnz
        )

    def estimate(self, node: tuple[int, int], plan: Plan | None = None) -> budget.Budget:
        parts = self.learner, self.encoding, self.stored, self.table_bytes, self.job.data.keep_rows
        return budget.estimate(plan or self.partition.plan, *parts, node)

    def check(self, run: Run, plan: Plan | None = None) -> None:
        needed = self.estimate((run.crew.node_ranks, run.crew.threads[0]), plan)
        budget.check(needed, self.job.memory_mb, run.store.free_bytes())

    def material(self) -> Material:
        """Encodes and partitions the examples, and lets go of them, so their memory is free."""
        examples, self.examples = self.examples, None
        assert examples is not None
        job, plan, spellings = self.job, self.partition.plan, examples.classes.spellings
        rows, source = encode_source(examples, self.encoding, job.data)
        del examples
        origins = self.partition.members(rows, job.seed)
        if len(plan.sizes) > len(plan.classes):
            rows = rows[origins + np.repeat(self.partition.bounds[plan.subset_class], plan.sizes)]
        recipe = Recipe(
            labels=spellings,
            label_type=label_type(spellings),
            decompose=job.decompose,
            seed=job.seed,
            sources=[source],
            reject=job.reject,
        )
        sources = np.zeros(len(plan.sizes), np.int64)
        return Material(
            self.encoding, self.learner, plan, recipe, rows, sources, origins, job.data.keep_rows
        )


def encode_source(examples: Examples, encoding: Encoding, options: Data) -> tuple[Any, Source]:
    """The encoded rows in class order, and the record by which they can be found again."""
    rows, ends = encoding.encode(examples.features, examples.by_class), np.cumsum(examples.counts)
    spans = zip(examples.classes.keys, ends - examples.counts, ends, strict=True)
    fingerprints = {key: fingerprint(None, rows[start:end]) for key, start, end in spans}
    return rows, Source(msgspec.structs.replace(options, test=None), fingerprints)


def label_type(spellings: list[str]) -> LabelType:
    """Labels are numbers in Python if nothing of their spelling, such as 007, would be lost."""
    bare = [spelling.lstrip("+-") for spelling in spellings]
    if not all(cells.NUMBER.fullmatch(s) and not (s[0] == "0" and s[1:2].isdigit()) for s in bare):
        return "text"
    return "int" if all(map(str.isdigit, bare)) else "float"


def train(design: Design, run: Run) -> Outcome:
    job, temperature = design.job, None
    with run.crew.timeline.phase("prepare"):
        design.check(run)
    if job.probability and design.examples:
        with run.crew.timeline.phase("calibrate"):
            temperature = _calibrate(design.examples, job, design.learner, run)
    with run.crew.timeline.phase("prepare"):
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
    (crew, store, reporter), plan, phase = run, material.plan, run.crew.timeline.phase
    encoding, recipe = material.encoding, material.recipe
    with phase("prepare"):
        assignment = _assignment(material)
        material.rows = None
        journal = store.open(_key(material, assignment.learner), plan.modules)
        if material.reused:
            _reuse(store, *material.reused)
    with phase("load"):
        fitting.rehearse(assignment)  # here first, so that a job compiles once and not per rank
    with phase("distribute"):
        assignment = crew.share(assignment._replace(spool=store.spool))
    with phase("load"):
        crew.start("m3mpi.parallel.fitting:rehearse")
        crew.wait()
    trained, rows = len(journal.missing), assignment.problem.rows
    width = budget.work_width(encoding, rows.size / rows.shape[0])
    done = f", after {plan.modules - trained} already done" if trained < plan.modules else ""
    reporter.say(
        f"training {plural(trained, section_of(assignment.learner)['name'] + ' module')} on "
        f"{plural(crew.size, 'rank')} of {plural(crew.threads[0], 'thread')}{done}"
    )
    with phase("train"):
        teams = fitting.fit_missing(crew, store, width, job.grid, reporter)
    with phase("write"):
        modules = journal.modules()
        places = anchor_places(assignment.learner, plan, modules)
        kept = (rows.copy() if crew.comm else rows) if material.keep_rows else None
        parts = rows[places], places, recipe, material.subset_sources, material.origins, kept
        network = Network(encoding, assignment.learner, plan, modules, *parts)
    data_bytes = int(rows.shape[0] * budget.row_bytes(encoding, width))
    return Outcome(network, journal, trained, teams, width, data_bytes)


def _assignment(material: Material) -> fitting.Assignment:
    plan, encoding = material.plan, material.encoding
    class_rows = np.bincount(plan.subset_class, plan.sizes)[plan.subset_class]
    labels = [plan.classes[own] for own in plan.subset_class]
    problem = Problem(
        material.rows, plan.starts, labels, class_rows, encoding.levels, encoding.is_numeric
    )
    learner = material.learner.settle(problem)
    problem = problem._replace(aids=learner.prepare(problem))
    return fitting.Assignment(learner, problem, plan, plan.subset_seeds(material.recipe.seed))


def _key(material: Material, learner: Learner) -> str:
    """Names all that the modules depend on. Paths are left out, so data may move."""
    plan, encoding, recipe = material.plan, material.encoding, material.recipe
    facts = [
        [__version__, section_of(learner), plan.classes, plan.whole, recipe.seed],
        [encoding.form, encoding.width, *(source.fingerprints for source in recipe.sources)],
    ]
    layout = plan.subset_class, plan.sizes, material.subset_sources, material.origins
    arrays = [*layout, encoding.levels, encoding.is_numeric]
    return fingerprint(facts, np.concatenate(arrays, dtype=np.int64))


def _reuse(store: Memory, numbers: np.ndarray, modules: Modules) -> None:
    wanted = np.flatnonzero(store.journal.starts[numbers] < 0)
    for piece in modules.take(wanted).pieces():
        fitted = blank(len(piece.modules), 0)._replace(
            words=piece.words, lengths=np.diff(piece.offsets)
        )
        store.add(entry_of(numbers[wanted[piece.modules]], fitted))
