"""Kernel values, a block at a time. They are used while still in cache, and not kept.

A value below 2 ** -cutoff counts as exactly zero. So leaving out the pairs that are surely that
far apart changes no bit of any sum.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf, on_demand
from m3mpi.learners.core.products import (
    LANES,
    STRIP,
    Matrix,
    Panel,
    aligned,
    clear_panel,
    fill_panel,
    multiply,
    new_panel,
    overlap,
)
from m3mpi.learners.core.simd import (
    WIDE,
    convert,
    exp2,
    fma,
    load,
    minimum,
    store,
    where_greater,
)

_AT_ONCE = max(WIDE, 32)  # lanes: enough that no step of the exponential waits for the one before


class Points(NamedTuple):
    rows: Matrix
    norms: np.ndarray  # each row's product, or overlap, with itself
    unpacked: Matrix  # the same rows, with no columns as bits


class Kernel(NamedTuple):
    """K = 2 ** (-sharpness * distance)."""

    is_laplace: bool  # If so the distance is L1, and otherwise it is squared Euclidean.
    sharpness: float
    cutoff: float


class Workspace(NamedTuple):
    kernel: Kernel
    panel: Panel
    lane_norms: np.ndarray
    block: np.ndarray


class Terms(NamedTuple):
    """Centre c adds weights[t] * K to sum targets[t], for each t from starts[c] to the next."""

    centres: np.ndarray
    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class Near(NamedTuple):
    """Some centres (support vectors), in order: their places among the terms, and their rows."""

    places: np.ndarray
    rows: np.ndarray


@kernel
def new_workspace(points: Points, shape: Kernel) -> Workspace:
    block = aligned(STRIP * LANES)
    block[:] = 0  # unused lanes are summed too, and stray denormals would be slow
    return Workspace(shape, new_panel(points.rows), aligned(LANES), block)


@leaf
def take_lanes(work: Workspace, points: Points, lanes: np.ndarray) -> None:
    fill_panel(work.panel, points.rows, lanes)
    for lane in range(LANES):
        work.lane_norms[lane] = points.norms[lanes[min(lane, len(lanes) - 1)]]


@on_demand
@leaf
def kernel_block(work: Workspace, lanes: int, centres: Points, strip: np.ndarray) -> None:
    """Leaves K(strip[place], lane) in work.block[place * LANES + lane]."""
    block, (is_laplace, sharpness, cutoff) = work.block, work.kernel
    if is_laplace:
        overlap(work.panel, lanes, centres.rows, strip, block)
    else:
        multiply(work.panel, lanes, centres.rows, strip, block)
    for place in range(len(strip)):
        norm = centres.norms[np.uint64(strip[place])]
        for lane in range(0, lanes, _AT_ONCE):
            at, norms = place * LANES + lane, load(work.lane_norms, lane, _AT_ONCE) + norm
            power = minimum(fma(load(block, at, _AT_ONCE), -2.0, norms) * -sharpness, 0.0)
            store(block, at, where_greater(power, -cutoff, exp2(power), 0.0))


@leaf
def add_terms(
    work: Workspace,
    points: Points,
    lanes: np.ndarray,
    centres: Points,
    terms: Terms,
    near: Near,
    sums: np.ndarray,
) -> None:
    """Adds the terms of some centres, at up to LANES points, to sums[target * LANES + lane]."""
    take_lanes(work, points, lanes)
    for top in range(0, len(near.rows), STRIP):
        kernel_block(work, len(lanes), centres, near.rows[top : top + STRIP])
        if len(sums) == LANES:
            _add_to_one(work.block, near.places[top : top + STRIP], terms, sums)
        else:
            _add_to_each(work.block, near.places[top : top + STRIP], terms, sums)
    clear_panel(work.panel, points.rows, lanes)


@inlined
def _add_to_one(block: np.ndarray, places: np.ndarray, terms: Terms, sums: np.ndarray) -> None:
    """With one target each centre has one term, and the sums can stay in registers."""
    for lane in range(0, LANES, _AT_ONCE):
        running = load(sums, lane, _AT_ONCE)
        for place in range(len(places)):
            values = convert(load(block, place * LANES + lane, _AT_ONCE), np.float64)
            running = fma(values, terms.weights[np.uint64(places[place])], running)
        store(sums, lane, running)


@inlined
def _add_to_each(block: np.ndarray, places: np.ndarray, terms: Terms, sums: np.ndarray) -> None:
    for place in range(len(places)):
        centre = np.uint64(places[place])
        first, end = np.uint64(terms.starts[centre]), np.uint64(terms.starts[centre + np.uint64(1)])
        for lane in range(0, LANES, _AT_ONCE):
            values = convert(load(block, place * LANES + lane, _AT_ONCE), np.float64)
            for term in range(first, end):
                at = np.int64(terms.targets[term]) * LANES + lane
                store(sums, at, fma(values, terms.weights[term], load(sums, at, _AT_ONCE)))
