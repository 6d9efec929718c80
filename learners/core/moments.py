"""How far rows spread, from which kernel widths follow."""

import numpy as np

from m3mpi.learners.core.rows import Rows

_SAMPLE = 4096


def _samples(rows: Rows) -> tuple[Rows, Rows]:
    """Evenly spaced rows, and then all, in case those are alike."""
    return rows[:: -(-rows.shape[0] // _SAMPLE)], rows


def total_variance(rows: Rows) -> float:
    """The columns' summed variance, which is half the mean squared distance; 1 if none varies."""
    for sample in _samples(rows):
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


def mean_distance(rows: Rows) -> float:
    """The mean L1 distance between rows paired at random; 1 if all are alike."""
    for sample in _samples(rows):
        partners = np.random.default_rng(0).permutation(sample.shape[0])
        if distance := float(abs(sample - sample[partners]).sum(dtype=np.float64)):
            return distance / sample.shape[0]
    return 1.0
