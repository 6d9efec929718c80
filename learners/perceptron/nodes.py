"""The perceptron's input nodes, as the integers that make `*sum` exact on any grid.

A value counts as trunc(value * unit). Rows of only 0 and 1 are also held as bits, which gives
the same sums from a thirty-second of the memory. A virtual processor holds GROUP nodes.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.products import Matrix, row_span
from m3mpi.learners.core.simd import add_where, load, popcount, prefetch, store, total

GROUP = 32


class Nodes(NamedTuple):
    rows: Matrix
    bits: np.ndarray  # uint32, a line for each row; or no lines
    unit: float


class Weights(NamedTuple):
    """Those of the nodes from `low` to `high`, which are this rank's; the others stay zero."""

    low: int
    high: int
    now: np.ndarray
    lagged: np.ndarray  # each change times its moment, from which the average follows
    narrow: np.ndarray  # int32: stands in for `now` where rows are bits
    zeros: np.ndarray


@leaf
def pack_bits(rows: np.ndarray, bits: np.ndarray) -> bool:
    """Whether every value is 0 or 1, in which case `bits` holds them."""
    for row in range(len(rows)):
        other = False
        for group in range(bits.shape[1]):
            values, word = rows[row, group * GROUP : (group + 1) * GROUP], np.uint32(0)
            for bit in range(len(values)):
                word = np.uint32(word | np.uint32(values[bit] == 1) << np.uint32(bit))
                other |= (values[bit] != 0) & (values[bit] != 1)
            bits[row, group] = word
        if other:
            return False
    return True


@inlined
def _own_span(rows: Matrix, row: int, weights: Weights) -> slice:
    span = row_span(rows, row)
    if rows.dense:
        return slice(span.start + weights.low, min(span.start + weights.high, span.stop))
    columns = rows.columns[span]
    return slice(
        span.start + _count_below(columns, weights.low),
        span.start + _count_below(columns, weights.high),
    )


@inlined
def _count_below(ascending: np.ndarray, limit: int) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < limit else (low, middle)
    return low


@inlined
def weighted_sum(nodes: Nodes, row: int, weights: Weights, narrow_run: int) -> int:
    """This rank's part of y. `narrow_run` groups can be summed in 32 bits without overflow."""
    result, unit = 0, np.float32(nodes.unit)
    if len(nodes.bits):
        bits, last = nodes.bits[row], weights.high // GROUP
        for first in range(weights.low // GROUP, last, narrow_run):
            sums = load(weights.zeros, 0, GROUP)
            for group in range(first, min(first + narrow_run, last)):
                active = bits[np.uint64(group)]
                sums = add_where(sums, active, load(weights.narrow, group * GROUP, GROUP))
            result += total(sums)
        return result
    span = _own_span(nodes.rows, row, weights)
    values, own = nodes.rows.values[span], weights.now[weights.low :]
    if nodes.rows.dense:
        for at in range(len(values)):
            result += np.int64(values[at] * unit) * own[at]
    else:
        for at, column in enumerate(nodes.rows.columns[span]):
            result += np.int64(values[at] * unit) * weights.now[column]
    return result


@inlined
def fetch_ahead(nodes: Nodes, row: int, weights: Weights) -> None:
    """A short row is over before the CPU would notice that it is being read."""
    if len(nodes.bits):
        first = weights.low // GROUP
        for group in range(first, min(weights.high // GROUP, first + 1024), 16):
            prefetch(nodes.bits, row * nodes.bits.shape[1] + group)
    elif nodes.rows.dense:
        for column in range(weights.low, min(weights.high, weights.low + 256), 16):
            prefetch(nodes.rows.values, row * nodes.rows.width + column)


@leaf
def overlap(nodes: Nodes, one: int, other: int, weights: Weights) -> np.int64:
    """This rank's part of two rows' product."""
    result, unit, rows = np.int64(0), np.float32(nodes.unit), nodes.rows
    if len(nodes.bits):
        own = slice(weights.low // GROUP, weights.high // GROUP)
        mine, yours = nodes.bits[one, own], nodes.bits[other, own]
        for group in range(len(mine)):
            result += popcount(np.uint64(mine[group] & yours[group]))
        return result
    spans = _own_span(rows, one, weights), _own_span(rows, other, weights)
    left, right = rows.values[spans[0]], rows.values[spans[1]]
    if rows.dense:
        for at in range(len(left)):
            result += np.int64(left[at] * unit) * np.int64(right[at] * unit)
        return result
    for at, column in enumerate(rows.columns[spans[0]]):
        match = _count_below(rows.columns[spans[1]], column)
        if match < len(right) and rows.columns[spans[1].start + match] == column:
            result += np.int64(left[at] * unit) * np.int64(right[match] * unit)
    return result


@leaf
def adjust(nodes: Nodes, row: int, weights: Weights, sign: int, moment: int) -> None:
    """Moves the weights of the row's active nodes, and of no others."""
    now, lagged, unit = weights.now, weights.lagged, np.float32(nodes.unit)
    if len(nodes.bits):
        for at in range(weights.low, weights.high, GROUP):
            active = nodes.bits[row, at // GROUP]
            store(weights.narrow, at, add_where(load(weights.narrow, at, GROUP), active, sign))
            store(lagged, at, add_where(load(lagged, at, GROUP), active, sign * moment))
        return
    span = _own_span(nodes.rows, row, weights)
    values = nodes.rows.values[span]
    if nodes.rows.dense:
        now, lagged = now[weights.low :], lagged[weights.low :]
        for at in range(len(values)):
            change = sign * np.int64(values[at] * unit)
            now[at] += change
            lagged[at] += moment * change
    else:
        for at, column in enumerate(nodes.rows.columns[span]):
            change = sign * np.int64(values[at] * unit)
            now[column] += change
            lagged[column] += moment * change
