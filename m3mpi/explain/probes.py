"""Pairs of rows that differ in one column of the table, which show what that column does.

No training table is needed. The rows are those that the modules keep, or else are drawn from the
columns' moments.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows
from m3mpi.model.network import Network

_MOST_ROWS, _FEWEST_ROWS = 2048, 4
_MOST_VALUES = 1 << 24


class Probes(NamedTuple):
    rows: Rows  # encoded
    bases: np.ndarray  # for each probe, the row that it was made from
    columns: np.ndarray  # and the column of the table in which it has another row's value
    changed: Rows  # the probes


def typical_rows(network: Network, anchors: slice = slice(None)) -> Rows:
    """Those anchors or, if there are hardly any, rows that are spread as in training."""
    encoding, rows = network.encoding, network.anchors[anchors]
    if rows.shape[0] >= 2:
        return rows
    count = min(_MOST_ROWS, 1 + _MOST_VALUES // encoding.width)
    return encoding.imagined_rows(count, np.random.default_rng(1))


def probes_of(network: Network, count: int, anchors: slice = slice(None)) -> Probes:
    """About `count` probes: rows in which one column has another row's different value."""
    from scipy import sparse

    encoding, random = network.encoding, np.random.default_rng(0)
    rows, features = typical_rows(network, anchors), encoding.source_columns
    is_dense = isinstance(rows, np.ndarray)
    stored = rows.shape[1] if is_dense else 1 + 2 * rows.size // rows.shape[0]
    each = min(stored, len(encoding.schema.used))
    wanted = int(np.clip(min(count, _MOST_VALUES // stored) // each, _FEWEST_ROWS, _MOST_ROWS))
    order = np.resize(random.permutation(rows.shape[0]), wanted + 1)
    originals, others = rows[order[:-1]], rows[order[1:]]
    differences = sparse.coo_array(others.astype(np.float32) - originals)
    pairs, places = np.unique(
        differences.row * np.int64(features.max() + 1) + features[differences.col],
        return_inverse=True,
    )
    bases, columns = np.divmod(pairs, features.max() + 1)
    steps = sparse.csr_array(
        (differences.data, (places, differences.col)), (len(pairs), rows.shape[1])
    )
    changed = originals[bases] + (dense(steps) if is_dense else steps)
    return Probes(originals, bases, columns, changed.astype(originals.dtype))
