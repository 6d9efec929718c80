"""Linear machines, solved through their weight vector, so that a pass costs one look at each row.

Coordinate descent on the dual (Hsieh and others, 2008) is quickest where few rows lie near the
border. Where classes overlap it crawls, so Newton's method then takes over, on the augmented
Lagrangian (Li, Sun and Toh, 2018): the hinge loss with its corner rounded, ever more narrowly.

Coefficients are signed, as in `smo`, and a row's residual is its label minus its output.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import Grid, checkpoint_due, keep
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.linear import EXTRA_WORDS
from m3mpi.learners.core.products import Matrix, add_row, dot, row_dot
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.system import borrowed, nanoseconds, uniform
from m3mpi.learners.protocol import Fitted
from m3mpi.learners.svm.kernels import Points
from m3mpi.learners.svm.modules import Tasks, signed_bounds

_MOST_PASSES, _TALL = 300, 40  # Descent is left out if there are so many rows for each column.
_NARROWING = 4.0
_NEWTON_STEPS, _CONJUGATE_STEPS = 60, 400


class _Machine(NamedTuple):
    matrix: Matrix
    rows: np.ndarray
    bounds: np.ndarray  # label times C
    coefficients: np.ndarray
    plane: np.ndarray  # float64: the weights, and then the bias


@kernel
def fit_batch(
    points: Points, tasks: Tasks, tolerance: float, most_steps: int, grid: Grid, fitted: Fitted
) -> None:
    points, width = borrowed(points), points.rows.width
    for module in range(len(tasks.spans)):
        began, rows = nanoseconds(), module_rows(tasks.spans[module])
        bounds = signed_bounds(tasks, module, rows)
        machine = _Machine(points.rows, rows, bounds, np.zeros(len(rows)), np.zeros(width + 1))
        steps, converged = 0, False
        if len(rows) < _TALL * width or not points.rows.dense:
            most = min(most_steps, _MOST_PASSES * len(rows))
            steps, converged = _descend(machine, points.norms, tolerance, most, tasks.seeds[module])
        if not converged and steps < most_steps:
            more, converged = _newton(machine, tolerance, most_steps - steps, grid)
            steps += more
        floats = fitted.words[module * (width + EXTRA_WORDS) :].view(np.float32)
        for column in range(width + 1):
            floats[column] = machine.plane[column]
        floats[width + 1] = 1
        record(fitted, module, width + EXTRA_WORDS, steps, converged, began)


@inlined
def _held(coefficient: float, bound: float) -> float:
    return min(max(coefficient, min(bound, 0.0)), max(bound, 0.0))


@kernel
def _descend(
    machine: _Machine, norms: np.ndarray, tolerance: float, most_steps: int, seed: int
) -> tuple[int, bool]:
    """The bias is not penalised: each pass moves it on by the coefficients' sum."""
    matrix, rows, bounds, coefficients, plane = machine
    weights, order = np.zeros(matrix.width, np.float32), np.arange(len(rows))
    stiffness = 0.0
    for row in rows:
        stiffness += 0.1 * norms[row] / len(rows)
    stiffness, bias, excess = max(stiffness, 1e-12), 0.0, 0.0
    steps, active, last_worst, converged = 0, len(rows), np.inf, False
    while steps < most_steps and not converged:
        worst, at, was_whole = 0.0, 0, active == len(rows)
        while at < active:
            other = at + int(uniform(seed, steps) * (active - at))
            place, order[other], steps = order[other], order[at], steps + 1
            residual = np.sign(bounds[place]) - row_dot(matrix, rows[place], weights) - bias
            step = residual / (norms[rows[place]] + stiffness)
            change = _held(coefficients[place] + step, bounds[place]) - coefficients[place]
            if change == 0 and abs(residual) > last_worst:  # It rests until the others are done.
                active -= 1
                order[at], order[active] = order[active], place
                continue
            order[at], at = place, at + 1
            if change != 0:
                add_row(matrix, rows[place], np.float32(change), weights)
                coefficients[place] += change
                bias, excess = bias + stiffness * change, excess + change
                worst = max(worst, abs(residual))
        bias += stiffness * excess
        last_worst = max(worst, abs(stiffness * excess))
        if last_worst <= tolerance / 2:
            converged = was_whole
        # Rows also wake when none is left to move, since only they can bring the sum to zero.
        if last_worst <= tolerance / 2 or worst == 0:
            active, last_worst = len(rows), np.inf
    for column in range(matrix.width):
        plane[column] = weights[column]
    plane[-1] = bias
    return steps, converged


