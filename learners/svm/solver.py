"""The dual SVM solver, in sweeps.

A sweep updates all residuals, watches only the rows near the margin, and optimises those in
working sets. Early sweeps see a growing sample, so most rows are measured twice and never enter
a kernel matrix. The grid shares out the kernel sums; all else is done alike on every rank.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.grid import Grid, checkpoint_due, keep, share, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import LANES
from m3mpi.learners.core.simd import padded
from m3mpi.learners.svm.kernels import Points, Terms, Workspace, add_terms, gram
from m3mpi.learners.svm.smo import BARRED, optimise

FIRST_SAMPLE = 100  # at least
SAMPLE_GROWTH = 3
ROUGH_TOLERANCE = 0.3  # while rows yet to be seen or watched will move the optimum anyway
FAR_GAP = 4.0
WATCHED_MARGIN = 0.2
WHOLE_PER_SUPPORT = 6
SMALLEST_SET, LARGEST_SET = 256, 1024  # rows in a working set
ROUNDS_PER_SWEEP = 200
MOST_SWEEPS = 200
UNKNOWN = np.inf


class Settings(NamedTuple):
    tolerance: float
    most_steps: int
    cache: np.ndarray  # room for one kernel matrix


class Dual(NamedTuple):
    rows: np.ndarray
    bounds: np.ndarray  # label times C
    coefficients: np.ndarray
    residuals: np.ndarray


@kernel
def solve(
    work: Workspace, points: Points, dual: Dual, settings: Settings, grid: Grid
) -> tuple[float, np.int64, bool]:
    """Fills in the coefficients. Returns the bias, the steps taken and whether it converged."""
    count = len(dual.rows)
    seen, steps, sweep = _next_sample(FIRST_SAMPLE, count), np.int64(0), np.int64(0)
    for row in range(count):
        dual.residuals[row] = UNKNOWN
    if len(grid.progress):
        seen, steps, sweep = grid.progress[0], grid.progress[1], grid.progress[2]
        _copy(grid.progress[3 : 3 + count].view(np.float64), dual.coefficients)
        _copy(grid.progress[3 + count :].view(np.float64), dual.residuals)
    while True:
        sample = Dual(
            dual.rows[:seen], dual.bounds[:seen], dual.coefficients[:seen], dual.residuals[:seen]
        )
        _measure_unknown(work, points, sample, grid)
        bias, gap = _bias_and_gap(sample)
        converged = gap <= settings.tolerance
        if seen == count and (converged or steps >= settings.most_steps or sweep >= MOST_SWEEPS):
            return bias, steps, converged
        goal = 0.8 * settings.tolerance  # a little inside, so that rounding forces no more sweeps
        if seen < count or gap > FAR_GAP:
            goal = max(goal, ROUGH_TOLERANCE)
        watched = _near_margin(sample, bias)
        part = _subset(sample, watched)
        steps += _optimise_watched(work, points, part, settings, goal, steps, grid)
        for row in range(seen):
            dual.residuals[row] = UNKNOWN
        for at in range(len(watched)):
            dual.coefficients[watched[at]] = part.coefficients[at]
            dual.residuals[watched[at]] = part.residuals[at]
        seen, sweep = _next_sample(seen, count), sweep + 1
        if checkpoint_due(grid):
            progress = np.empty(3 + 2 * count, np.int64)
            progress[0], progress[1], progress[2] = seen, steps, sweep
            _copy(dual.coefficients, progress[3:].view(np.float64))
            _copy(dual.residuals, progress[3 + count :].view(np.float64))
            keep(grid, progress)


@inlined
def _next_sample(seen: int, count: int) -> int:
    """Sample sizes are the whole divided by powers of the growth."""
    while count // SAMPLE_GROWTH > seen:
        count //= SAMPLE_GROWTH
    return count


@leaf
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@kernel
def _measure_unknown(work: Workspace, points: Points, dual: Dual, grid: Grid) -> None:
    places, used = np.empty(len(dual.rows), np.int64), 0
    for row in range(len(places)):
        places[used] = row
        used += dual.residuals[row] == UNKNOWN
    part = _subset(dual, places[:used])
    for at in range(used):
        part.residuals[at] = 1.0 if part.bounds[at] > 0 else -1.0
    _subtract_sums(work, points, part, dual.rows, dual.coefficients, grid)
    for at in range(used):
        dual.residuals[places[at]] = part.residuals[at]


@kernel
def _subset(dual: Dual, places: np.ndarray) -> Dual:
    count = len(places)
    part = Dual(np.empty(count, np.int64), np.empty(count), np.empty(count), np.empty(count))
    for at in range(count):
        part.rows[at], part.bounds[at] = dual.rows[places[at]], dual.bounds[places[at]]
        part.coefficients[at] = dual.coefficients[places[at]]
        part.residuals[at] = dual.residuals[places[at]]
    return part


@kernel
def _subtract_sums(
    work: Workspace, points: Points, dual: Dual, rows: np.ndarray, weights: np.ndarray, grid: Grid
) -> None:
    """residual -= sum of weights[j] * K(row, rows[j]). A virtual processor takes LANES rows."""
    centres, amounts, used = np.empty(len(rows), np.int64), np.empty(len(rows)), 0
    for place in range(len(rows)):
        centres[used], amounts[used] = rows[place], weights[place]
        used += weights[place] != 0
    if used == 0:
        return
    terms = Terms(centres[:used], np.arange(used + 1), np.zeros(used, np.int32), amounts[:used])
    processors = (len(dual.rows) + LANES - 1) // LANES
    sums = np.zeros(processors * LANES)
    low, high = share(grid, processors)
    for first in range(low * LANES, high * LANES, LANES):
        add_terms(work, points, dual.rows[first : first + LANES], points, terms, sums[first:])
    star_sum(grid, sums[: len(dual.rows)])
    for row in range(len(dual.rows)):
        dual.residuals[row] -= sums[row]


@leaf
def _freedom(dual: Dual, row: int) -> tuple[bool, bool]:
    """Whether the row's coefficient can rise, and whether it can fall."""
    coefficient, bound = dual.coefficients[row], dual.bounds[row]
    return coefficient < max(bound, 0.0), coefficient > min(bound, 0.0)


