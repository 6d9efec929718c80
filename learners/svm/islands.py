"""Optimising the dual an island at a time, for kernels so narrow that the rows fall into islands.

Islands are tied together only by the rule that the coefficients sum to zero. So that rule is
relaxed into a penalty, each island is solved on its own, and after each pass the bias moves on by
what the penalty still demands: the method of multipliers.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.products import LANES, STRIP, aligned
from m3mpi.learners.core.simd import (
    WIDTH,
    fma,
    largest,
    load,
    maximum,
    padded,
    splat,
    store,
    where_greater,
)
from m3mpi.learners.svm.dual import Dual, Sums, bias_and_gap, subset, subtract_sums
from m3mpi.learners.svm.gram import gram
from m3mpi.learners.svm.kernels import kernel_block, take_lanes
from m3mpi.learners.svm.smo import BARRED, PLACES, bar, first_best

FEWEST_ROWS = 1024
_PENALTY = 0.001
_MOST_PASSES = 8
_ROWS_FOR_A_LEADER = 32
_SMALLEST_BLOCK = 256


@on_demand
@kernel
def relax(sums: Sums, dual: Dual, cache: np.ndarray, goal: float, most_steps: int) -> int:
    """Brings the dual near the goal, with its coefficients' sum as it was. Returns the steps."""
    order, ends = _blocks(sums, dual.rows, int(np.sqrt(len(cache))))
    before, residuals = dual.coefficients.copy(), dual.residuals.copy()
    (bias, worst), excess, steps = bias_and_gap(dual), 0.0, 0
    for _ in range(_MOST_PASSES if len(ends) else 0):
        if worst <= goal / 3 or steps >= most_steps:
            break
        tolerance, worst, first = max(goal / 3.5, worst / 100), 0.0, 0
        for end in ends:
            places, first = order[first:end], end
            part = subset(Dual(dual.rows, dual.bounds, dual.coefficients, residuals), places)
            lines = aligned(3 * padded(len(places))).reshape(3, -1)
            violation = _fill(lines, part, bias + _PENALTY * excess)
            if violation > tolerance:
                gram(sums.work, sums.points, part.rows, 0, cache)
                steps += _descend(cache, part, lines, tolerance, most_steps - steps)
            for at, row in enumerate(places):
                excess += part.coefficients[at] - dual.coefficients[row]
                dual.coefficients[row] = part.coefficients[at]
            for at, row in enumerate(places):
                residuals[row] = lines[0, at] + bias + _PENALTY * excess
            worst = max(worst, violation)
        bias += _PENALTY * excess
    _take_back(dual, excess)
    for row in range(len(order)):
        before[row] = dual.coefficients[row] - before[row]
    subtract_sums(sums, dual, np.arange(len(order)), dual.rows, before)
    return steps


