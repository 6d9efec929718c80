"""The dual problem, and the steps that all ways of solving it have in common."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.grid import Grid, share, star_sum
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.core.products import LANES
from m3mpi.learners.svm.kernels import Points, Terms, Workspace
from m3mpi.learners.svm.pruning import kernel_sums
from m3mpi.learners.svm.smo import BARRED


class Sums(NamedTuple):
    """All that a kernel sum needs."""

    work: Workspace
    points: Points
    prunes: bool
    grid: Grid


class Dual(NamedTuple):
    rows: np.ndarray
    bounds: np.ndarray  # label times C
    coefficients: np.ndarray
    residuals: np.ndarray  # label less the kernel sum, without the bias


@kernel
def subset(dual: Dual, places: np.ndarray) -> Dual:
    count = len(places)
    part = Dual(np.empty(count, np.int64), np.empty(count), np.empty(count), np.empty(count))
    for at in range(count):
        part.rows[at], part.bounds[at] = dual.rows[places[at]], dual.bounds[places[at]]
        part.coefficients[at] = dual.coefficients[places[at]]
        part.residuals[at] = dual.residuals[places[at]]
    return part


@kernel
def subtract_sums(
    sums: Sums, dual: Dual, places: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> None:
    """At these places, residual -= sum of weights[j] * K(row, rows[j]).

    Ranks share the places in runs of LANES.
    """
    centres, amounts, used = np.empty(len(rows), np.int64), np.empty(len(rows)), 0
    for place in range(len(rows)):
        centres[used], amounts[used] = rows[place], weights[place]
        used += weights[place] != 0
    if used == 0 or len(places) == 0:
        return
    terms = Terms(centres[:used], np.arange(used + 1), np.zeros(used, np.int32), amounts[:used])
    (work, points, prunes, grid), totals = sums, np.zeros(len(places))
    chosen = np.empty(len(places), np.int64)
    for at, place in enumerate(places):
        chosen[at] = dual.rows[place]
    low, high = share(grid, (len(totals) + LANES - 1) // LANES)
    part = slice(low * LANES, high * LANES)
    kernel_sums(work, points, chosen[part], points, terms, prunes, totals[part].reshape(1, -1))
    star_sum(grid, totals)
    for at, place in enumerate(places):
        dual.residuals[place] -= totals[at]


@leaf
def freedom(dual: Dual, row: int) -> tuple[bool, bool]:
    """Whether the row's coefficient can rise, and whether it can fall."""
    coefficient, bound = dual.coefficients[row], dual.bounds[row]
    return coefficient < max(bound, 0.0), coefficient > min(bound, 0.0)


@leaf
def bias_and_gap(dual: Dual) -> tuple[float, float]:
    highest, lowest, free_sum, free = -BARRED, BARRED, 0.0, 0
    for row in range(len(dual.rows)):
        (rises, falls), residual = freedom(dual, row), dual.residuals[row]
        highest = max(highest, residual if rises else -BARRED)
        lowest = min(lowest, residual if falls else BARRED)
        free_sum += residual if rises & falls else 0.0
        free += rises & falls
    return free_sum / free if free else (highest + lowest) / 2, highest - lowest
