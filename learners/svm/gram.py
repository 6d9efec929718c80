"""The kernel matrix of a working set, in a square that is padded to whole vectors.

It is made LANES columns at a time, from the diagonal down, and each such band is mirrored. Its
first rows and columns may be known already, from the last working set.
"""

import numpy as np

from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.products import LANES, STRIP, Matrix, aligned, clear_panel
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import WIDTH, load, padded, store, transpose
from m3mpi.learners.svm.kernels import Points, Workspace, kernel_block, take_lanes

_DEAR = 300  # dense columns, from which sharing a kernel value saves more than sending it costs
_SPARSE_COST = 5  # of a stored value, in dense columns


@leaf
def carry_over(out: np.ndarray, before: int, dropped: int, count: int) -> int:
    """Moves the matrix up for a set that drops the first rows of the one before.

    The sets have `before` and `count` rows. Returns how many rows of the new one are then known.
    """
    old, new = padded(before), padded(count)
    known = (before - dropped) // LANES * LANES if new <= old else 0
    for row in range(known):
        for column in range(0, known, WIDTH):
            values = load(out, (row + dropped) * old + dropped + column, WIDTH)
            store(out, row * new + column, values)
    return known


@on_demand
@leaf
def gram(work: Workspace, points: Points, chosen: np.ndarray, known: int, out: np.ndarray) -> None:
    count = len(chosen)
    for first in range(0, count, LANES):
        lanes = chosen[first : first + LANES]
        take_lanes(work, points, lanes)
        for top in range(max(first, known), count, STRIP):
            strip = chosen[top : top + STRIP]
            kernel_block(work, len(lanes), points, strip)
            _place(work.block, top, len(strip), first, count, out)
        clear_panel(work.panel, points.rows, lanes)


@inlined
def is_worth_sharing(rows: Matrix) -> bool:
    values = len(rows.values) / (len(rows.starts) - 1)
    return values * (1 if rows.dense else _SPARSE_COST) >= _DEAR


@on_demand
@kernel
def shared_gram(
    work: Workspace, points: Points, chosen: np.ndarray, known: int, out: np.ndarray, grid: Grid
) -> None:
    """As `gram`, bit for bit. Each rank computes a band, all exchange theirs, and so on."""
    count = len(chosen)
    room = aligned(grid.size * padded(count) * LANES)
    for left in range(0, count, grid.size * LANES):
        highest = max(left, known)
        length = padded(count - highest) * LANES
        bands, first = room[: grid.size * length], left + grid.rank * LANES
        bands[:], lanes = 0, chosen[first : first + LANES]
        if len(lanes):
            take_lanes(work, points, lanes)
            for top in range(max(first, known), count, STRIP):
                strip, at = chosen[top : top + STRIP], grid.rank * length + (top - highest) * LANES
                kernel_block(work, len(lanes), points, strip)
                copy_values(work.block[: len(strip) * LANES], bands[at:])
            clear_panel(work.panel, points.rows, lanes)
        star_sum(grid, bands)
        for rank, first in enumerate(range(left, min(left + grid.size * LANES, count), LANES)):
            for top in range(max(first, known), count, STRIP):
                block = bands[rank * length + (top - highest) * LANES :]
                _place(block, top, min(STRIP, count - top), first, count, out)


@leaf
def _place(block: np.ndarray, top: int, rows: int, first: int, count: int, out: np.ndarray) -> None:
    """Stores so many rows of the band that begins at column `first`, and their mirror image."""
    lanes, stride = min(LANES, count - first), padded(count)
    for place in range(rows):
        for lane in range(0, lanes, WIDTH):
            values = load(block, place * LANES + lane, WIDTH)
            store(out, (top + place) * stride + first + lane, values)
    for spare in range(rows, padded(rows)):
        for lane in range(0, lanes, WIDTH):
            store(block, spare * LANES + lane, load(block, lane, WIDTH))
    for lane in range(0, lanes, WIDTH):
        for place in range(0, rows, WIDTH):
            if top + place >= first + LANES:
                transpose(block, place * LANES + lane, LANES)
                for line in range(WIDTH):
                    values = load(block, (place + line) * LANES + lane, WIDTH)
                    store(out, (first + lane + line) * stride + top + place, values)
