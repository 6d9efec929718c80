"""What an encoding is fitted on: counts and extremes, and a sample chosen by row number.

Neither involves a sum of floats over the table, so neither depends on how its rows are divided.
"""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.data import kernels
from m3mpi.data.examples import Examples
from m3mpi.data.vocabulary import MISSING

_LEAST_OF_A_CLASS = 16
_DOUBLE_STEPS, _SINGLE_STEPS = 64, 8  # How far apart rounding leaves values that should be equal.


class Summary(NamedTuple):
    """Of the numeric features in `columns`. A sparse table's others hold nothing but zeros."""

    columns: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    missing: np.ndarray
    nonzero: np.ndarray
    is_binary: np.ndarray  # whether all known values are 0 or 1
    single: np.ndarray  # whether the source held it as float32

    def take(self, chosen: np.ndarray) -> "Summary":
        return Summary(*(field[chosen] for field in self))

    @property
    def varies(self) -> np.ndarray:
        return differ(self.lowest, self.highest, self.single)


def differ(low: np.ndarray, high: np.ndarray, single: np.ndarray) -> np.ndarray:
    """Whether `high` is above `low` by more than rounding at their source's precision."""
    size = np.maximum(abs(low), abs(high))
    is_whole = (low % 1 == 0) & (high % 1 == 0)
    # Small values that float32 holds exactly were widened from it on their way here.
    widened = (low == np.float32(low)) & (high == np.float32(high)) & (size < 1024)
    steps = np.where(single | widened, _SINGLE_STEPS * 2.0**-24, _DOUBLE_STEPS * 2.0**-53)
    is_exact = is_whole & (size <= np.where(single, 2.0**24, 2.0**53))
    return np.asarray(high - low > np.where(is_exact, 0, steps * size))


def summarise(examples: Examples, every_column: bool = False) -> Summary:
    numbers = examples.features.numbers
    rows, width = numbers.shape
    if isinstance(numbers, np.ndarray):
        columns, out = np.arange(width), kernels.blank_summary(width)
        kernels.summarise(numbers, out)
    else:
        stored = np.bincount(numbers.indices, minlength=width * every_column)
        columns = np.arange(width) if every_column else np.flatnonzero(stored)
        out, places = kernels.blank_summary(len(columns)), np.zeros(len(stored), np.int32)
        places[columns] = np.arange(len(columns))
        out[kernels.LOWEST : kernels.HIGHEST + 1, stored[columns] < rows] = 0
        kernels.summarise_sparse(numbers.data, places[numbers.indices], out)
    lowest, highest, missing, nonzero, others = out
    lowest[missing == rows] = highest[missing == rows] = 0
    single = np.broadcast_to(examples.single, width)[columns]
    # Adding zero turns -0.0, which a sparse table cannot hold, into 0.0.
    return Summary(columns, lowest + 0.0, highest + 0.0, missing, nonzero, others == 0, single)


def sample_rows(labels: np.ndarray, counts: np.ndarray, size: int, seed: int) -> np.ndarray | slice:
    """So many seeded row numbers, and the first rows of each class that those would leave out."""
    if len(labels) <= size:
        return slice(None)
    rows = np.random.default_rng(seed).choice(len(labels), size, replace=False)
    wanted = np.minimum(counts, max(1, min(_LEAST_OF_A_CLASS, size // len(counts))))
    is_short = np.bincount(labels[rows], minlength=len(counts)) < wanted
    if not is_short.any():
        return np.sort(rows)
    rare = np.flatnonzero(is_short[labels])
    rare = rare[np.argsort(labels[rare], kind="stable")]
    within = np.arange(len(rare)) - np.searchsorted(labels[rare], labels[rare])
    return np.union1d(rows, rare[within < wanted[labels[rare]]])


class Sample(NamedTuple):
    numbers: Any
    labels: np.ndarray

    def lines(self, columns: np.ndarray) -> np.ndarray:
        """These features, each as one line of float64."""
        chosen = self.numbers[:, columns]
        chosen = chosen if isinstance(chosen, np.ndarray) else chosen.toarray()
        return np.add(chosen.T, 0.0, dtype=np.float64, order="C")

    def marks_a_class(self, marked: np.ndarray, share: float) -> np.ndarray:
        """For each line of marks, whether they fall on that share of some class's rows."""
        counts = np.bincount(self.labels)
        hits = (np.bincount(self.labels[line], minlength=len(counts)) for line in marked)
        return np.array([(own > share * counts).any() for own in hits], bool)


def sample_of(examples: Examples, size: int, seed: int) -> Sample:
    rows = sample_rows(examples.labels, examples.counts, size, seed)
    return Sample(examples.features.numbers[rows], examples.labels[rows])


class Tally(NamedTuple):
    """How often each class has each value of one categorical feature, where it has it at all.

    Slot 0 is a missing value, and the categories follow.
    """

    slots: np.ndarray
    classes: np.ndarray
    counts: np.ndarray


def tallies(examples: Examples) -> list[Tally]:
    found, classes = [], len(examples.counts)
    for line in examples.features.categories:
        pairs = (np.maximum(line, MISSING).astype(np.int64) - MISSING) * classes + examples.labels
        if pairs.max() < 8 * len(pairs):
            counts = np.bincount(pairs)
            pairs, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            pairs, counts = np.unique(pairs, return_counts=True)
        found.append(Tally(pairs // classes, pairs % classes, counts))
    return found
