"""Training a network. The command line and the estimator both come through here."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.data.encoder import Encoder
from m3mpi.data.encoding import fit_encoding
from m3mpi.data.examples import Examples
from m3mpi.data.vocabulary import by_label
from m3mpi.learners.protocol import Learner
from m3mpi.network import budget
from m3mpi.network.partition import Partition
from m3mpi.network.recipe import ClassWeight, Recipe
from m3mpi.network.registry import make_learner
from m3mpi.workflows import calibrate, decompose, weighting
from m3mpi.workflows.calibrate import Calibrated
from m3mpi.workflows.fit import Decomposition, Outcome, fit
from m3mpi.workflows.run import Run


class Training(NamedTuple):
    """A job's examples, with all that follows from them before a row is encoded."""

    job: Job
    examples: Examples
    encoder: Encoder
    learner: Learner
    class_weight: ClassWeight
    shares: np.ndarray  # of each class's rows, to train on
    sampled: Examples
    partition: Partition

    @classmethod
    def of(cls, examples: Examples, job: Job) -> Self:
        learner, keys = make_learner(job.learner), examples.classes.keys
        class_weight = weighting.asked_for(job, keys)
        if isinstance(job.decompose.subsets, dict):
            subsets = by_label(job.decompose.subsets, keys, "decompose.subsets", strict=True)
            options = msgspec.structs.replace(job.decompose, subsets=subsets)
            job = msgspec.structs.replace(job, decompose=options)
        examples = examples.without_absent_categories()
        encoding = fit_encoding(examples, learner, job.data.scale, job.seed)
        encoder = Encoder(encoding, dtype=encoding.training_type(examples, learner))
        return cls.weighted(job, examples, encoder, learner, class_weight)

    @classmethod
    def weighted(
        cls,
        job: Job,
        examples: Examples,
        encoder: Encoder,
        learner: Learner,
        class_weight: ClassWeight,
    ) -> Self:
        learner, keys = weighting.weighted(learner, class_weight), examples.classes.keys
        asked = examples.shares(job.data.sample)
        counts = dict(zip(keys, (examples.counts * asked).tolist(), strict=True))
        shares = asked * weighting.shares(learner, class_weight, counts, keys)
        sampled = examples.sampled(shares, job.seed)
        partition = decompose.partition_of(sampled, encoder.encoding, job.decompose, learner)
        return cls(job, examples, encoder, learner, class_weight, shares, sampled, partition)

    def needs(self, run: Run, node: tuple[int, int] | None = None) -> budget.Budget:
        plan, keep_rows = self.partition.plan, self.job.data.keep_rows
        return decompose.needs_of(
            self.sampled, self.encoder, self.learner, plan, keep_rows, run, node
        )

    def recipe(self, asked: "Training", hashes: np.ndarray) -> Recipe:
        job, examples = self.job, self.examples
        return Recipe(
            labels=examples.classes.spellings,
            label_type=examples.classes.type,
            decompose=job.decompose,
            seed=job.seed,
            sources=[
                decompose.source_of(examples, hashes, self.encoder.encoding, job.data, self.shares)
            ],
            reject=job.reject,
            class_weight=asked.class_weight,
            balanced=self is not asked,
        )


def train(examples: Examples, job: Job, run: Run) -> Outcome:
    return complete(*decomposed(examples, job, run), run)


def decomposed(examples: Examples, job: Job, run: Run) -> tuple[Decomposition, Calibrated | None]:
    """After this the examples are no longer needed, but for any that are held out."""
    phase, calibrated = run.executor.timeline.phase, None
    with phase("prepare"):
        training = asked = Training.of(examples, job)
        needs = training.needs(run)
        budget.check(needs, run.memory_mb, run.sink.free_bytes())
    if job.probability:
        with phase("calibrate"):
            training, calibrated = _calibrated(asked, run, needs.on_disk)
    with phase("prepare"):
        encoder, learner, sampled = training.encoder, training.learner, training.sampled
        subsets = decompose.subsets_of(sampled, training.partition, encoder, job.seed)
        rows = decompose.encode(
            sampled, subsets.plan, subsets.origins, encoder, learner, run, needs.on_disk
        )
        recipe = training.recipe(asked, rows.hashes)
        if not (job.probability or job.data.holdout):
            examples.release()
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
    job, examples, encoder, learner, class_weight = asked[:5]
    candidates = [asked]
    if class_weight is None and examples.counts.min() < calibrate.RARE * examples.counts.max():
        candidates.append(Training.weighted(job, examples, encoder, learner, "balanced"))
    unhashed = np.zeros(len(examples.counts), np.uint64)
    results = [
        calibrate.calibrate(
            examples, own.sampled, encoder, own.learner, own.recipe(asked, unhashed), run, on_disk
        )
        for own in candidates
    ]
    best = min(range(len(results)), key=lambda place: results[place].loss)
    return candidates[best], results[best]
