"""The log odds of modules for rows of codes."""

import numpy as np

from m3mpi.learners.boost import forest
from m3mpi.learners.boost.binning import look_up
from m3mpi.learners.boost.forest import ROOT
from m3mpi.learners.boost.partition import Partition, add_values, divide, new_partition, start_tree
from m3mpi.learners.boost.rows import BLOCK
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Scorer, Trained

_ROWS_AT_ONCE = 2048
_unpack = kernel(forest.unpack)


@leaf
def _add_trees(
    leaves: np.ndarray, lines: np.ndarray, partition: Partition, out: np.ndarray
) -> None:
    first = 0
    while first < len(leaves):
        tree, count = leaves[first:], 1
        start_tree(partition, len(out))
        while count < len(tree) and tree[count].feature != ROOT:
            divide(partition, lines[tree[count].feature], tree, count)
            count += 1
        add_values(partition, tree[:count], out)
        first += count


@kernel
def _score(
    words: np.ndarray,
    offsets: np.ndarray,
    modules: np.ndarray,
    codes: np.ndarray,
    chosen: np.ndarray,
    places_of_columns: np.ndarray,
    lines: np.ndarray,
    partition: Partition,
    out: np.ndarray,
) -> None:
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        rows = chosen[first : first + _ROWS_AT_ONCE]
        for place, module in enumerate(modules):
            columns, starts, tables, leaves = _unpack(words[offsets[module] : offsets[module + 1]])
            for feature in range(len(columns)):
                column = places_of_columns[columns[feature]]
                look_up(codes, rows, column, tables[starts[feature] :], lines[feature])
            _add_trees(leaves, lines, partition, out[place, first : first + len(rows)])


def scorer(trained: Trained, most_leaves: int) -> Scorer:
    words, offsets = trained.words, trained.offsets
    most_features, every_column = int(words[offsets[:-1]].max(initial=0)), np.arange(trained.width)

    def outputs(rows: Rows, chosen: np.ndarray, modules: np.ndarray, _: np.ndarray) -> np.ndarray:
        at_once = min(-(-len(chosen) // BLOCK) * BLOCK, _ROWS_AT_ONCE)
        room = np.empty((most_features, at_once), np.uint8), new_partition(at_once, most_leaves)
        out = np.zeros((len(modules), len(chosen)), np.float32)
        _score(words, offsets, modules, rows, chosen, every_column, *room, out)
        return out

    return outputs
