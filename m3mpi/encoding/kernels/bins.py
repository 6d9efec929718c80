"""Binning numbers: a code is 1 + the count of edges below the value, or 0 where it is missing."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.masks import above
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.core.simd import load, popcount

_FAN = 16  # edges that a value is compared with at once
_ROWS_AT_ONCE = 128


class SearchTree(NamedTuple):
    """A feature's last level has its edges, and each earlier one every 16th of the next."""

    pivots: np.ndarray  # each level is filled up with infinities
    level_starts: np.ndarray
    first_levels: np.ndarray  # of each feature


def search_tree(edges: np.ndarray, starts: np.ndarray) -> SearchTree:
    counts, powers = np.diff(starts), _FAN ** np.arange(6)
    depths = np.maximum(powers.searchsorted(counts, "right"), 1)
    first_levels, features = offsets_of(depths), np.arange(len(counts)).repeat(depths)
    strides = powers[first_levels[features + 1] - 1 - np.arange(len(features))]
    sizes = counts[features] // strides
    level_starts = offsets_of((sizes // _FAN + 1) * _FAN)
    pivots, ranks = np.full(level_starts[-1], np.inf), places_of(np.ones_like(sizes), sizes)
    chosen = starts[features].repeat(sizes) + ranks * strides.repeat(sizes) - 1
    pivots[places_of(level_starts[:-1], sizes)] = edges[chosen]
    return SearchTree(pivots, level_starts.astype(np.uint64), first_levels.astype(np.uint64))


@inlined
def _code(tree: SearchTree, first_level: np.uint64, end: np.uint64, value: float) -> np.uint64:
    count = np.uint64(0)
    for level in range(first_level, end):
        count *= np.uint64(_FAN)
        pivots = load(tree.pivots, np.int64(tree.level_starts[level] + count), _FAN)
        count += np.uint64(popcount(above(value, pivots)))
    return count + np.uint64(value == value)


@leaf
def assign_bins(
    numbers: np.ndarray, columns: np.ndarray, tree: SearchTree, out: np.ndarray
) -> None:
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block, codes = numbers[top : top + _ROWS_AT_ONCE], out[top:]
        for feature, column in enumerate(columns):
            first, end = tree.first_levels[feature], tree.first_levels[feature + 1]
            for row in range(len(block)):
                value = np.float64(block[row, np.uint64(feature)])
                codes[row, np.uint64(column)] = _code(tree, first, end, value)


@leaf
def assign_sparse_bins(
    values: np.ndarray, features: np.ndarray, tree: SearchTree, out: np.ndarray
) -> None:
    for at, feature in enumerate(features):
        out[at] = _code(
            tree, tree.first_levels[feature], tree.first_levels[feature + 1], values[at]
        )


@leaf
def look_up_bins(numbers: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """For a table of nothing but bytes, whose codes are table[byte, column]."""
    for row in range(len(numbers)):
        values, line = numbers[row], out[row]
        for column in range(len(values)):
            line[column] = table[values[column], column]
