"""AQ's beam search for rules, from several seeds at once, shared between a team's ranks.

In AQ's terms, a seed is a positive example, a complex is a candidate rule, a selector is one of its
conditions, a star is a seed's beam of complexes, and the LEF is the order that ranks them.

A complex is a range of codes for each column, around its seed's. At each step every complex
takes the first negative example that it still covers, and is specialised in each way that
excludes it. One sum then gives all ranks the LEF's counts for all the new complexes.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.aq.bitsets import Index, lowest, narrow
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.simd import popcount
from m3mpi.learners.core.system import draw

# What is known of a specialisation: the examples it covers, and its column's new range.
POSITIVES, NEGATIVES, LOW, HIGH = range(4)
WAYS = 2  # for each column: a numeric range may stop just short of the negative, or halfway
_SELECTOR_BITS = 32  # a merit is positives less negatives, above these bits that count selectors
_GRADE_BITS, _NAME_BITS = 24, 30  # of a sort key, which leaves 9 for the seed: hence 512 seeds


class Goal(NamedTuple):
    uncovered: np.ndarray  # the positive examples that no rule covers yet
    positives: np.ndarray
    negatives: np.ndarray
    noise: float  # the share of a rule's examples that may be negative
    # In a window: how many examples each positive one stands for, and each negative one.
    positive_weight: float = 1.0
    negative_weight: float = 1.0


@inlined
def acceptable(goal: Goal, positives: int, negatives: int) -> bool:
    return negatives <= goal.noise * (positives + negatives)


@kernel
def widest_complex(index: Index) -> np.ndarray:
    ranges = np.zeros((len(index.ordered), 2), np.int32)
    for column in range(len(ranges)):
        ranges[column, 1] = index.offsets[column + 1] - index.offsets[column] - 1
    return ranges


@kernel
def best_complexes(
    index: Index, goal: Goal, seeds: np.ndarray, start: np.ndarray, maxstar: int, grid: Grid
) -> np.ndarray:
    """For each seed, the best complex of its star by the LEF: complex[column] = low, high.

    The stars grow from the complex `start`, which is the answer where they find nothing.
    """
    width = len(index.ordered)
    star, owners = np.zeros((len(seeds), width, 2), np.int32), np.arange(len(seeds))
    for column in range(width):
        star[:, column, 0], star[:, column, 1] = start[column, 0], start[column, 1]
    best, merits = star.copy(), np.full(len(seeds), -(1 << 62))
    everything, bits = widest_complex(index), np.empty((2, len(goal.negatives)), np.uint64)
    while len(star):
        outcomes = np.zeros((len(star), width * WAYS, 4), np.int32)
        for place in range(grid.rank, len(star), grid.size):
            seed = index.codes[seeds[owners[place]]]
            _specialise(index, goal, seed, star[place], everything, bits, outcomes[place])
        star_sum(grid, outcomes)
        _note_best(goal, star, owners, everything, outcomes, best, merits)
        star, owners = _next_star(goal, star, owners, outcomes, merits, maxstar)
    return best


@leaf
def _specialise(
    index: Index,
    goal: Goal,
    seed: np.ndarray,
    ranges: np.ndarray,
    everything: np.ndarray,
    bits: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    good, bad = bits[0], bits[1]
    good[:] = ~np.uint64(0)
    for column in range(len(seed)):
        if ranges[column, 0] > 0 or ranges[column, 1] < everything[column, 1]:
            narrow(good, index, column, ranges[column, 0], ranges[column, 1], True)
    before = 0
    for word in range(len(good)):
        bad[word] = good[word] & goal.negatives[word]
        good[word] &= goal.uncovered[word]
        before += popcount(bad[word])
    if before == 0:
        return
    word = 0
    while bad[word] == 0:
        word += 1
    negative = index.codes[64 * word + lowest(bad[word])]
    for column in range(len(seed)):
        code, other = np.int64(seed[column]), np.int64(negative[column])
        numeric = index.ordered[column] and code > 0
        # Where noise is allowed this negative may be some, so agreeing columns get a turn too.
        if code == other and (numeric or goal.noise == 0 or ranges[column, 0] == ranges[column, 1]):
            continue
        for way in range(WAYS if numeric and other > 0 and abs(code - other) > 1 else 1):
            low = high = code
            if numeric:
                low, high = max(ranges[column, 0], np.int64(1)), np.int64(ranges[column, 1])
                reach = (abs(code - other) - 1) >> way
                if other > 0:
                    low, high = (low, code + reach) if other > code else (code - reach, high)
            first = index.offsets[column] + column
            under, through = index.below[first + low], index.below[first + high + 1]
            positives = negatives = 0
            for word in range(len(good)):
                inside = through[word] & ~under[word]
                positives += popcount(good[word] & inside)
                negatives += popcount(bad[word] & inside)
            if negatives < before:
                line = outcomes[column * WAYS + way]
                line[POSITIVES] = positives * goal.positive_weight
                line[NEGATIVES] = negatives * goal.negative_weight
                line[LOW], line[HIGH] = low, high


@inlined
def _apply(ranges: np.ndarray, outcomes: np.ndarray, way: int, out: np.ndarray) -> None:
    for column in range(len(ranges)):
        out[column, 0], out[column, 1] = ranges[column, 0], ranges[column, 1]
    out[way // WAYS, 0], out[way // WAYS, 1] = outcomes[way, LOW], outcomes[way, HIGH]


@inlined
def _compare(one: np.ndarray, other: np.ndarray) -> int:
    """Negative if `one` is the narrower in the first column in which they differ."""
    for column in range(len(one)):
        if one[column, 0] != other[column, 0]:
            return other[column, 0] - one[column, 0]
        if one[column, 1] != other[column, 1]:
            return one[column, 1] - other[column, 1]
    return 0


@kernel
def _note_best(
    goal: Goal,
    star: np.ndarray,
    owners: np.ndarray,
    everything: np.ndarray,
    outcomes: np.ndarray,
    best: np.ndarray,
    merits: np.ndarray,
) -> None:
    """The LEF: most positives less negatives, then fewest selectors, then earliest columns."""
    child = everything.copy()
    for place in range(len(star)):
        owner = owners[place]
        for way in range(outcomes.shape[1]):
            positives, negatives = outcomes[place, way, POSITIVES], outcomes[place, way, NEGATIVES]
            merit = ((positives - negatives + 1) << _SELECTOR_BITS) - 1
            if positives and merit >= merits[owner] and acceptable(goal, positives, negatives):
                _apply(star[place], outcomes[place], way, child)
                for column in range(len(child)):
                    merit -= child[column, 0] > 0 or child[column, 1] < everything[column, 1]
                if merit > merits[owner] - (_compare(child, best[owner]) < 0):
                    merits[owner] = merit
                    _apply(star[place], outcomes[place], way, best[owner])


@kernel
def _next_star(
    goal: Goal,
    star: np.ndarray,
    owners: np.ndarray,
    outcomes: np.ndarray,
    merits: np.ndarray,
    maxstar: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's most promising new complexes, of those that could still beat its best."""
    ways, wanted, unwanted = outcomes.shape[1], 0.0, 0.0
    for word in range(len(goal.negatives)):
        wanted += popcount(goal.uncovered[word]) * goal.positive_weight
        unwanted += popcount(goal.negatives[word]) * goal.negative_weight
    keys, sources = np.empty((2, len(star) * ways), np.int64)
    count, prior = 0, wanted / (wanted + unwanted)
    for place in range(len(star)):
        ranges, name = star[place], 0
        for column in range(len(ranges)):
            name ^= _name(column, ranges[column, 0], ranges[column, 1])
        for way in range(ways):
            line, column = outcomes[place, way], way // WAYS
            positives, negatives = line[POSITIVES], line[NEGATIVES]
            if negatives == 0 or positives < merits[owners[place]] >> _SELECTOR_BITS:
                continue
            # The information gained about the positives kept, as a whole number.
            gain = positives * np.log(positives / (positives + negatives) / prior) / wanted
            grade = int((0.5 - 0.49 * gain / (1 + abs(gain))) * 2**_GRADE_BITS)
            child_name = name ^ _name(column, ranges[column, 0], ranges[column, 1])
            child_name ^= _name(column, line[LOW], line[HIGH])
            keys[count] = (owners[place] << _GRADE_BITS | grade) << _NAME_BITS | child_name
            sources[count] = place * ways + way
            count += 1
    room = min(count, maxstar * len(merits) + 1)
    children, heirs = np.empty((room, star.shape[1], 2), np.int32), np.empty(room, np.int64)
    kept, sizes = 0, np.zeros(len(merits), np.int64)
    for at in np.argsort(keys[:count], kind="mergesort"):
        place, way = divmod(sources[at], ways)
        owner = owners[place]
        if sizes[owner] < maxstar:
            _apply(star[place], outcomes[place], way, children[kept])
            # Equal complexes have equal keys, so a repeat follows its original.
            if sizes[owner] == 0 or _compare(children[kept], children[kept - 1]):
                heirs[kept] = owner
                sizes[owner] += 1
                kept += 1
    return children[:kept], heirs[:kept]


@inlined
def _name(column: int, low: int, high: int) -> np.int64:
    return np.int64(draw(column, low << 16 | high) >> np.uint64(64 - _NAME_BITS))
