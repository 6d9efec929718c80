"""Rating a node's columns from its counts.

Most nodes are small, so only their filled lines and present classes are visited, in flat loops
that do not branch on the data.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.id3.chooser import (
    CUT,
    GAIN,
    MISSING,
    SPLIT_INFORMATION,
    TIE,
    Chooser,
    rows_of_class,
)


@inlined
def _xlogx(table: np.ndarray, count: int, rows: int) -> float:
    """The count is at most `rows`, which is fixed in a loop, so the test can leave the loop."""
    return table[np.uint64(count)] if rows < len(table) else count * np.log2(max(count, 1))


@leaf
def _list_filled(chooser: Chooser, counts: np.ndarray) -> np.int64:
    """Each column's line of missing values is listed even if it is empty."""
    (sizes, filled, firsts), kinds = chooser.ledger[:3], chooser.kinds
    sizes[:] = 0
    for side in range(len(counts)):
        of_class = counts[side]
        for line in range(len(of_class) if rows_of_class(chooser, of_class) else 0):
            sizes[line] += of_class[line]
    used, column = np.uint64(0), np.uint64(chooser.low)
    for line in range(len(sizes)):
        opens = kinds[line] & MISSING
        filled[used], firsts[column] = line, used
        used, column = used + np.uint64((sizes[line] | opens) != 0), column + np.uint64(opens)
    firsts[column] = used
    return np.int64(used)


@leaf
def _add_xlogx(chooser: Chooser, counts: np.ndarray, rows: int, out: np.ndarray) -> None:
    """Adds x log x of: all known rows at a column's opening, the rows of a category, or the rows
    on either side of a cut after a bin."""
    xlogx, filled, kinds = chooser.xlogx, chooser.ledger.filled, chooser.kinds
    left = right = np.int64(0)
    for at in range(len(out)):
        count, kind = np.int64(counts[filled[at]]), np.int64(kinds[filled[at]])
        opens, goes_on = -(kind & MISSING), -(kind >> 1)  # masks
        left = (left & goes_on) + (count & ~opens)
        right = ((right & goes_on) | (rows & opens)) - (count & (opens | goes_on))
        out[at] += _xlogx(xlogx, left, rows) + _xlogx(xlogx, right, rows)


@inlined
def _best_cut(chooser: Chooser, first: int, end: int, tie: float) -> tuple[np.int64, float, int]:
    """The first filled line after which a cut leaves least entropy, that entropy, and the cuts
    that leave enough rows on either side."""
    (sizes, filled, _, of_sizes, of_classes), least = chooser.ledger, chooser.policy.min_rows
    below = sizes[filled[first]] if first < end else 0
    above, last = 0, end
    while below < least and first + 1 < end:
        first += 1
        below += sizes[filled[first]]
    while above < least and last > first:
        last -= 1
        above += sizes[filled[last]]
    best, lowest = np.uint64(first), np.inf
    for at in range(np.uint64(first), np.uint64(last)):
        entropy = of_sizes[at] - of_classes[at]
        best = np.uint64(at) if entropy < lowest - tie else best
        lowest = entropy if entropy < lowest else lowest
    return np.int64(best), lowest, last - first


@leaf
def rate_columns(chooser: Chooser, counts: np.ndarray, rows: int) -> None:
    """Entropies are in bits times rows, and missing values add nothing to a gain."""
    used, xlogx, per_row = _list_filled(chooser, counts), chooser.xlogx, 1 / rows
    sizes, filled, firsts, of_sizes, of_classes = chooser.ledger
    of_sizes[:used] = of_classes[:used] = 0
    _add_xlogx(chooser, sizes, rows, of_sizes[:used])
    for side in range(len(counts)):
        of_class = rows_of_class(chooser, counts[side])
        if of_class:
            _add_xlogx(chooser, counts[side], of_class, of_classes[:used])
    for column in range(chooser.low, chooser.high):
        first, end, cut = firsts[column], firsts[column + 1], 0
        missing = sizes[filled[first]]
        if chooser.ordered[column]:
            best, after, cuts = _best_cut(chooser, first + 1, end, TIE * rows)
            if cuts == 0:
                continue
            cut = (np.int64(filled[best]) + filled[best + 1] - 1) // 2 - chooser.offsets[column]
            branches = of_sizes[best]
            if chooser.policy.by_ratio:  # naming one threshold of many costs bits (Quinlan, 1996)
                after += _xlogx(xlogx, cuts, rows) / cuts
        else:
            after, branches, large = 0.0, 0.0, 0
            for at in range(np.uint64(first + 1), np.uint64(end)):
                after, branches = after + of_sizes[at] - of_classes[at], branches + of_sizes[at]
                large += sizes[filled[at]] >= chooser.policy.min_rows
            if large < 2:
                continue
        split = _xlogx(xlogx, rows, rows) - branches - _xlogx(xlogx, missing, rows)
        rating = chooser.ratings[:, column]
        rating[GAIN] = (of_sizes[first] - of_classes[first] - after) * per_row
        rating[SPLIT_INFORMATION] = split * per_row
        rating[CUT] = cut
