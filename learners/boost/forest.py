"""What a module holds: features, and trees that test them.

A feature is a column seen through a table, which gives each code a bin from 0 to 255.

A tree has a record for each leaf. At first leaf 0 has all rows. Each later leaf takes from its
parent the rows whose bin lies from `low` to `low + span`, modulo 256. The parent keeps the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.runs import offsets_of, places_of

LEAF = np.dtype(
    [
        ("feature", np.int32),  # ROOT in a tree's first leaf
        ("parent", np.uint16),
        ("low", np.uint8),
        ("span", np.uint8),
        ("value", np.float32),  # what it adds to the log odds
        ("cover", np.float32),  # the curvature of its training rows
    ],
    align=True,
)
ROOT = -1
LEAF_WORDS = LEAF.itemsize // 4


class Forest(NamedTuple):
    columns: np.ndarray  # of each feature
    starts: np.ndarray  # where each feature's table starts, and where the last ends
    zero_codes: np.ndarray  # of each feature's column, as in the Problem
    tables: np.ndarray
    leaves: np.ndarray  # of all trees


def trees_of(leaves: np.ndarray) -> list[np.ndarray]:
    return np.split(leaves, np.flatnonzero(leaves["feature"] == ROOT))[1:]


def stump(value: float) -> np.ndarray:
    """A tree that gives all rows one value."""
    return np.array([(ROOT, 0, 0, 0, value, 1)], LEAF)


def trimmed(forest: Forest) -> Forest:
    """Without the features that no tree tests."""
    leaves = forest.leaves.copy()
    tests = leaves["feature"] != ROOT
    used, leaves["feature"][tests] = np.unique(leaves["feature"][tests], return_inverse=True)
    sizes = np.diff(forest.starts)[used]
    tables = forest.tables[places_of(forest.starts[used], sizes)]
    return Forest(forest.columns[used], offsets_of(sizes), forest.zero_codes[used], tables, leaves)


def joined(forests: Sequence[Forest]) -> Forest:
    """With all their features and trees."""
    columns, _, zero_codes, _, leaves = zip(*forests, strict=True)
    tables = [forest.tables[: forest.starts[-1]] for forest in forests]
    firsts = offsets_of(np.array([len(part) for part in columns]))[:-1]
    all_leaves = np.concatenate(leaves)
    shifts = firsts.repeat([len(part) for part in leaves])
    all_leaves["feature"] += shifts * (all_leaves["feature"] != ROOT)
    starts = offsets_of(np.concatenate([np.diff(forest.starts) for forest in forests]))
    return Forest(
        np.concatenate(columns),
        starts,
        np.concatenate(zero_codes),
        np.concatenate(tables),
        all_leaves,
    )


def averaged(forests: Sequence[Forest]) -> Forest:
    forest = joined(forests)
    forest.leaves["value"] /= len(forests)
    return forest


def pack(forest: Forest) -> np.ndarray:
    """The counts of features and leaves, then columns, starts, zero codes, leaves and tables."""
    counts = [len(forest.columns), len(forest.leaves)]
    numbers = np.concatenate([counts, forest.columns, forest.starts, forest.zero_codes]).astype(
        np.uint32
    )
    tables = np.append(forest.tables, np.zeros(-len(forest.tables) % 4, np.uint8))
    return np.concatenate([numbers, forest.leaves.view(np.uint32), tables.view(np.uint32)])


def unpack(module: np.ndarray) -> Forest:
    """Plain enough for numba, which compiles it into the scorer."""
    features, leaves = np.int64(module[0]), np.int64(module[1])
    first_leaf = 3 + 3 * features
    first_table = first_leaf + leaves * LEAF_WORDS
    return Forest(
        module[2 : 2 + features],
        module[2 + features : 3 + 2 * features],
        module[3 + 2 * features : first_leaf],
        module[first_table:].view(np.uint8),
        module[first_leaf:first_table].view(LEAF),
    )
