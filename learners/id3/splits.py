"""Choosing a node's test from its counts: counts[offsets[column] + code, class]."""

from typing import NamedTuple

import numpy as np

from learners.core.grid import Grid, star_sum
from learners.core.jit import inlined, kernel, leaf
from learners.id3.tree import (
    BRANCHES,
    COLUMN,
    FALLBACK,
    MAJORITY,
    RIGHT,
    ROWS,
    THRESHOLD,
    VALUE,
)

GAIN, SPLIT_INFORMATION, CUT = range(3)
_TIE = 1e-9  # bits per row within which gains count as equal


class Chooser(NamedTuple):
    low: int  # this rank rates the columns from low to high
    high: int
    offsets: np.ndarray
    ordered: np.ndarray
    by_ratio: bool
    needs_gain: bool
    min_rows: int
    small_xlogx: np.ndarray
    ratings: np.ndarray  # column, (GAIN, SPLIT_INFORMATION, CUT)
    sums: np.ndarray  # three lines of class counts to work in
    columns_grid: Grid


@inlined
def _xlogx(small: np.ndarray, count: int) -> float:
    return small[np.uint64(count)] if count < len(small) else count * np.log2(count)


@inlined
def _next_filled(cells: np.ndarray, line: int, classes: int) -> int:
    """The first line from this one on with any count. A small node leaves most lines empty."""
    at = line * classes
    while cells[np.uint64(at)] == 0:
        at += 1
    return line if at < (line + 1) * classes else at // classes


@leaf
def _rate_columns(chooser: Chooser, counts: np.ndarray, rows: int) -> None:
    """Entropies are in bits times rows, and missing values add nothing to a gain."""
    small, classes, least = chooser.small_xlogx, counts.shape[1], chooser.min_rows
    totals, left, everyone = chooser.sums[0], chooser.sums[1], chooser.sums[2]
    cells, everyone[:] = counts.reshape(counts.size), 0
    for line in range(chooser.offsets[chooser.low + 1] if chooser.high > chooser.low else 0):
        for side in range(classes):
            everyone[side] += counts[line, side]
    for column in range(chooser.low, chooser.high):
        first, known = chooser.offsets[column] + 1, 0
        before = 0.0
        for side in range(classes):
            totals[side], left[side] = everyone[side] - counts[first - 1, side], 0
            known += totals[side]
            before -= _xlogx(small, totals[side])
        before += _xlogx(small, known)
        after, sizes, passed, choices, cut, last = 0.0, 0.0, 0, 0, 0, 0
        line = first - 1
        while passed < known and known >= 2 * least:
            line = _next_filled(cells, line + 1, classes)
            here, size = counts[np.uint64(line)], 0
            for side in range(classes):
                size += here[side]
            if not chooser.ordered[column]:
                sizes += _xlogx(small, size)
                after += _xlogx(small, size)
                for side in range(classes):
                    after -= _xlogx(small, here[side])
                choices, passed = choices + (size >= least), passed + size
                continue
            if least <= passed <= known - least:
                halves = entropy = _xlogx(small, passed) + _xlogx(small, known - passed)
                for side in range(classes):
                    entropy -= _xlogx(small, left[side]) + _xlogx(small, totals[side] - left[side])
                if choices == 0 or entropy < after - _TIE * rows:
                    after, sizes, cut = entropy, halves, (last + line - 1) // 2 - first + 1
                choices += 1
            passed, last = passed + size, line
            for side in range(classes):
                left[side] += here[side]
        if choices >= (1 if cut else 2):
            # Naming one threshold of many costs bits (Quinlan, 1996).
            naming = np.log2(choices) if cut and chooser.by_ratio else 0.0
            spread = _xlogx(small, rows) - sizes - _xlogx(small, rows - known)
            rating = chooser.ratings[column]
            rating[GAIN], rating[SPLIT_INFORMATION] = (
                (before - after - naming) / rows,
                spread / rows,
            )
            rating[CUT] = cut


@leaf
def _best_column(chooser: Chooser) -> int:
    """By gain, or by gain ratio among the columns of at least average gain. -1 for none."""
    ratings, floor = chooser.ratings, _TIE if chooser.needs_gain else -_TIE
    gains, usable = 0.0, 0
    for rating in ratings:
        if rating[SPLIT_INFORMATION] > 0 and rating[GAIN] > -_TIE:
            gains, usable = gains + rating[GAIN], usable + 1
    if chooser.by_ratio and usable:
        floor = max(floor, gains / usable - _TIE)
    best, best_merit = -1, -1.0
    for column in range(len(ratings)):
        gain, spread = ratings[column, GAIN], ratings[column, SPLIT_INFORMATION]
        if spread > 0 and gain > floor:
            merit = gain / spread if chooser.by_ratio else gain
            if merit > best_merit + _TIE:
                best, best_merit = column, merit
    return best


@kernel
def choose(chooser: Chooser, counts: np.ndarray, node: np.ndarray, children: np.ndarray) -> int:
    """Writes the node's test and its children, if this rank holds the best column."""
    chooser.ratings[:] = 0
    _rate_columns(chooser, counts, node[ROWS])
    star_sum(chooser.columns_grid, chooser.ratings)
    column = _best_column(chooser)
    if not chooser.low <= column < chooser.high:
        return 0
    node[COLUMN], node[THRESHOLD] = column, chooser.ratings[column, CUT]
    lines = counts[chooser.offsets[column] : chooser.offsets[column + 1]]
    return _describe_children(lines, node, children)


@leaf
def _describe_children(lines: np.ndarray, node: np.ndarray, children: np.ndarray) -> int:
    cut, branches, most = node[THRESHOLD], 0, 0
    for step in range(2 if cut else len(lines) - 1):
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
    low, high = (cut + 1, len(lines)) if half else (1, cut + 1)
    if value:
        low, high = value, value + 1
    child[:] = 0
    child[VALUE] = value
    for side in range(lines.shape[1]):
        count = lines[0, side] if with_missing else 0
        for line in range(low, high):
            count += lines[line, side]
        child[ROWS] += count
        if count > child[RIGHT]:
            child[MAJORITY], child[RIGHT] = side, count
