"""Counting a node's examples by class and line."""

import numpy as np

from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.simd import count_equal, load, prefetch, splat, store
from m3mpi.learners.id3.chooser import COLUMNS_AT_ONCE, Chooser

CLASS_BITS = 16  # an example is its row number, shifted, and its class: one read fetches both
CLASS_MASK = (1 << CLASS_BITS) - 1
AHEAD = 64  # examples, whose rows are fetched before they are needed
_LONGEST_RUN = 255  # a lane counts in one byte


@leaf
def count(
    codes: np.ndarray,
    examples: np.ndarray,
    first: int,
    last: int,
    chooser: Chooser,
    counts: np.ndarray,
) -> None:
    """Adds examples[first:last], a run of one class at a time."""
    low, high, width = chooser.low, chooser.high, codes.shape[1]
    reach = max(high, low + COLUMNS_AT_ONCE * (chooser.tallies.codes > 0)) - 1
    last_safe_row = (codes.size - COLUMNS_AT_ONCE) // width - 1  # vectors read past a row's end
    while first < last:
        side, end, safe = examples[first] & CLASS_MASK, first, True
        limit = min(first + _LONGEST_RUN, last)
        while end < limit and examples[end] & CLASS_MASK == side:
            soon = (examples[min(end + AHEAD, len(examples) - 1)] >> CLASS_BITS) * width
            prefetch(codes, soon + low)
            prefetch(codes, soon + reach)
            safe &= examples[end] >> CLASS_BITS <= last_safe_row
            end += 1
        if safe and 0 < chooser.tallies.codes <= end - first:
            _count_by_code(codes, examples[first:end], chooser, counts[side])
        else:
            _count_by_row(codes, examples[first:end], chooser, counts[side])
        first = end


@inlined
def _count_by_row(codes: np.ndarray, run: np.ndarray, chooser: Chooser, counts: np.ndarray) -> None:
    offsets = chooser.offsets[chooser.low : chooser.high]
    for example in run:
        row = codes[np.uint64(example >> CLASS_BITS), chooser.low : chooser.high]
        for column in range(len(row)):
            counts[np.uint64(offsets[column] + row[column])] += 1


@inlined
def _count_by_code(
    codes: np.ndarray, run: np.ndarray, chooser: Chooser, counts: np.ndarray
) -> None:
    """Where there are few codes, it is quicker to look for each in many columns at once."""
    width, tallies = codes.shape[1], chooser.tallies.room
    for left in range(chooser.low, chooser.high, COLUMNS_AT_ONCE):
        for code in range(0, chooser.tallies.codes, 4):
            sum0 = sum1 = sum2 = sum3 = splat(np.uint8(0), COLUMNS_AT_ONCE)
            for example in run:
                row = load(codes, (example >> CLASS_BITS) * width + left, COLUMNS_AT_ONCE)
                sum0, sum1 = count_equal(sum0, row, code), count_equal(sum1, row, code + 1)
                sum2, sum3 = count_equal(sum2, row, code + 2), count_equal(sum3, row, code + 3)
            for step, sums in enumerate((sum0, sum1, sum2, sum3)):
                store(tallies, (code + step) * COLUMNS_AT_ONCE, sums)
        right = min(left + COLUMNS_AT_ONCE, chooser.high)
        for line in range(np.uint64(chooser.offsets[left]), np.uint64(chooser.offsets[right])):
            counts[line] += tallies[chooser.tallies.places[line]]
