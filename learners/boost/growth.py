"""Growing trees on the grid, always at the leaf that gains most.

Each rank counts its own rows. The histograms are summed, and every rank takes the same decision.
"""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.boost.binning import Binned, line_of
from m3mpi.learners.boost.forest import ROOT
from m3mpi.learners.boost.gradients import Gradients, curvature_of, measure, sample, slope_of
from m3mpi.learners.boost.histograms import Histograms, count_leaf, passing_bins, subtract
from m3mpi.learners.boost.partition import Partition, add_values, divide, start_tree
from m3mpi.learners.boost.splits import Search, find_split
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import inlined, kernel
from m3mpi.learners.core.system import borrowed, draw

# A rare class has almost no curvature, so Newton's step alone would overshoot without bound.
_LONGEST_STEP = 4.0
_LEAST_PENALTY = 0.01


class Policy(NamedTuple):
    rate: float
    penalty: float  # as a share of a tree's curvature
    least_curvature: float  # in a leaf, likewise
    sampled_rows: float
    features: int  # to try for a split
    thresholds: int  # to try in each feature
    seed: int


class Grower(NamedTuple):
    binned: Binned
    gradients: Gradients
    partition: Partition
    histograms: Histograms
    buds: np.ndarray  # one for each leaf that a tree may have
    order: np.ndarray  # in which the features were last tried


@kernel
def _histogram(grower: Grower, number: int, grid: Grid) -> np.ndarray:
    histograms = grower.histograms
    cells = histograms.cells[min(number, len(histograms.cells) - 1)]
    count_leaf(grower.binned, grower.gradients, grower.partition, number, histograms, cells)
    star_sum(grid, cells)
    return cells


@inlined
def _divide(grower: Grower, tree: np.ndarray, new: int) -> None:
    line = grower.binned.lines[line_of(grower.binned, tree[new].feature)]
    divide(grower.partition, line, tree, new)


@inlined
def _split(grower: Grower, tree: np.ndarray, parent: int, new: int) -> None:
    """The lighter part becomes the new leaf, since only that one need be counted."""
    bud, record = grower.buds[parent], tree[new]
    (low, high), moved = passing_bins(grower.histograms, bud.feature, bud.cell), bud.passing
    if 2 * curvature_of(moved) > curvature_of(bud.total):
        low, high, moved = high + 1, low + 255, bud.total - moved
    record.feature, record.parent, record.low, record.span = bud.feature, parent, low, high - low
    _divide(grower, tree, new)
    bud.total, bud.gain = bud.total - moved, 0.0
    grower.buds[new].total, grower.buds[new].gain = moved, 0.0


@inlined
def _most_promising(buds: np.ndarray) -> int:
    best, gain = 0, 0.0
    for number in range(len(buds)):
        if buds[number].gain > gain:
            best, gain = number, buds[number].gain
    return best


@inlined
def _step(bud: Any, penalty: float) -> float:
    step = slope_of(bud.total) / (curvature_of(bud.total) + penalty)
    return min(max(step, -_LONGEST_STEP), _LONGEST_STEP)


@kernel
def _grow_tree(
    grower: Grower, policy: Policy, scale: float, seed: int, tree: np.ndarray, grid: Grid
) -> int:
    """Writes its leaves, and returns their count."""
    histograms, buds, order = grower.histograms, grower.buds, grower.order
    for feature in range(len(order)):
        order[feature] = feature
    start_tree(grower.partition, len(grower.gradients.scores))
    cells = _histogram(grower, 0, grid)
    curvature = max(curvature_of(cells[-1]), 1)
    penalty = max(policy.penalty * curvature, _LEAST_PENALTY * scale, 1.0)
    least = max(policy.least_curvature * curvature, 1.0)
    search = Search(penalty, least, policy.features, policy.thresholds)
    tree[0].feature, tree[0].parent, tree[0].low, tree[0].span = ROOT, 0, 0, 0
    buds[0].total, buds[0].gain, parent, count = cells[-1], 0.0, 0, 1
    find_split(histograms, cells, order, search, seed, buds[0])
    while count < len(buds) and buds[parent].gain > 0:
        new, count = count, count + 1
        _split(grower, tree, parent, new)
        if count < len(buds) and curvature_of(buds[parent].total) >= 2 * least:
            for number in (new, parent):
                if number == parent and parent < len(histograms.cells) - 1:
                    subtract(histograms.cells[parent], cells)
                    cells = histograms.cells[parent]
                else:
                    cells = _histogram(grower, number, grid)
                if curvature_of(buds[number].total) >= 2 * least:
                    leaf_seed = seed + 2 * new + (number == new)
                    find_split(histograms, cells, order, search, leaf_seed, buds[number])
        parent = _most_promising(buds[:count])
    for number in range(count):
        tree[number].value = policy.rate * _step(buds[number], penalty)
        tree[number].cover = max(curvature_of(buds[number].total), 1) / scale
    return count


@kernel
def grow_trees(
    grower: Grower, policy: Policy, first: int, losses: np.ndarray, leaves: np.ndarray, grid: Grid
) -> int:
    """Adds trees, numbered from `first`, and returns the count of leaves written.

    Each place in `losses` gets a tree, and holds the held-out loss before that tree.
    """
    grower, leaves, grid = borrowed((grower, leaves, grid))
    gradients, written = grower.gradients, 0
    for turn in range(len(losses)):
        row_seed = np.int64(draw(policy.seed, 2 * (first + turn)))
        feature_seed = np.int64(draw(policy.seed, 2 * (first + turn) + 1))
        total, losses[turn] = measure(gradients, grid)
        scale = sample(gradients, total, policy.sampled_rows, row_seed, grid)
        count = _grow_tree(grower, policy, scale, feature_seed, leaves[written:], grid)
        add_values(grower.partition, leaves[written : written + count], gradients.scores)
        written += count
    return written


@kernel
def replay(grower: Grower, tree: np.ndarray, grid: Grid) -> float:
    """Adds a tree that was grown before a stop, and returns the held-out loss before it."""
    loss = measure(grower.gradients, grid)[1]
    start_tree(grower.partition, len(grower.gradients.scores))
    for new in range(1, len(tree)):
        _divide(grower, tree, new)
    add_values(grower.partition, tree, grower.gradients.scores)
    return loss
