"""The compiled passes over a dense table's numbers. Row r of the input goes to out[targets[r]]."""

import numpy as np

from m3mpi.learners.core.jit import kernel, leaf

LOWEST, HIGHEST, KNOWN, SUMS, SQUARES = range(5)
LARGEST = 1e15  # of an encoded value, so that squares stay within float32
_ROWS_AT_ONCE = 128


@leaf
def summarise(numbers: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Sums are about `origin`, a value of each column, so that large offsets cost no digits."""
    lowest, highest, known = out[LOWEST], out[HIGHEST], out[KNOWN]
    sums, squares = out[SUMS], out[SQUARES]
    for row in range(len(numbers)):
        values = numbers[row]
        # Separate loops touch few arrays each, which lets the compiler vectorise them.
        for column in range(len(values)):
            value = np.float64(values[column])
            lowest[column] = value if value < lowest[column] else lowest[column]
            highest[column] = value if value > highest[column] else highest[column]
        for column in range(len(values)):
            offset = np.float64(values[column]) - origin[column]
            known[column] += 1.0 if offset == offset else 0.0
            offset = offset if offset == offset else 0.0
            sums[column] += offset
            squares[column] += offset * offset


@leaf
def scale(
    numbers: np.ndarray,
    targets: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
    fill: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(numbers)):
        values, line = numbers[row], out[targets[row]]
        for column in range(len(values)):
            given, blank = np.float64(values[column]), fill[column]
            value = ((given if given == given else blank) - shift[column]) * factor[column]
            value = value if value < LARGEST else LARGEST
            line[column] = value if value > -LARGEST else -LARGEST


@kernel
def assign_bins(
    numbers: np.ndarray,
    targets: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Code 1 + the count of the column's edges below the value, or 0 where it is missing."""
    values, codes = np.empty(_ROWS_AT_ONCE), np.empty(_ROWS_AT_ONCE, np.uint64)
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block, lines = numbers[top : top + _ROWS_AT_ONCE], targets[top : top + _ROWS_AT_ONCE]
        for column in range(len(columns)):
            for row in range(len(block)):
                values[row] = block[row, column]
            _count_below(edges[starts[column] : starts[column + 1]], values[: len(block)], codes)
            for row in range(len(block)):
                out[np.uint64(lines[row]), np.uint64(columns[column])] = codes[row]


@leaf
def look_up_bins(
    numbers: np.ndarray, targets: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """For a table of nothing but bytes, whose codes are table[byte, column]."""
    for row in range(len(numbers)):
        values, line = numbers[row], out[targets[row]]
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
