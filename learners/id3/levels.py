"""The passes over one level's examples: counting them, and sending them to the next level."""

from typing import NamedTuple

import numpy as np

from learners.core.jit import kernel, leaf
from learners.core.simd import prefetch
from learners.id3.splits import Chooser, choose
from learners.id3.tree import BRANCHES, COLUMN, FIRST_CHILD, ROWS, branch

CLASS_BITS = 16  # an example is its row number, shifted, and its class: one read fetches both
_CLASS_MASK = (1 << CLASS_BITS) - 1
_AHEAD = 24


class Examples(NamedTuple):
    """This rank's examples. Those of the level's node n lie from bounds[n] to bounds[n + 1]."""

    packed: np.ndarray
    bounds: np.ndarray


class Counts(NamedTuple):
    slots: np.ndarray  # each node's place in the table, or -1
    table: np.ndarray


@kernel
def pack(chosen: np.ndarray, sides: np.ndarray, firsts: np.ndarray, run: int) -> np.ndarray:
    """The examples in the runs that begin at `firsts`."""
    packed, count = np.empty(len(firsts) * run, np.int64), 0
    for first in firsts:
        for at in range(first, min(first + run, len(chosen))):
            packed[count] = chosen[at] << CLASS_BITS | sides[at]
            count += 1
    return packed[:count]


def compact(codes: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Copies the examples' rows, node by node, and renumbers them. Deep levels then stay near."""
    rows = codes.take(packed >> CLASS_BITS, axis=0)
    packed &= _CLASS_MASK
    packed |= np.arange(0, len(packed) << CLASS_BITS, 1 << CLASS_BITS)
    return rows


@leaf
def _count(codes: np.ndarray, examples: np.ndarray, chooser: Chooser, counts: np.ndarray) -> None:
    low, high, width = chooser.low, chooser.high, codes.shape[1]
    cells, offsets = counts.reshape(counts.size), chooser.offsets[low:high]
    classes = np.uint64(counts.shape[1])
    cells[:] = 0
    for at in range(len(examples)):
        soon = (examples[min(at + _AHEAD, len(examples) - 1)] >> CLASS_BITS) * width
        prefetch(codes, soon + low)
        prefetch(codes, soon + high - 1)
        row = codes[np.uint64(examples[at] >> CLASS_BITS), low:high]
        own = cells[np.uint64(examples[at] & _CLASS_MASK) :]
        for column in range(len(row)):
            own[np.uint64(offsets[column] + row[column]) * classes] += 1


@leaf
def _combine(target: np.ndarray, keep: int, source: np.ndarray, add: int) -> None:
    mine, other = target.reshape(target.size), source.reshape(source.size)
    for cell in range(len(mine)):
        mine[cell] = keep * mine[cell] + add * other[cell]


@kernel
def count_level(
    codes: np.ndarray,
    examples: Examples,
    families: np.ndarray,
    level: np.ndarray,
    wanted: np.ndarray,
    counts: Counts,
    above: Counts,
    chooser: Chooser,
    children: np.ndarray,
    child_starts: np.ndarray,
) -> int:
    """Counts the wanted nodes, a family at a time, and returns the children written.

    A node with no slot is decided at once, while its counts are in cache. A family's largest
    node gets its parent's counts less those of its siblings.
    """
    scratch, used = np.empty(counts.table.shape[1:], np.int32), 0
    for parent in range(len(families) - 1):
        first, end = families[parent], families[parent + 1]
        heir, rows = first, 0
        for node in range(first, end):
            heir = node if level[node, ROWS] > level[heir, ROWS] else heir
            rows += level[node, ROWS]
        inherits = rows > 0 and above.slots[parent] >= 0 and counts.slots[heir] >= 0
        inherits = inherits and 3 * level[heir, ROWS] > rows
        if inherits:
            _combine(counts.table[counts.slots[heir]], 0, above.table[above.slots[parent]], 1)
        for node in range(first, end):
            if (node == heir) if inherits else not wanted[node]:
                continue
            own = counts.table[counts.slots[node]] if counts.slots[node] >= 0 else scratch
            members = examples.packed[examples.bounds[node] : examples.bounds[node + 1]]
            _count(codes, members, chooser, own)
            if inherits:
                _combine(counts.table[counts.slots[heir]], 1, own, -1)
            if wanted[node] and counts.slots[node] < 0:
                child_starts[node] = used
                used += choose(chooser, own, level[node], children[used:])
    return used


@kernel
def decide_slots(
    nodes: np.ndarray,
    level: np.ndarray,
    counts: Counts,
    chooser: Chooser,
    children: np.ndarray,
    child_starts: np.ndarray,
    used: int,
) -> None:
    for node in nodes:
        child_starts[node] = used
        used += choose(chooser, counts.table[counts.slots[node]], level[node], children[used:])


@kernel
def descend(
    codes: np.ndarray,
    examples: Examples,
    nodes: np.ndarray,
    first: int,
    count: int,
    spare: np.ndarray,
) -> Examples:
    """Sorts the examples, into `spare`, by their node among the `count` of the next level."""
    width, next_first = codes.shape[1], first + len(examples.bounds) - 1
    bounds, flat = np.zeros(count + 2, np.int64), codes.reshape(codes.size)
    taken = np.empty(len(examples.packed), np.uint16)
    for place in range(len(examples.bounds) - 1):
        node, start, end = first + place, examples.bounds[place], examples.bounds[place + 1]
        if nodes[node, BRANCHES] == 0 or start == end:
            continue
        column, base = nodes[node, COLUMN], nodes[node, FIRST_CHILD] - next_first
        for at in range(start, end):
            soon = examples.packed[min(at + _AHEAD, len(taken) - 1)] >> CLASS_BITS
            prefetch(codes, soon * width + column)
            code = flat[np.uint64((examples.packed[at] >> CLASS_BITS) * width + column)]
            taken[at] = branch(nodes, node, code)
            bounds[np.uint64(base + taken[at] + 2)] += 1
    for child in range(2, count + 2):
        bounds[child] += bounds[child - 1]
    for place in range(len(examples.bounds) - 1):
        if nodes[first + place, BRANCHES]:
            cursors = bounds[nodes[first + place, FIRST_CHILD] - next_first + 1 :]
            for at in range(examples.bounds[place], examples.bounds[place + 1]):
                spare[np.uint64(cursors[taken[at]])] = examples.packed[at]
                cursors[taken[at]] += 1
    return Examples(spare[: bounds[count]], bounds[: count + 1])
