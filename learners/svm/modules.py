"""SVM modules as words: writing them after a fit, and scoring rows with them.

An RBF module holds its bias, its count of positive support vectors, each support vector's place
in its subset, and then their signed coefficients. A linear module holds a weight vector.
"""

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.linear import EXTRA_WORDS
from m3mpi.learners.core.products import LANES, Matrix, row_span
from m3mpi.learners.core.system import borrowed, nanoseconds, permutation
from m3mpi.learners.protocol import Fitted
from m3mpi.learners.svm.kernels import Points, Terms, Workspace, add_terms, new_workspace
from m3mpi.learners.svm.solver import FIRST_SAMPLE, Dual, Settings, solve

HEADER_WORDS = 2


@kernel
def fit_batch(
    points: Points,
    spans: np.ndarray,
    penalties: np.ndarray,
    seeds: np.ndarray,
    work: Workspace,
    settings: Settings,
    grid: Grid,
    fitted: Fitted,
) -> None:
    (points, work, settings, grid), used = borrowed((points, work, settings, grid)), 0
    for module in range(len(spans)):
        began, span = nanoseconds(), spans[module]
        rows, order = module_rows(span), _mixed_order(span[1], span[3], seeds[module])
        count = len(rows)
        dual = Dual(np.empty(count, np.int64), np.empty(count), np.zeros(count), np.empty(count))
        for at in range(count):
            dual.rows[at] = rows[order[at]]
            dual.bounds[at] = penalties[module, 0] if order[at] < span[1] else -penalties[module, 1]
        bias, steps, converged = solve(work, points, dual, settings, grid)
        coefficients = np.empty(count)
        for at in range(count):
            coefficients[order[at]] = dual.coefficients[at]
        if work.sharpness > 0:
            length = _write_supports(coefficients, span[1], bias, fitted.words[used:])
        else:
            length = _write_weights(coefficients, points.rows, rows, bias, fitted.words[used:])
        used += length
        record(fitted, module, length, steps, converged, began)


@kernel
def _mixed_order(positives: int, negatives: int, seed: int) -> np.ndarray:
    """Shuffled rows with some of each class at the front, so that no sample lacks a rare one."""
    order, front = permutation(seed, positives + negatives), 0
    for side in range(2):
        wanted = front + FIRST_SAMPLE // 4
        for at in range(front, len(order)):
            if front < wanted and (order[at] >= positives) == side:
                order[front], order[at] = order[at], order[front]
                front += 1
    return order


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


@kernel
def _write_weights(
    coefficients: np.ndarray, rows: Matrix, chosen: np.ndarray, bias: float, words: np.ndarray
) -> int:
    weights = np.zeros(rows.width + EXTRA_WORDS)
    weights[-2], weights[-1] = bias, 1.0
    for place in range(len(chosen)):
        span = row_span(rows, chosen[place])
        for at in range(span.start, span.stop if coefficients[place] else span.start):
            column = at - span.start if rows.dense else rows.columns[at]
            weights[column] += coefficients[place] * rows.values[at]
    floats = words.view(np.float32)
    for column in range(len(weights)):
        floats[column] = weights[column]
    return len(weights)


@inlined
def _supports(offsets: np.ndarray, module: int) -> int:
    return (offsets[module + 1] - offsets[module] - HEADER_WORDS) // 2


@inlined
def _place(words: np.ndarray, start: int, support: int, firsts: np.ndarray) -> int:
    """Where a module's support vector stood among all training rows."""
    return firsts[int(support >= words[start + 1])] + words[start + HEADER_WORDS + support]


@leaf
def mark_supports(
    words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
) -> None:
    for module in range(len(firsts)):
        for support in range(_supports(offsets, module)):
            used[_place(words, offsets[module], support, firsts[module])] = True


@kernel
def list_terms(
    words: np.ndarray,
    offsets: np.ndarray,
    modules: np.ndarray,
    firsts: np.ndarray,
    anchor_at: np.ndarray,
    terms: Terms,
) -> None:
    """Sorts the modules' terms by anchor, so that each kernel value serves all its modules."""
    floats, starts = words.view(np.float32), terms.starts
    for filling in range(2):
        for target in range(len(modules)):
            start, count = offsets[modules[target]], _supports(offsets, modules[target])
            for support in range(count):
                anchor = anchor_at[_place(words, start, support, firsts[target])]
                if filling:
                    terms.targets[starts[anchor + 1]] = target
                    terms.weights[starts[anchor + 1]] = floats[
                        start + HEADER_WORDS + count + support
                    ]
                starts[anchor + 2 - filling] += 1
        for anchor in range(1, 0 if filling else len(starts)):
            starts[anchor] += starts[anchor - 1]


@kernel
def kernel_sums(
    anchors: Points, terms: Terms, gamma: float, points: Points, chosen: np.ndarray, out: np.ndarray
) -> None:
    work = new_workspace(points, gamma)
    for first in range(0, len(chosen), LANES):
        lanes, sums = chosen[first : first + LANES], np.zeros(len(out) * LANES)
        add_terms(work, points, lanes, anchors, terms, sums)
        for target in range(len(out)):
            line, found = out[target, first:], sums[target * LANES :]
            for lane in range(len(lanes)):
                line[lane] = found[lane]
