"""Training a network. The command line and the estimator both come through here."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.vocabulary import by_label
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.encoding import fit_encoding
from m3mpi.errors import InputError
from m3mpi.learners.protocol import Learner
from m3mpi.model import budget
from m3mpi.model.recipe import Choice, ClassWeight, Recipe, check_threshold
from m3mpi.model.registry import make_learner
from m3mpi.training import calibrate, decompose, weighting
from m3mpi.training.calibrate import Calibrated
from m3mpi.training.choose import choose
from m3mpi.training.decompose import Subsets
from m3mpi.training.fit import Decomposition, Outcome, fit
from m3mpi.training.run import Run
from m3mpi.training.sampling import with_moments


class Training(NamedTuple):
    """A job's examples, with all that follows from them before a row is encoded."""

    job: Job
    dataset: Dataset
    encoder: Encoder
    learner: Learner
    class_weight: ClassWeight
    sampled: Dataset  # those to train on
    subsets: Subsets
    choice: Choice | None
    balanced: bool = False  # whether the classes are balanced though the job does not ask for it

    @classmethod
    def of(cls, dataset: Dataset, job: Job, run: Run) -> Self:
        learner, keys = make_learner(job.learner), dataset.classes.keys
        weighting.asked_for(job, keys)
        if job.threshold is not None:
            check_threshold(len(keys))
        if isinstance(job.decompose.subsets, dict):
            named = by_label(job.decompose.subsets, keys, "decompose.subsets", strict=True)
            options = msgspec.structs.replace(job.decompose, subsets=named)
            job = msgspec.structs.replace(job, decompose=options)
        dataset = dataset.without_absent_categories()
        encoding = fit_encoding(dataset, learner, job.data.scale, job.seed)
        sampled, choice = dataset.sampled(dataset.shares(job.data.sample), job.seed), None
        if job.data.weigh_columns and job.learner_name != "svm":
            raise InputError("data.weigh_columns needs the svm learner")
        if job.data.weigh_columns and job.learner.get("kernel") == "linear":
            raise InputError(
                "data.weigh_columns needs the rbf or laplace kernel; "
                "a linear svm learns a weight for each column anyway"
            )
        if job.learner_name == "svm":
            job, choice, weights = choose(sampled, encoding, job, run.executor)
            encoding = encoding if weights is None else encoding.with_column_weights(weights)
        class_weight = weighting.asked_for(job, keys)
        learner = weighting.weighted(make_learner(job.learner), class_weight)
        encoding = with_moments(encoding, sampled, learner)
        encoder = Encoder(encoding, dtype=encoding.training_type(dataset, learner))
        subsets = decompose.subsets_of(sampled, encoder, job.decompose, learner, job.seed)
        return cls(job, dataset, encoder, learner, class_weight, sampled, subsets, choice)

    def with_balanced_classes(self) -> Self:
        return self._replace(learner=weighting.weighted(self.learner, "balanced"), balanced=True)

    def needs(self, run: Run, node: tuple[int, int] | None = None) -> budget.Budget:
        plan, keep_rows = self.subsets.plan, self.job.data.keep_rows
        return decompose.needs_of(
            self.sampled, self.encoder, self.learner, plan, keep_rows, run, node
        )

    def recipe(self, hashes: np.ndarray | None = None) -> Recipe:
        job, dataset = self.job, self.dataset
        hashes = np.zeros(len(dataset.counts), np.uint64) if hashes is None else hashes
        shares = dataset.shares(job.data.sample)
        return Recipe(
            labels=dataset.classes.spellings,
            label_type=dataset.classes.type,
            decompose=job.decompose,
            seed=job.seed,
            sources=[decompose.source_of(dataset, hashes, self.encoder.encoding, job.data, shares)],
            reject=job.reject,
            threshold=job.threshold,
            choice=self.choice,
            class_weight=self.class_weight,
            balanced=self.balanced,
        )


def train(dataset: Dataset, job: Job, run: Run) -> Outcome:
    return complete(*decomposed(dataset, job, run), run)


def decomposed(dataset: Dataset, job: Job, run: Run) -> tuple[Decomposition, Calibrated | None]:
    """After this the examples are no longer needed, but for any that are held out."""
    phase, calibrated = run.executor.timeline.phase, None
    with phase("prepare"):
        training = Training.of(dataset, job, run)
        needs = training.needs(run)
        budget.check(needs, run.memory_mb, run.sink.free_bytes())
    if job.is_calibrated:
        with phase("calibrate"):
            training, calibrated = _calibrated(training, run, needs.on_disk)
    with phase("prepare"):
        encoder, learner, sampled = training.encoder, training.learner, training.sampled
        subsets = training.subsets
        rows = decompose.encode(
            sampled, subsets.plan, subsets.origins, encoder, learner, run, needs.on_disk
        )
        recipe = training.recipe(rows.hashes)
        if not (job.is_calibrated or job.data.holdout):
            dataset.release()
    return Decomposition(
        encoder.encoding, learner, recipe, subsets, rows, job.data.keep_rows
    ), calibrated


def complete(decomposition: Decomposition, calibrated: Calibrated | None, run: Run) -> Outcome:
    outcome = fit(decomposition, run)
    if calibrated is None:
        return outcome
    with run.executor.timeline.phase("calibrate"):
        return outcome._replace(network=calibrated.applied_to(outcome.network, run))


def _calibrated(asked: Training, run: Run, on_disk: bool) -> tuple[Training, Calibrated]:
    """Modules that were left to ignore a rare class cannot rank its rows. So unless the user
    weighs the classes, balanced modules are tried too, and those with the lower loss are kept."""
    dataset, candidates = asked.dataset, [asked]
    if asked.class_weight is None and dataset.masses.min() < calibrate.RARE * dataset.masses.max():
        candidates.append(asked.with_balanced_classes())
    results = [
        calibrate.calibrate(
            dataset, own.sampled, own.encoder, own.learner, own.recipe(), run, on_disk
        )
        for own in candidates
    ]
    best = min(range(len(results)), key=lambda place: results[place].loss)
    return candidates[best], results[best]
