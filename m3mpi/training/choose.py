"""Choosing what a job leaves unset, by trying its learner's candidates on a sample of the rows.

Sizes follow from counts alone, so the choice is the same on any machine and at any rank count.
"""

import functools

import numpy as np
from msgspec.structs import replace

from m3mpi.config import keys as dotted
from m3mpi.config.options import Decompose, Job, Metric
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.encoding import Encoding
from m3mpi.errors import InputError
from m3mpi.learners.protocol import Candidate, Shape
from m3mpi.model import budget, calibration, positive
from m3mpi.model.answers import Answer
from m3mpi.model.metrics import NEED_SCORES, Judged
from m3mpi.model.recipe import Choice
from m3mpi.model.registry import CLASS_WEIGHT, make_learner
from m3mpi.reporting import Reporter
from m3mpi.training import folds, weights
from m3mpi.training.blueprint import Design, decomposed
from m3mpi.training.cross_validation import Trial, cross_validate
from m3mpi.training.decompose import stored_width
from m3mpi.training.encodings import Encodings
from m3mpi.training.folds import Fold, Splitter
from m3mpi.training.run import Run

_FEWEST_HELD = 24
_MOST_CLASSES = 32
_PARTS = 12  # of the held-out rows, between which a gain's spread is measured


def choose(dataset: Dataset, job: Job, run: Run) -> Design:
    learner, trained = make_learner(job.learner), folds.sampled(dataset, job.data, job.seed)
    if job.data.weigh_columns and not learner.takes_column_weights:
        raise InputError(
            "data.weigh_columns needs the svm learner with the rbf or laplace kernel; "
            "the others learn what each column is worth anyway"
        )
    encodings = Encodings(dataset, trained, job)
    table = _shape(dataset, trained, encodings.plain(learner))
    offered = learner.candidates(given := dotted.given(job), table)
    best, judged = (offered or [Candidate({})])[0], None
    if len(offered) > 1 and len(encodings.fold.judged) >= _FEWEST_HELD:
        results, parts = _try([dotted.applied(job, keys) for keys, _ in offered], encodings, run)
        winner = _best(results, parts, [evidence for _, evidence in offered], job.metric or "error")
        best, judged = offered[winner], results[winner]
    table = table._replace(trial_error=judged and judged.measure("error"))
    keys = best.keys | learner.decomposition(given | best.keys, table)
    # Modules all but ignore a class of light rows. Calibration tries them without that handicap.
    is_open = (keys or not offered) and CLASS_WEIGHT not in job.learner
    has_odds = job.is_calibrated or learner.gives_log_odds
    if is_open and not has_odds and dataset.has_light_class:
        keys |= {"probability": True}
    chosen = dotted.applied(job, keys)
    choice = _choice(job, keys, judged) if offered or keys else None
    return Design(chosen, encodings.final(chosen), choice)


def _shape(whole: Dataset, dataset: Dataset, encoding: Encoding) -> Shape:
    return Shape(
        rows=len(dataset),
        classes=int(np.count_nonzero(dataset.counts)),
        numeric=dataset.numeric if encoding.has_codes else whole.summary.varying,
        is_sparse=encoding.is_sparse,
        has_rare_class=weights.has_rare_class(dataset),
        weight_unit=weights.unit(dataset),
    )


def _choice(job: Job, keys: dict[str, object], judged: Judged | None) -> Choice:
    given = {key: value for key, value in job.learner.items() if key != CLASS_WEIGHT}
    if judged is None:
        return Choice(keys=keys, given=given)
    baseline, metric = judged.by_a_constant(judged.by_class()[0]), job.metric or "error"
    return Choice(
        keys=keys,
        given=given,
        error=judged.measure("error"),
        baseline_error=baseline.measure("error"),
        is_useless=judged.is_no_better_than(baseline, metric),
    )


def _try(jobs: list[Job], encodings: Encodings, run: Run) -> tuple[list[Judged], np.ndarray]:
    """Each job's answers, and the part that each judged row is in.

    Modules grow with the square of the classes, so only the largest classes are tried.
    """
    dataset, job = encodings.trained, encodings.job
    keys = dataset.classes.keys
    largest = np.argsort(-dataset.counts, kind="stable")[:_MOST_CLASSES]
    classes = dataset.classes.among({keys[number] for number in largest})
    trained, judged = encodings.fold
    trained = trained.thinned(encodings.trial_rows, job.seed)
    fold = Fold(trained.in_classes(classes), judged.in_classes(classes))
    if len(fold.judged) == 0 or len(fold.trained) == 0:
        fold = Fold(trained, judged)
    designs = [Design(_on_a_sample(job), encodings.for_trial(job)) for job in jobs]
    learners = [make_learner(job.learner) for job in jobs]
    encoders = {learner.features: Encoder(encodings.plain(learner)) for learner in learners}
    encoded = {
        form: Fold(*(side.gathered(encoder.encoded) for side in fold))
        for form, encoder in encoders.items()
    }
    trials = [
        Trial(
            functools.partial(decomposed, design),
            encoded[learner.features],
            job.metric in NEED_SCORES,
        )
        for design, learner in zip(designs, learners, strict=True)
    ]
    width = stored_width(trials[0].fold.trained, designs[0].encoding)
    work = learners[0].needs(np.float64(len(fold.trained)), width).work_bytes
    run.limit_threads(budget.threads_for_trial(run.memory_mb, run.executor.node_ranks, work))
    quiet = run._replace(reporter=Reporter(), grid="auto")
    place = positive.place_of(job.positive, keys, encodings.dataset.masses)
    results = [_judged(answer, fold, job.metric, place) for answer in cross_validate(trials, quiet)]
    return results, Splitter(fold.judged, job.seed).dealt(_PARTS)


def _on_a_sample(job: Job) -> Job:
    """A sample needs no subsets, and is judged by its plain answers."""
    has_cells = job.decompose.method == "cells" or job.decompose.cell_size
    return replace(
        job,
        data=replace(job.data, sample=1.0, keep_rows=False),
        decompose=job.decompose if has_cells else Decompose(),
        reject=None,
        threshold=None,
    )


def _judged(answer: Answer, fold: Fold, metric: Metric | None, positive: int) -> Judged:
    truth, row_weights = fold.judged.chosen_labels, fold.judged.chosen_weights
    scores, probabilities = answer.scores if metric in NEED_SCORES else None, None
    if metric == "log_loss" and scores is not None:
        scored, masses = calibration.Scored(scores, truth, row_weights), fold.judged.masses
        alike = dict.fromkeys(fold.judged.classes.keys, 1.0)
        fitted = calibration.fit(scored, masses / masses.sum(), alike, len(truth))[0]
        probabilities = calibration.softmax(fitted.logits(scores))
    classes = len(fold.judged.counts)
    return Judged(classes, truth, answer.classes, row_weights, scores, probabilities, positive)


def _best(results: list[Judged], parts: np.ndarray, evidence: list[float], metric: Metric) -> int:
    """The candidate that gains most on the first, among those whose gain is no accident."""
    members = [np.flatnonzero(parts == part) for part in np.unique(parts)]
    losses = np.array([[judged.take(rows).loss(metric) for rows in members] for judged in results])
    gains = (losses[0] - losses)[:, ~np.isnan(losses).any(axis=0)]
    if gains.shape[1] < 3:
        return 0
    means, errors = gains.mean(axis=1), gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
    return int(np.argmax(means * (means > errors * evidence)))
