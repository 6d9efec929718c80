"""Kernel sums that leave out the centres which are too far away to add anything.

Centres are support vectors. The points are sorted so that neighbours come together. A box around a
long run of them rules out distant centres, and boxes around its shorter runs rule out more, down to
runs of LANES points.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.products import LANES, Matrix, clear_panel, row_span
from m3mpi.learners.core.simd import WIDTH, fma, load, maximum, padded, popcount, splat, total
from m3mpi.learners.svm.kernels import (
    Kernel,
    Near,
    Points,
    Terms,
    Workspace,
    add_terms,
    kernel_block,
    take_lanes,
)

FEWEST_ROWS = 1024  # Ordering fewer would cost more than it saves.
_LEVELS, _BRANCHING = 3, 4


class _Box(NamedTuple):
    low: np.ndarray  # of each column not packed as bits, padded with bounds that nothing exceeds
    high: np.ndarray
    bits: np.ndarray  # of each word of indicators: those set in all rows, and those set in any


@on_demand
@kernel
def is_worthwhile(work: Workspace, points: Points, chosen: np.ndarray) -> bool:
    """Whether most pairs of these rows, judged by a sample, have a kernel value of zero.

    There must be at least FEWEST_ROWS rows.
    """
    if not points.rows.dense:
        return False
    sample, zeros = chosen[:: len(chosen) // LANES][:LANES].copy(), 0
    take_lanes(work, points, sample)
    kernel_block(work, LANES, points, sample)
    clear_panel(work.panel, points.rows, sample)
    for at in range(LANES * LANES):
        zeros += work.block[at] == 0
    return zeros > LANES * LANES // 2


@on_demand
@kernel
def kernel_sums(
    work: Workspace,
    points: Points,
    chosen: np.ndarray,
    centres: Points,
    terms: Terms,
    prunes: bool,
    out: np.ndarray,
) -> None:
    """out[target, place] = the sum of the target's terms at the point chosen[place]."""
    count, levels = len(terms.centres), _LEVELS * prunes
    places, rows = np.empty((levels + 1, count), np.int64), np.empty((levels + 1, count), np.int64)
    sizes, sums = np.full(levels + 1, count), np.empty(len(out) * LANES)
    for place in range(count):
        places[0, place], rows[0, place] = place, terms.centres[place]
    graded, words = padded(points.rows.width * prunes), points.rows.bit_words
    box = _Box(
        np.empty(graded, np.float32), np.empty(graded, np.float32), np.empty((2, words), np.uint32)
    )
    for first in range(0, len(chosen), LANES):
        for level in range(levels):
            length = LANES * _BRANCHING ** (levels - 1 - level)
            if first % length == 0:
                near = Near(places[level, : sizes[level]], rows[level, : sizes[level]])
                nearer = Near(places[level + 1], rows[level + 1])
                run = chosen[first : first + length]
                sizes[level + 1] = _sift(
                    points.rows, run, work.kernel, box, centres.rows, near, nearer
                )
        lanes, sums[:] = chosen[first : first + LANES], 0
        near = Near(places[levels, : sizes[levels]], rows[levels, : sizes[levels]])
        add_terms(work, points, lanes, centres, terms, near, sums)
        for target in range(len(out)):
            line, totals = out[target, first:], sums[target * LANES :]
            for lane in range(len(lanes)):
                line[lane] = totals[lane]


@leaf
def _bound(rows: Matrix, chosen: np.ndarray, shape: Kernel, box: _Box) -> float:
    """Fits the box to the rows. Returns the distance from it beyond which their K is zero."""
    graded, (low, high, bits) = rows.width - rows.bit_words, box
    low[:graded], low[graded:], high[:graded], high[graded:] = np.inf, -np.inf, -np.inf, np.inf
    bits[0], bits[1] = 0xFFFFFFFF, 0
    for row in chosen:
        values = rows.values[row_span(rows, row)]
        for column in range(np.uint64(graded)):
            low[column] = values[column] if values[column] < low[column] else low[column]
            high[column] = values[column] if values[column] > high[column] else high[column]
        for word in range(rows.bit_words):
            indicators = np.float32(values[np.uint64(graded + word)]).view(np.uint32)
            bits[0, word] &= indicators
            bits[1, word] |= indicators
    norm = 0.0
    for column in range(graded):
        size = max(-low[column], high[column])
        norm += size if shape.is_laplace else size * size
    # Distances are worked out from norms in float32, and may come out this much too short.
    return 1.01 * shape.cutoff / shape.sharpness + 1e-4 * norm


@on_demand
@leaf
def _sift(
    points: Matrix,
    run: np.ndarray,
    shape: Kernel,
    box: _Box,
    rows: Matrix,
    near: Near,
    nearer: Near,
) -> int:
    """Copies the centres that are within reach of this run of points, and counts them."""
    reach = _bound(points, run, shape, box)
    count, last_start = 0, len(rows.values) - len(box.low)
    for place, row in enumerate(near.rows):
        start = rows.starts[np.uint64(row)]  # Vectors read past a row's end, so the last rows stay.
        distance = 0.0 if start > last_start else _distance(rows, start, box, shape.is_laplace)
        nearer.rows[place] = distance < reach
    # In one loop, each distance would have to wait for the one before.
    for place, row in enumerate(near.rows):
        if nearer.rows[place]:
            nearer.places[count], nearer.rows[count] = near.places[place], row
            count += 1
    return count


@inlined
def _distance(rows: Matrix, start: int, box: _Box, is_laplace: bool) -> float:
    graded, sums, differing = rows.width - rows.bit_words, splat(0.0, WIDTH), 0
    for at in range(0, graded, WIDTH):
        values = load(rows.values, start + at, WIDTH)
        gap = maximum(load(box.low, at, WIDTH) - values, values - load(box.high, at, WIDTH))
        gap = maximum(gap, 0.0)
        sums = sums + gap if is_laplace else fma(gap, gap, sums)
    for word in range(rows.bit_words):
        indicators = np.float32(rows.values[np.uint64(start + graded + word)]).view(np.uint32)
        differing += popcount(
            np.uint64((~indicators & box.bits[0, word]) | (indicators & ~box.bits[1, word]))
        )
    return total(sums) + differing
