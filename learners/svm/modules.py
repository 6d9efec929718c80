"""Kernel modules as words: fitting and writing them, and reading their terms again.

A module holds its bias, its count of positive support vectors, each support vector's place in its
subset, and then their signed coefficients.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.products import LANES, STRIP, Matrix, Panel, aligned, row_span
from m3mpi.learners.core.simd import load, store
from m3mpi.learners.core.system import borrowed, draw, nanoseconds, permutation
from m3mpi.learners.protocol import Fitted
from m3mpi.learners.svm.dual import Dual
from m3mpi.learners.svm.kernels import (
    Kernel,
    Points,
    Terms,
    Workspace,
    kernel_block,
    take_lanes,
)
from m3mpi.learners.svm.solver import FIRST_SAMPLE, Settings, solve

HEADER_WORDS = 2
_WORTH_MERGING = 512  # rows


class Tasks(NamedTuple):
    """For each module of a batch."""

    spans: np.ndarray
    seeds: np.ndarray
    penalties: np.ndarray  # C, for its positive and its negative rows
    row_weights: np.ndarray  # of all rows, or empty


@kernel
def signed_bounds(tasks: Tasks, module: int, rows: np.ndarray) -> np.ndarray:
    """Label times C, for each of the module's rows."""
    bounds, (positive, negative) = np.empty(len(rows)), tasks.penalties[module]
    for at, row in enumerate(rows):
        bounds[at] = positive if at < tasks.spans[module, 1] else -negative
        bounds[at] *= tasks.row_weights[row] if len(tasks.row_weights) else 1.0
    return bounds


@kernel
def fit_batch(
    points: Points,
    tasks: Tasks,
    sharpnesses: np.ndarray,
    room: Workspace,
    settings: Settings,
    grid: Grid,
    fitted: Fitted,
) -> None:
    (points, room, settings, grid), used = borrowed((points, room, settings, grid)), 0
    for module in range(len(tasks.spans)):
        began, positives = nanoseconds(), tasks.spans[module, 1]
        rows = module_rows(tasks.spans[module])
        bounds = signed_bounds(tasks, module, rows)
        if len(rows) >= _WORTH_MERGING and points.rows.dense:
            _merge_equal_rows(points.rows, rows, bounds)
        order = _mixed_order(bounds, tasks.seeds[module])
        count = len(order)
        dual = Dual(np.empty(count, np.int64), np.empty(count), np.zeros(count), np.empty(count))
        for at in range(count):
            dual.rows[at], dual.bounds[at] = rows[order[at]], bounds[order[at]]
        shape = Kernel(room.kernel.is_laplace, sharpnesses[module], room.kernel.cutoff)
        work = Workspace(shape, room.panel, room.lane_norms, room.block)
        bias, steps, converged = solve(work, points, dual, settings, grid)
        coefficients = np.zeros(len(rows))
        for at in range(count):
            coefficients[order[at]] = dual.coefficients[at]
        length = _write_supports(coefficients, positives, bias, fitted.words[used:])
        used += length
        record(fitted, module, length, steps, converged, began)


@on_demand
@kernel
def _merge_equal_rows(matrix: Matrix, rows: np.ndarray, bounds: np.ndarray) -> None:
    """The first of equal rows of one class takes the others' bounds. The optimum is the same."""
    size = 1 << int(np.log2(len(rows)) + 2)
    table, words = np.full(size, -1, np.int32), matrix.values.view(np.uint32)
    factors = np.empty(matrix.width, np.uint32)
    for column in range(matrix.width):
        factors[column] = draw(0, column) | np.uint64(1)
    for at, row in enumerate(rows):
        values, name = words[row_span(matrix, row)], np.uint64(bounds[at] > 0)
        for column in range(len(values)):
            name += np.uint64(values[column]) * np.uint64(factors[column])
        slot = np.int64(draw(name, 0)) & (size - 1)
        while table[slot] >= 0:
            first, column = table[slot], 0
            other = words[row_span(matrix, rows[first])]
            while column < len(values) and values[column] == other[column]:
                column += 1
            if column == len(values) and (bounds[first] > 0) == (bounds[at] > 0):
                bounds[first], bounds[at] = bounds[first] + bounds[at], 0
                break
            slot = (slot + 1) & (size - 1)
        else:
            table[slot] = at


@kernel
def _mixed_order(bounds: np.ndarray, seed: int) -> np.ndarray:
    """Shuffled rows with some of each class at the front, so that no sample lacks a rare one."""
    order, count, front = permutation(seed, len(bounds)), 0, 0
    for row in order:
        order[count] = row
        count += bounds[row] != 0
    for side in range(2):
        wanted = front + FIRST_SAMPLE // 4
        for at in range(front, count):
            if front < wanted and (bounds[order[at]] < 0) == side:
                order[front], order[at] = order[at], order[front]
                front += 1
    return order[:count]


