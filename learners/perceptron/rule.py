"""Rosenblatt's rule over the grid.

One `*sum` serves a block of examples. The block's sums hold up to its first mistake, and the
next block starts after that, so the result is exactly that of the one-by-one rule.
"""

from typing import NamedTuple

import numpy as np

from learners.core.batches import module_rows, record
from learners.core.grid import SHORT_SUM, Grid, checkpoint_due, keep, share, star_sum
from learners.core.jit import kernel, leaf
from learners.core.linear import EXTRA_WORDS
from learners.core.simd import prefetch
from learners.core.system import draw, nanoseconds, permutation
from learners.perceptron.nodes import GROUP, Nodes, Weights, adjust, weighted_sum
from learners.protocol import Fitted

# Places in the counters that follow the weights in a module's state.
THRESHOLD, LAGGED_THRESHOLD, MOMENT, MISTAKES, EPOCH, COUNTERS = range(6)
SUM_COST = 20_000  # of one `*sum`, in values multiplied


class Settings(NamedTuple):
    epochs: int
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
        _start(weights, counters, settings.threshold, grid.progress)
        converged = False
        while counters[EPOCH] < settings.epochs and not converged:
            order = permutation(np.int64(draw(seeds[module], counters[EPOCH])), len(rows))
            converged = _epoch(nodes, rows, order, spans[module, 1], weights, counters, sums, grid)
            if not converged and checkpoint_due(grid):
                keep(grid, _gathered(state, weights, len(nodes.bits) > 0, grid))
        whole = _gathered(state, weights, len(nodes.bits) > 0, grid)
        words = fitted.words[module * length : (module + 1) * length]
        _write(whole, converged, nodes.unit, words.view(np.float32))
        record(fitted, module, length, counters[EPOCH], converged, began)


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


@kernel
def _epoch(
    nodes: Nodes,
    rows: np.ndarray,
    order: np.ndarray,
    positives: int,
    weights: Weights,
    counters: np.ndarray,
    sums: np.ndarray,
    grid: Grid,
) -> bool:
    """Presents every example once, and tells whether all were right."""
    count, done, before = len(rows), 0, counters[MISTAKES]
    work = len(nodes.rows.values) / (len(nodes.rows.starts) - 1) / grid.size
    work, run = work / (8 if len(nodes.bits) else 1) + 1, 2.0
    step = np.int64(nodes.unit * nodes.unit)
    while done < count:
        # Long blocks save sums but waste the work after a mistake; this length balances them.
        block = 1 if grid.size == 1 else int(np.sqrt(2 * SUM_COST * run / work)) + 1
        block = min(block, len(sums), count - done)
        narrow_run = max(1, 2**31 // GROUP // (counters[MISTAKES] + 1))
        for at in range(block):
            if len(nodes.bits) and done + at + 2 < count:
                soon = rows[order[done + at + 2]] * nodes.bits.shape[1]
                for group in range(weights.low // GROUP, min(weights.high // GROUP, 256), 16):
                    prefetch(nodes.bits, soon + group)
            sums[at] = weighted_sum(nodes, rows[order[done + at]], weights, narrow_run)
        if grid.size > 1:
            star_sum(grid, sums[:block])
        for at in range(block):
            example = order[done]
            done, run = done + 1, run + 0.125
            counters[MOMENT] += 1
            if (sums[at] > counters[THRESHOLD]) != (example < positives):
                sign = 1 if example < positives else -1
                adjust(nodes, rows[example], weights, sign, counters[MOMENT] - 1)
                counters[THRESHOLD] -= sign * step
                counters[LAGGED_THRESHOLD] -= sign * (counters[MOMENT] - 1)
                counters[MISTAKES] += 1
                run *= 0.875  # which keeps it near the recent distance between mistakes
                break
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
    # y = t is negative, so the border lies half a step above t.
    threshold = counters[THRESHOLD] + (0.5 if converged else 0.0)
    module[-2] = lag * counters[LAGGED_THRESHOLD] - threshold / (unit * unit)
    module[-1] = 1 / np.sqrt(squares) if squares else 1.0  # distances compare across modules
