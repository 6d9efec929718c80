"""The bins of a rank's rows, laid out by feature for dividing and by row for counting.

A feature is sparse if nearly all rows are in its usual bin. Only the others are then stored.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.features import Features
from m3mpi.learners.boost.rows import BLOCK, Share
from m3mpi.learners.core.jit import inlined, leaf
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of

GROUP = 8  # dense features, whose bins for one row make a 64-bit word
STRIDE = 264  # counters of a dense feature: with 256, all would compete for a few cache sets
_SPARSE_SHARE = 7 / 8
_BINS_AT_ONCE = 1 << 22


class Binned(NamedTuple):
    lines: np.ndarray  # dense feature, row; and a last line on which a sparse one can be spread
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
    rows: Rows, share: Share, part: slice, features: Features, chosen: slice, lines: np.ndarray
) -> None:
    places, columns = share.places[part], features.columns[chosen]
    if not isinstance(rows, np.ndarray):
        rows = rows[places][:, columns].toarray()
        places, columns = np.arange(len(places)), np.arange(len(columns))
    starts = features.fold_starts[chosen]
    _write_lines(rows, places, share.folds[part], columns, starts, features.tables, lines)


def _unusual_of_dense(rows: Rows, share: Share, features: Features, first: int) -> list[np.ndarray]:
    """The row, feature and bin of each unusual value in the features from `first` on."""
    count, parts = len(features.columns) - first, [np.empty((3, 0), np.uint32)]
    step = BLOCK * (1 + _BINS_AT_ONCE // BLOCK // max(count, 1))
    for start in range(0, len(share.places) if count else 0, step):
        lines = np.empty((count, min(step, len(share.places) - start)), np.uint8)
        _lines_of(rows, share, slice(start, start + step), features, slice(first, None), lines)
        unusual = np.flatnonzero(lines != features.usual[first:, None])
        feature, row = np.divmod(unusual, lines.shape[1])
        parts.append(np.array([start + row, first + feature, lines.ravel()[unusual]], np.uint32))
    return list(np.hstack(parts))


def _unusual_of_sparse(
    rows: Rows, share: Share, features: Features, first: int
) -> list[np.ndarray]:
    stored = rows[share.places][:, features.columns[first:]].tocoo()
    row, feature = stored.row, first + stored.col
    bins = features.tables[features.fold_starts[feature, share.folds[row]] + stored.data]
    return list(np.array([row, feature, bins], np.uint32))


def binned(rows: Rows, share: Share, features: Features) -> Binned:
    count, is_dense = len(features.columns), features.usual_share < _SPARSE_SHARE
    if not isinstance(rows, np.ndarray):
        is_dense |= (features.tables[features.fold_starts] != features.usual[:, None]).any(axis=1)
    # Counting a group costs the same however full it is, so the last one is filled.
    groups = int(np.flatnonzero(is_dense).max(initial=-1)) // GROUP + 1
    groups += count <= GROUP * (groups + 1) and count > GROUP * groups
    dense = min(GROUP * groups, count)
    lines = np.empty((dense + 1, len(share.places)), np.uint8)
    _lines_of(rows, share, slice(None), features, slice(dense), lines)
    by_row = np.zeros((share.training, GROUP * groups), np.uint8)
    _write_groups(lines[:dense], by_row)

    counter_starts = offsets_of(np.where(np.arange(count) < dense, STRIDE, features.bins + 1))
    unusual_of = _unusual_of_dense if isinstance(rows, np.ndarray) else _unusual_of_sparse
    row, feature, bins = unusual_of(rows, share, features, dense)
    feature_starts, by_feature = _grouped(feature, count)
    row_starts, in_rows = _grouped(row, len(share.places) * (dense < count))
    return Binned(
        lines,
        by_row.view(np.uint64),
        features.usual,
        counter_starts,
        feature_starts,
        row[by_feature],
        bins[by_feature].astype(np.uint8),
        row_starts,
        (counter_starts[feature] + bins)[in_rows].astype(np.uint32),
    )


@inlined
def line_of(binned: Binned, feature: int) -> int:
    """Which line has the feature's bins. That of a sparse feature lasts until the next call."""
    spare = len(binned.lines) - 1
    line = binned.lines[min(feature, spare)]
    if feature >= spare:
        line[:] = binned.usual[feature]
        for at in range(binned.feature_starts[feature], binned.feature_starts[feature + 1]):
            line[binned.feature_rows[np.uint64(at)]] = binned.feature_bins[np.uint64(at)]
    return min(feature, spare)
