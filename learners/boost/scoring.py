"""The log odds of modules for rows of codes."""

import functools

import numpy as np

from m3mpi.learners.boost import forest
from m3mpi.learners.boost.binning import look_up
from m3mpi.learners.boost.forest import ROOT, Forest
from m3mpi.learners.boost.partition import Partition, add_values, divide, new_partition, start_tree
from m3mpi.learners.boost.rows import BLOCK, codes_in
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Scorer, Trained

_ROWS_AT_ONCE, _CODES_AT_ONCE = 2048, 1 << 23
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
            columns, starts, _, tables, leaves = _unpack(
                words[offsets[module] : offsets[module + 1]]
            )
            for feature in range(len(columns)):
                column = places_of_columns[columns[feature]]
                look_up(codes, rows, column, tables[starts[feature] :], lines[feature])
            _add_trees(leaves, lines, partition, out[place, first : first + len(rows)])


def codes_for(trees: Forest, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The forest's distinct columns, and the rows' codes in those."""
    columns, features = np.unique(trees.columns, return_index=True)
    return columns, codes_in(rows, columns, trees.zero_codes[features])


def scorer(trained: Trained, most_leaves: int) -> Scorer:
    words, offsets = trained.words, trained.offsets
    most_features, every_column = int(words[offsets[:-1]].max(initial=0)), np.arange(trained.width)

    @functools.cache
    def tested_columns() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Only these are made dense. With them come their zero codes, and each column's place."""
        zero_codes = np.full(trained.width, -1)
        for module in range(len(offsets) - 1):
            trees = forest.unpack(trained.module(module))
            zero_codes[trees.columns] = trees.zero_codes
        is_tested = zero_codes >= 0
        return np.flatnonzero(is_tested), zero_codes[is_tested], np.cumsum(is_tested) - 1

    def outputs(rows: Rows, chosen: np.ndarray, modules: np.ndarray, _: np.ndarray) -> np.ndarray:
        at_once = min(-(-len(chosen) // BLOCK) * BLOCK, _ROWS_AT_ONCE)
        room = np.empty((most_features, at_once), np.uint8), new_partition(at_once, most_leaves)
        out = np.zeros((len(modules), len(chosen)), np.float32)
        if isinstance(rows, np.ndarray):
            _score(words, offsets, modules, rows, chosen, every_column, *room, out)
            return out
        columns, zero_codes, places = tested_columns()
        step = min(_ROWS_AT_ONCE, BLOCK + _CODES_AT_ONCE // (len(columns) + 1))
        for first in range(0, len(chosen), step):
            codes = codes_in(rows[chosen[first : first + step]], columns, zero_codes)
            part = np.zeros((len(modules), len(codes)), np.float32)
            _score(words, offsets, modules, codes, np.arange(len(codes)), places, *room, part)
            out[:, first : first + step] = part
        return out

    return outputs
