"""Choosing options by stratified cross-validation. Each fit is one task for the executor."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.config import jobfile
from m3mpi.config.options import Job, Metric
from m3mpi.dataset.dataset import Dataset
from m3mpi.errors import InputError
from m3mpi.learners.core.grid import Grid
from m3mpi.model import metrics
from m3mpi.model.registry import make_learner
from m3mpi.partition.subsets import method_of
from m3mpi.prediction.predict import Question, answer_examples
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training.run import Run
from m3mpi.training.train import train

MOST_TRIALS = 10_000
_TRIED_DATA = ("data.scale", "data.weigh_columns")
_LEAST_RECALL, _ROWS_TO_FIND = 0.05, 10


class Trial(NamedTuple):
    settings: dict[str, Any]
    job: Job


def trials_of(tree: dict[str, Any], tries: list[str]) -> list[Trial]:
    """Every combination of `KEY=V1,V2`, checked before any is run."""
    axes = {}
    for text in tries:
        key, equals, values = text.partition("=")
        if not equals or not values:
            raise InputError(f"--try takes KEY=V1,V2, not {text!r}")
        if key == "decompose.group" or (key.startswith("data.") and key not in _TRIED_DATA):
            raise InputError(f"{key} cannot be tried: all trials share one reading of the data")
        nested = set(values) & set("[{")
        axes[key] = (
            jobfile.parse(f"[{values}]", key)
            if nested
            else list(map(jobfile.parse_value, values.split(",")))
        )
    if np.prod([float(len(values)) for values in axes.values()]) > MOST_TRIALS:
        raise InputError(f"--try makes more than {MOST_TRIALS} combinations")
    trials = []
    for choice in itertools.product(*axes.values()):
        settings = dict(zip(axes, choice, strict=True))
        job = jobfile.to_job(jobfile.overridden(tree, settings))
        method_of(job.decompose, make_learner(job.learner))
        if "metric" in settings:
            raise InputError("metric cannot be tried: it is what the trials are compared by")
        trials.append(
            Trial(settings, msgspec.structs.replace(job, probability=job.metric == "log_loss"))
        )
    return trials


class Results(NamedTuple):
    measures: np.ndarray  # trial, fold: of the metric
    errors: np.ndarray
    missed: np.ndarray  # trial, class: whether almost none of its rows were found

    def best(self, metric: Metric | None) -> int:
        """Ignoring a rare class costs little error, so by default it counts against a trial."""
        losses = self.measures.mean(axis=1) * (-1 if metric in metrics.LARGER_IS_BETTER else 1)
        return int(np.lexsort((losses, self.missed.sum(axis=1) * (metric is None)))[0])


def _try(dataset: Dataset, item: tuple[Job, int, int, int], _: Grid) -> tuple[float, float, Any]:
    job, fold, folds, seed = item
    run = Run(Executor(threads=1), Sink(), Reporter(), memory_mb=job.memory_mb)
    rest, held = replace(dataset, pool=run.executor).split(fold / folds, (fold + 1) / folds, seed)
    question = Question(train(rest, job, run).network, None, job.metric in metrics.NEED_SCORES)
    answers, *ranks = answer_examples(held, question, run.executor)
    judged = metrics.Judged(
        len(held.counts), held.chosen_labels, answers, held.chosen_weights, *ranks
    )
    return judged.measure(job.metric or "error"), judged.measure("error"), judged.by_class()[1]


def cross_validate(
    executor: Executor,
    dataset: Dataset,
    trials: list[Trial],
    folds: int,
    seed: int,
    reporter: Reporter,
) -> Results:
    (measures, errors), done = np.empty((2, len(trials), folds)), itertools.count(1)
    found = np.zeros((len(trials), folds, len(dataset.counts)))

    def receive(number: int, result: tuple[float, float, Any]) -> None:
        place, count = divmod(number, folds), next(done)
        measures[place], errors[place], found[place] = result
        reporter.advance(f"{count} of {errors.size} fits", count / errors.size)

    executor.share(dataset.gathered())
    reporter.begin()
    items = ((trial.job, fold, folds, seed) for trial in trials for fold in range(folds))
    executor.map(_try, items, receive)
    if np.isnan(measures).any():
        raise InputError(
            f"a class has too few rows to measure {trials[0].job.metric} in {folds} folds"
        )
    is_missed = found.sum(axis=1) < _LEAST_RECALL * dataset.masses
    return Results(measures, errors, is_missed & (dataset.counts >= _ROWS_TO_FIND))
