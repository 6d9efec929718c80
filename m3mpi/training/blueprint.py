"""A fit before its rows are encoded, and the same fit once they are."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.vocabulary import by_label
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.encoding import Encoding
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner, Problem
from m3mpi.model import budget, calibration, positive
from m3mpi.model.modules import Modules
from m3mpi.model.recipe import Choice, Recipe
from m3mpi.model.registry import make_learner
from m3mpi.partition.subsets import method_of
from m3mpi.runtime.fitting import Assignment
from m3mpi.training import decompose, folds, sources, storing, weights
from m3mpi.training.decompose import Subsets
from m3mpi.training.probes import Calibrated
from m3mpi.training.run import Run
from m3mpi.training.storing import EncodedRows

_SETTLING_ROWS = 1 << 16
_STOPPING_SHARE = 0.2


class Design(NamedTuple):
    """A job that leaves nothing open, and the encoding that goes with it."""

    job: Job
    encoding: Encoding
    choice: Choice | None = None
    balanced: bool = False  # whether the classes are balanced though the job does not ask for it


class Decomposition(NamedTuple):
    """All that a network is fitted from. It no longer needs the dataset."""

    encoding: Encoding
    recipe: Recipe
    subsets: Subsets
    rows: EncodedRows
    assignment: Assignment
    keep_rows: bool
    reused: tuple[np.ndarray, Modules] | None = None  # modules that exist, and their numbers
    calibrated: Calibrated | None = None


class Blueprint(NamedTuple):
    dataset: Dataset  # the rows to train on
    encoder: Encoder
    learner: Learner
    recipe: Recipe
    subsets: Subsets
    members: np.ndarray  # of the subsets, as numbers within their class in that dataset
    keep_rows: bool = False

    @classmethod
    def of(cls, dataset: Dataset, design: Design) -> Self:
        job, keys = design.job, dataset.classes.keys
        trained, options = folds.sampled(dataset, job.data, job.seed), job.decompose
        if isinstance(options.subsets, dict):
            named = by_label(options.subsets, keys, "decompose.subsets", strict=True)
            options = msgspec.structs.replace(options, subsets=named)
        recipe = Recipe(
            labels=dataset.classes.spellings,
            label_type=dataset.classes.type,
            decompose=options,
            validation=job.validation,
            seed=job.seed,
            sources=[sources.source_of(dataset, design.encoding, job.data)],
            reject=job.reject,
            threshold=job.threshold,
            positive=positive.key_of(job.positive, keys, dataset.masses),
            metric=job.metric,
            choice=design.choice,
            class_weight=weights.asked_for(job, keys),
            balanced=design.balanced,
            balanced_rows=weights.balanced_rows(job, trained),
        )
        learner = make_learner(job.learner)
        encoding = sources.with_moments(design.encoding, trained, learner)
        encoder = Encoder(encoding, dtype=encoding.training_type(dataset, learner))
        subsets = decompose.subsets_of(trained, encoder, options, learner, job.seed)
        return cls(trained, encoder, learner, recipe, subsets, subsets.origins, job.data.keep_rows)

    def needs(self, run: Run, node: tuple[int, int] | None = None) -> budget.Budget:
        plan = self.subsets.plan
        return storing.needs_of(
            self.dataset, self.encoder, self.learner, plan, self.keep_rows, run, node
        )

    def least_needs(self, run: Run) -> budget.Budget:
        """Leaves the run with fewer threads, if it has no room for all."""
        while not (needs := self.needs(run)).fits(run.memory_mb) and run.node[1] > 1:
            run.limit_threads(run.node[1] // 2)
        return needs

    def must_use_disk(self, run: Run) -> bool:
        """Refuses a fit for which even the disk and one thread would not do."""
        needs = self.least_needs(run)
        budget.check(needs, run.memory_mb, run.sink.free_bytes())
        return needs.on_disk

    def problem(self) -> Problem:
        """The learner's problem, still without its rows and what is computed from them."""
        encoding, subsets, plan = self.encoder.encoding, self.subsets, self.subsets.plan
        return Problem(
            None,
            plan.starts,
            [plan.classes[number] for number in plan.subset_class],
            subsets.source_rows.sum(axis=1)[plan.subset_class],
            encoding.levels,
            encoding.ordered,
            weights=weights.of_subsets(self.learner, self.recipe, subsets),
            row_weights=subsets.facts.weights,
            spreads=subsets.gates.spreads[plan.subset_cell],
            columns=encoding.columns,
            held_out=self._stopping_rows(),
            zero_codes=encoding.zero_codes,
            counts_draws=len(subsets.facts.weights) > 0 and self.splitter().divides_weights,
        )

    def splitter(self) -> folds.Splitter:
        """The tables of a network that grows can be compared only once they are encoded."""
        if len(self.recipe.sources) == 1:
            return folds.Splitter(self.dataset, self.recipe.seed)
        return folds.Splitter(self.dataset, self.recipe.seed, self.encoder.features)

    def _stopping_rows(self) -> np.ndarray:
        if not self.learner.stops_early or (splitter := self.splitter()).divides_weights:
            return np.empty(0, bool)
        if splitter.groups is not None:  # Every row here must train or judge, so one rule must do.
            splitter = splitter.ignoring("times")
        is_held = splitter.hold_out(_STOPPING_SHARE).judged.is_chosen
        return is_held[decompose.rows_of(self.dataset, self.subsets.plan, self.members)]

    def decomposed(self, run: Run, on_disk: bool = False) -> Decomposition:
        plan, recipe = self.subsets.plan, self.recipe
        learner = weights.given_to(self.learner, recipe)
        rows = storing.encode(self.dataset, plan, self.members, self.encoder, learner, run, on_disk)
        if not recipe.sources[-1].fingerprints:
            recipe = recipe.with_last_source(
                fingerprints=sources.fingerprints(plan.classes, rows.hashes)
            )
        if learner.gives_log_odds:
            recipe = recipe.with_last_source(calibration=self._calibration_of_log_odds())
        problem = self.problem()._replace(rows=rows.store.rows, survey=rows.survey)
        if learner.settles:
            learner = learner.settle(_sample(problem, rows))
        aids = None if problem.rows is None else learner.prepare(problem)
        assignment = Assignment(
            learner,
            problem._replace(rows=None, aids=aids),  # Each rank finds the rows in the store.
            rows.store,
            plan,
            plan.subset_seeds(recipe.seed),
            rows.width,
            recipe.are_counts,
        )
        return Decomposition(
            self.encoder.encoding, recipe, self.subsets, rows, assignment, self.keep_rows
        )

    def _calibration_of_log_odds(self) -> calibration.Calibration:
        """It needs no fit: it only undoes what made a class seem commoner or rarer than it is."""
        recipe, plan = self.recipe, self.subsets.plan
        masses, sampled = (recipe.masses(plan.classes, sampled) for sampled in (False, True))
        shares = np.array([sampled[key] / mass if mass else 0 for key, mass in masses.items()])
        if method_of(recipe.decompose, self.learner) in ("random", "group"):
            shares[plan.subset_class] /= self.subsets.thinness
        inflation = shares * recipe.class_factors(plan.classes)
        return calibration.of_log_odds(inflation, recipe.preferences(plan.classes))


def _sample(problem: Problem, rows: EncodedRows) -> Problem:
    """Evenly spaced rows of each subset."""
    step = -(-problem.starts[-1] // _SETTLING_ROWS)
    if step == 1 and problem.rows is not None:
        return problem
    sizes = -(-np.diff(problem.starts) // step)
    starts = offsets_of(sizes)
    shifts = np.repeat(problem.starts[:-1] - starts[:-1] * step, sizes)
    places = np.arange(starts[-1]) * step + shifts
    return problem._replace(rows=rows.store.take(places), starts=starts)


def decomposed(design: Design, dataset: Dataset, run: Run) -> Decomposition:
    return Blueprint.of(dataset, design).decomposed(run)
