"""Pairs of rows that differ in one column of the table, which show what that column does.

No training table is needed. The rows are those that the modules keep, or else are drawn from the
columns' moments.
"""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.io.table import dense
from m3mpi.model.network import Network

_MOST_ROWS, _FEWEST_ROWS = 2048, 4
_MOST_VALUES = 1 << 24


class Probes(NamedTuple):
    rows: Any  # encoded
    bases: np.ndarray  # for each probe, the row that it was made from
    columns: np.ndarray  # and the column of the table in which it has another row's value
    changed: Any  # the probes


def probes_of(network: Network, count: int, anchors: slice = slice(None)) -> Probes:
    """About `count` probes: rows in which one column has another row's different value."""
    from scipy import sparse

    encoding, random = network.encoding, np.random.default_rng(0)
    rows, features = network.anchors[anchors], encoding.source_columns
    if rows.shape[0] < 2:
        rows = encoding.imagined_rows(
            min(_MOST_ROWS, 1 + _MOST_VALUES // 4 // encoding.width * 4), random
        )
    is_dense = isinstance(rows, np.ndarray)
    stored = rows.shape[1] if is_dense else 1 + 2 * rows.nnz // rows.shape[0]
    each = min(stored, len(encoding.schema.used))
    wanted = int(np.clip(min(count, _MOST_VALUES // stored) // each, _FEWEST_ROWS, _MOST_ROWS))
    order = np.resize(random.permutation(rows.shape[0]), wanted + 1)
    own, others = rows[order[:-1]], rows[order[1:]]
    differences = sparse.coo_array(others.astype(np.float32) - own)
    pairs, places = np.unique(
        differences.row * np.int64(features.max() + 1) + features[differences.col],
        return_inverse=True,
    )
    bases, columns = np.divmod(pairs, features.max() + 1)
    steps = sparse.csr_array(
        (differences.data, (places, differences.col)), (len(pairs), rows.shape[1])
    )
    changed = own[bases] + (dense(steps) if is_dense else steps)
    return Probes(own, bases, columns, changed.astype(own.dtype))
