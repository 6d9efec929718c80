"""Which rows are in which leaf, for training and prediction alike.

A leaf lists the blocks in which it has rows, each with a bit for each row. One comparison then
divides 64 rows, and a small leaf costs no more than a list of its rows would.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.rows import BLOCK
from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.masks import within
from m3mpi.learners.core.simd import add_where, load, prefetch, store

_AHEAD = np.uint64(16)


class Partition(NamedTuple):
    """Leaf n has the entries of `blocks` and `masks` from firsts[n] to ends[n]."""

    blocks: np.ndarray
    masks: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray
    row_leaves: np.ndarray  # all 0 between trees


def new_partition(rows: int, leaves: int) -> Partition:
    entries = leaves * -(-rows // BLOCK)  # Memory is taken only as far as they are used.
    return Partition(
        np.empty(entries, np.uint32),
        np.empty(entries, np.uint64),
        np.empty(leaves + 1, np.uint64),
        np.empty(leaves, np.uint64),
        np.zeros(-(-rows // BLOCK) * BLOCK, np.uint16),
    )


@inlined
def start_tree(partition: Partition, rows: int) -> None:
    blocks = (rows + BLOCK - 1) // BLOCK
    for block in range(blocks):
        partition.blocks[block] = block
        partition.masks[block] = ~np.uint64(0) >> np.uint64(max(BLOCK * (block + 1) - rows, 0))
    partition.firsts[0], partition.ends[0], partition.firsts[1] = 0, blocks, blocks


@inlined
def divide(partition: Partition, line: np.ndarray, tree: np.ndarray, new: int) -> None:
    """Moves to the tree's leaf `new` those rows of its parent that pass its test."""
    blocks, masks = partition.blocks, partition.masks
    parent, low, span = tree[new].parent, tree[new].low, tree[new].span
    kept, moved = partition.firsts[parent], partition.firsts[new]
    end = partition.ends[parent]
    for entry in range(kept, end):
        prefetch(line, np.int64(blocks[min(entry + _AHEAD, end - np.uint64(1))]) * BLOCK)
        block, mask = blocks[entry], masks[entry]
        passing = mask & within(load(line, np.int64(block) * BLOCK, BLOCK), low, span)
        blocks[kept], masks[kept] = block, mask ^ passing
        blocks[moved], masks[moved] = block, passing
        kept += np.uint64(passing != mask)
        moved += np.uint64(passing != 0)
    partition.ends[parent], partition.ends[new], partition.firsts[new + 1] = kept, moved, moved


@leaf
def add_values(partition: Partition, tree: np.ndarray, scores: np.ndarray) -> None:
    row_leaves = partition.row_leaves
    for number in range(1, len(tree)):
        for entry in range(partition.firsts[number], partition.ends[number]):
            first, mask = np.int64(partition.blocks[entry]) * BLOCK, partition.masks[entry]
            store(row_leaves, first, add_where(load(row_leaves, first, BLOCK), mask, number))
    for row in range(len(scores)):
        scores[row] += tree[row_leaves[row]].value
    row_leaves[: len(scores)] = 0
