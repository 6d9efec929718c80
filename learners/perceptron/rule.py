"""Rosenblatt's rule, one example after another, with the nodes divided over the grid.

One sum between ranks serves a block of examples. A mistake changes the later sums of its block by
the examples' products with the mistaken one. Those are the same in every epoch, and all are
integers, so the result is exactly that of the one-by-one rule.

With a margin, an example that is right but close to the threshold moves the weights too. The margin
grows with the epochs as the weights do, so their direction nears that of a soft-margin svm.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import SHORT_SUM, Grid, checkpoint_due, keep, share, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.linear import EXTRA_WORDS
from m3mpi.learners.core.products import aligned
from m3mpi.learners.core.simd import WIDTH, convert, integer_fma, load, padded, prefetch, store
from m3mpi.learners.core.system import borrowed, nanoseconds, permutation
from m3mpi.learners.perceptron.nodes import (
    GROUP,
    Nodes,
    Weights,
    add_lag,
    adjust,
    fetch_ahead,
    overlap,
    own_nodes,
    weighted_sum,
)
from m3mpi.learners.protocol import Fitted

# Places in the counters that follow the weights in a module's state. The result is an averaged
# perceptron. A moment counts the examples presented so far, and a lagged value sums each change
# times its moment, from which the average follows.
THRESHOLD, LAGGED_THRESHOLD, MOMENT, MISTAKES, EARLY_MISTAKES, EPOCH, STEP, MARGIN, COUNTERS = (
    range(9)
)
SUM_COST = 30_000  # of one sum between ranks, counted in multiplications
MOST_OVERLAPS = 1 << 24
FIRST_REVIEW = 8  # epochs
STALLED = 0.8  # Training stops if the later epochs make this share of the earlier half's mistakes.
THRESHOLD_STEP = 0.3  # as a share of a row's mean squared length
MARGIN_PER_COLUMN = 3.0  # An epoch adds this times columns / rows, at most 1, times the variance.
MEASURED_ROWS = 256
AHEAD = 10  # examples, whose rows are fetched meanwhile


class Settings(NamedTuple):
    epochs: int
    stops_early: bool
    has_margin: bool
    threshold: int  # at the start, in the units of y, an example's weighted sum


class Examples(NamedTuple):
    """In the order in which they are presented."""

    rows: np.ndarray
    signs: np.ndarray
    lags: np.ndarray  # the moments of each one's mistakes, until they go into the lagged weights
    were_wrong: np.ndarray  # whether each one moved the weights in the last epoch


@kernel
def new_examples(count: int) -> Examples:
    rows, signs = np.empty(count, np.int64), np.empty(count, np.int8)
    return Examples(rows, signs, np.zeros(count, np.int64), np.zeros(count, np.bool_))


@kernel
def fit_batch(
    all_nodes: Nodes,
    spans: np.ndarray,
    seeds: np.ndarray,
    modules: np.ndarray,
    settings: Settings,
    grid: Grid,
    fitted: Fitted,
) -> None:
    """Fits these modules of a batch."""
    all_nodes, grid = borrowed((all_nodes, grid))
    groups = (all_nodes.rows.width + GROUP - 1) // GROUP
    (low, high), size = share(grid, groups), groups * GROUP
    state = aligned(2 * (2 * size + COUNTERS)).view(np.int64)
    sums = np.zeros(padded(SHORT_SUM), np.int64)
    narrow, counters = aligned(size).view(np.int32), state[2 * size :]
    weights = Weights(low * GROUP, high * GROUP, state[:size], state[size : 2 * size], narrow)
    for module in modules:
        began, rows = nanoseconds(), module_rows(spans[module])
        examples, overlaps = new_examples(len(rows)), np.empty((0, 0), all_nodes.products.dtype)
        order, signs = examples.rows, examples.signs
        for at, place in enumerate(permutation(seeds[module], len(rows))):
            order[at], signs[at] = rows[place], 1 if place < spans[module, 1] else -1
        nodes = own_nodes(all_nodes, order, weights)
        _start(weights, counters, settings.threshold, grid.progress)
        sample = order[:MEASURED_ROWS]
        set_steps(nodes, sample, spans[module], settings.has_margin, weights, counters, grid)
        converged, block = False, 1
        while not converged and goes_on(counters, settings):
            wanted = _block_size(nodes, len(rows), counters[EPOCH], settings.epochs, grid)
            if wanted > block:
                block = wanted
                overlaps = np.zeros((len(rows), padded(block)), nodes.products.dtype)
                _fill_overlaps(nodes, order, block, weights, grid, overlaps)
            converged = epoch(nodes, examples, block, overlaps, weights, counters, sums, grid)
            grid.done[0] = counters[EPOCH] / settings.epochs
            if not converged and checkpoint_due(grid):
                keep(grid, _gathered(nodes, examples, state, weights, grid))
        whole = _gathered(nodes, examples, state, weights, grid)
        length = write(whole, converged, nodes, fitted.words, module)
        record(fitted, module, length, counters[EPOCH], converged or settings.stops_early, began)


@inlined
def goes_on(counters: np.ndarray, settings: Settings) -> bool:
    """Whether to train another epoch. Progress is reviewed whenever the epochs have doubled."""
    epochs_done, mistakes, early = counters[EPOCH], counters[MISTAKES], counters[EARLY_MISTAKES]
    if settings.stops_early and epochs_done & (epochs_done - 1) == 0:
        if epochs_done >= FIRST_REVIEW and mistakes - early > STALLED * early:
            return False
        counters[EARLY_MISTAKES] = mistakes
    return epochs_done < settings.epochs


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
def set_steps(
    nodes: Nodes,
    sample: np.ndarray,
    span: np.ndarray,
    has_margin: bool,
    weights: Weights,
    counters: np.ndarray,
    grid: Grid,
) -> None:
    """The threshold's step after a mistake, and the margin's after an epoch, in the units of y."""
    counters[STEP], counters[MARGIN] = max(nodes.unit * nodes.unit, 1), 0
    if has_margin:
        sums, rows = np.zeros(2, np.int64), span[1] + span[3]
        for at, row in enumerate(sample):
            sums[0] += overlap(nodes, row, row, weights)
            sums[1] += overlap(nodes, row, sample[at - 1], weights)
        star_sum(grid, sums)
        # The rows are shuffled, so the mean product of neighbours is the square of the mean row.
        square, variance = sums[0] / len(sample), (sums[0] - sums[1]) / len(sample)
        counters[STEP] = max(THRESHOLD_STEP * square, 1)
        counters[MARGIN] = variance * min(MARGIN_PER_COLUMN * nodes.rows.width / rows, 1)


@kernel
def _gathered(
    nodes: Nodes, examples: Examples, state: np.ndarray, weights: Weights, grid: Grid
) -> np.ndarray:
    for at, lag in enumerate(examples.lags):
        if lag:
            add_lag(nodes, examples.rows[at], weights, lag)
            examples.lags[at] = 0
    whole = state.copy()
    for node in range(weights.low, weights.high if len(nodes.bits) else 0):
        whole[node] = weights.narrow[node]
    star_sum(grid, whole[:-COUNTERS])
    return whole


@leaf
def _block_size(nodes: Nodes, count: int, epochs_done: int, epochs: int, grid: Grid) -> int:
    """Long blocks save sums, but their products cost more the longer they are.

    So blocks grow fourfold whenever the epochs so far suggest that enough are still to come.
    """
    if grid.size == 1:
        return 1
    values = len(nodes.rows.values) / (len(nodes.rows.starts) - 1) / grid.size
    product = 20 + values / (64 if len(nodes.bits) else 1)
    expected = min(8 * (epochs_done + 1), epochs - epochs_done)
    best, block = np.sqrt(2 * SUM_COST * expected / product), SHORT_SUM
    while block > 1 and (block > 2 * best or count * padded(block) > MOST_OVERLAPS):
        block //= 4
    return max(block, 1)


@on_demand
@kernel
def _fill_overlaps(
    nodes: Nodes, rows: np.ndarray, block: int, weights: Weights, grid: Grid, overlaps: np.ndarray
) -> None:
    """overlaps[a, b]: the product of example a with the one at the later place b of its block."""
    for at in range(len(rows)):
        first = at - at % block
        for later in range(at + 1, min(first + block, len(rows))):
            overlaps[at, later - first] = overlap(nodes, rows[at], rows[later], weights)
    star_sum(grid, overlaps)


@on_demand
@kernel
def epoch(
    nodes: Nodes,
    examples: Examples,
    length: int,
    overlaps: np.ndarray,
    weights: Weights,
    counters: np.ndarray,
    sums: np.ndarray,
    grid: Grid,
) -> bool:
    """Presents every example once, in blocks of that length. Tells whether no weight moved."""
    nodes, examples, overlaps, grid = borrowed((nodes, examples, overlaps, grid))
    rows, signs, lags, were_wrong = examples
    threshold, margin = counters[THRESHOLD], counters[MARGIN] * (counters[EPOCH] + 1)
    moves = mistakes = 0
    (weights, sums), stride = borrowed((weights, sums)), overlaps.shape[1]
    heaviest = len(rows)  # which bounds what an epoch can add to a weight
    for node in range(weights.low, weights.high if len(nodes.bits) else 0):
        heaviest = max(heaviest, len(rows) + abs(weights.narrow[node]))
    narrow_run = max(1, 2**31 // GROUP // heaviest)
    place = length - 1
    for at in range(len(rows)):
        if grid.size == 1:
            fetch_ahead(nodes, rows[np.uint64(min(at + AHEAD, len(rows) - 1))], weights)
            y = weighted_sum(nodes, rows[at], weights, narrow_run)
        else:
            place = place + 1 if place + 1 < length else 0
            if place == 0:
                block = sums[: min(length, len(rows) - at)]
                _block_sums(nodes, examples, at, overlaps, weights, narrow_run, block)
                star_sum(grid, block)
            y = sums[np.uint64(place)]
        sign = np.int64(signs[at])
        # Only y above the threshold is positive.
        were_wrong[at] = sign * (y - threshold) < margin + (sign > 0)
        if were_wrong[at]:
            moment = counters[MOMENT] + at
            adjust(nodes, rows[at], weights, sign)
            lags[at] += sign * moment
            for later in range(place // WIDTH * WIDTH, stride, WIDTH):
                products = convert(load(overlaps, at * stride + later, WIDTH), np.int64)
                store(sums, later, integer_fma(products, sign, load(sums, later, WIDTH)))
            moves, mistakes = moves + 1, mistakes + ((y > threshold) != (sign > 0))
            threshold -= sign * counters[STEP]
            counters[LAGGED_THRESHOLD] -= sign * moment
    counters[THRESHOLD] = threshold
    counters[MISTAKES] += mistakes
    counters[MOMENT] += len(rows)
    counters[EPOCH] += 1
    return moves == 0


@on_demand
@leaf
def _block_sums(
    nodes: Nodes,
    examples: Examples,
    first: int,
    overlaps: np.ndarray,
    weights: Weights,
    narrow_run: int,
    sums: np.ndarray,
) -> None:
    """This rank's part of y for a block's examples, before any of them has changed the weights."""
    rows, stride = examples.rows[first:], overlaps.shape[1]
    for at in range(len(sums)):
        fetch_ahead(nodes, rows[np.uint64(min(at + AHEAD, len(rows) - 1))], weights)
        # A mistake is likely to be made again, and its products will then be needed.
        for later in range(at // WIDTH * WIDTH, stride * examples.were_wrong[first + at], WIDTH):
            prefetch(overlaps, (first + at) * stride + later)
        sums[at] = weighted_sum(nodes, rows[at], weights, narrow_run)


@leaf
def write(state: np.ndarray, converged: bool, nodes: Nodes, words: np.ndarray, place: int) -> int:
    """Writes the module at that place of its batch, and returns its length.

    It has the last weights if they fit every row, else the mean of the weights after each example.
    """
    unit, length = nodes.unit, nodes.rows.width + EXTRA_WORDS
    module = words[place * length : (place + 1) * length].view(np.float32)
    size, counters = (len(state) - COUNTERS) // 2, state[-COUNTERS:]
    lag, squares = 0.0 if converged else 1 / counters[MOMENT], 0.0
    for node in range(len(module) - EXTRA_WORDS):
        weight = (state[node] - lag * state[size + node]) / unit
        module[node], squares = weight, squares + weight * weight
    # y = t is negative, so the border lies above t, by half of an input's smallest step.
    threshold = counters[THRESHOLD] + (0.5 * unit if converged else 0.0)
    module[-2] = (lag * counters[LAGGED_THRESHOLD] * counters[STEP] - threshold) / (unit * unit)
    module[-1] = 1 / np.sqrt(squares) if squares else 1.0  # distances compare across modules
    return length
