"""The tree of gates that sends each row to a cell.

A gate is the bisector of two centres, which is the paper's module for one pair of examples
(eq. 6). A class's output is the MAX, over the cells, of the MIN of the gates on the cell's path
and of the cell's own network. Gates are hard, so only one cell has to be asked.

Gates read rows as the first stage of the encoding has them.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.products import Matrix, matrix, row_dot
from m3mpi.learners.core.rows import Rows


class Gates(NamedTuple):
    """Gate 0 is the root. With no gates there is one cell."""

    normals: np.ndarray  # float32: gate, column
    offsets: np.ndarray  # A row goes to side 1 if its product with the normal is above this.
    children: np.ndarray  # gate, side: another gate, or the complement (~) of a cell's number
    reaches: np.ndarray  # gate, side: how far outside that child a row may lie and be in its rim
    spreads: np.ndarray  # of each cell: its radius, as a share of that of all rows

    @classmethod
    def none(cls) -> Gates:
        pairs = np.empty((0, 2))
        return cls(pairs.astype(np.float32), np.empty(0), pairs.astype(np.int64), pairs, np.ones(1))

    @property
    def is_none(self) -> bool:
        return bool(len(self.offsets) == 0 and self.spreads[0] == 1)

    def cells_of(self, rows: Rows) -> np.ndarray:
        return _members(self, as_matrix(rows), False)[1]

    def members(self, rows: Rows) -> Members:
        """Each row in its own cell, and in every cell to whose rim it belongs."""
        return Members(*_members(self, as_matrix(rows), True))

    def keeping(self, cells: np.ndarray) -> Gates:
        """With only these cells, numbered anew. Neighbours take the place of the others."""
        if len(cells) == 1:
            return Gates.none()._replace(spreads=self.spreads[cells])
        heirs = {~cell: ~number for number, cell in enumerate(cells.tolist())}
        children, kept = self.children.copy(), []
        for gate in reversed(range(len(children))):  # Children always come after their parents.
            below = [heirs[child] for child in children[gate].tolist() if child in heirs]
            if len(below) == 2:
                children[gate], heirs[gate] = below, gate
                kept.append(gate)
            elif below:
                heirs[gate] = below[0]
        kept.reverse()
        children = np.where(children < 0, children, np.searchsorted(kept, children))[kept]
        fields = self.normals[kept], self.offsets[kept], children, self.reaches[kept]
        return Gates(*fields, self.spreads[cells])


class Members(NamedTuple):
    """Pairs of a row and a cell, in the order of the rows."""

    rows: np.ndarray
    cells: np.ndarray
    distances: np.ndarray  # by which the row lies outside the cell; 0 in its own


def as_matrix(rows: Rows) -> Matrix:
    return matrix(rows.astype(np.float32, copy=False))


@kernel
def _members(gates: Gates, rows: Matrix, rims: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, used = len(rows.starts) - 1, 0
    pairs, distances = np.empty((2, 0), np.int64), np.empty(0)
    nodes, outside = np.empty(len(gates.spreads), np.int64), np.empty(len(gates.spreads))
    for row in range(count):
        if used + len(nodes) > len(distances):
            room = 2 * used + count + len(nodes)
            old, pairs = pairs, np.empty((2, room), np.int64)
            old_distances, distances = distances, np.empty(room)
            for at in range(used):
                pairs[0, at], pairs[1, at], distances[at] = (
                    old[0, at],
                    old[1, at],
                    old_distances[at],
                )
        nodes[0], outside[0], pending = 0 if len(gates.offsets) else -1, 0.0, 1
        while pending:
            pending -= 1
            node, distance = nodes[pending], outside[pending]
            while node >= 0:
                beyond = row_dot(rows, row, gates.normals[node]) - gates.offsets[node]
                side, across = int(beyond > 0), max(distance, abs(beyond), 1e-300)
                if rims and across < gates.reaches[node, 1 - side]:
                    nodes[pending], outside[pending] = gates.children[node, 1 - side], across
                    pending += 1
                if distance and distance >= gates.reaches[node, side]:
                    break
                node = gates.children[node, side]
            if node < 0:
                pairs[0, used], pairs[1, used], distances[used] = row, ~node, distance
                used += 1
    return pairs[0, :used], pairs[1, :used], distances[:used]
