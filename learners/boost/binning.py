"""The bins of a rank's rows, laid out by feature for dividing and by row for counting.

A feature is sparse if nearly all rows are in its usual bin. Only the others are then stored.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.features import Features
from m3mpi.learners.boost.rows import BLOCK, Share, codes_in
from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Problem

GROUP = 8  # dense features, whose bins for one row make a 64-bit word
STRIDE = 264  # counters of a dense feature: with 256, all would compete for a few cache sets
_BINS_AT_ONCE = 1 << 20


class Binned(NamedTuple):
    dense: int  # so many of the first features
    lines: np.ndarray  # feature, row: the dense ones, and then spare lines for the sparse ones
    spread: np.ndarray  # the feature that each spare line holds
    groups: np.ndarray  # training row, group
    usual: np.ndarray
    counter_starts: np.ndarray  # Each bin of each feature has a counter.
    # The unusual bins of the sparse features: for each feature, and as counters for each row.
    feature_starts: np.ndarray
    feature_rows: np.ndarray
    feature_bins: np.ndarray
    row_starts: np.ndarray
    row_counters: np.ndarray


@inlined
def look_up(
    codes: np.ndarray, places: np.ndarray, column: int, table: np.ndarray, line: np.ndarray
) -> None:
    for row in range(len(places)):
        line[row] = table[codes[np.uint64(places[row]), np.uint64(column)]]


@leaf
def _write_lines(
    codes: np.ndarray,
    places: np.ndarray,
    folds: np.ndarray,
    columns: np.ndarray,
    fold_starts: np.ndarray,
    tables: np.ndarray,
    lines: np.ndarray,
) -> None:
    for first in range(0, len(places), BLOCK):
        for feature in range(len(columns)):
            column, starts, line = np.uint64(columns[feature]), fold_starts[feature], lines[feature]
            for row in range(np.uint64(first), np.uint64(first + BLOCK)):
                code = codes[np.uint64(places[row]), column]
                line[row] = tables[np.uint64(starts[folds[row]] + code)]


@leaf
def _write_groups(lines: np.ndarray, by_row: np.ndarray) -> None:
    for first in range(0, len(by_row), BLOCK):
        for feature in range(len(lines)):
            for row in range(np.uint64(first), np.uint64(first + BLOCK)):
                by_row[row, feature] = lines[feature, row]


@leaf
def _counting_sort(keys: np.ndarray, cursors: np.ndarray, order: np.ndarray) -> None:
    for place in range(len(keys)):
        order[cursors[keys[place]]] = place
        cursors[keys[place]] += 1


def _grouped(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each key starts among the sorted keys, and the order that sorts them."""
    starts, order = offsets_of(np.bincount(keys, minlength=count)), np.empty(len(keys), np.int64)
    if len(keys):
        _counting_sort(keys, starts.copy(), order)
    return starts, order


def _lines_of(
    problem: Problem,
    share: Share,
    part: slice,
    features: Features,
    chosen: slice,
    lines: np.ndarray,
) -> None:
    codes, places, columns = problem.rows, share.places[part], features.columns[chosen]
    if not isinstance(codes, np.ndarray):
        codes = codes_in(codes[places], columns, problem.zero_codes[columns])
        places, columns = np.arange(len(places)), np.arange(len(columns))
    starts = features.fold_starts[chosen]
    _write_lines(codes, places, share.folds[part], columns, starts, features.tables, lines)


def _unusual(problem: Problem, share: Share, features: Features, first: int) -> np.ndarray:
    """The rows, features and bins of the unusual values in the features from `first` on."""
    columns, parts = features.columns[first:], [np.empty((3, 0), np.uint32)]
    if not isinstance(problem.rows, np.ndarray):
        stored = problem.rows[share.places][:, columns].tocoo()
        row, feature = stored.row, first + stored.col
        codes = problem.zero_codes[columns][stored.col] + stored.data.astype(np.int64)
        bins = features.tables[features.fold_starts[feature, share.folds[row]] + codes]
        return np.array([row, feature, bins], np.uint32)
    step = BLOCK * (1 + _BINS_AT_ONCE // BLOCK // max(len(columns), 1))
    for start in range(0, len(share.places) if len(columns) else 0, step):
        lines = np.empty((len(columns), min(step, len(share.places) - start)), np.uint8)
        _lines_of(problem, share, slice(start, start + step), features, slice(first, None), lines)
        unusual = np.flatnonzero(lines != features.usual[first:, None])
        feature, row = np.divmod(unusual, lines.shape[1])
        parts.append(np.array([start + row, first + feature, lines.ravel()[unusual]], np.uint32))
    return np.hstack(parts)


def _aligned_bytes(lines: int, width: int) -> np.ndarray:
    """Zeros that start a cache line, so that a block's or a row's bins seldom lie in two."""
    room = np.zeros(lines * width + BLOCK, np.uint8)
    return room[-room.ctypes.data % BLOCK :][: lines * width].reshape(lines, width)


def binned(problem: Problem, share: Share, features: Features, spare_lines: int) -> Binned:
    count = len(features.columns)
    # Counting a group costs the same however full it is, so the last one is filled.
    groups = -(-features.dense // GROUP)
    dense = min(GROUP * groups, count)
    spread = np.full(min(count - dense, spare_lines), -1)
    lines = _aligned_bytes(dense + len(spread), len(share.places))
    _lines_of(problem, share, slice(None), features, slice(dense), lines)
    by_row = _aligned_bytes(share.training, GROUP * groups)
    _write_groups(lines[:dense], by_row)

    counter_starts = offsets_of(np.where(np.arange(count) < dense, STRIDE, features.bins + 1))
    row, feature, bins = _unusual(problem, share, features, dense)
    feature_starts, by_feature = _grouped(feature, count)
    row_starts, in_rows = _grouped(row, len(share.places) * (dense < count))
    return Binned(
        dense,
        lines,
        spread,
        by_row.view(np.uint64),
        features.usual,
        counter_starts,
        feature_starts,
        row[by_feature],
        bins[by_feature].astype(np.uint8),
        row_starts,
        (counter_starts.astype(np.uint32)[feature] + bins)[in_rows],
    )


@inlined
def line_of(binned: Binned, feature: int) -> int:
    """Which line has the feature's bins. A sparse one is spread out in place of an earlier one."""
    if feature < binned.dense:
        return feature
    spare = feature % len(binned.spread)
    if binned.spread[spare] != feature:
        line, binned.spread[spare] = binned.lines[binned.dense + spare], feature
        line[:] = binned.usual[feature]
        for at in range(binned.feature_starts[feature], binned.feature_starts[feature + 1]):
            line[binned.feature_rows[np.uint64(at)]] = binned.feature_bins[np.uint64(at)]
    return binned.dense + spare
