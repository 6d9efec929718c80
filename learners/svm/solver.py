"""The dual SVM solver, in sweeps.

A sweep watches only the rows near the margin, optimises those in working sets, and then updates the
other rows' residuals. Early sweeps see a growing sample, so most rows never enter a kernel matrix.
Where the kernel is narrow, neighbouring rows are grouped, so that far ones can be pruned. The grid
shares out the kernel sums, and a kernel matrix of dear values. Every rank repeats the rest.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.grid import Grid, checkpoint_due, keep
from m3mpi.learners.core.jit import inlined, kernel, on_demand
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import padded
from m3mpi.learners.core.space import sort_in_space
from m3mpi.learners.svm import pruning
from m3mpi.learners.svm.dual import Dual, Sums, bias_and_gap, freedom, subset, subtract_sums
from m3mpi.learners.svm.gram import carry_over, gram, is_worth_sharing, shared_gram
from m3mpi.learners.svm.islands import FEWEST_ROWS, relax
from m3mpi.learners.svm.kernels import Points, Workspace
from m3mpi.learners.svm.smo import optimise

FIRST_SAMPLE = 100  # at least
SAMPLE_GROWTH = 2.5
ROUGH_TOLERANCE = 0.6  # while rows yet to be seen or watched will move the optimum anyway
FAR_GAP = 4.0
WATCHED_MARGIN = 0.2
WHOLE_PER_SUPPORT = 10
SMALLEST_SET, LARGEST_SET = 256, 1024  # rows in a working set
RENEWED = 0.4  # of a working set, in each round; keeping the rest damps zigzags
ROUNDS_PER_SWEEP = 200
MOST_SWEEPS = 200
ROUNDING = 3e-6  # far more than a step in float32 adds to the error of a residual, for C = 1
UNKNOWN = np.inf


class Settings(NamedTuple):
    tolerance: float
    most_steps: int
    cache: np.ndarray  # room for one kernel matrix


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
        copy_values(grid.progress[3 : 3 + count].view(np.float64), dual.coefficients)
        copy_values(grid.progress[3 + count :].view(np.float64), dual.residuals)
    prunes = count >= pruning.FEWEST_ROWS and pruning.is_worthwhile(work, points, dual.rows)
    sums = Sums(work, points, prunes, grid)
    order = np.arange(count)
    if sums.prunes:
        sort_in_space(points.unpacked, dual.rows, order)
    while True:
        sample = Dual(
            dual.rows[:seen], dual.bounds[:seen], dual.coefficients[:seen], dual.residuals[:seen]
        )
        _measure(sums, sample, order)
        bias, gap = bias_and_gap(sample)
        converged = gap <= settings.tolerance
        if seen == count and (converged or steps >= settings.most_steps or sweep >= MOST_SWEEPS):
            return bias, steps, converged
        goal = 0.8 * settings.tolerance  # a little inside, so that rounding forces no more sweeps
        if seen < count or gap > FAR_GAP:
            goal = max(goal, ROUGH_TOLERANCE)
        watched = _near_margin(sample, bias, order, WATCHED_MARGIN * (1 + sums.prunes))
        part = subset(sample, watched)
        steps += _optimise_watched(sums, part, settings, goal, steps, (seen / count) ** 2)
        _take_over(sums, sample, order, watched, part, True)
        seen, sweep = _next_sample(seen, count), sweep + 1
        if checkpoint_due(grid):
            progress = np.empty(3 + 2 * count, np.int64)
            progress[0], progress[1], progress[2] = seen, steps, sweep
            copy_values(dual.coefficients, progress[3:].view(np.float64))
            copy_values(dual.residuals, progress[3 + count :].view(np.float64))
            keep(grid, progress)


@inlined
def _next_sample(seen: int, count: int) -> int:
    """Sample sizes are the whole divided by powers of the growth."""
    while int(count / SAMPLE_GROWTH) > seen:
        count = int(count / SAMPLE_GROWTH)
    return count


@kernel
def _measure(sums: Sums, dual: Dual, order: np.ndarray) -> None:
    """Works out the residuals of the rows that are new to the sample."""
    places, used = np.empty(len(dual.rows), np.int64), 0
    for row in order:
        if row < len(places) and dual.residuals[row] == UNKNOWN:
            places[used], dual.residuals[row] = row, 1.0 if dual.bounds[row] > 0 else -1.0
            used += 1
    subtract_sums(sums, dual, places[:used], dual.rows, dual.coefficients)


@kernel
def _take_over(
    sums: Sums, dual: Dual, order: np.ndarray, places: np.ndarray, part: Dual, is_exact: bool
) -> None:
    """Copies an optimised part back, with its residuals if exact, and updates all others."""
    changes, is_behind = np.empty(len(places)), np.ones(len(dual.rows), np.bool_)
    for at, row in enumerate(places):
        changes[at] = part.coefficients[at] - dual.coefficients[row]
        dual.coefficients[row] = part.coefficients[at]
        if is_exact:
            dual.residuals[row], is_behind[row] = part.residuals[at], False
    behind, used = np.empty(len(dual.rows) + 1, np.int64), 0
    for row in order:
        behind[used] = row
        used += row < len(is_behind) and is_behind[row]
    subtract_sums(sums, dual, behind[:used], part.rows, changes)


@kernel
def _near_margin(dual: Dual, bias: float, order: np.ndarray, margin: float) -> np.ndarray:
    """The rows that are free, on the wrong side of the margin, or nearly so."""
    places, used = np.empty(len(dual.rows), np.int64), 0
    for row in order:
        if row < len(places):
            (rises, falls), offset = freedom(dual, row), dual.residuals[row] - bias
            places[used] = row
            used += (rises & (offset > -margin)) | (falls & (offset < margin))
    return places[:used]


@kernel
def _optimise_watched(
    sums: Sums,
    watched: Dual,
    settings: Settings,
    goal: float,
    steps_before: int,
    share_of_work: float,
) -> int:
    work, points, _, grid = sums
    allowed, side = settings.most_steps - steps_before, int(np.sqrt(len(settings.cache)))
    supports = 0
    for coefficient in watched.coefficients:
        supports += coefficient != 0
    largest = LARGEST_SET * (1 + min(points.rows.width // 256, 3))  # dear kernels favour few rounds
    largest = max(largest, min(supports // 4, 2 * LARGEST_SET))
    # The cache may have room for a larger module of the batch, which must not change this one.
    size = min(max(3 * supports, SMALLEST_SET), largest, side, padded(len(watched.rows)))
    # One matrix for all watched rows pays if many of them will become support vectors.
    # The dearer a kernel value, the larger the matrix that is worth its traffic to memory.
    most = min(2 * LARGEST_SET * (1 + points.rows.width // 48), side)
    whole = padded(len(watched.rows)) <= min(max(WHOLE_PER_SUPPORT * supports, SMALLEST_SET), most)
    steps = 0
    if sums.prunes and len(watched.rows) > FEWEST_ROWS:
        steps = relax(sums, watched, settings.cache, goal, allowed)
        whole &= steps == 0
    every = np.arange(len(watched.rows))
    places = every[: len(every) * whole]
    for _ in range(ROUNDS_PER_SWEEP):
        bias, gap = bias_and_gap(watched)
        if gap <= goal or steps >= allowed:
            break
        closed = np.log(FAR_GAP / min(gap, FAR_GAP)) / np.log(FAR_GAP / goal)
        grid.done[0] = max(grid.done[0], share_of_work * (0.3 + 0.6 * closed))
        known = 0
        if not whole:
            last, places = places, np.empty(size, np.int64)
            dropped = int(RENEWED * len(last))
            places = places[: _choose_working_set(watched, bias, gap, last[dropped:], places)]
            known = carry_over(settings.cache, len(last), dropped, len(places))
        part = subset(watched, places)
        for at in range(len(places)):
            part.residuals[at] -= bias  # float32 is finest near zero
        if grid.size > 1 and is_worth_sharing(points.rows):
            shared_gram(work, points, part.rows, known, settings.cache, grid)
        else:
            gram(work, points, part.rows, known, settings.cache)
        tolerance = goal if whole else max(goal, 0.03 * gap)
        taken = optimise(
            settings.cache,
            part.coefficients,
            part.bounds,
            part.residuals,
            tolerance,
            allowed - steps,
        )
        steps, largest_bound = steps + taken, 1.0
        for bound in part.bounds:
            largest_bound = max(largest_bound, abs(bound))
        is_exact = ROUNDING * largest_bound * np.sqrt(taken) < settings.tolerance
        for at in range(len(places)):
            part.residuals[at] += bias
        _take_over(sums, watched, every, places, part, is_exact)
        if whole:
            break
    return steps


@on_demand
@kernel
def _choose_working_set(
    dual: Dual, bias: float, gap: float, kept: np.ndarray, places: np.ndarray
) -> int:
    """The worst violators of optimality, after those kept from the last set."""
    grades = 1024  # a histogram ranks the rows well enough, in linear time
    size, taken, used = len(places), np.zeros(len(dual.rows), np.bool_), 0
    for place in kept:
        places[used], taken[place] = place, True
        used += 1
    ranks = np.empty(len(dual.rows), np.int32)
    for way in range(2):
        quota, counts = (size - used) // (2 - way), np.zeros(grades + 1, np.int64)
        scale = (2 * way - 1) * grades / (2 * gap)
        for row in range(len(ranks)):
            grade = min(max((dual.residuals[row] - bias) * scale + grades / 2, 0.0), grades - 1)
            ranks[row] = int(grade) if freedom(dual, row)[way] & ~taken[row] else grades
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
    return used
