"""Scaling numbers."""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf

# The lines of a table of rules, which has a place for each encoded column. A value outside
# FLOOR..CEILING is missing, and becomes FILL. Any other is held within LOW..HIGH. The result is
# its distance from the interval SHIFT..SHIFT_END, which is mostly one point, times FACTOR.
FLOOR, CEILING, FILL, LOW, HIGH, SHIFT, SHIFT_END, FACTOR, RULES = range(9)
LARGEST = 1e15  # of an encoded value, so that squares stay within float32
_ROWS_AT_ONCE = 128


@inlined
def _held(value: float, rules: np.ndarray, column: int) -> float:
    low, high = rules[LOW, column], rules[HIGH, column]
    is_known = (value >= rules[FLOOR, column]) & (value <= rules[CEILING, column])
    fill, held = rules[FILL, column], low if value < low else high if value > high else value
    return held if is_known else fill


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
    mapped, starts = np.empty(_ROWS_AT_ONCE, np.float32), np.empty(_ROWS_AT_ONCE, np.uint64)
    for curve in range(len(knots)):
        xs, ys = knots[curve], heights[curve]
        for knot in range(1, len(xs)):
            slopes[curve, knot - 1] = (ys[knot] - ys[knot - 1]) / (xs[knot] - xs[knot - 1])
    for top in range(0, len(numbers), _ROWS_AT_ONCE):
        block = numbers[top : top + _ROWS_AT_ONCE]
        for curve, column in enumerate(columns):
            for row in range(len(block)):
                values[row] = block[row, column]
            line = values[: len(block)]
            _hold(line, rules, column)
            _along(knots[curve], heights[curve], slopes[curve], line, starts, mapped)
            for row in range(len(block)):
                out[np.uint64(top + row), np.uint64(column)] = mapped[row]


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
        start = starts[row]
        out[row] = ys[start] + slopes[start] * (values[row] - xs[start])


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
