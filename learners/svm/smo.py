"""Sequential minimal optimisation of a working set whose whole kernel matrix is at hand.

Coefficients are signed (label times alpha), and a row's residual is its label minus the kernel
sum. At the optimum no row that can rise has a larger residual than one that can fall. Each
row's kernel value with itself is 1.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import aligned
from m3mpi.learners.core.simd import (
    WIDTH,
    fma,
    largest,
    load,
    maximum,
    padded,
    splat,
    store,
    where_greater,
)

BARRED = 1e30
_FLATTEST = 1e-6  # the curvature assumed between equal rows
PLACES = np.arange(WIDTH, dtype=np.float32)


@kernel
def optimise(
    kernels: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
    residuals: np.ndarray,
    tolerance: float,
    most_steps: int,
) -> int:
    """Improves the coefficients, each between 0 and its bound, and updates the residuals."""
    count, stride = len(coefficients), padded(len(coefficients))
    lines = aligned(3 * stride).reshape(3, stride)
    for row in range(stride):
        real = row < count
        lines[0, row] = residuals[row] if real else 0.0
        bar(lines, row, coefficients[row] if real else 0.0, bounds[row] if real else 0.0)
    steps = _descend(kernels, coefficients, bounds, lines, tolerance, most_steps)
    for row in range(count):
        residuals[row] = lines[0, row]
    return steps


@inlined
def bar(lines: np.ndarray, row: int, coefficient: float, bound: float) -> None:
    lines[1, row] = 0.0 if coefficient < max(bound, 0.0) else BARRED
    lines[2, row] = 0.0 if coefficient > min(bound, 0.0) else BARRED


@inlined
def first_best(values: np.ndarray, places: np.ndarray) -> int:
    return int(-largest(where_greater(largest(values), values, -BARRED, 0.0 - places)))


@leaf
def _descend(
    kernels: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
    lines: np.ndarray,
    tolerance: float,
    most_steps: int,
) -> int:
    residuals, cannot_rise, cannot_fall = lines[0], lines[1], lines[2]
    stride = len(residuals)
    rising, falling, step = np.int64(0), np.int64(0), 0.0
    for steps in range(most_steps + 1):
        # Apply the last step, and find the largest residual that can rise.
        best, best_places = splat(-BARRED, WIDTH), splat(0.0, WIDTH)
        places = load(PLACES, 0, WIDTH)
        for at in range(0, stride, WIDTH):
            change = load(kernels, falling * stride + at, WIDTH)
            change = change - load(kernels, rising * stride + at, WIDTH)
            updated = fma(change, step, load(residuals, at, WIDTH))
            store(residuals, at, updated)
            candidate = updated - load(cannot_rise, at, WIDTH)
            best_places = where_greater(candidate, best, places, best_places)
            best, places = maximum(candidate, best), places + WIDTH
        highest, rising = largest(best), first_best(best, best_places)

        # Its partner promises the most by second-order information (Fan, Chen and Lin, 2005).
        best = widest = splat(0.0, WIDTH)
        places = load(PLACES, 0, WIDTH)
        for at in range(0, stride, WIDTH):
            gap = maximum(highest - load(residuals, at, WIDTH) - load(cannot_fall, at, WIDTH), 0.0)
            curvature = fma(load(kernels, rising * stride + at, WIDTH), -2.0, 2.0)
            candidate = gap * gap / maximum(curvature, _FLATTEST)
            best_places = where_greater(candidate, best, places, best_places)
            best, widest, places = maximum(candidate, best), maximum(gap, widest), places + WIDTH
        if largest(widest) <= tolerance or steps == most_steps:
            return steps
        falling = first_best(best, best_places)

        curve = 2.0 - 2.0 * kernels[rising * stride + falling]
        ceiling, floor = max(bounds[rising], 0.0), min(bounds[falling], 0.0)
        headroom, legroom = ceiling - coefficients[rising], coefficients[falling] - floor
        step = min((highest - residuals[falling]) / max(curve, _FLATTEST), headroom, legroom)
        coefficients[rising] = ceiling if step == headroom else coefficients[rising] + step
        coefficients[falling] = floor if step == legroom else coefficients[falling] - step
        bar(lines, rising, coefficients[rising], bounds[rising])
        bar(lines, falling, coefficients[falling], bounds[falling])
    return most_steps
