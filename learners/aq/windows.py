"""Stars for many examples, grown in windows of a few thousand that stand for the rest.

A complex that is acceptable in one window need not be so on all examples. Its star then goes on
in a new window, drawn from just the examples that the complex covers.
"""

import numpy as np

from m3mpi.learners.aq.bitsets import Index, as_bits, index_of, lowest, narrow, size
from m3mpi.learners.aq.stars import Goal, best_complexes, widest_complex
from m3mpi.learners.core.grid import alone
from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.simd import popcount

SIDE = 3072  # positive examples in a window, and as many negative ones


def best_complex(index: Index, goal: Goal, seed: int, maxstar: int) -> tuple[np.ndarray, int]:
    """For this seed, with the negative examples that it covers less the positive ones."""
    ranges = widest = widest_complex(index)
    covered = goal.uncovered | goal.negatives
    while True:
        good, bad = covered & goal.uncovered, covered & goal.negatives
        positives, negatives = size(good), size(bad)
        if negatives <= goal.noise * (positives + negatives) and ranges is not widest:
            break
        chosen = np.union1d(_spaced(good, positives), seed), _spaced(bad, negatives)
        window = index_of(
            index.codes[np.concatenate(chosen)], np.diff(index.offsets), index.ordered
        )
        is_good = np.arange(len(window.codes)) < len(chosen[0])
        weights = positives / len(chosen[0]), negatives / max(len(chosen[1]), 1)
        own = Goal(as_bits(is_good), as_bits(is_good), as_bits(~is_good), goal.noise, *weights)
        seeds = chosen[0].searchsorted([seed])
        (narrower,) = best_complexes(window, own, seeds, ranges, maxstar, alone())
        if np.array_equal(narrower, ranges):
            break
        ranges = narrower
        for column, (low, high) in enumerate(ranges.tolist()):
            narrow(covered, index, column, low, high, True)
    return ranges, negatives - positives


@kernel
def _spaced(bits: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced members of a set of so many."""
    found, passed, word = np.empty(min(count, SIDE), np.int64), 0, 0
    for place in range(len(found)):
        wanted = place * count // len(found)
        while passed + popcount(bits[word]) <= wanted:
            passed, word = passed + popcount(bits[word]), word + 1
        rest = bits[word]
        for _ in range(wanted - passed):
            rest &= rest - np.uint64(1)
        found[place] = 64 * word + lowest(rest)
    return found
