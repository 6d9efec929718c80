"""The perceptron's inputs, or nodes, as integers, whose sums are the same at any rank count.

A value counts as trunc(value * unit). Rows of only 0 and 1 are also held as bits, which gives
the same sums from a thirty-second of the memory. Ranks share the nodes in runs of GROUP.
"""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import Matrix, row_span
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import (
    WIDTH,
    add_where,
    convert,
    integer_fma,
    load,
    load_first,
    popcount,
    prefetch,
    splat,
    store,
    total,
)

GROUP = 32


class Nodes(NamedTuple):
    rows: Matrix
    bits: np.ndarray  # uint32, a line for each row; or no lines
    unit: float
    products: np.ndarray  # empty, and of a type that holds the product of any two rows


class Weights(NamedTuple):
    """This rank holds the weights of the nodes from `low` to `high`. The others stay zero."""

    low: int
    high: int
    now: np.ndarray
    lagged: np.ndarray  # each change times its moment, from which the average follows
    narrow: np.ndarray  # int32: stands in for `now` where rows are bits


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


@kernel
def own_nodes(nodes: Nodes, rows: np.ndarray, weights: Weights) -> Nodes:
    """With a copy of this rank's bits of these rows, which an epoch then reads straight through.

    The rows are renumbered to match.
    """
    first, count = weights.low // GROUP, len(rows) if len(nodes.bits) else 0
    bits = np.empty((count, weights.high // GROUP - first), np.uint32)
    for at in range(count):
        copy_values(nodes.bits[rows[at], first : first + bits.shape[1]], bits[at])
        rows[at] = at
    return Nodes(nodes.rows, bits, nodes.unit, nodes.products)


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
        bits, first = nodes.bits[np.uint64(row)], 0
        while first < len(bits):
            sums = convert(splat(0.0, GROUP), np.int32)
            for group in range(first, min(first + narrow_run, len(bits))):
                narrow = load(weights.narrow, weights.low + group * GROUP, GROUP)
                sums = add_where(sums, bits[np.uint64(group)], narrow)
            result, first = result + total(sums), first + narrow_run
        return result
    if nodes.rows.dense:
        sums = convert(splat(0.0, WIDTH), np.int64)
        for at in range(weights.low, min(weights.high, nodes.rows.width), WIDTH):
            sums = integer_fma(_inputs(nodes, row, at), load(weights.now, at, WIDTH), sums)
        return total(sums)
    span = _own_span(nodes.rows, row, weights)
    values = nodes.rows.values[span]
    for at, column in enumerate(nodes.rows.columns[span]):
        result += np.int64(values[at] * unit) * weights.now[column]
    return result


@inlined
def _inputs(nodes: Nodes, row: int, at: int) -> Any:
    """A vector of a dense row's nodes, from that one on."""
    width = nodes.rows.width
    values = convert(load_first(nodes.rows.values, row * width + at, width - at, WIDTH), np.float32)
    return convert(convert(values * nodes.unit, np.int32), np.int64)


@inlined
def fetch_ahead(nodes: Nodes, row: int, weights: Weights) -> None:
    """A short row is over before the CPU would notice that it is being read."""
    if nodes.rows.dense and not len(nodes.bits):
        for column in range(weights.low, min(weights.high, weights.low + 256), 16):
            prefetch(nodes.rows.values, row * nodes.rows.width + column)


@leaf
def overlap(nodes: Nodes, one: int, other: int, weights: Weights) -> np.int64:
    """This rank's part of two rows' product."""
    result, unit, rows = np.int64(0), np.float32(nodes.unit), nodes.rows
    if len(nodes.bits):
        mine, yours = nodes.bits[one], nodes.bits[other]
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


@inlined
def adjust(nodes: Nodes, row: int, weights: Weights, sign: int) -> None:
    """Moves the weights of the row's active nodes, and of no others."""
    if len(nodes.bits):
        _add_bits(nodes, row, weights, sign, weights.narrow)
    else:
        _add_values(nodes, row, weights, sign, weights.now)


@inlined
def add_lag(nodes: Nodes, row: int, weights: Weights, lag: int) -> None:
    if len(nodes.bits):
        _add_bits(nodes, row, weights, lag, weights.lagged)
    else:
        _add_values(nodes, row, weights, lag, weights.lagged)


@inlined
def _add_bits(nodes: Nodes, row: int, weights: Weights, times: int, sums: np.ndarray) -> None:
    bits = nodes.bits[np.uint64(row)]
    for group in range(len(bits)):
        at = weights.low + group * GROUP
        store(sums, at, add_where(load(sums, at, GROUP), bits[group], times))


@inlined
def _add_values(nodes: Nodes, row: int, weights: Weights, times: int, sums: np.ndarray) -> None:
    if nodes.rows.dense:
        for at in range(weights.low, min(weights.high, nodes.rows.width), WIDTH):
            store(sums, at, integer_fma(_inputs(nodes, row, at), times, load(sums, at, WIDTH)))
    else:
        span, unit = _own_span(nodes.rows, row, weights), np.float32(nodes.unit)
        values = nodes.rows.values[span]
        for at, column in enumerate(nodes.rows.columns[span]):
            sums[column] += times * np.int64(values[at] * unit)
