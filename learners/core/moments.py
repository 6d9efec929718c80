"""How far rows spread, from which kernel widths follow."""

from typing import Any

import numpy as np

_SAMPLE = 4096


def total_variance(rows: Any) -> float:
    """The columns' summed variance, on evenly spaced rows; 1 if nothing varies."""
    for sample in (rows[:: -(-rows.shape[0] // _SAMPLE)], rows):
        count = sample.shape[0]
        if isinstance(sample, np.ndarray):
            squares = np.einsum("ij,ij->i", sample, sample).sum(dtype=np.float64)
        else:
            squares = np.square(sample.data, dtype=np.float64).sum()
        mean = sample.sum(axis=0, dtype=np.float64) / count
        variance = float(squares / count - np.square(mean).sum())
        if variance > 1e-6 * squares / count:
            return variance
    return 1.0
