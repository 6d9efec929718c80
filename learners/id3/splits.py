"""Choosing a node's test from its counts, and describing its children."""

import numpy as np

from m3mpi.learners.core.grid import star_sum
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.id3.chooser import CUT, GAIN, SPLIT_INFORMATION, TIE, Chooser
from m3mpi.learners.id3.gains import rate_columns
from m3mpi.learners.id3.tree import (
    BRANCHES,
    COLUMN,
    FALLBACK,
    MAJORITY,
    RIGHT,
    ROWS,
    THRESHOLD,
    VALUE,
)


@leaf
def _best_column(chooser: Chooser) -> int:
    """By gain, or by gain ratio among the columns of at least average gain. -1 for none."""
    ratings, floor = chooser.ratings, TIE if chooser.policy.needs_gain else -TIE
    gains, spreads = ratings[GAIN], ratings[SPLIT_INFORMATION]
    total, usable = 0.0, 0
    for column in range(len(gains)):
        counts = (spreads[column] > 0) & (gains[column] > -TIE)
        total, usable = total + gains[column] * counts, usable + counts
    if chooser.policy.by_ratio and usable:
        floor = max(floor, total / usable - TIE)
    best, best_merit = -1, -0.5
    for column in range(len(gains) if usable else 0):
        gain, spread = gains[column], spreads[column]
        merit = gain / max(spread, TIE * TIE) if chooser.policy.by_ratio else gain
        eligible = (spread > 0) & (gain > floor)
        merit = merit * eligible - (1 - eligible)  # no branch, since it could not be foretold
        if merit > best_merit + TIE:
            best, best_merit = column, merit
    return best


@kernel
def choose(chooser: Chooser, counts: np.ndarray, node: np.ndarray, children: np.ndarray) -> int:
    """Writes the node's test and its children, if this rank holds the best column."""
    chooser.ratings[:] = 0
    rate_columns(chooser, counts, np.int64(node[ROWS]))
    star_sum(chooser.columns_grid, chooser.ratings)
    column = _best_column(chooser)
    if not chooser.low <= column < chooser.high:
        return 0
    node[COLUMN], node[THRESHOLD] = column, chooser.ratings[CUT, column]
    lines = counts[:, chooser.offsets[column] : chooser.offsets[column + 1]]
    return _describe_children(lines, node, children)


@leaf
def _describe_children(lines: np.ndarray, node: np.ndarray, children: np.ndarray) -> int:
    cut, branches, most = node[THRESHOLD], 0, 0
    for step in range(2 if cut else lines.shape[1] - 1):
        value = 0 if cut else step + 1
        _describe(lines, cut, step, value, False, children[branches])
        if children[branches, ROWS] > most:
            most, node[FALLBACK] = children[branches, ROWS], branches
        branches += children[branches, ROWS] > 0
    largest = children[node[FALLBACK]]
    _describe(lines, cut, node[FALLBACK], largest[VALUE], True, largest)
    node[BRANCHES] = branches
    return branches


@leaf
def _describe(
    lines: np.ndarray,
    cut: int,
    half: int,
    value: int,
    with_missing: bool,
    child: np.ndarray,
) -> None:
    low, high = (cut + 1, lines.shape[1]) if half else (1, cut + 1)
    if value:
        low, high = value, value + 1
    child[:] = 0
    child[VALUE] = value
    for side in range(len(lines)):
        count = lines[side, 0] if with_missing else 0
        for line in range(low, high):
            count += lines[side, line]
        child[ROWS] += count
        if count > child[RIGHT]:
            child[MAJORITY], child[RIGHT] = side, count
