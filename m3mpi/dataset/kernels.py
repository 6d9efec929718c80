"""The compiled passes over a table's numbers."""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.system import draw, uniform

LOWEST, HIGHEST, MISSING, NONZERO, NOT_BINARY = range(5)
# The lines of a table of rules, which has a place for each encoded column. A value outside
# FLOOR..CEILING is missing, and becomes FILL. Any other is held within LOW..HIGH. The result is
# its distance from the interval SHIFT..SHIFT_END, which is mostly one point, times FACTOR.
FLOOR, CEILING, FILL, LOW, HIGH, SHIFT, SHIFT_END, FACTOR, RULES = range(9)
LARGEST = 1e15  # of an encoded value, so that squares stay within float32
ABSURD = 1e6  # spans of the limits
NINES = (999, 9999, 99_999, 999_999)
_ROWS_AT_ONCE = 128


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
    found = False
    for at in range(len(values)):
        found |= abs(values[at]) > limit
    return found


@inlined
def _held(value: float, rules: np.ndarray, column: int) -> float:
    """Clips a value to its limits. Beyond them, 999 or an absurd size means a missing value."""
    size, low, high = abs(value), rules[LOW, column], rules[HIGH, column]
    nines = (size == NINES[0]) | (size == NINES[1]) | (size == NINES[2]) | (size == NINES[3])
    known = (value >= rules[FLOOR, column]) & (value <= rules[CEILING, column])
    fill, held = rules[FILL, column], low if value < low else high if value > high else value
    absurd = abs(value - held) > (1.0 if size == 99 else ABSURD) * (high - low)
    return held if known & ~absurd & ((held == value) | ~nines) else fill


@inlined
def _scaled(value: float, rules: np.ndarray, column: int) -> float:
    value, start, end = _held(value, rules, column), rules[SHIFT, column], rules[SHIFT_END, column]
    value -= start if value <= start else end if value > end else value
    value *= rules[FACTOR, column]
    value = value if value < LARGEST else LARGEST
    return value if value > -LARGEST else -LARGEST


@leaf
def scale(numbers: np.ndarray, rules: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(numbers)):
        values, line = numbers[row], out[row]
        for column in range(len(values)):
            line[column] = _scaled(np.float64(values[column]), rules, column)


@leaf
def scale_sparse(
    values: np.ndarray, columns: np.ndarray, rules: np.ndarray, out: np.ndarray
) -> None:
    for at, column in enumerate(columns):
        out[at] = _scaled(np.float64(values[at]), rules, column)


@kernel
def interpolate(
    numbers: np.ndarray,
    rules: np.ndarray,
    columns: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Maps each of these columns piecewise linearly, from its knots to its heights."""
    values, slopes = np.empty(_ROWS_AT_ONCE), np.empty(knots.shape)
    found, starts = np.empty(_ROWS_AT_ONCE, np.float32), np.empty(_ROWS_AT_ONCE, np.uint64)
    for curve in range(len(knots)):
        xs, ys = knots[curve], heights[curve]
        for knot in range(1, len(xs)):
            slopes[curve, knot - 1] = (ys[knot] - ys[knot - 1]) / (xs[knot] - xs[knot - 1])
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block = numbers[top : top + _ROWS_AT_ONCE]
        for curve, column in enumerate(columns):
            for row in range(len(block)):
                values[row] = block[row, column]
            own = values[: len(block)]
            _hold(own, rules, column)
            _along(knots[curve], heights[curve], slopes[curve], own, starts, found)
            for row in range(len(block)):
                out[np.uint64(top + row), np.uint64(column)] = found[row]


@leaf
def _hold(values: np.ndarray, rules: np.ndarray, column: int) -> None:
    for row in range(len(values)):
        values[row] = _held(values[row], rules, np.uint64(column))


@leaf
def _along(
    xs: np.ndarray,
    ys: np.ndarray,
    slopes: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    _count_below(xs[1:-1], values, starts)
    for row in range(len(values)):
        start = starts[row] - np.uint64(1)
        out[row] = ys[start] + slopes[start] * (values[row] - xs[start])


@kernel
def assign_bins(
    numbers: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Code 1 + the count of the column's edges below the value, or 0 where it is missing."""
    values, codes = np.empty(_ROWS_AT_ONCE), np.empty(_ROWS_AT_ONCE, np.uint64)
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block = numbers[top : top + _ROWS_AT_ONCE]
        for column in range(len(columns)):
            for row in range(len(block)):
                values[row] = block[row, column]
            _count_below(edges[starts[column] : starts[column + 1]], values[: len(block)], codes)
            for row in range(len(block)):
                out[np.uint64(top + row), np.uint64(columns[column])] = codes[row]


@leaf
def look_up_bins(numbers: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """For a table of nothing but bytes, whose codes are table[byte, column]."""
    for row in range(len(numbers)):
        values, line = numbers[row], out[row]
        for column in range(len(values)):
            line[column] = table[values[column], column]


@leaf
def _count_below(edges: np.ndarray, values: np.ndarray, codes: np.ndarray) -> None:
    """A binary search for all values in step, which vectorises and never branches on the data."""
    codes[:] = 0
    span = len(edges) + 1
    while span > 1:
        half = span // 2
        probes = edges[half - 1 :]
        for row in range(len(values)):
            codes[row] += np.uint64(half) & -np.uint64(probes[codes[row]] < values[row])
        span -= half
    for row in range(len(values)):
        codes[row] = codes[row] + np.uint64(1) if values[row] == values[row] else np.uint64(0)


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