@leaf
def _write_supports(
    coefficients: np.ndarray, positives: int, bias: float, words: np.ndarray
) -> int:
    floats, count, words[1] = words.view(np.float32), 0, 0
    floats[0] = bias
    for row in range(len(coefficients)):
        if coefficients[row] != 0:
            words[HEADER_WORDS + count] = row if row < positives else row - positives
            words[1] += row < positives
            count += 1
    length = HEADER_WORDS + count
    for coefficient in coefficients:
        if coefficient != 0:
            floats[length] = coefficient
            length += 1
    return length


class Wanted(NamedTuple):
    """Some of a network's modules."""

    words: np.ndarray
    starts: np.ndarray
    supports: np.ndarray  # how many each has
    firsts: np.ndarray  # the places among all training rows at which its two subsets begin


def wanted_of(
    words: np.ndarray, offsets: np.ndarray, modules: np.ndarray, firsts: np.ndarray
) -> Wanted:
    starts = offsets[modules]
    return Wanted(words, starts, (offsets[modules + 1] - starts - HEADER_WORDS) // 2, firsts)


@inlined
def _term(wanted: Wanted, module: int, support: int) -> tuple[int, np.float32]:
    """Where the support vector stood among all training rows, and its coefficient."""
    words, start = wanted.words, wanted.starts[module]
    at = np.uint64(start + HEADER_WORDS + support)
    place = wanted.firsts[module, int(support >= words[np.uint64(start + 1)])] + words[at]
    return place, np.uint32(words[at + np.uint64(wanted.supports[module])]).view(np.float32)


@leaf
def mark_supports(wanted: Wanted, used: np.ndarray) -> None:
    for module in range(len(wanted.starts)):
        for support in range(wanted.supports[module]):
            used[_term(wanted, module, support)[0]] = True


@kernel
def list_terms(wanted: Wanted, anchor_at: np.ndarray, low: int, high: int) -> Terms:
    """Sorted by anchor, so that each kernel value serves all its modules.

    The modules refer only to the anchors from `low` to `high`.
    """
    count, starts = 0, np.zeros(high - low + 2, np.int64)
    for supports in wanted.supports:
        count += supports
    targets, weights = np.empty(count, np.int32), np.empty(count)
    for filling in range(2):
        for module in range(len(wanted.starts)):
            for support in range(wanted.supports[module]):
                place, weight = _term(wanted, module, support)
                anchor = anchor_at[place] - low
                if filling:
                    targets[starts[anchor + 1]], weights[starts[anchor + 1]] = module, weight
                starts[anchor + 2 - filling] += 1
        for anchor in range(1, 0 if filling else len(starts)):
            starts[anchor] += starts[anchor - 1]
    centres, used = np.empty(high - low, np.int64), 0
    for anchor in range(high - low):
        if starts[anchor + 1] > starts[used]:
            centres[used], starts[used + 1] = low + anchor, starts[anchor + 1]
            used += 1
    return Terms(centres[:used], starts[: used + 1], targets, weights)


@kernel
def anchor_panels(anchors: Points, low: int, high: int) -> np.ndarray:
    """A line for each LANES of these dense anchors: their panel's values, and then their norms."""
    numbers, size = np.arange(low, high), (anchors.rows.width + 1) * LANES
    panels = aligned(-(-len(numbers) // LANES) * size).reshape(-1, size)
    panels[len(panels) - 1 :] = 0  # Stray denormals in unused lanes would be slow.
    for place in range(len(panels)):
        work = _workspace_of(Kernel(False, 0.0, 0.0), panels[place], panels[place], anchors.rows)
        take_lanes(work, anchors, numbers[place * LANES : (place + 1) * LANES])
    return panels


@kernel
def _workspace_of(shape: Kernel, line: np.ndarray, block: np.ndarray, rows: Matrix) -> Workspace:
    return Workspace(shape, Panel(line, rows.columns), line[len(line) - LANES :], block)


@kernel
def sums_at_few_points(
    shape: Kernel,
    panels: np.ndarray,
    low: int,
    points: Points,
    wanted: Wanted,
    anchor_at: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `kernel_sums`, bit for bit, but with the anchors in the lanes and no terms to sort."""
    (panels, points), every = borrowed((panels, points)), np.arange(out.shape[1])
    values, block = np.empty((len(every), len(panels) * LANES), np.float32), aligned(STRIP * LANES)
    for place in range(len(panels)):
        kernel_block(_workspace_of(shape, panels[place], block, points.rows), LANES, points, every)
        for point in every:
            store(values[point], place * LANES, load(block, point * LANES, LANES))
    for module in range(len(out)):
        for point in every:
            line, result = values[point], 0.0
            for support in range(wanted.supports[module]):
                place, weight = _term(wanted, module, support)
                result += np.float64(weight) * line[np.uint64(anchor_at[np.uint64(place)] - low)]
            out[module, point] = result
