"""Weights for a learner that has none of its own: it is given each row as often as it weighs."""

import numpy as np

from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.protocol import Batch, Fitted, Learner, Problem
from m3mpi.model.repeats import copy_weight


def copies_for(weights: np.ndarray, unit: float, seed: int) -> np.ndarray:
    """How often each row occurs, if one of the weight `unit` does so once.

    What is left over in rounding passes to the next row, so any run of rows has its true weight.
    """
    start = np.random.default_rng(seed).uniform(0.01, 0.99)
    return np.diff(np.floor(np.cumsum(weights / unit) + start), prepend=0).astype(np.int64)


def fit_with_weights(
    learner: Learner, problem: Problem, batch: Batch, grid: Grid, are_counts: bool
) -> Fitted:
    if learner.weighs_rows or (np.ptp(problem.weights) == 0 and len(problem.row_weights) == 0):
        return learner.fit(problem, batch, grid)
    parts = [
        _fit_module(learner, problem, subsets, seed, grid, are_counts)
        for subsets, seed in zip(*batch, strict=True)
    ]
    return Fitted(*map(np.concatenate, zip(*parts, strict=True)))


def _fit_module(
    learner: Learner, problem: Problem, subsets: np.ndarray, seed: int, grid: Grid, are_counts: bool
) -> Fitted:
    sizes = problem.starts[subsets + 1] - problem.starts[subsets]
    places, firsts = places_of(problem.starts[subsets], sizes), offsets_of(sizes)[:-1]
    weights = np.repeat(problem.weights[subsets], sizes)
    if len(problem.row_weights):
        weights *= problem.row_weights[places]
    copies = copies_for(weights, copy_weight(weights, problem.weights[subsets], are_counts), seed)
    # A learner needs a row on each side. A side that got no copies borrows the heaviest row,
    # which belongs to another side and outweighs it there.
    empty = firsts[np.add.reduceat(copies, firsts) == 0]
    places[empty], copies[empty] = places[copies.argmax()], 1
    observed = np.count_nonzero(copies)
    if are_counts and len(problem.row_weights):
        observed = min(problem.row_weights[places].sum(dtype=np.float64), copies.sum())
    repeated = problem._replace(
        copies=copies.sum() / observed, row_weights=problem.row_weights[:0]
    ).part(subsets, problem.rows[places.repeat(copies)], np.add.reduceat(copies, firsts))
    batch = Batch(np.arange(len(subsets))[None], np.array([seed]))
    return learner.fit(repeated._replace(aids=learner.prepare(repeated)), batch, grid)