@kernel
def _blocks(sums: Sums, rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' places, island after island, and where each block of whole islands ends.

    Rows are of one island if a chain of some of them, the leaders, links them. A row that no leader
    reaches becomes one. There are no blocks if an island has more than `most` rows.
    """
    work, points, parents = sums.work, sums.points, np.arange(len(rows))
    (leaders, leading_rows), count = np.empty((2, len(rows)), np.int64), 0
    for first in range(0, len(rows), LANES):
        lanes = rows[first : first + LANES]
        take_lanes(work, points, lanes)
        for top in range(0, count, STRIP):
            strip = slice(top, min(top + STRIP, count))
            kernel_block(work, len(lanes), points, leading_rows[strip])
            _link(parents, first, len(lanes), leaders[strip], work.block)
        for place in range(first, first + len(lanes)):
            if parents[place] == place or place % _ROWS_FOR_A_LEADER == 0:
                leaders[count], leading_rows[count], count = place, rows[place], count + 1
                kernel_block(work, len(lanes), points, leading_rows[count - 1 : count])
                _link(parents, first, len(lanes), leaders[count - 1 : count], work.block)
    starts, order = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows), np.int64)
    for place in range(len(rows)):
        starts[_root(parents, place) + 1] += 1
    ends, count, first = np.empty(len(rows) + 1, np.int64), 0, 0
    for island in range(len(rows)):
        start, size = starts[island], starts[island + 1]
        starts[island + 1] += start
        if size and start > first and start + size - first > _SMALLEST_BLOCK:
            ends[count], first, count = start, start, count + 1
        if start + size - first > most:
            return order, ends[:0]
    ends[count] = len(rows)
    for place in range(len(rows)):
        island = _root(parents, place)
        order[starts[island]] = place
        starts[island] += 1
    return order, ends[: count + 1]


@leaf
def _link(
    parents: np.ndarray, first: int, lanes: int, leaders: np.ndarray, block: np.ndarray
) -> None:
    for place, leader in enumerate(leaders):
        if largest(load(block, place * LANES, LANES)) > 0:
            root = _root(parents, leader)
            for lane in range(lanes):
                if block[place * LANES + lane] > 0 and parents[first + lane] != root:
                    parents[_root(parents, first + lane)] = root


@inlined
def _root(parents: np.ndarray, place: int) -> int:
    while parents[place] != place:
        parents[place] = parents[parents[place]]
        place = parents[place]
    return place


@leaf
def _fill(lines: np.ndarray, part: Dual, bias: float) -> float:
    """Sets out the residuals and bars as `smo` has them. Returns the worst violation."""
    worst = 0.0
    lines[0], lines[1], lines[2] = 0, BARRED, BARRED
    for row in range(len(part.rows)):
        lines[0, row] = part.residuals[row] - bias
        bar(lines, row, part.coefficients[row], part.bounds[row])
        worst = max(worst, lines[0, row] - lines[1, row], -lines[0, row] - lines[2, row])
    return worst


@leaf
def _descend(
    kernels: np.ndarray, part: Dual, lines: np.ndarray, tolerance: float, most_steps: int
) -> int:
    """Moves one coefficient at a time, always that of the worst violator."""
    residuals, cannot_rise, cannot_fall = lines[0], lines[1], lines[2]
    stride, row, step = len(residuals), np.int64(0), 0.0
    for steps in range(most_steps):
        best = best_places = splat(0.0, WIDTH)
        places = load(PLACES, 0, WIDTH)
        for at in range(0, stride, WIDTH):
            change = load(kernels, row * stride + at, WIDTH) + _PENALTY
            updated = fma(change, -step, load(residuals, at, WIDTH))
            store(residuals, at, updated)
            rise, fall = load(cannot_rise, at, WIDTH), load(cannot_fall, at, WIDTH)
            candidate = maximum(updated - rise, 0.0 - updated - fall)
            best_places = where_greater(candidate, best, places, best_places)
            best, places = maximum(candidate, best), places + WIDTH
        if largest(best) <= tolerance:
            return steps
        row = first_best(best, best_places)
        bound, old = part.bounds[row], part.coefficients[row]
        new = min(max(old + residuals[row] / (1 + _PENALTY), min(bound, 0.0)), max(bound, 0.0))
        part.coefficients[row], step = new, new - old
        bar(lines, row, new, bound)
    return most_steps


@leaf
def _take_back(dual: Dual, excess: float) -> None:
    """Shrinks the free coefficients of the excess's sign or, if those are too small, all."""
    for only_free in (True, False):
        available = 0.0
        for row, coefficient in enumerate(dual.coefficients):
            if coefficient * excess > 0 and (coefficient != dual.bounds[row] or not only_free):
                available += coefficient
        if abs(available) > abs(excess):
            for row, coefficient in enumerate(dual.coefficients):
                if coefficient * excess > 0 and (coefficient != dual.bounds[row] or not only_free):
                    dual.coefficients[row] -= coefficient * excess / available
            return
