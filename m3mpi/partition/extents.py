"""Where each cell's rows lie. A cell of one class has no module to find a row strange."""

from typing import NamedTuple, Self

import numpy as np

from m3mpi.learners.core.rows import Rows

NEAR = 2.5  # radii from its centre, within which a row is like a cell's own
_LEAST_RADIUS = 0.02  # of the largest, for a cell whose rows are all alike


class Extents(NamedTuple):
    """In the space of the first stage's weighted columns. A network without cells has none."""

    centres: np.ndarray = np.empty((0, 0), np.float32)  # cell, column
    radii: np.ndarray = np.empty(0)  # the root of the mean squared distance from the centre

    @classmethod
    def of(cls, sample: Rows, homes: np.ndarray, cells: int) -> Self:
        """`homes` are the sampled rows' cells. A cell that has none of them has no bounds."""
        centres, radii = np.zeros((cells, sample.shape[1]), np.float32), np.full(cells, np.inf)
        order = np.argsort(homes, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1):
            rows, cell = sample[members], homes[members[0]]
            centres[cell] = rows.mean(axis=0, dtype=np.float64)
            radii[cell] = _distances(rows, centres[cell]).mean() ** 0.5
        least = _LEAST_RADIUS * radii.max(where=radii < np.inf, initial=1e-30)
        return cls(centres, np.maximum(radii, least))

    def keeping(self, cells: np.ndarray) -> Extents:
        return Extents(self.centres[cells], self.radii[cells]) if len(self.radii) else self

    def likeness(self, cell: int, rows: Rows) -> np.ndarray:
        """1 for rows that are near the cell's own, falling to 0 for those far away."""
        excess = _distances(rows, self.centres[cell]) ** 0.5 / self.radii[cell] - NEAR
        return np.asarray(1 / (1 + np.square(np.maximum(excess, 0))))


def _distances(rows: Rows, centre: np.ndarray) -> np.ndarray:
    """Squared. A row's own does not depend on the other rows."""
    rows, centre = rows.astype(np.float64), centre.astype(np.float64)
    squares = (rows * rows).sum(axis=1) - 2 * (rows * centre).sum(axis=1) + (centre**2).sum()
    return np.maximum(squares, 0)
