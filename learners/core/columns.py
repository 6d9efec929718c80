"""Weights for the encoded columns, under which a learner measures distances."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.rows import Rows

_MOST_DENSE = 512  # So few columns of sparse rows are quicker to multiply as dense ones.


class ColumnWeights(NamedTuple):
    """The columns that count, and their weights. If there are none, all count as they are."""

    kept: np.ndarray = np.empty(0, np.int64)
    weights: np.ndarray = np.empty(0, np.float32)

    @classmethod
    def of(cls, weights: np.ndarray) -> ColumnWeights:
        return cls(np.flatnonzero(weights), weights[weights != 0].astype(np.float32))

    def applied_to(self, rows: Rows) -> Rows:
        if len(self.kept) == 0:
            return rows
        if isinstance(rows, np.ndarray):
            kept = rows.take(self.kept, axis=1)
        else:
            kept = rows[:, self.kept]
            if len(self.kept) > _MOST_DENSE:
                kept.data *= self.weights[kept.indices]
                return kept
            kept = kept.toarray()
        return np.multiply(kept, self.weights, out=kept)
