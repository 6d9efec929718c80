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
_FEW_ROWS = 3
_unpack, _new_partition = kernel(forest.unpack), kernel(new_partition)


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


@leaf
def _one_row(leaves: np.ndarray, lines: np.ndarray, row: np.uint64) -> float:
    """The same sum, without the lists that only many rows repay."""
    total, root, reached = np.float32(0), 0, 0
    for number in range(1, len(leaves)):
        test = leaves[number]
        if test.feature == ROOT:
            total, root, reached = total + leaves[reached].value, number, number
        else:
            passes = np.uint8(lines[np.uint32(test.feature), row] - test.low) <= test.span
            reached = number if passes & (root + test.parent == reached) else reached
    return total + leaves[reached].value


@kernel
def _score(
    words: np.ndarray,
    offsets: np.ndarray,
    most_features: int,
    most_leaves: int,
    modules: np.ndarray,
    codes: np.ndarray,
    chosen: np.ndarray,
    places_of_columns: np.ndarray,
) -> np.ndarray:
    at_once = min((len(chosen) + BLOCK - 1) // BLOCK * BLOCK, _ROWS_AT_ONCE)
    lines, partition = (
        np.empty((most_features, at_once), np.uint8),
        _new_partition(at_once, most_leaves),
    )
    out = np.zeros((len(modules), len(chosen)), np.float32)
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        rows = chosen[first : first + _ROWS_AT_ONCE]
        for place, module in enumerate(modules):
            columns, starts, _, tables, leaves = _unpack(
                words[offsets[module] : offsets[module + 1]]
            )
            for feature in range(len(columns)):
                column = places_of_columns[columns[feature]]
                look_up(codes, rows, column, tables[starts[feature] :], lines[feature])
            if len(rows) > _FEW_ROWS:
                _add_trees(leaves, lines, partition, out[place, first : first + len(rows)])
            else:
                for row in range(len(rows)):
                    out[place, first + row] = _one_row(leaves, lines, np.uint64(row))
    return out


def codes_for(trees: Forest, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The forest's distinct columns, and the rows' codes in those."""
    columns, features = np.unique(trees.columns, return_index=True)
    return columns, codes_in(rows, columns, trees.zero_codes[features])


def scorer(trained: Trained, most_leaves: int) -> Scorer:
    words, offsets = trained.words, trained.offsets
    most_features, every_column = int(words[offsets[:-1]].max(initial=0)), np.arange(trained.width)
    score = functools.partial(_score, words, offsets, most_features, most_leaves)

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
        if isinstance(rows, np.ndarray):
            return score(modules, rows, chosen, every_column)
        columns, zero_codes, places = tested_columns()
        parts = np.array_split(chosen, 1 + len(chosen) * len(columns) // _CODES_AT_ONCE)
        blocks = (codes_in(rows[part], columns, zero_codes) for part in parts)
        return np.hstack([score(modules, codes, np.arange(len(codes)), places) for codes in blocks])

    return outputs
