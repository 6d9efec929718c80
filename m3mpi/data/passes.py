"""The compiled passes over a dense table's numbers. Row r of the input goes to out[targets[r]]."""

import numpy as np

from learners.core.jit import leaf

LOWEST, HIGHEST, KNOWN, SUM, SQUARES = range(5)
_ROWS_AT_ONCE = 128


@leaf
def summarise(numbers: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Sums are about `origin`, a value of each column, so that large offsets cost no digits."""
    lowest, highest, known, sums, squares = out[0], out[1], out[2], out[3], out[4]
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
            value = np.float64(values[column])
            value = ((value if value == value else fill[column]) - shift[column]) * factor[column]
            line[column] = min(max(value, -1e15), 1e15)  # so that squares stay within float32


@leaf
def assign_bins(
    numbers: np.ndarray,
    targets: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Code 1 + the count of the column's edges below the value, or 0 where it is missing."""
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block, lines = numbers[top : top + _ROWS_AT_ONCE], targets[top : top + _ROWS_AT_ONCE]
        for column in range(len(columns)):
            own, place = edges[starts[column] : starts[column + 1]], np.uint64(columns[column])
            for row in range(len(block)):
                value, low, span = block[row, column], np.uint64(0), np.uint64(len(own) + 1)
                while span > np.uint64(1):  # without branches on the data
                    half = span >> np.uint64(1)
                    low += half * np.uint64(own[low + half - np.uint64(1)] < value)
                    span -= half
                out[np.uint64(lines[row]), place] = (low + np.uint64(1)) * np.uint64(value == value)
