"""Block products of rows with rows, dense or sparse: the one place where they are computed.

Up to `LANES` rows are transposed into a panel, and other rows stream past it by index. Unlike
BLAS this needs no gathered copies, and each product has the same bits in a block of any shape,
which is why results do not depend on how work is shared out.

A squared distance is |a|^2 + |b|^2 - 2 a.b. An L1 distance has the same form, with sums for the
squared norms and min(a, b) for each product, so the same code finds those `overlaps` too.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.core.jit import Kernel, inlined, kernel, leaf, on_demand
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.simd import (
    WIDE,
    WIDTH,
    common_bits,
    fma,
    load,
    minimum,
    padded,
    prefetch,
    splat,
    store,
    total,
    transpose,
)

LANES = 64
TILE = 6  # streamed rows whose sums stay in registers
STRIP = 16 * TILE  # streamed rows whose products stay in the first-level cache


class Matrix(NamedTuple):
    """Row r begins at values[starts[r]]. Sparse rows end where the next begins."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    width: int
    dense: bool
    bit_words: int  # the last values of a dense row, which hold 32 columns of 0 or 1 each


class Panel(NamedTuple):
    values: np.ndarray  # line, lane
    lines: np.ndarray  # sparse rows only: each column's line, where line 0 is all zeros


def strided(values: np.ndarray, starts: np.ndarray, width: int) -> Matrix:
    """Dense rows that lie anywhere in a flat float32 array."""
    return Matrix(values, np.empty(0, np.int32), starts, width, True, 0)


def matrix(rows: Rows, starts: np.ndarray | None = None) -> Matrix:
    """A view of a float32 array or CSR matrix. An earlier view's `starts` save making them."""
    count, width = rows.shape
    if isinstance(rows, np.ndarray):
        starts = np.arange(count + 1) * width if starts is None else starts
        return strided(rows.reshape(-1), starts, width)
    starts = rows.indptr.astype(np.int64) if starts is None else starts
    return Matrix(rows.data, rows.indices.astype(np.int32, copy=False), starts, width, False, 0)


@inlined
def row_span(rows: Matrix, row: int) -> slice:
    start = rows.starts[row]
    return slice(start, start + rows.width if rows.dense else rows.starts[row + 1])


@kernel
def squared_norms(rows: Matrix) -> np.ndarray:
    norms = np.empty(len(rows.starts) - 1, np.float32)
    for row in range(len(norms)):
        values = rows.values[row_span(rows, row)]
        norms[row] = dot(values, values)
    return norms


@kernel
def self_overlaps(rows: Matrix) -> np.ndarray:
    """What `overlap` gives for each row and itself."""
    sums = np.empty(len(rows.starts) - 1, np.float32)
    for row in range(len(sums)):
        values, overlaps = rows.values[row_span(rows, row)], np.float32(0)
        for at in range(len(values)):
            overlaps += values[at] if rows.dense else abs(values[at])
        sums[row] = overlaps
    return sums


@inlined
def row_dot(rows: Matrix, row: int, vector: np.ndarray) -> float:
    """With a float32 vector that has a value for every column."""
    span = row_span(rows, row)
    if rows.dense:
        return dot(rows.values[span], vector)
    result: Any = np.float32(0)
    for at in range(np.uint64(span.start), np.uint64(span.stop)):
        result += rows.values[at] * vector[np.uint32(rows.columns[at])]
    return result


@inlined
def add_row(rows: Matrix, row: int, amount: float, vector: np.ndarray) -> None:
    span = row_span(rows, row)
    values = rows.values[span]
    if rows.dense:
        for column in range(len(values)):
            vector[column] += amount * values[column]
    else:
        for at, column in enumerate(rows.columns[span]):
            vector[np.uint32(column)] += amount * values[at]


@inlined
def dot(a: np.ndarray, b: np.ndarray) -> float:
    whole = len(a) // WIDTH * WIDTH
    sums = splat(0.0, WIDTH)
    for at in range(0, whole, WIDTH):
        sums = fma(load(a, at, WIDTH), load(b, at, WIDTH), sums)
    result = total(sums)
    for at in range(whole, len(a)):
        result += a[at] * b[at]
    return result


