"""Runs of unequal length, packed end to end in one array."""

import numpy as np

from m3mpi.learners.core.jit import leaf


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run starts when packed, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def places_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every place that the runs cover, run after run."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@leaf
def copy_runs(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    for run in range(len(starts)):
        source, target = values[starts[run] :], out[places[run] : places[run] + lengths[run]]
        for at in range(len(target)):
            target[at] = source[at]


@leaf
def copy_values(source: np.ndarray, target: np.ndarray) -> None:
    """A slice assignment would take seconds to compile."""
    for place in range(len(source)):
        target[place] = source[place]
