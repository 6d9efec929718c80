"""Rows whose columns of 0 and 1 are packed into bits, so that 32 of them cost one step."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import leaf
from m3mpi.learners.core.products import Matrix, matrix
from m3mpi.learners.core.rows import Rows


def graded_columns(rows: Rows) -> np.ndarray | None:
    """Marks the columns of dense rows that hold something other than 0 and 1."""
    if not isinstance(rows, np.ndarray):
        return None
    _mark_graded(rows, is_graded := np.zeros(rows.shape[1], bool))
    return is_graded


@leaf
def _mark_graded(rows: np.ndarray, is_graded: np.ndarray) -> None:
    for row in range(len(rows)):
        values = rows[row]
        for column in range(len(values)):
            is_graded[column] |= (values[column] != 0) & (values[column] != 1)


class Packing(NamedTuple):
    """A packed row has the graded columns, and then a bit for each column."""

    graded: np.ndarray
    indicators: np.ndarray  # uint32 words, with a bit set for each of the other columns

    @classmethod
    def of(cls, is_graded: np.ndarray | None) -> Packing | None:
        """None unless the rows would be far shorter."""
        if is_graded is None:
            return None
        graded, words = np.flatnonzero(is_graded), -(-len(is_graded) // 32)
        if len(graded) + 2 * words > len(is_graded) // 2:
            return None
        bits = np.zeros(32 * words, bool)
        bits[: len(is_graded)] = ~is_graded
        return cls(graded, np.packbits(bits, bitorder="little").view("<u4"))

    def applied_to(self, rows: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """The packed rows, and marks on those that have other values where only 0 and 1 fit."""
        words, is_unfit = len(self.indicators), np.empty(len(rows), bool)
        packed = np.empty((len(rows), len(self.graded) + words), np.float32)
        _pack(rows.view(np.uint32), self.graded, self.indicators, packed.view(np.uint32), is_unfit)
        return matrix(packed)._replace(bit_words=words), is_unfit


@leaf
def _pack(
    rows: np.ndarray,
    graded: np.ndarray,
    indicators: np.ndarray,
    out: np.ndarray,
    is_unfit: np.ndarray,
) -> None:
    """The values come and go as their bit patterns."""
    for row in range(len(rows)):
        for place, column in enumerate(graded):
            out[row, place] = rows[row, np.uint64(column)]
        is_unfit[row] = False
        for word, wanted in enumerate(indicators):
            values, ones, others = rows[row, 32 * word : 32 * word + 32], np.uint32(0), np.uint32(0)
            for bit in range(len(values)):
                ones = np.uint32(ones | np.uint32(values[bit] == _ONE) << np.uint32(bit))
                others = np.uint32(others | np.uint32(values[bit] & _SIZE != 0) << np.uint32(bit))
            out[row, len(graded) + word] = ones & wanted
            is_unfit[row] |= others & ~ones & wanted != 0


_ONE, _SIZE = np.float32(1).view(np.uint32), np.uint32(0x7FFFFFFF)
