"""The logistic loss and its derivatives, and the sample of rows from which a tree grows.

A row's gradient and curvature are rounded to integers, and packed into the upper and lower half of
one int64. One addition then sums both, with the same result in any order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.boost.lanes import chances
from m3mpi.learners.boost.rows import BLOCK
from m3mpi.learners.core import simd
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.masks import above
from m3mpi.learners.core.simd import WIDTH, load, maximum, splat, store, where_greater
from m3mpi.learners.core.system import draw

MOST_SAMPLED = 2**24  # rows: more would leave too few bits for each
LEAST_SAMPLED = 256  # The sum of a smaller sample could stray far enough to overflow.
_UNIT = 2.0**20  # Sums over blocks are multiples of its inverse.
_ROOM = 29  # bits for the sum of all gradients' sizes


class Gradients(NamedTuple):
    weights: np.ndarray  # as in the Share
    scores: np.ndarray  # each row's log odds so far
    packed: np.ndarray  # of the training rows
    sampled: np.ndarray  # a bit for each row
    sums: np.ndarray


def new_gradients(weights: np.ndarray, training: int) -> Gradients:
    scores, sampled = np.zeros_like(weights), np.zeros(len(weights) // BLOCK, np.uint64)
    packed = np.empty(training, np.int64)
    return Gradients(weights, scores, packed, sampled, np.zeros(2, np.int64))


@inlined
def _margins(gradients: Gradients, at: int) -> tuple[Any, Any, Any]:
    """For a vector of rows: their weights, their log odds of being right, and exp(-|those|)."""
    signed, scores = load(gradients.weights, at, WIDTH), load(gradients.scores, at, WIDTH)
    margins = where_greater(signed, 0.0, scores, 0.0 - scores)
    powers = maximum(maximum(scores, 0.0 - scores) * (-1 / math.log(2)), -60.0)
    return maximum(signed, 0.0 - signed), margins, simd.exp2(powers)


@inlined
def _rounded(fractions: Any) -> Any:
    """To multiples of 2 ** -16, so that a whole weight gives just what as many rows would."""
    return (fractions + 128.0) - 128.0


@inlined
def _errors(margins: Any, decays: Any) -> Any:
    """The probabilities of the wrong side."""
    return _rounded(where_greater(margins, 0.0, decays, 1.0) / (decays + 1.0))


@inlined
def _losses(margins: Any, decays: Any) -> Any:
    """log(1 + exp(-margin)), by the series of the inverse hyperbolic tangent."""
    ratios = decays / (decays + 2.0)
    squares = ratios * ratios
    series = (((squares * (2 / 9) + 2 / 7) * squares + 2 / 5) * squares + 2 / 3) * squares + 2.0
    return series * ratios + maximum(0.0 - margins, 0.0)


@kernel
def measure(gradients: Gradients, grid: Grid) -> tuple[float, float]:
    """Sums over the grid: the sizes of the training rows' gradients, and the held-out loss."""
    sums = gradients.sums
    sums[0] = sums[1] = 0
    for first in range(0, len(gradients.scores), BLOCK):
        is_held_out, terms = first >= len(gradients.packed), splat(0.0, WIDTH)
        for at in range(first, first + BLOCK, WIDTH):
            weights, margins, decays = _margins(gradients, at)
            if is_held_out:
                terms = terms + weights * _losses(margins, decays)
            else:
                terms = terms + weights * _errors(margins, decays)
        sums[np.int64(is_held_out)] += np.int64(simd.total(terms) * _UNIT)
    star_sum(grid, sums)
    return sums[0] / _UNIT, sums[1] / _UNIT


@leaf
def sample(gradients: Gradients, total: float, rows: float, seed: int, grid: Grid) -> float:
    """Draws at most about so many rows and packs their gradients. Returns the factor on those.

    A gradient of at least total / rows is always taken. A smaller one is taken with a chance in
    proportion to its size, and then raised to that level, so that every sum stays unbiased.
    """
    scale, level = 2.0**_ROOM, total / rows
    while scale * max(total, 1.0) > 2.0**_ROOM:
        scale /= 2
    for block in range(len(gradients.packed) // BLOCK):
        luck = np.int64(draw(seed, block * grid.size + grid.rank) >> np.uint64(8))
        taken = np.uint64(0)
        for lane in range(0, BLOCK, WIDTH):
            at = block * BLOCK + lane
            weights, margins, decays = _margins(gradients, at)
            errors = _errors(margins, decays)
            sizes = weights * errors
            taken |= above(sizes, chances(luck + lane) * level) << np.uint64(lane)
            factors = weights * scale * maximum(level / maximum(sizes, 1e-30), 1.0)
            signs = where_greater(load(gradients.weights, at, WIDTH), 0.0, 1.0, -1.0)
            slopes = _whole((factors * errors + 0.5) * signs)
            curvatures = _whole(factors * _rounded(errors * (1.0 - errors)) + 0.5)
            store(gradients.packed, at, simd.integer_fma(slopes, 2**32, curvatures))
        gradients.sampled[block] = taken
    return scale


@inlined
def _whole(values: Any) -> Any:
    return simd.convert(simd.convert(values, np.int32), np.int64)


@inlined
def slope_of(packed: int) -> int:
    """Minus the gradient: it is positive where the log odds should rise."""
    return packed >> 32


@inlined
def curvature_of(packed: int) -> int:
    return packed & 0xFFFFFFFF
