"""The compiled passes over a table's numbers."""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.system import draw, uniform

LOWEST, HIGHEST, MISSING, NONZERO, NOT_BINARY = range(5)


def blank_summary(width: int) -> np.ndarray:
    out = np.zeros((5, width))
    out[LOWEST], out[HIGHEST] = np.inf, -np.inf
    return out


@inlined
def _note_extremes(value: float, lowest: np.ndarray, highest: np.ndarray, column: int) -> None:
    lowest[column] = value if value < lowest[column] else lowest[column]
    highest[column] = value if value > highest[column] else highest[column]


@inlined
def _count(
    value: float, missing: np.ndarray, nonzero: np.ndarray, others: np.ndarray, column: int
) -> None:
    missing[column] += 1.0 if value != value else 0.0
    nonzero[column] += 1.0 if value != 0 else 0.0
    others[column] += 1.0 if (value == value) & (value != 0) & (value != 1) else 0.0


@leaf
def summarise(numbers: np.ndarray, out: np.ndarray) -> None:
    lowest, highest = out[LOWEST], out[HIGHEST]
    missing, nonzero, others = out[MISSING], out[NONZERO], out[NOT_BINARY]
    for row in range(len(numbers)):
        values = numbers[row]
        # Separate loops touch few arrays each, which lets the compiler vectorise them.
        for column in range(len(values)):
            _note_extremes(np.float64(values[column]), lowest, highest, column)
        for column in range(len(values)):
            _count(np.float64(values[column]), missing, nonzero, others, column)


@leaf
def summarise_sparse(values: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for at, column in enumerate(columns):
        _note_extremes(np.float64(values[at]), out[LOWEST], out[HIGHEST], column)
        _count(np.float64(values[at]), out[MISSING], out[NONZERO], out[NOT_BINARY], column)


@leaf
def any_beyond(values: np.ndarray, limit: float) -> bool:
    is_beyond = False
    for at in range(len(values)):
        is_beyond |= abs(values[at]) > limit
    return is_beyond


@leaf
def number_within_classes(labels: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    for row, label in enumerate(labels):
        out[row] = counts[label]
        counts[label] += 1


@kernel
def mark_between(
    shuffled: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    marks: np.ndarray,
) -> None:
    seen = np.zeros(len(counts), np.int64)
    for row in shuffled:
        label = labels[row]
        place = (seen[label] - 0.5) / (counts[label] - 0.999) if seen[label] else -1.0
        marks[row] = low[label] <= place < high[label]
        seen[label] += 1


@leaf
def mark_at_random(
    labels: np.ndarray, origins: np.ndarray, share: float, seed: int, marks: np.ndarray
) -> None:
    """Samples rows by their class and number within it, which do not depend on the chunk."""
    for row, label in enumerate(labels):
        marks[row] = uniform(draw(seed, np.int64(label)), origins[row]) < share


@inlined
def _term(value: float, column: int) -> np.uint64:
    """Zeros add nothing, so a row has one hash whether it is dense, sparse or padded."""
    bits = np.uint64(np.float32(value).view(np.uint32))
    mixed = np.uint32(np.uint32(column + 1) * np.uint32(0x9E3779B1))
    return np.uint64(np.uint32(bits ^ (bits >> np.uint64(15)))) * np.uint64(
        np.uint32(mixed ^ (mixed >> np.uint32(13))) | np.uint32(1)
    )


@leaf
def hash_rows(rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        values, total = rows[row], np.uint64(0)
        for column in range(len(values)):
            total += _term(values[column], column)
        out[row] = total


@leaf
def hash_sparse_rows(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        out[row] = 0
        for at in range(starts[row], starts[row + 1]):
            out[row] += _term(values[at], columns[at])


@leaf
def mix(hashes: np.ndarray, seed: int) -> None:
    for row in range(len(hashes)):
        hashes[row] = draw(draw(hashes[row], 0), seed)


@leaf
def add_hashes(
    hashes: np.ndarray, labels: np.ndarray, origins: np.ndarray, out: np.ndarray
) -> None:
    """Adds the rows to their classes' hashes. Line 0 depends on their order; line 1 does not."""
    for row, label in enumerate(labels):
        mixed = draw(hashes[row], 0)
        out[0, label] += draw(mixed, origins[row])
        out[1, label] += mixed


@leaf
def copy_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
    for at in range(len(rows)):
        values, line = source[rows[at]], out[targets[at]]
        for column in range(len(values)):
            line[column] = values[column]
