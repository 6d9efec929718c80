"""Choosing options by stratified cross-validation. Each fit is one task for the executor."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.config import jobfile
from m3mpi.config.options import Job
from m3mpi.data.examples import Examples
from m3mpi.errors import InputError
from m3mpi.learners.core.grid import Grid
from m3mpi.network.partition import method_of
from m3mpi.network.registry import make_learner
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.predict import Question, answer_examples
from m3mpi.workflows.run import Run
from m3mpi.workflows.train import train

MOST_TRIALS = 10_000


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
        if key == "decompose.group" or (key.startswith("data.") and key != "data.scale"):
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
        trials.append(Trial(settings, msgspec.structs.replace(job, probability=False)))
    return trials


def _mistakes(examples: Examples, item: tuple[Job, int, int, int], _: Grid) -> tuple[int, int]:
    job, fold, folds, seed = item
    run = Run(Executor(threads=1), Sink(), Reporter(), memory_mb=job.memory_mb)
    rest, held = replace(examples, pool=run.executor).split(fold / folds, (fold + 1) / folds, seed)
    network = train(rest, job, run).network
    found = answer_examples(held, Question(network, None), run.executor).classes
    return int(np.count_nonzero(found != held.chosen_labels)), len(held)


def cross_validate(
    executor: Executor,
    examples: Examples,
    trials: list[Trial],
    folds: int,
    seed: int,
    reporter: Reporter,
) -> np.ndarray:
    """The error of each trial on each fold."""
    errors = np.full((len(trials), folds), np.nan)

    def receive(number: int, result: tuple[int, int]) -> None:
        errors.flat[number] = result[0] / result[1]
        done = np.count_nonzero(~np.isnan(errors))
        reporter.advance(f"{done} of {errors.size} fits", done / errors.size)

    executor.share(examples.gathered())
    reporter.begin()
    items = ((trial.job, fold, folds, seed) for trial in trials for fold in range(folds))
    executor.map(_mistakes, items, receive)
    return errors
