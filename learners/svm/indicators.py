"""Rows whose columns of 0 and 1 are packed into bits, so that 32 of them cost one step."""

import numpy as np

from m3mpi.learners.core.jit import leaf
from m3mpi.learners.core.products import Matrix, matrix

_CELLS_AT_ONCE = 1 << 17


@leaf
def mark_graded(rows: np.ndarray, is_graded: np.ndarray) -> None:
    """Marks the columns that hold something other than 0 and 1."""
    for row in range(len(rows)):
        values = rows[row]
        for column in range(len(values)):
            is_graded[column] |= (values[column] != 0) & (values[column] != 1)


def with_packed_indicators(rows: np.ndarray, is_graded: np.ndarray) -> Matrix | None:
    """Rows with the same products: graded columns, then bits. None unless they are far shorter."""
    (count, width), step = rows.shape, 1 + _CELLS_AT_ONCE // rows.shape[1]
    words, graded = -(-width // 32), np.flatnonzero(is_graded)
    if len(graded) + 2 * words > width // 2:
        return None
    packed = np.zeros((count, len(graded) + words), np.float32)
    for first in range(0, count, step):
        block = slice(first, first + step)
        bits = np.packbits((rows[block] == 1) & ~is_graded, axis=1)
        packed[block, : len(graded)] = rows[block][:, graded]
        packed[block, len(graded) :].view(np.uint8)[:, : bits.shape[1]] = bits
    return matrix(packed)._replace(bit_words=words)
