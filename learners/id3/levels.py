"""The passes over one level's examples: counting them, and sending them to the next level."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import prefetch
from m3mpi.learners.core.system import borrowed
from m3mpi.learners.id3 import counting
from m3mpi.learners.id3.chooser import Chooser, rows_of_class
from m3mpi.learners.id3.counting import AHEAD, CLASS_BITS, CLASS_MASK
from m3mpi.learners.id3.splits import choose
from m3mpi.learners.id3.tree import BRANCHES, COLUMN, FALLBACK, ROWS, THRESHOLD, branch


class Examples(NamedTuple):
    """This rank's examples. Those of the level's node n lie from bounds[n] to bounds[n + 1]."""

    packed: np.ndarray
    bounds: np.ndarray


class Counts(NamedTuple):
    slots: np.ndarray  # each node's place in the table, or -1
    table: np.ndarray


@kernel
def pack(
    chosen: np.ndarray, sides: np.ndarray, firsts: np.ndarray, run: int, packed: np.ndarray
) -> Examples:
    """The root's examples in the runs that begin at `firsts`."""
    count = 0
    for first in firsts:
        for at in range(first, min(first + run, len(chosen))):
            packed[count] = chosen[at] << CLASS_BITS | sides[at]
            count += 1
    return Examples(packed[:count], np.array([0, count]))


@kernel
def renumbered(codes: np.ndarray, packed: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copies the examples' rows to `out`, in their order, and makes the examples refer to those."""
    codes, packed, lines = borrowed((codes, packed, out))
    for at in range(len(packed)):
        prefetch(codes, (packed[min(at + AHEAD, len(packed) - 1)] >> CLASS_BITS) * codes.shape[1])
        copy_values(codes[packed[at] >> CLASS_BITS], lines[at])
        packed[at] = at << CLASS_BITS | packed[at] & CLASS_MASK
    return out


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
    scratch: np.ndarray,
    children: np.ndarray,
    child_starts: np.ndarray,
) -> int:
    """Counts the wanted nodes, a family at a time, and returns the children written.

    A node with no slot is decided at once, while its counts are in cache. A family's largest
    node gets its parent's counts less those of its siblings. `scratch` is one node's counts, all
    zero, for those with no slot.
    """
    codes, examples, level, counts, chooser = borrowed((codes, examples, level, counts, chooser))
    above, scratch, children = borrowed((above, scratch, children))
    used = 0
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
            tally = scratch
            if counts.slots[node] >= 0:
                tally = counts.table[counts.slots[node]]
                tally.reshape(tally.size)[:] = 0
            counting.count(
                codes,
                examples.packed,
                examples.bounds[node],
                examples.bounds[node + 1],
                chooser,
                tally,
            )
            if inherits:
                _combine(counts.table[counts.slots[heir]], 1, tally, -1)
            if wanted[node] and counts.slots[node] < 0:
                child_starts[node] = used
                used += choose(chooser, tally, level[node], children[used:])
            for side in range(len(tally) if counts.slots[node] < 0 else 0):
                if rows_of_class(chooser, scratch[side]):
                    scratch[side][:] = 0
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
    level, counts, chooser, children = borrowed((level, counts, chooser, children))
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
    codes, examples, nodes = borrowed((codes, examples, nodes))
    bounds, child = np.zeros(count + 1, np.int64), 0
    room = np.empty(len(examples.packed), np.uint16)
    for place in range(len(examples.bounds) - 1):
        node, start, end = nodes[first + place], examples.bounds[place], examples.bounds[place + 1]
        if node[BRANCHES] == 0:
            continue
        packed, taken = examples.packed[start:end], room[: end - start]
        _fetch_codes(codes, node[COLUMN], examples.packed[start:], taken)
        child_bounds = bounds[child : child + node[BRANCHES] + 1]
        if node[THRESHOLD]:
            _sort_in_two(packed, taken, node, child_bounds, spare)
        else:
            for at in range(len(taken)):
                taken[at] = branch(nodes, first + place, taken[at])
            _sort_by_branch(packed, taken, child_bounds, spare)
        child += node[BRANCHES]
    return Examples(spare[: bounds[count]], bounds)


@inlined
def _fetch_codes(codes: np.ndarray, column: int, packed: np.ndarray, out: np.ndarray) -> None:
    width, flat = codes.shape[1], codes.reshape(codes.size)
    for at in range(len(out)):
        prefetch(
            codes, (packed[min(at + 2 * AHEAD, len(packed) - 1)] >> CLASS_BITS) * width + column
        )
        out[at] = flat[np.uint64((packed[at] >> CLASS_BITS) * width + column)]


@leaf
def _sort_in_two(
    packed: np.ndarray, codes: np.ndarray, node: np.ndarray, bounds: np.ndarray, out: np.ndarray
) -> None:
    """The common case, with its two cursors in registers and no branch on the data."""
    threshold, missing_goes_right, rights = node[THRESHOLD], node[FALLBACK] == 1, np.int64(0)
    for at in range(len(codes)):
        codes[at] = (codes[at] > threshold) | ((codes[at] == 0) & missing_goes_right)
        rights += np.int64(codes[at])
    bounds[2] = bounds[0] + len(codes)
    bounds[1] = bounds[2] - rights
    left, right = bounds[0], bounds[1]
    for at in range(len(codes)):
        goes_right = np.int64(codes[at])
        out[np.uint64(left + ((right - left) & -goes_right))] = packed[at]
        left, right = left + 1 - goes_right, right + goes_right


@leaf
def _sort_by_branch(
    packed: np.ndarray, taken: np.ndarray, bounds: np.ndarray, out: np.ndarray
) -> None:
    cursors, start = bounds[1:], bounds[0]
    for at in range(len(taken)):
        cursors[taken[at]] += 1
    for child in range(len(cursors)):
        cursors[child], start = start, start + cursors[child]
    for at in range(len(taken)):
        out[np.uint64(cursors[taken[at]])] = packed[at]
        cursors[taken[at]] += 1
