"""Cutting a set of rows in two by the bisector of two means, and ordering rows by such cuts."""

import numpy as np

from m3mpi.learners.core.jit import kernel, leaf, on_demand
from m3mpi.learners.core.products import LANES, Matrix, add_row, dot, row_dot

_STEPS = 4


@kernel
def bisector(rows: Matrix, chosen: np.ndarray, most: int, normal: np.ndarray) -> float:
    """Writes the unit normal and returns the offset, from at most so many of the chosen rows.

    The normal is zero if those rows are all alike.
    """
    picks = chosen[:: -(-len(chosen) // most)]
    means, counts = np.zeros((2, rows.width), np.float32), np.zeros(2, np.int64)
    for row in picks:
        add_row(rows, row, np.float32(1 / len(picks)), means[0])
    # One step of the power method, with random signs, starts the means along a long axis.
    normal[:] = 0
    for place, row in enumerate(picks):
        add_row(rows, row, np.float32(np.cos(place * place)), normal)
        add_row(rows, picks[0], np.float32(-np.cos(place * place)), normal)
    offset = dot(normal, means[0])
    for _ in range(_STEPS):
        means[:], counts[:] = 0, 0
        for row in picks:
            side = int(row_dot(rows, row, normal) > offset)
            add_row(rows, row, np.float32(1), means[side])
            counts[side] += 1
        if counts[0] == 0 or counts[1] == 0:
            normal[:] = 0
            return 0.0
        for column in range(rows.width):
            low, high = means[0, column] / counts[0], means[1, column] / counts[1]
            normal[column], means[0, column] = high - low, (high + low) / 2
        length = max(np.sqrt(dot(normal, normal)), 1e-30)
        for column in range(rows.width):
            normal[column] /= length
        offset = dot(normal, means[0])
    return offset


@on_demand
@kernel
def sort_in_space(rows: Matrix, chosen: np.ndarray, order: np.ndarray) -> None:
    """Sorts `order`, a value for each chosen row, so that each run of LANES lies close together."""
    sorted_rows = chosen.copy()
    normal, pending = np.empty(rows.width, np.float32), np.empty((len(chosen) + 1, 2), np.int64)
    pending[0, 0], pending[0, 1], count = 0, len(chosen), 1
    while count:
        count -= 1
        first, end = pending[count, 0], pending[count, 1]
        if end - first > LANES // 2:
            run = sorted_rows[first:end]
            offset = bisector(rows, run, LANES, normal)
            middle = first + _partition(rows, run, order[first:end], normal, offset)
            if first < middle < end:
                pending[count, 1] = pending[count + 1, 0] = middle
                pending[count + 1, 1] = end
                count += 2


@leaf
def _partition(
    rows: Matrix, chosen: np.ndarray, order: np.ndarray, normal: np.ndarray, offset: float
) -> int:
    below = 0
    for place in range(len(chosen)):
        if row_dot(rows, chosen[place], normal) <= offset:
            chosen[below], chosen[place] = chosen[place], chosen[below]
            order[below], order[place] = order[place], order[below]
            below += 1
    return below
