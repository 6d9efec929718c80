"""Summing a leaf's gradients for every test that could divide it.

A histogram has a cell for each test, with the sum over the rows that pass, and a last cell for all
the leaf's rows. An ordered feature has the tests "bins 1 to n" and, if it has gaps, also "bins 0 to
n". Any other has the tests "bin n". Histograms add up: over ranks, and over a leaf's two parts.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.binning import GROUP, STRIDE, Binned
from m3mpi.learners.boost.features import Features
from m3mpi.learners.boost.gradients import Gradients
from m3mpi.learners.boost.partition import Partition
from m3mpi.learners.boost.rows import BLOCK
from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.masks import lowest_bit
from m3mpi.learners.core.runs import copy_values, offsets_of
from m3mpi.learners.core.simd import WIDTH, popcount, prefetch

_ROWS_AT_ONCE = 512  # Their bins stay in cache while one group after another is counted.
MOST_BYTES = 1 << 28  # of kept histograms


class Histograms(NamedTuple):
    cells: np.ndarray  # of each leaf; the leaves for which there is no room share the last line
    starts: np.ndarray  # of each feature's cells
    bins: np.ndarray
    is_ordered: np.ndarray
    counters: np.ndarray  # all 0 between leaves
    rows: np.ndarray  # those being counted
    packed: np.ndarray  # their gradients


def new_histograms(features: Features, binned: Binned, leaves: int) -> Histograms:
    starts = offsets_of(features.bins * (1 + (features.is_ordered & features.has_gaps)))
    width = starts[-1] + WIDTH  # Vectors are read past a feature's end.
    cells = np.zeros((min(leaves, 1 + MOST_BYTES // (8 * width)), width), np.int64)
    counters = np.zeros(binned.counter_starts[-1] + GROUP * STRIDE, np.int64)
    rows, packed = (np.zeros(2 * (_ROWS_AT_ONCE + BLOCK), kind) for kind in (np.uint64, np.int64))
    return Histograms(cells, starts, features.bins, features.is_ordered, counters, rows, packed)


@inlined
def passing_bins(histograms: Histograms, feature: int, cell: int) -> tuple[int, int]:
    """The lowest and highest bin that pass a cell's test."""
    number, bins = cell - histograms.starts[feature] + 1, histograms.bins[feature]
    if not histograms.is_ordered[feature]:
        return number, number
    return (1, number) if number <= bins else (0, number - bins)


@inlined
def _list_rows(mask: np.uint64, first: np.uint64, rows: np.ndarray, listed: int) -> int:
    """Writes four at a time, needed or not, since a loop's end is hard to predict."""
    end, at = listed + popcount(mask), np.uint64(listed)
    while True:
        for _ in range(4):
            rows[at] = first + lowest_bit(mask)
            mask &= mask - np.uint64(1)
            at += np.uint64(1)
        if mask == 0:
            return end


@leaf
def _count(binned: Binned, all_packed: np.ndarray, histograms: Histograms, listed: int) -> int:
    """Adds the first of the listed rows to the counters of their bins, and returns their sum.

    Meanwhile the others are fetched, since waiting for memory would take longer than counting.
    """
    rows, packed, groups = histograms.rows, histograms.packed, binned.groups
    count, width, total = min(listed, _ROWS_AT_ONCE), groups.shape[1], 0
    for at in range(count):
        prefetch(groups, np.int64(rows[at]) * width)
        packed[at] = all_packed[rows[at]]
        total += packed[at]
    for at in range(count if len(binned.row_counters) else 0):
        prefetch(binned.row_counters, binned.row_starts[rows[at]])
    for group in range(width):
        counters = histograms.counters[group * GROUP * STRIDE :]
        for at in range(count):
            soon = np.int64(rows[np.uint64(min(at + count, listed - 1))])
            prefetch(groups, soon * width + group)
            if group == width - 1:
                prefetch(all_packed, soon)
            bins, gradient = groups[rows[at], group], packed[at]
            for member in range(GROUP):
                counter = bins >> np.uint64(8 * member) & np.uint64(255)
                counters[np.uint64(member * STRIDE) + counter] += gradient
    for at in range(count if len(binned.row_counters) else 0):
        prefetch(binned.row_starts, np.int64(rows[np.uint64(min(at + count, listed - 1))]))
        first, end = binned.row_starts[rows[at]], binned.row_starts[rows[at] + np.uint64(1)]
        gradient = packed[at]
        for entry in range(np.uint64(first), np.uint64(end)):
            histograms.counters[binned.row_counters[entry]] += gradient
    return total


@leaf
def _fill_cells(binned: Binned, histograms: Histograms, total: int, cells: np.ndarray) -> None:
    for feature in range(len(histograms.bins)):
        bins, first = histograms.bins[feature], binned.counter_starts[feature]
        counters = histograms.counters[first : first + bins + 1]
        tests = cells[histograms.starts[feature] : histograms.starts[feature + 1]]
        if feature >= binned.dense:
            uncounted = total
            for counter in counters:
                uncounted -= counter
            counters[binned.usual[feature]] += uncounted
        passing, carried = 0, -np.int64(histograms.is_ordered[feature])
        for test in range(bins):
            tests[test] = passing = (passing & carried) + counters[test + 1]
        with_gaps, gaps = tests[bins:], counters[0]
        for test in range(len(with_gaps)):
            with_gaps[test] = tests[test] + gaps
        counters[:] = 0
    cells[-1] = total


@leaf
def count_leaf(
    binned: Binned,
    gradients: Gradients,
    partition: Partition,
    number: int,
    histograms: Histograms,
    cells: np.ndarray,
) -> None:
    """Writes the histogram of this rank's sampled rows in a leaf."""
    entry, end, total, listed = partition.firsts[number], partition.ends[number], 0, 0
    while entry < end or listed:
        while entry < end and listed < 2 * _ROWS_AT_ONCE:
            block = partition.blocks[entry]
            mask = partition.masks[entry] & gradients.sampled[block]
            listed = _list_rows(mask, np.uint64(block * BLOCK), histograms.rows, listed)
            entry += np.uint64(1)
        total += _count(binned, gradients.packed, histograms, listed)
        listed = max(listed - _ROWS_AT_ONCE, 0)
        copy_values(histograms.rows[_ROWS_AT_ONCE:][:listed], histograms.rows)
    _fill_cells(binned, histograms, total, cells)


@inlined
def subtract(cells: np.ndarray, part: np.ndarray) -> None:
    for cell in range(len(cells)):
        cells[cell] -= part[cell]