@kernel
def _newton(machine: _Machine, tolerance: float, most_steps: int, grid: Grid) -> tuple[int, bool]:
    """Within `corner` of the margin, a row's trial coefficient follows its residual."""
    matrix, rows, bounds, coefficients, plane = machine
    residuals, slopes, trial = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    pull, gradient = np.empty(len(plane)), np.empty(len(plane))  # the trial rows' weighted sum
    corner, steps, rounded = 0.25 if plane.any() else 2.0, 0, np.empty(len(rows), np.int64)
    if len(grid.progress):
        saved = grid.progress[:].view(np.float64)
        corner, steps = saved[0], int(saved[1])
        copy_values(saved[2 : 2 + len(plane)], plane)
        copy_values(saved[2 + len(plane) :], coefficients)
    while True:
        # All else follows from the progress, so a resumed fit has the same bits.
        trial[:], pull[:] = 0, 0
        _outputs(machine, plane, residuals)
        for at in range(len(rows)):
            residuals[at] = np.sign(bounds[at]) - residuals[at]
        for _ in range(_NEWTON_STEPS):
            count = _try(machine, residuals, corner, trial, pull, rounded)
            for column in range(len(plane)):
                gradient[column] = plane[column] * (column < matrix.width) - pull[column]
            direction = _direction(machine, rounded[:count], corner, gradient)
            _outputs(machine, direction, slopes)
            length = _step_length(machine, residuals, slopes, corner, direction, gradient)
            moved, steps = 0.0, steps + 1
            for column in range(len(plane)):
                plane[column] += length * direction[column]
            for at in range(len(rows)):
                residuals[at] -= length * slopes[at]
                moved = max(moved, abs(slopes[at]))
            if moved <= max(corner / 4, tolerance / 2) or steps >= most_steps:
                break
        _try(machine, residuals, corner, trial, pull, rounded)
        worst = 0.0
        for at in range(len(rows)):
            if trial[at] != coefficients[at]:
                worst = max(worst, corner * abs((trial[at] - coefficients[at]) / bounds[at]))
            coefficients[at] = trial[at]
        if (worst <= tolerance and corner < 0.1) or corner < tolerance / 100 or steps >= most_steps:
            return steps, worst <= tolerance
        corner /= _NARROWING
        grid.done[0] = min(np.log(2 / corner) / np.log(8 / tolerance), 0.95)
        if checkpoint_due(grid):
            progress = np.empty(2 + len(plane) + len(rows))
            progress[0], progress[1] = corner, steps
            copy_values(plane, progress[2:])
            copy_values(coefficients, progress[2 + len(plane) :])
            keep(grid, progress.view(np.int64))


@kernel
def _outputs(machine: _Machine, plane: np.ndarray, out: np.ndarray) -> None:
    weights, matrix = plane[:-1].astype(np.float32), borrowed(machine.matrix)
    for at, row in enumerate(machine.rows):
        out[at] = row_dot(matrix, row, weights) + plane[-1]


@leaf
def _try(
    machine: _Machine,
    residuals: np.ndarray,
    corner: float,
    trial: np.ndarray,
    pull: np.ndarray,
    rounded: np.ndarray,
) -> int:
    """Updates the trial coefficients and their pull, and lists the rows within the corner."""
    count = 0
    for at, bound in enumerate(machine.bounds):
        wanted = machine.coefficients[at] + abs(bound) / corner * residuals[at]
        held = _held(wanted, bound)
        rounded[count], count = at, count + (held == wanted)
        if held != trial[at]:
            add_row(machine.matrix, machine.rows[at], held - trial[at], pull)
            pull[-1], trial[at] = pull[-1] + held - trial[at], held
    return count


@kernel
def _direction(
    machine: _Machine, rounded: np.ndarray, corner: float, gradient: np.ndarray
) -> np.ndarray:
    """Newton's, by conjugate gradients. Of very many rows, a sample gives the curvature."""
    matrix, size = borrowed(machine.matrix), len(gradient)
    stride = 1 + len(rounded) // (50 * size + 1000)
    rest, direction, curved = (-gradient).astype(np.float32), np.zeros(size), np.empty(size)
    search, left = rest.copy(), np.float64(dot(rest, rest))
    enough, least = 0.003 * left, abs(machine.bounds[0]) / corner * 1e-3
    for _ in range(_CONJUGATE_STEPS):
        if left <= enough:
            break
        for column in range(size):
            curved[column] = search[column]
        curved[-1] *= least
        for at in rounded[::stride]:
            row, stiffness = machine.rows[at], stride * abs(machine.bounds[at]) / corner
            amount = stiffness * (row_dot(matrix, row, search[:-1]) + search[-1])
            add_row(matrix, row, amount, curved)
            curved[-1] += amount
        step, before = left / _product(search, curved), left
        for column in range(size):
            direction[column] += step * search[column]
            rest[column] -= step * curved[column]
        left = np.float64(dot(rest, rest))
        for column in range(size):
            search[column] = rest[column] + left / before * search[column]
    return direction


@inlined
def _product(one: np.ndarray, other: np.ndarray) -> float:
    result = 0.0
    for at in range(len(one)):
        result += one[at] * other[at]
    return result


@kernel
def _step_length(
    machine: _Machine,
    residuals: np.ndarray,
    slopes: np.ndarray,
    corner: float,
    direction: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Near the minimum along the direction, by false position on the derivative."""
    start, terms = _product(gradient, direction), np.empty(len(slopes), np.float32)
    square = _product(direction[:-1], direction[:-1])
    low, high, at_low, at_high, length = 0.0, np.inf, start, 0.0, 1.0
    ones = np.ones(len(slopes), np.float32)
    for _ in range(30):
        for at, bound in enumerate(machine.bounds):
            stiffness = abs(bound) / corner
            before = machine.coefficients[at] + stiffness * residuals[at]
            after = _held(before - stiffness * length * slopes[at], bound)
            terms[at] = (_held(before, bound) - after) * slopes[at]
        derivative = start + length * square + dot(terms, ones)
        if abs(derivative) <= -0.2 * start:
            break
        if derivative < 0:
            low, at_low = length, derivative
        else:
            high, at_high = length, derivative
        share = min(max(at_low / (at_low - at_high), 0.05), 0.95)
        length = 2 * length if high == np.inf else low + share * (high - low)
    return length