@kernel
def aligned(count: int) -> np.ndarray:
    """Uninitialised float32 values that begin at a cache line."""
    room = np.empty(count + WIDTH, np.float32)
    skip = -(np.int64(room.ctypes.data) // 4) % WIDTH
    return room[skip : skip + count]


@kernel
def new_panel(rows: Matrix) -> Panel:
    lines = rows.width
    if not rows.dense:
        longest = 0
        for row in range(len(rows.starts) - 1):
            longest = max(longest, rows.starts[row + 1] - rows.starts[row])
        lines = 1 + min(lines, LANES * longest)
    return Panel(aligned(lines * LANES), np.zeros(0 if rows.dense else rows.width, np.int32))


@leaf
def fill_panel(panel: Panel, rows: Matrix, chosen: np.ndarray) -> None:
    """Makes each chosen row a lane. Lanes that pad the last vector hold harmless values."""
    if rows.dense:
        whole = rows.width // WIDTH * WIDTH
        for first in range(0, len(chosen), WIDTH):
            for column in range(0, whole, WIDTH):
                for lane in range(WIDTH):
                    start = rows.starts[chosen[min(first + lane, len(chosen) - 1)]]
                    part = load(rows.values, start + column, WIDTH)
                    store(panel.values, (column + lane) * LANES + first, part)
                transpose(panel.values, column * LANES + first, LANES)
        for lane in range(padded(len(chosen))):
            values = rows.values[row_span(rows, chosen[min(lane, len(chosen) - 1)])]
            for column in range(whole, rows.width):
                panel.values[column * LANES + lane] = values[column]
        return
    store(panel.values, 0, splat(0.0, LANES))
    used = 1
    for lane, row in enumerate(chosen):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            column = rows.columns[at]
            if panel.lines[column] == 0:
                panel.lines[column] = used
                store(panel.values, used * LANES, splat(0.0, LANES))
                used += 1
            panel.values[panel.lines[column] * LANES + lane] = rows.values[at]


@leaf
def clear_panel(panel: Panel, rows: Matrix, chosen: np.ndarray) -> None:
    """Undoes `fill_panel`, so that the panel can be filled again."""
    if not rows.dense:
        for row in chosen:
            for at in range(rows.starts[row], rows.starts[row + 1]):
                panel.lines[rows.columns[at]] = 0


@inlined
def _add(minima: bool, one: float, line: Any, value: float, sums: Any) -> Any:
    if not minima:
        return fma(line, value, sums)
    if WIDE == WIDTH:  # No register is left for the 1.
        return sums + minimum(line, value)
    # Multiplying by a 1 that the compiler cannot see moves the sum off the units that compare.
    return fma(minimum(line, value), one, sums)


@inlined
def _start(rows: Matrix, chosen: np.ndarray, place: int) -> np.uint64:
    """Past the end, the last row stands in. Unsigned indices need no test for their sign."""
    return np.uint64(rows.starts[np.uint64(chosen[np.uint64(min(place, len(chosen) - 1))])])


@functools.cache
def _tile_kernel(width: int, minima: bool) -> Kernel:
    @inlined
    def tile(
        panel: np.ndarray, lane: int, rows: Matrix, chosen: np.ndarray, first: int, out: np.ndarray
    ) -> None:
        at0, at1 = _start(rows, chosen, first), _start(rows, chosen, first + 1)
        at2, at3 = _start(rows, chosen, first + 2), _start(rows, chosen, first + 3)
        at4, at5 = _start(rows, chosen, first + 4), _start(rows, chosen, first + 5)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat(0.0, width)
        values, one = rows.values, np.float32(rows.dense)
        for column in range(rows.width - rows.bit_words):
            line, step = load(panel, column * LANES + lane, width), np.uint64(column)
            sum0 = _add(minima, one, line, values[at0 + step], sum0)
            sum1 = _add(minima, one, line, values[at1 + step], sum1)
            sum2 = _add(minima, one, line, values[at2 + step], sum2)
            sum3 = _add(minima, one, line, values[at3 + step], sum3)
            sum4 = _add(minima, one, line, values[at4 + step], sum4)
            sum5 = _add(minima, one, line, values[at5 + step], sum5)
        for column in range(rows.width - rows.bit_words, rows.width):
            line, step = load(panel, column * LANES + lane, width), np.uint64(column)
            sum0 = sum0 + common_bits(line, values[at0 + step])
            sum1 = sum1 + common_bits(line, values[at1 + step])
            sum2 = sum2 + common_bits(line, values[at2 + step])
            sum3 = sum3 + common_bits(line, values[at3 + step])
            sum4 = sum4 + common_bits(line, values[at4 + step])
            sum5 = sum5 + common_bits(line, values[at5 + step])
        for row, sums in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
            store(out, (first + row) * LANES + lane, sums)

    return tile


@inlined
def _add_term(minima: bool, panel: Panel, rows: Matrix, at: int, sums: Any) -> Any:
    place = panel.lines[np.uint32(rows.columns[np.uint64(at)])]
    line, value = load(panel.values, np.int64(place) * LANES, LANES), rows.values[np.uint64(at)]
    if minima:  # The terms that a sparse row leaves out must be zero, whatever the other's sign.
        return sums + (minimum(line, value) - minimum(line, 0.0) - min(value, 0.0))
    return fma(line, value, sums)


@inlined
def _sparse_tile(
    minima: bool, panel: Panel, rows: Matrix, row0: int, row1: int, out: np.ndarray
) -> None:
    """Two rows in step, because each sum must wait for its last term."""
    at0, end0 = rows.starts[row0], rows.starts[row0 + 1]
    at1, end1 = rows.starts[row1], rows.starts[row1 + 1]
    sum0 = sum1 = splat(0.0, LANES)
    both = min(end0 - at0, end1 - at1)
    for step in range(both):
        sum0 = _add_term(minima, panel, rows, at0 + step, sum0)
        sum1 = _add_term(minima, panel, rows, at1 + step, sum1)
    for at in range(at0 + both, end0):
        sum0 = _add_term(minima, panel, rows, at, sum0)
    for at in range(at1 + both, end1):
        sum1 = _add_term(minima, panel, rows, at, sum1)
    store(out, 0, sum0)
    store(out, LANES, sum1)


def _dense_kernel(minima: bool) -> Kernel:
    wide_tile, narrow_tile = _tile_kernel(WIDE, minima), _tile_kernel(WIDTH, minima)

    @on_demand
    @leaf
    def dense(panel: Panel, lanes: int, rows: Matrix, chosen: np.ndarray, out: np.ndarray) -> None:
        wide = padded(lanes) // WIDE * WIDE
        for first in range(0, len(chosen), TILE):
            # With few lanes the rows pass too quickly for the CPU to fetch them unasked.
            for row in chosen[first + TILE : first + 2 * TILE if wide < LANES else 0]:
                for column in range(0, rows.width, WIDTH):
                    prefetch(rows.values, rows.starts[row] + column)
            for lane in range(0, wide, WIDE):
                wide_tile(panel.values, lane, rows, chosen, first, out)
            for lane in range(wide, lanes, WIDTH):
                narrow_tile(panel.values, lane, rows, chosen, first, out)

    return dense


def _sparse_kernel(minima: bool) -> Kernel:
    @on_demand
    @leaf
    def sparse(panel: Panel, rows: Matrix, chosen: np.ndarray, out: np.ndarray) -> None:
        for place in range(0, len(chosen), 2):
            other = chosen[min(place + 1, len(chosen) - 1)]
            _sparse_tile(minima, panel, rows, chosen[place], other, out[place * LANES :])

    return sparse


def _block_kernel(minima: bool) -> Kernel:
    dense, sparse = _dense_kernel(minima), _sparse_kernel(minima)

    @inlined
    def block(panel: Panel, lanes: int, rows: Matrix, chosen: np.ndarray, out: np.ndarray) -> None:
        """out[i * LANES + lane] is for chosen row i and the panel's lane. It needs whole tiles."""
        if rows.dense:
            dense(panel, lanes, rows, chosen, out)
        else:
            sparse(panel, rows, chosen, out)

    return block


multiply, overlap = _block_kernel(False), _block_kernel(True)
