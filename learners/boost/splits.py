"""Finding the test that divides a leaf best."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.boost.gradients import curvature_of, slope_of
from m3mpi.learners.boost.histograms import Histograms
from m3mpi.learners.boost.lanes import chances, halves
from m3mpi.learners.core import simd
from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.masks import above, lowest_bit
from m3mpi.learners.core.simd import WIDTH, load, splat, where_greater
from m3mpi.learners.core.system import draw, uniform

# A leaf while its tree grows, with the best split that it offers.
BUD = np.dtype(
    [
        ("total", np.int64),  # the packed sum of its rows
        ("gain", np.float64),
        ("feature", np.int64),
        ("cell", np.int64),
        ("passing", np.int64),  # the packed sum of the rows that pass
    ]
)
_LANES = np.arange(WIDTH, dtype=np.float32)
_ROUNDING = 1 + 1e-6  # It must not look like a gain.


class Search(NamedTuple):
    """The rules for one tree. Curvatures are in its packed units."""

    penalty: float
    least_curvature: float  # in a leaf
    features: int  # to try
    thresholds: int  # to try in each feature


@inlined
def _merits(cells: np.ndarray, at: int, end: int, search: Search, chance: float, luck: int) -> Any:
    """Twice the fall in the loss from giving each part its best value, for a vector of tests."""
    passing = load(cells, at, WIDTH)
    slopes, curvatures = halves(passing)
    other_slopes, other_curvatures = halves(simd.integer_fma(passing, -1, cells[-1]))
    left, right = curvatures + search.penalty, other_curvatures + search.penalty
    merits = (slopes * slopes * right + other_slopes * other_slopes * left) / (left * right)
    lighter = simd.minimum(curvatures, other_curvatures)
    merits = where_greater(search.least_curvature, lighter, 0.0, merits)
    merits = where_greater(chance, chances(luck + at), merits, 0.0)
    return where_greater(np.int32(end - at), load(_LANES, 0, WIDTH), merits, 0.0)


@leaf
def find_split(
    histograms: Histograms,
    cells: np.ndarray,
    order: np.ndarray,
    search: Search,
    seed: int,
    bud: Any,
) -> None:
    """Draws features by shuffling `order`, and goes on drawing while none offers a gain."""
    undivided = slope_of(bud.total) ** 2 / (curvature_of(bud.total) + search.penalty)
    best, chosen, luck = np.float32(undivided * _ROUNDING), -1, np.int64(draw(seed, -1) >> 8)
    for turn in range(len(order)):
        if turn >= search.features and chosen >= 0:
            break
        if search.features < len(order):
            other = turn + int(uniform(seed, turn) * (len(order) - turn))
            order[turn], order[other] = order[other], order[turn]
        feature, merits = order[turn], splat(0.0, WIDTH)
        end, chance = histograms.starts[feature + 1], search.thresholds / histograms.bins[feature]
        for at in range(histograms.starts[feature], end, WIDTH):
            merits = simd.maximum(merits, _merits(cells, at, end, search, chance, luck))
        if above(merits, splat(best, WIDTH)):
            best, chosen = simd.largest(merits), feature
    if chosen >= 0:
        end, chance = histograms.starts[chosen + 1], search.thresholds / histograms.bins[chosen]
        for at in range(histograms.starts[chosen], end, WIDTH):
            worse = above(best, _merits(cells, at, end, search, chance, luck))
            lane = np.int64(lowest_bit(~worse))
            if lane < WIDTH:
                bud.gain, bud.feature, bud.cell = best - undivided, chosen, at + lane
                bud.passing = cells[bud.cell]
                break
