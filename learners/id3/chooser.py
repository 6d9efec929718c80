"""The layout of a node's counts, the rules for choosing its test, and room to work in.

Counts are counts[class, line], where a line is one code of one column: offsets[column] + code.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.grid import Grid, share
from m3mpi.learners.core.jit import inlined
from m3mpi.learners.core.runs import offsets_of

# Kinds of line. MISSING opens every column, and the values are bit masks.
CATEGORY, MISSING, BIN = 0, 1, 2
GAIN, SPLIT_INFORMATION, CUT = range(3)
TIE = 1e-9  # bits per row within which gains count as equal
COLUMNS_AT_ONCE = 64
_FEW_CODES = 16
_TABLED_COUNTS = 1 << 16


class Policy(NamedTuple):
    by_ratio: bool
    needs_gain: bool
    min_rows: int


class Tallies(NamedTuple):
    """For counting code by code, in many columns at once."""

    codes: int  # the most that a column has, or 0 if those are too many
    room: np.ndarray  # code, column
    places: np.ndarray  # of each line in that room


class Ledger(NamedTuple):
    """One node's filled lines."""

    sizes: np.ndarray  # rows on each line, filled or not
    filled: np.ndarray
    firsts: np.ndarray  # where each column begins among the filled lines
    of_sizes: np.ndarray  # x log x of the rows in the branches that a filled line makes
    of_classes: np.ndarray  # the same, class by class


class Chooser(NamedTuple):
    policy: Policy
    columns_grid: Grid
    low: int  # this rank holds the columns from low to high
    high: int
    offsets: np.ndarray
    ordered: np.ndarray  # of each column
    kinds: np.ndarray  # of each line
    xlogx: np.ndarray  # of the counts in all but the largest nodes
    tallies: Tallies
    ledger: Ledger
    ratings: np.ndarray  # (GAIN, SPLIT_INFORMATION, CUT), column


def new_chooser(
    rows: int, levels: np.ndarray, ordered: np.ndarray, policy: Policy, columns_grid: Grid
) -> Chooser:
    (low, high), offsets = share(columns_grid, len(levels)), offsets_of(levels)
    offsets -= offsets[low]
    columns = np.repeat(np.arange(low, high), levels[low:high])
    codes, lines = np.arange(len(columns)) - offsets[columns], len(columns)
    kinds = np.where(codes == 0, MISSING, np.where(ordered[columns], BIN, CATEGORY))
    xlogx = np.arange(min(rows, _TABLED_COUNTS) + 1.0)
    xlogx[1:] *= np.log2(xlogx[1:])
    tallies = Tallies(
        codes=int(levels.max()) if levels.max() <= _FEW_CODES else 0,
        room=np.empty(_FEW_CODES * COLUMNS_AT_ONCE, np.uint8),
        places=(codes * COLUMNS_AT_ONCE + (columns - low) % COLUMNS_AT_ONCE).astype(np.uint16),
    )
    ledger = Ledger(
        sizes=np.empty(lines, np.int32),
        filled=np.empty(lines, np.uint32),
        firsts=np.empty(len(offsets), np.int64),
        of_sizes=np.empty(lines),
        of_classes=np.empty(lines),
    )
    ratings, kinds = np.empty((3, len(levels))), kinds.astype(np.uint8)
    return Chooser(
        policy, columns_grid, low, high, offsets, ordered, kinds, xlogx, tallies, ledger, ratings
    )


@inlined
def rows_of_class(chooser: Chooser, counts: np.ndarray) -> np.int64:
    """From one class's counts. Every column's lines add up to it."""
    rows = np.int64(0)
    for line in range(chooser.offsets[chooser.low + 1] if chooser.high > chooser.low else 0):
        rows += counts[line]
    return rows
