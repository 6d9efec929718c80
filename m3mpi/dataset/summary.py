"""What an encoding is fitted on: counts and extremes, and a sample chosen by row number.

Neither involves a sum of floats over the table, so neither depends on how its rows are divided.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.vocabulary import MISSING
from m3mpi.learners.core.rows import Rows

_LEAST_OF_A_CLASS = 16
_DOUBLE_STEPS, _SINGLE_STEPS = 64, 8  # How far apart rounding leaves values that should be equal.

Counts = tuple[np.ndarray, np.ndarray]  # columns, and for them the lines of `kernels.summarise`


class Summary(NamedTuple):
    """Statistics of the numeric features in `columns`. A sparse table's others are all zero."""

    columns: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    missing: np.ndarray
    nonzero: np.ndarray
    is_binary: np.ndarray  # whether all known values are 0 or 1
    single: np.ndarray  # whether the source held it as float32

    def take(self, chosen: np.ndarray) -> Summary:
        return Summary(*(field[chosen] for field in self))

    def widened(self, width: int) -> Summary:
        """With the columns of nothing but zeros too."""
        if len(self.columns) == width:
            return self
        lowest, highest, missing, nonzero = np.zeros((4, width))
        flags = np.ones(width, bool), np.zeros(width, bool)
        whole = Summary(np.arange(width), lowest, highest, missing, nonzero, *flags)
        for line, known in zip(whole, self, strict=True):
            line[self.columns] = known
        return whole

    @property
    def varies(self) -> np.ndarray:
        return differ(self.lowest, self.highest, self.single)

    @property
    def varying(self) -> int:
        """The width of the table's numbers, without its empty and constant columns."""
        return int(self.varies.sum())


def differ(low: np.ndarray, high: np.ndarray, single: np.ndarray) -> np.ndarray:
    """Whether `high` is above `low` by more than rounding at their source's precision."""
    size = np.maximum(abs(low), abs(high))
    is_whole = (low % 1 == 0) & (high % 1 == 0)
    # Small values that float32 holds exactly were widened from it on their way here.
    with np.errstate(over="ignore"):
        holds = [(end == np.float32(end), end != np.float16(end)) for end in (low, high)]
    widened = (holds[0][0] & holds[1][0]) | np.logical_and(*holds[0]) | np.logical_and(*holds[1])
    steps = np.where(
        single | (widened & (size < 1024)), _SINGLE_STEPS * 2.0**-24, _DOUBLE_STEPS * 2.0**-53
    )
    # What is left of a difference that should be 0 is a few steps of the values subtracted.
    is_residue = (size < 2.0**-44) & (low * 2.0**62 % 1 == 0) & (high * 2.0**62 % 1 == 0)
    is_exact = is_whole & (size <= np.where(single, 2.0**24, 2.0**53))
    return np.asarray((high - low > np.where(is_exact, 0, steps * size)) & ~is_residue)


def count(numbers: Rows) -> Counts:
    if isinstance(numbers, np.ndarray):
        out = kernels.blank_summary(numbers.shape[1])
        kernels.summarise(numbers, out)
        return np.arange(numbers.shape[1]), out
    stored = np.bincount(numbers.indices)
    columns, places = np.flatnonzero(stored), np.zeros(len(stored), np.int32)
    places[columns] = np.arange(len(columns))
    out = kernels.blank_summary(len(columns))
    kernels.summarise_sparse(numbers.data, places[numbers.indices], out)
    return columns, out


def merged(first: Counts, other: Counts) -> Counts:
    columns = first[0] if np.array_equal(first[0], other[0]) else np.union1d(first[0], other[0])
    out = kernels.blank_summary(len(columns))
    for counted, lines in (first, other):
        at = np.searchsorted(columns, counted)
        out[kernels.LOWEST, at] = np.minimum(out[kernels.LOWEST, at], lines[kernels.LOWEST])
        out[kernels.HIGHEST, at] = np.maximum(out[kernels.HIGHEST, at], lines[kernels.HIGHEST])
        out[kernels.MISSING :, at] += lines[kernels.MISSING :]
    return columns, out


def summary_of(counts: Counts, rows: int, single: np.ndarray) -> Summary:
    """`single` says for each numeric feature whether its source held it as float32."""
    columns, (lowest, highest, missing, nonzero, others) = counts
    has_zero = (nonzero < rows) | (missing == rows)  # A sparse table does not store its zeros.
    # Adding zero turns -0.0, which a sparse table cannot hold, into 0.0.
    lowest = np.where(has_zero, np.minimum(lowest, 0), lowest) + 0.0
    highest = np.where(has_zero, np.maximum(highest, 0), highest) + 0.0
    return Summary(columns, lowest, highest, missing, nonzero, others == 0, single[columns])


def sample_rows(labels: np.ndarray, counts: np.ndarray, size: int, seed: int) -> np.ndarray:
    """So many seeded row numbers, and the first rows of each class that those would leave out."""
    if len(labels) <= size:
        return np.arange(len(labels))
    rows = np.random.default_rng(seed).choice(len(labels), size, replace=False)
    wanted = np.minimum(counts, max(1, min(_LEAST_OF_A_CLASS, size // len(counts))))
    is_short = np.bincount(labels[rows], minlength=len(counts)) < wanted
    if not is_short.any():
        return np.sort(rows)
    rare = np.flatnonzero(is_short[labels])
    rare = rare[np.argsort(labels[rare], kind="stable")]
    within = np.arange(len(rare)) - np.searchsorted(labels[rare], labels[rare])
    return np.union1d(rows, rare[within < wanted[labels[rare]]])


class Tally(NamedTuple):
    """How often each class has each value of one categorical feature, where it has it at all.

    Slot 0 is a missing value, and the categories follow.
    """

    slots: np.ndarray
    classes: np.ndarray
    counts: np.ndarray


def count_pairs(
    line: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of slot and class that occur, each as one number, and how often."""
    pairs = (np.maximum(line, MISSING).astype(np.int64) - MISSING) * classes + labels
    if pairs.max() > 8 * len(pairs):
        distinct, counts = np.unique(pairs, return_counts=True)
        return distinct, counts
    counts = np.bincount(pairs)
    return np.flatnonzero(counts), counts[counts > 0]


def tally_of(parts: list[tuple[np.ndarray, np.ndarray]], classes: int) -> Tally:
    pairs, counts = parts[0]
    if len(parts) > 1:
        pairs, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([part[1] for part in parts])).astype(np.int64)
    return Tally(pairs // classes, pairs % classes, counts)
