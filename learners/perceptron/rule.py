"""Rosenblatt's rule over the grid.

One `*sum` serves a block of examples. A mistake changes the later sums of its block by the
examples' products with the mistaken one. Those are the same in every epoch, and all are
integers, so the result is exactly that of the one-by-one rule.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import SHORT_SUM, Grid, checkpoint_due, keep, share, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.linear import EXTRA_WORDS
from m3mpi.learners.core.system import borrowed, nanoseconds, permutation
from m3mpi.learners.perceptron.nodes import (
    GROUP,
    Nodes,
    Weights,
    adjust,
    fetch_ahead,
    overlap,
    weighted_sum,
)
from m3mpi.learners.protocol import Fitted

# Places in the counters that follow the weights in a module's state.
THRESHOLD, LAGGED_THRESHOLD, MOMENT, MISTAKES, EARLY_MISTAKES, EPOCH, COUNTERS = range(7)
SUM_COST = 30_000  # of one `*sum`, in values multiplied
MOST_OVERLAPS = 1 << 24
FIRST_REVIEW = 8  # epochs
STALLED = 0.8  # mistakes in the later half of the epochs, for each one in the earlier half


class Settings(NamedTuple):
    epochs: int
    stops_early: bool
    threshold: int  # at the start, in the units of y


@kernel
def fit_batch(
    nodes: Nodes,
    spans: np.ndarray,
    seeds: np.ndarray,
    settings: Settings,
    grid: Grid,
    fitted: Fitted,
) -> None:
    nodes, grid = borrowed((nodes, grid))
    width = nodes.rows.width
    groups = (width + GROUP - 1) // GROUP
    low, high = share(grid, groups)
    size, length = groups * GROUP, width + EXTRA_WORDS
    state, sums = np.empty(2 * size + COUNTERS, np.int64), np.empty(SHORT_SUM, np.int64)
    narrow, counters = np.zeros(size + GROUP, np.int32), state[2 * size :]
    weights = Weights(
        low * GROUP, high * GROUP, state[:size], state[size : 2 * size], narrow, narrow[size:]
    )
    for module in range(len(spans)):
        began, rows = nanoseconds(), module_rows(spans[module])
        order = permutation(seeds[module], len(rows))
        signs, overlaps = np.empty(len(rows), np.int64), np.empty((len(rows), 1), np.int64)
        for at in range(len(rows)):
            order[at], signs[at] = rows[order[at]], 1 if order[at] < spans[module, 1] else -1
        _start(weights, counters, settings.threshold, grid.progress)
        converged = False
        while not converged and _goes_on(counters, settings):
            block = _block_size(nodes, len(rows), counters[EPOCH], settings.epochs, grid)
            if block > overlaps.shape[1]:
                overlaps = _overlaps(nodes, order, block, weights, grid)
            converged = _epoch(nodes, order, signs, overlaps, weights, counters, sums, grid)
            grid.done[0] = counters[EPOCH] / settings.epochs
            if not converged and checkpoint_due(grid):
                keep(grid, _gathered(state, weights, len(nodes.bits) > 0, grid))
        whole = _gathered(state, weights, len(nodes.bits) > 0, grid)
        words = fitted.words[module * length : (module + 1) * length]
        _write(whole, converged, nodes.unit, words.view(np.float32))
        record(fitted, module, length, counters[EPOCH], converged, began)


@inlined
def _goes_on(counters: np.ndarray, settings: Settings) -> bool:
    """Progress is reviewed whenever the epochs have doubled."""
    epoch, mistakes, early = counters[EPOCH], counters[MISTAKES], counters[EARLY_MISTAKES]
    if settings.stops_early and epoch & (epoch - 1) == 0:
        if epoch >= FIRST_REVIEW and mistakes - early > STALLED * early:
            return False
        counters[EARLY_MISTAKES] = mistakes
    return epoch < settings.epochs


@leaf
def _start(weights: Weights, counters: np.ndarray, threshold: int, saved: np.ndarray) -> None:
    size = len(weights.now)
    weights.now[:], weights.lagged[:], weights.narrow[:], counters[:] = 0, 0, 0, 0
    counters[THRESHOLD] = threshold
    if len(saved):
        for node in range(weights.low, weights.high):
            weights.now[node] = weights.narrow[node] = saved[node]
            weights.lagged[node] = saved[size + node]
        for place in range(COUNTERS):
            counters[place] = saved[2 * size + place]


@kernel
def _gathered(state: np.ndarray, weights: Weights, narrow: bool, grid: Grid) -> np.ndarray:
    whole = state.copy()
    for node in range(weights.low, weights.high if narrow else 0):
        whole[node] = weights.narrow[node]
    star_sum(grid, whole[:-COUNTERS])
    return whole


@leaf
def _block_size(nodes: Nodes, count: int, epoch: int, epochs: int, grid: Grid) -> int:
    """Long blocks save sums, but their products cost more the longer they are.

    So blocks grow fourfold whenever the epochs so far suggest that enough are still to come.
    """
    if grid.size == 1:
        return 1
    values = len(nodes.rows.values) / (len(nodes.rows.starts) - 1) / grid.size
    product = 20 + values / (64 if len(nodes.bits) else 1)
    expected = min(8 * (epoch + 1), epochs - epoch)
    best, block = np.sqrt(2 * SUM_COST * expected / product), SHORT_SUM
    while block > 1 and (block > 2 * best or count * block > MOST_OVERLAPS):
        block //= 4
    return max(block, 1)


@kernel
def _overlaps(
    nodes: Nodes, rows: np.ndarray, block: int, weights: Weights, grid: Grid
) -> np.ndarray:
    """overlaps[a, b]: the product of example a with the one at the later place b of its block."""
    overlaps = np.zeros((len(rows), block), np.int64)
    for at in range(len(rows)):
        first = at - at % block
        for later in range(at + 1, min(first + block, len(rows))):
            overlaps[at, later - first] = overlap(nodes, rows[at], rows[later], weights)
    star_sum(grid, overlaps)
    return overlaps


@kernel
def _epoch(
    nodes: Nodes,
    rows: np.ndarray,
    signs: np.ndarray,
    overlaps: np.ndarray,
    weights: Weights,
    counters: np.ndarray,
    sums: np.ndarray,
    grid: Grid,
) -> bool:
    """Presents every example once, and tells whether all were right."""
    before, step = counters[MISTAKES], np.int64(nodes.unit * nodes.unit)
    weights, sums = borrowed((weights, sums))
    narrow_run = max(1, 2**31 // GROUP // (before + len(rows)))  # no weight exceeds the mistakes
    for first in range(0, len(rows), overlaps.shape[1]):
        block = min(overlaps.shape[1], len(rows) - first)
        for at in range(block):
            fetch_ahead(nodes, rows[min(first + at + 4, len(rows) - 1)], weights)
            sums[at] = weighted_sum(nodes, rows[first + at], weights, narrow_run)
        if grid.size > 1:
            star_sum(grid, sums[:block])
        for at in range(block):
            sign, moment = signs[first + at], counters[MOMENT] + at
            if (sums[at] > counters[THRESHOLD]) != (sign > 0):
                adjust(nodes, rows[first + at], weights, sign, moment)
                for later in range(at + 1, block):
                    sums[np.uint64(later)] += sign * overlaps[first + at, np.uint64(later)]
                counters[THRESHOLD] -= sign * step
                counters[LAGGED_THRESHOLD] -= sign * moment
                counters[MISTAKES] += 1
        counters[MOMENT] += block
    counters[EPOCH] += 1
    return counters[MISTAKES] == before


@leaf
def _write(state: np.ndarray, converged: bool, unit: float, module: np.ndarray) -> None:
    """The last weights if they fit every row, else the mean of the weights after each example."""
    size, counters = (len(state) - COUNTERS) // 2, state[-COUNTERS:]
    lag, squares = 0.0 if converged else 1 / counters[MOMENT], 0.0
    for node in range(len(module) - EXTRA_WORDS):
        weight = (state[node] - lag * state[size + node]) / unit
        module[node], squares = weight, squares + weight * weight
    # y = t is negative, so the border lies above t, by half of an input's smallest step.
    threshold = counters[THRESHOLD] + (0.5 * unit if converged else 0.0)
    module[-2] = lag * counters[LAGGED_THRESHOLD] - threshold / (unit * unit)
    module[-1] = 1 / np.sqrt(squares) if squares else 1.0  # distances compare across modules
