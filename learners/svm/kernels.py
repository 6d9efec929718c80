"""Kernel values, a block at a time. They are used while still in cache, and not kept."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import kernel, leaf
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
)
from m3mpi.learners.core.simd import (
    WIDTH,
    exp2_negative,
    fma,
    load,
    padded,
    store,
    transpose,
    widen,
)


class Points(NamedTuple):
    rows: Matrix
    norms: np.ndarray  # squared


class Workspace(NamedTuple):
    sharpness: float  # K = 2 ** (-sharpness * squared distance), or the dot product if 0
    panel: Panel
    lane_norms: np.ndarray
    block: np.ndarray


class Terms(NamedTuple):
    """Centre c adds weights[t] * K to sum targets[t], for each t from starts[c] to the next."""

    centres: np.ndarray
    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


@kernel
def new_workspace(points: Points, gamma: float) -> Workspace:
    block = aligned(STRIP * LANES)
    block[:] = 0  # unused lanes are summed too, and stray denormals would be slow
    return Workspace(gamma / np.log(2.0), new_panel(points.rows), aligned(LANES), block)


@leaf
def _take_lanes(work: Workspace, points: Points, lanes: np.ndarray) -> None:
    fill_panel(work.panel, points.rows, lanes)
    for lane in range(LANES):
        work.lane_norms[lane] = points.norms[lanes[min(lane, len(lanes) - 1)]]


@leaf
def _kernel_block(work: Workspace, lanes: int, centres: Points, strip: np.ndarray) -> None:
    block = work.block
    multiply(work.panel, lanes, centres.rows, strip, block)
    if work.sharpness == 0:
        return
    for lane in range(0, lanes, WIDTH):
        lane_norms = load(work.lane_norms, lane, WIDTH)
        for place in range(len(strip)):
            at = place * LANES + lane
            distance = fma(load(block, at, WIDTH), -2.0, lane_norms + centres.norms[strip[place]])
            store(block, at, exp2_negative(distance * -work.sharpness))


@leaf
def gram(work: Workspace, points: Points, chosen: np.ndarray, out: np.ndarray) -> None:
    """The chosen rows' kernel matrix, in a square that is padded to whole vectors."""
    count, stride = len(chosen), padded(len(chosen))
    for first in range(0, count, LANES):
        lanes = chosen[first : first + LANES]
        _take_lanes(work, points, lanes)
        for top in range(first, count, STRIP):
            strip = chosen[top : top + STRIP]
            _kernel_block(work, len(lanes), points, strip)
            for place in range(len(strip)):
                for lane in range(0, len(lanes), WIDTH):
                    values = load(work.block, place * LANES + lane, WIDTH)
                    store(out, (top + place) * stride + first + lane, values)
            _mirror(work.block, top, len(strip), first, len(lanes), out, stride)
        clear_panel(work.panel, points.rows, lanes)


@leaf
def _mirror(
    block: np.ndarray, top: int, rows: int, first: int, lanes: int, out: np.ndarray, stride: int
) -> None:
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


@leaf
def add_terms(
    work: Workspace,
    points: Points,
    lanes: np.ndarray,
    centres: Points,
    terms: Terms,
    sums: np.ndarray,
) -> None:
    """Adds the terms, at up to LANES points, to the float64 sums[target * LANES + lane]."""
    _take_lanes(work, points, lanes)
    for top in range(0, len(terms.centres), STRIP):
        strip = terms.centres[top : top + STRIP]
        _kernel_block(work, len(lanes), centres, strip)
        for place in range(len(strip)):
            values = widen(load(work.block, place * LANES, LANES))
            for term in range(terms.starts[top + place], terms.starts[top + place + 1]):
                at = np.int64(terms.targets[term]) * LANES
                store(sums, at, fma(values, terms.weights[term], load(sums, at, LANES)))
    clear_panel(work.panel, points.rows, lanes)