@leaf
def _bias_and_gap(dual: Dual) -> tuple[float, float]:
    highest, lowest, free_sum, free = -BARRED, BARRED, 0.0, 0
    for row in range(len(dual.rows)):
        (rises, falls), residual = _freedom(dual, row), dual.residuals[row]
        highest = max(highest, residual if rises else -BARRED)
        lowest = min(lowest, residual if falls else BARRED)
        free_sum += residual if rises & falls else 0.0
        free += rises & falls
    return free_sum / free if free else (highest + lowest) / 2, highest - lowest


@kernel
def _near_margin(dual: Dual, bias: float) -> np.ndarray:
    """The rows that are free, on the wrong side of the margin, or nearly so."""
    places, used = np.empty(len(dual.rows), np.int64), 0
    for row in range(len(dual.rows)):
        (rises, falls), offset = _freedom(dual, row), dual.residuals[row] - bias
        places[used] = row
        used += (rises & (offset > -WATCHED_MARGIN)) | (falls & (offset < WATCHED_MARGIN))
    return places[:used]


@kernel
def _optimise_watched(
    work: Workspace,
    points: Points,
    watched: Dual,
    settings: Settings,
    goal: float,
    steps_before: int,
    grid: Grid,
) -> int:
    allowed, side = settings.most_steps - steps_before, int(np.sqrt(len(settings.cache)))
    supports = 0
    for coefficient in watched.coefficients:
        supports += coefficient != 0
    # One matrix for all watched rows pays if many of them will become support vectors.
    whole = padded(len(watched.rows)) <= min(side, max(WHOLE_PER_SUPPORT * supports, SMALLEST_SET))
    largest = LARGEST_SET * (1 + min(points.rows.width // 256, 3))  # dear kernels favour few rounds
    largest = max(largest, min(supports // 4, 2 * LARGEST_SET))
    size = min(max(3 * supports, SMALLEST_SET), largest)
    steps, places = 0, np.arange(len(watched.rows) if whole else 0)
    for _ in range(ROUNDS_PER_SWEEP):
        bias, gap = _bias_and_gap(watched)
        if gap <= goal or steps >= allowed:
            break
        if not whole:
            places = _working_set(watched, bias, gap, places, min(side, size))
        part = _subset(watched, places)
        for at in range(len(places)):
            part.residuals[at] -= bias  # float32 is finest near zero
        gram(work, points, part.rows, settings.cache)
        tolerance = goal if whole else max(goal, 0.1 * gap)
        steps += optimise(
            settings.cache,
            part.coefficients,
            part.bounds,
            part.residuals,
            tolerance,
            allowed - steps,
        )
        changes = np.empty(len(places))
        for at in range(len(places)):
            changes[at] = part.coefficients[at] - watched.coefficients[places[at]]
            watched.coefficients[places[at]] = part.coefficients[at]
            if whole:
                watched.residuals[at] = part.residuals[at] + bias
        if whole:
            break
        _subtract_sums(work, points, watched, part.rows, changes, grid)
    return steps


@kernel
def _working_set(dual: Dual, bias: float, gap: float, last: np.ndarray, size: int) -> np.ndarray:
    """The newer part of the last set, against zigzags, then the worst violators either way."""
    grades = 1024  # a histogram ranks the rows well enough, in linear time
    places, taken, used = np.empty(size, np.int64), np.zeros(len(dual.rows), np.bool_), 0
    for place in last[2 * len(last) // 5 :]:
        places[used], taken[place] = place, True
        used += 1
    ranks = np.empty(len(dual.rows), np.int32)
    for way in range(2):
        quota, counts = (size - used) // (2 - way), np.zeros(grades + 1, np.int64)
        scale = (2 * way - 1) * grades / (2 * gap)
        for row in range(len(ranks)):
            grade = min(max((dual.residuals[row] - bias) * scale + grades / 2, 0.0), grades - 1)
            ranks[row] = int(grade) if _freedom(dual, row)[way] & ~taken[row] else grades
            counts[ranks[row]] += 1
        cut = 0
        while cut < grades - 1 and counts[cut] <= quota:
            quota -= counts[cut]
            cut += 1
        for row in range(len(ranks)):
            if ranks[row] < cut or (ranks[row] == cut and quota > 0):
                quota -= ranks[row] == cut
                places[used], taken[row] = row, True
                used += 1
    return places[:used]
