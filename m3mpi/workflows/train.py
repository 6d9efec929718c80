"""Training a network. The command line and the estimator both come through here."""

from typing import NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.data.encoding import Encoding, fit_encoding
from m3mpi.data.examples import Examples
from m3mpi.data.vocabulary import by_label
from m3mpi.learners.protocol import Learner
from m3mpi.network import budget
from m3mpi.network.calibration import Calibrated
from m3mpi.network.recipe import ClassWeight, Recipe
from m3mpi.network.registry import make_learner
from m3mpi.workflows import calibrate, decompose, weighting
from m3mpi.workflows.decompose import Decomposition, Encoded, Subsets
from m3mpi.workflows.fit import Outcome, Run, fit


class Training(NamedTuple):
    """A job's examples, with all that follows from them before a row is encoded."""

    job: Job
    examples: Examples
    encoding: Encoding
    learner: Learner
    class_weight: ClassWeight

    @classmethod
    def of(cls, examples: Examples, job: Job) -> "Training":
        learner, keys = make_learner(job.learner), examples.classes.keys
        class_weight = weighting.asked_for(job, keys)
        if isinstance(job.decompose.subsets, dict):
            subsets = by_label(job.decompose.subsets, keys, "decompose.subsets", strict=True)
            options = msgspec.structs.replace(job.decompose, subsets=subsets)
            job = msgspec.structs.replace(job, decompose=options)
        examples = examples.without_absent_categories()
        encoding = fit_encoding(examples, learner, job.data.scale, job.seed)
        return cls(job, examples, encoding, weighting.weighted(learner, class_weight), class_weight)

    def balanced(self) -> "Training":
        learner = weighting.weighted(self.learner, "balanced")
        return self._replace(learner=learner, class_weight="balanced")

    @property
    def shares(self) -> np.ndarray:
        """Of each class's rows, to train on."""
        keys, asked = self.examples.classes.keys, self.examples.shares(self.job.data.sample)
        counts = dict(zip(keys, (self.examples.counts * asked).tolist(), strict=True))
        return asked * weighting.shares(self.learner, self.class_weight, counts, keys)

    def needs(self, node: tuple[int, int]) -> budget.Budget:
        """`node` is the ranks on a node and the threads of each."""
        job, encoding, learner = self.job, self.encoding, self.learner
        examples = self.examples.sampled(self.shares, job.seed)
        plan = decompose.partition_examples(examples, encoding, job.decompose, learner).plan
        return decompose.needs(examples, encoding, learner, plan, job, node)


def train(examples: Examples, job: Job, run: Run) -> Outcome:
    return fit(decomposed(examples, job, run), run)


def decomposed(examples: Examples, job: Job, run: Run) -> Decomposition:
    executor, calibrated = run.executor, None
    with executor.timeline.phase("prepare"):
        training = asked = Training.of(examples, job)
        needs = training.needs((executor.node_ranks, executor.threads[0]))
        budget.check(needs, job.memory_mb, run.sink.free_bytes())
    if job.probability:
        with executor.timeline.phase("calibrate"):
            training, calibrated = _calibrated(asked, run)
    with executor.timeline.phase("prepare"):
        job, examples, encoding, learner, _ = training
        sampled = examples.sampled(training.shares, job.seed)
        encoded = Encoded.of(sampled, encoding, learner)
        partition = decompose.partition_examples(sampled, encoding, job.decompose, learner)
        recipe = _recipe(training, asked, encoded)
        subsets = Subsets.of(encoded, partition, job.seed)
    return Decomposition(encoding, learner, recipe, subsets, job.data.keep_rows, None, calibrated)


def _recipe(training: Training, asked: Training, encoded: Encoded) -> Recipe:
    job, examples = training.job, training.examples
    return Recipe(
        labels=examples.classes.spellings,
        label_type=examples.classes.type,
        decompose=job.decompose,
        seed=job.seed,
        sources=[
            decompose.source_of(examples, encoded, training.encoding, job.data, training.shares)
        ],
        reject=job.reject,
        class_weight=asked.class_weight,
        balanced=training is not asked,
    )


def _calibrated(asked: Training, run: Run) -> tuple[Training, Calibrated]:
    """Modules that were left to ignore a rare class cannot rank its rows. So unless the user
    weighs the classes, balanced modules are tried too, and those with the lower loss are kept."""
    job, examples, encoding, learner, class_weight = asked
    has_rare_class = examples.counts.min() < calibrate.RARE * examples.counts.max()
    candidates = [asked, asked.balanced()] if has_rare_class and class_weight is None else [asked]
    encoded, results = Encoded.of(examples, encoding, learner), []
    for training in candidates:
        trained = examples.is_sampled(training.shares, job.seed)[examples.by_class]
        recipe = _recipe(training, asked, encoded)
        results.append(
            calibrate.calibrate(encoded, trained, encoding, training.learner, recipe, run)
        )
    best = min(range(len(results)), key=lambda place: results[place].loss)
    return candidates[best], results[best]
