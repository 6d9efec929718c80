"""Estimating how long training will take, by fitting a few modules, or samples of their rows."""

import time
from typing import NamedTuple

import numpy as np

from m3mpi.encoding.encoder import in_class_order
from m3mpi.learners.core.grid import alone
from m3mpi.learners.core.runs import places_of
from m3mpi.learners.protocol import Batch, Learner, Problem
from m3mpi.model.budget import module_needs
from m3mpi.runtime.repeating import fit_with_weights
from m3mpi.training import decompose
from m3mpi.training.blueprint import Blueprint

_MODULES = 12
_SECONDS = 2.0  # for all their last fits together
_FIRST_ROWS, _GROWTH = 1000, 2.5
_MOST_VALUES = 1 << 25
_SHORTEST = 0.002  # Quicker modules are fitted many times over, as they will be in a batch.


def training_seconds(blueprint: Blueprint) -> float:
    """The time on one core, from modules drawn in proportion to their estimated work."""
    plan, encoding = blueprint.subsets.plan, blueprint.encoder.encoding
    if plan.modules == 0:
        return 0.0
    width = decompose.stored_width(blueprint.dataset, encoding)
    listed = np.linspace(0, plan.modules - 1, min(plan.modules, 100_000)).astype(np.int64)
    guesses = module_needs(plan, blueprint.learner, width, listed).seconds
    marks = (np.arange(_MODULES) + 0.5) / _MODULES * guesses.sum()
    drawn, times = np.unique(guesses.cumsum().searchsorted(marks), return_counts=True)
    whole = blueprint.problem()
    learner, everywhere = blueprint.learner, np.arange(len(plan.sizes))
    if learner.settles:
        learner = learner.settle(
            _sample(blueprint, whole, everywhere, min(4096, _MOST_VALUES / width))
        )
    fit, seconds = _Fitter(learner, blueprint.dataset.are_counts), []
    for subsets in plan.subsets_of(listed[drawn]):
        problem = _sample(blueprint, whole, subsets, _MOST_VALUES / width)
        seconds.append(_module_seconds(fit, problem, plan.sizes[subsets].sum(), len(drawn)))
    slowness = np.average(seconds / guesses[drawn], weights=times)
    return float(slowness * guesses.sum() * plan.modules / len(listed))


def _evenly(starts: np.ndarray, sizes: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """About so many places in all, spread over these runs, and how many are in each."""
    kept = np.ceil(sizes * min(most / sizes.sum(), 1)).astype(np.int64)
    steps = places_of(0 * kept, kept) * sizes.repeat(kept) // kept.repeat(kept)
    return starts.repeat(kept) + steps, kept


def _sample(blueprint: Blueprint, whole: Problem, subsets: np.ndarray, most: float) -> Problem:
    """Some of these subsets' rows, brought to rank 0."""
    dataset, plan = blueprint.dataset, blueprint.subsets.plan
    places, sizes = _evenly(plan.starts[subsets], plan.sizes[subsets], most)
    firsts = dataset.class_starts[plan.subset_class[subsets]].repeat(sizes)
    wanted, order = np.unique(firsts + blueprint.subsets.origins[places], return_inverse=True)
    marks = np.zeros(len(dataset.labels), bool)
    marks[dataset.class_order[wanted]] = True
    rows = in_class_order(dataset.where(marks), blueprint.encoder)[order]
    return whole.part(subsets, rows, sizes)._replace(survey=blueprint.learner.survey(rows))


def _module_seconds(fit: _Fitter, problem: Problem, rows: int, timed_modules: int) -> float:
    """Times fits of more and more rows, and extrapolates a power law to all of them."""
    steps = max(int(np.log(problem.starts[-1] / _FIRST_ROWS) / np.log(_GROWTH)), 0)
    fit.seconds(problem, 2, 1)  # The first fit loads the kernels.
    measured: list[tuple[float, float]] = []
    for count in problem.starts[-1] / _GROWTH ** np.arange(steps, -1, -1):
        seconds = fit.seconds(problem, count, 1)
        if seconds < _SHORTEST:
            seconds = fit.seconds(problem, count, 32)
        measured.append((count, seconds))
        if len(measured) > 2 and seconds * _GROWTH > _SECONDS / timed_modules:
            break
    (fewer, shorter), (count, seconds) = measured[max(len(measured) - 3, 0)], measured[-1]
    power = np.log(seconds / shorter) / np.log(count / fewer) if count > fewer else 1
    return float(seconds * (rows / count) ** np.clip(power, 1, 2.5))


class _Fitter(NamedTuple):
    learner: Learner
    are_counts: bool

    def seconds(self, problem: Problem, count: float, repeats: int) -> float:
        sides = np.arange(len(problem.labels))
        places, sizes = _evenly(problem.starts[:-1], np.diff(problem.starts), count)
        sample = problem.part(sides, problem.rows[places], sizes)
        sample = sample._replace(aids=self.learner.prepare(sample))
        batch = Batch(np.tile(sides, (repeats, 1)), np.arange(repeats))
        began = time.perf_counter()
        fit_with_weights(self.learner, sample, batch, alone(), self.are_counts)
        return (time.perf_counter() - began) / repeats
