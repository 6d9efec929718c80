"""Stars for many examples, grown in windows of a few thousand that stand for the rest.

A complex that is acceptable in one window need not be so on all examples. Its star then goes on
in a new window, drawn from just the examples that the complex covers.
"""

import numpy as np

from m3mpi.learners.aq.bitsets import Index, fill, lowest, narrow, size
from m3mpi.learners.aq.stars import Goal, best_complexes, widest_complex
from m3mpi.learners.core.grid import alone
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import popcount

SIDE = 3072  # positive examples in a window, and as many negative ones


def best_complex(index: Index, goal: Goal, seed: int, maxstar: int) -> tuple[np.ndarray, int]:
    """For this seed, with the negative examples that it covers less the positive ones."""
    ranges, seeds, grid = widest_complex(index), np.zeros(1, np.int64), alone()
    good, bad = goal.uncovered.copy(), goal.negatives.copy()
    positives, negatives = size(good), size(bad)
    while True:
        window, window_goal = _window(index, seed, good, positives, bad, negatives, goal.noise)
        (narrower,) = best_complexes(window, window_goal, seeds, ranges, maxstar, grid)
        changed = np.flatnonzero((narrower != ranges).any(axis=1)).tolist()
        for column in changed:
            for members in (good, bad):
                narrow(members, index, column, *narrower[column].tolist(), True)
        ranges, positives, negatives = narrower, size(good), size(bad)
        if not changed or negatives <= goal.noise * (positives + negatives):
            return ranges, negatives - positives


@kernel
def _window(
    index: Index,
    seed: int,
    good: np.ndarray,
    positives: int,
    bad: np.ndarray,
    negatives: int,
    noise: float,
) -> tuple[Index, Goal]:
    """Evenly spaced members of the two sets, which have these sizes. The seed comes first."""
    spaced, rows = np.empty(min(positives, SIDE), np.int64), np.full(2 * SIDE + 1, seed)
    _space_out(good, positives, spaced)
    goods, bads = 1, min(negatives, SIDE)
    for row in spaced:
        rows[goods] = row
        goods += row != seed
    _space_out(bad, negatives, rows[goods : goods + bads])
    codes = np.empty((goods + bads, index.codes.shape[1]), index.codes.dtype)
    words = (len(codes) + 63) // 64
    sides = np.zeros((2, words), np.uint64)
    for at in range(len(codes)):
        copy_values(index.codes[rows[at]], codes[at])
        sides[int(at >= goods), at >> 6] |= np.uint64(1) << np.uint64(at & 63)
    below = np.zeros((len(index.below), words), np.uint64)
    window = Index(codes, index.offsets, index.ordered, below)
    fill(window)
    weights = positives / goods, negatives / max(bads, 1)
    return window, Goal(sides[0], sides[0], sides[1], noise, weights[0], weights[1])


@leaf
def _space_out(bits: np.ndarray, count: int, members: np.ndarray) -> None:
    """Fills in evenly spaced members of a set of so many."""
    passed, word = 0, 0
    for place in range(len(members)):
        wanted = place * count // len(members)
        while passed + popcount(bits[word]) <= wanted:
            passed, word = passed + popcount(bits[word]), word + 1
        rest = bits[word]
        for _ in range(wanted - passed):
            rest &= rest - np.uint64(1)
        members[place] = 64 * word + lowest(rest)
