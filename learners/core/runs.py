"""Runs of unequal length, packed end to end in one array."""

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run starts when packed, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def places_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every place that the runs cover, run after run."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
