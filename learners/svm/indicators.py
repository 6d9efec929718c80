"""Rows whose columns of 0 and 1 are packed into bits, so that 32 of them cost one step."""

import numpy as np

from m3mpi.learners.core.products import Matrix, matrix

_CELLS_AT_ONCE = 1 << 17


def with_packed_indicators(rows: np.ndarray) -> Matrix | None:
    """Rows with the same products: other columns, then bits. None unless they are far shorter."""
    (count, width), step = rows.shape, 1 + _CELLS_AT_ONCE // rows.shape[1]
    blocks = [slice(first, first + step) for first in range(0, count, step)]
    words, binary = -(-width // 32), np.ones(width, bool)
    for block in [slice(4), *blocks]:  # most tables are ruled out at a glance
        binary &= ((rows[block] == 0) | (rows[block] == 1)).all(axis=0)
        others = np.flatnonzero(~binary)
        if len(others) + 2 * words > width // 2:
            return None
    packed = np.zeros((count, len(others) + words), np.float32)
    for block in blocks:
        bits = np.packbits((rows[block] == 1) & binary, axis=1)
        packed[block, : len(others)] = rows[block][:, others]
        packed[block, len(others) :].view(np.uint8)[:, : bits.shape[1]] = bits
    return matrix(packed)._replace(bit_words=words)
