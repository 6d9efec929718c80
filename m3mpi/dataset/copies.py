"""Telling copies of one row from separate draws that happen to be equal."""

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.schema import Features
from m3mpi.learners.core.rows import Rows

_FEW_VALUES, _MANY_VALUES = 20, 100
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
    hashes = row_hashes(features.numbers)
    for codes in features.categories:
        hashes = hashes * _ODD + codes.astype(np.uint64)
    return hashes


def has_measurement(sample: Features) -> bool:
    """Whether some column has so many values that equal rows are no coincidence.

    A few dozen whole numbers that alone tell the rows apart are the keys of a lookup table.
    """
    numbers = sample.numbers
    columns = np.sort(numbers.T if isinstance(numbers, np.ndarray) else numbers.data[None])
    values = 1 + np.count_nonzero(columns[:, 1:] > columns[:, :-1], axis=1)
    distinct_rows = len(np.unique(feature_hashes(sample)))
    is_key = (values <= _MANY_VALUES) & (distinct_rows <= 2 * values) & ~(columns % 1 > 0).any(1)
    return bool(((values > _FEW_VALUES) & ~is_key).any())
