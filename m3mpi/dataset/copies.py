"""Telling copies of one row from separate draws that happen to be equal."""

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.schema import Features
from m3mpi.learners.core.rows import Rows

_FEW_VALUES, _MANY_VALUES = 20, 100
_SPARSEST = 100  # combinations for each row
_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(rows: Rows) -> np.ndarray:
    hashes = np.empty(rows.shape[0], np.uint64)
    if isinstance(rows, np.ndarray):
        kernels.hash_rows(rows, hashes)
    else:
        kernels.hash_sparse_rows(rows.data, rows.indices, rows.indptr, hashes)
    return hashes


def feature_hashes(features: Features) -> np.ndarray:
    """Equal for equal rows."""
    numbers = features.numbers
    hashes = row_hashes(numbers + 0 if isinstance(numbers, np.ndarray) else numbers)  # -0.0 is 0.
    for codes in features.categories:
        hashes = hashes * _ODD + codes.astype(np.uint64)
    return hashes


def are_draws(sample: Features, total: float) -> bool:
    """Whether rows would be equal by chance, in a table of that total weight.

    So they would in a lookup table or a table of counts. They would not if some column is a
    many-valued measurement, or if the columns have far more combinations than there are rows.
    """
    numbers, distinct_rows = sample.numbers, len(np.unique(feature_hashes(sample)))
    columns = np.sort(numbers.T if isinstance(numbers, np.ndarray) else numbers.data[None])
    values = _count_values(columns)
    # A few dozen whole numbers that alone tell the rows apart are keys, and no measurement.
    is_key = (values <= _MANY_VALUES) & (distinct_rows <= 2 * values) & ~(columns % 1 > 0).any(1)
    if ((values > _FEW_VALUES) & ~is_key).any():
        return False
    if not isinstance(numbers, np.ndarray):
        values = np.full(len(np.unique(numbers.indices)), 2)
    levels = np.append(values, _count_values(np.sort(sample.categories)))
    has_key = distinct_rows <= 2 * levels.max(initial=1)
    return bool(has_key or np.log(levels).sum() <= np.log(_SPARSEST * total))


def _count_values(ascending: np.ndarray) -> np.ndarray:
    """For each line."""
    return 1 + np.count_nonzero(ascending[:, 1:] > ascending[:, :-1], axis=1)
