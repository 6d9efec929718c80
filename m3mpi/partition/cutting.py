"""Growing a tree of gates on a sample of the rows, until every cell is small."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.products import Matrix, add_row, dot, row_dot, row_span
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.space import bisector
from m3mpi.partition.gates import Gates, as_matrix

_ROWS_FOR_A_GATE = 512
_SMALLEST_SIDE = 0.15  # of a gate's rows, so that outliers get no cell of their own
_SAFETY = 0.85  # A cell that is judged by a sample is cut until it seems this share of the limit.
_LEAST_SPREAD = 0.02


class Limits(NamedTuple):
    rows: int  # in a cell, before its rim
    rim: float  # as a share of those


class _Region(NamedTuple):
    """A cell that may be cut yet, as the sample shows it."""

    cell: int
    rows: np.ndarray
    distances: np.ndarray  # as in `Members`
    reach: float
    weight: float  # how many rows each of the sample's stands for
    link: tuple[int, int] | None  # the gate above it, and its side there


class Cutter:
    """Distances are those between the weighted rows. The gates take the rows as they come."""

    def __init__(self, sample: Rows, columns: ColumnWeights, limits: Limits) -> None:
        sample = sample.astype(np.float32, copy=False)
        self.sample, self.columns, self.limits = sample, columns, limits
        self.plain, self.weighted = as_matrix(sample), as_matrix(columns.applied_to(sample))

    def radius(self, rows: np.ndarray) -> float:
        return float(_radius(self.weighted, rows)) or 1e-30

    def refined(self, gates: Gates, counts: np.ndarray, radius: float) -> Gates:
        """With the cells cut further that have too many rows by these true counts."""
        normals, offsets, children, reaches, spreads = (list(field.copy()) for field in gates)
        pending = self._crowded(gates, counts)
        while pending:
            region = pending.pop()
            inside = region.rows[region.distances == 0]
            most = self.limits.rows * (_SAFETY if region.weight > 1 else 1)
            if len(inside) * region.weight <= most or (gate := self._gate(inside)) is None:
                spreads[region.cell] = max(self.radius(region.rows) / radius, _LEAST_SPREAD)
                continue
            if region.link:
                children[region.link[0]][region.link[1]] = len(offsets)
            beyond = _products(self.plain, region.rows, gate[0]) - gate[1]
            halves = [
                self._half(region, beyond, cell, (len(offsets), side))
                for side, cell in enumerate((region.cell, len(spreads)))
            ]
            normals.append(gate[0])
            offsets.append(gate[1])
            children.append([~half.cell for half in halves])
            reaches.append([half.reach for half in halves])
            spreads.append(1.0)
            pending += halves
        if len(offsets) == len(gates.offsets):
            return gates
        return Gates(*map(np.array, (normals, offsets, children, reaches, spreads)))

    def _crowded(self, gates: Gates, counts: np.ndarray) -> list[_Region]:
        members, regions = gates.members(self.sample), []
        order = np.argsort(members.cells, kind="stable")
        starts = members.cells[order].searchsorted(np.arange(len(counts) + 1))
        links = {~int(child): link for link, child in np.ndenumerate(gates.children)}
        for cell in np.flatnonzero(counts > self.limits.rows).tolist():
            places = order[starts[cell] : starts[cell + 1]]
            rows, distances = members.rows[places], members.distances[places]
            link: Any = links.get(cell)
            if inside := np.count_nonzero(distances == 0):
                reach = gates.reaches[link] if link else np.inf
                regions.append(_Region(cell, rows, distances, reach, counts[cell] / inside, link))
        return regions

    def _gate(self, rows: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Its normal and offset, or None if the rows are all alike."""
        normal = np.empty(self.weighted.width, np.float32)
        for most in (_ROWS_FOR_A_GATE, len(rows)):
            offset = bisector(self.weighted, rows, most, normal)
            if normal.any():
                break
        if len(self.columns.kept):
            weighted, normal = normal * self.columns.weights, np.zeros(self.plain.width, np.float32)
            normal[self.columns.kept] = weighted
        along = np.sort(_products(self.plain, rows, normal))
        steps = np.flatnonzero(np.diff(along)) + 1
        if len(steps) == 0:
            return None
        share = np.clip(along.searchsorted(offset) / len(rows), _SMALLEST_SIDE, 1 - _SMALLEST_SIDE)
        step = steps[abs(steps - share * len(rows)).argmin()]
        return normal, (along[step - 1] + along[step]) / 2

    def _half(
        self, region: _Region, beyond: np.ndarray, cell: int, link: tuple[int, int]
    ) -> _Region:
        """One side of a gate, with the nearest of the other rows as its rim."""
        is_across = (beyond > 0) != link[1]
        distances = np.maximum(region.distances, abs(beyond) * is_across)
        inside = int(np.count_nonzero(distances == 0))
        wanted = inside + int(self.limits.rim * max(inside, self.limits.rows / region.weight / 2))
        last = min(wanted, len(distances) - 1)
        reach = min(np.partition(distances, last)[last], region.reach) if self.limits.rim else 0.0
        kept = (distances == 0) | (distances < reach)
        return _Region(cell, region.rows[kept], distances[kept], reach, region.weight, link)


@kernel
def _products(rows: Matrix, chosen: np.ndarray, normal: np.ndarray) -> np.ndarray:
    products = np.empty(len(chosen))
    for place, row in enumerate(chosen):
        products[place] = row_dot(rows, row, normal)
    return products


@kernel
def _radius(rows: Matrix, chosen: np.ndarray) -> float:
    """The root of the mean squared distance from the mean."""
    mean, squares = np.zeros(rows.width), 0.0
    for row in chosen:
        add_row(rows, row, 1 / len(chosen), mean)
        values = rows.values[row_span(rows, row)]
        squares += dot(values, values) / len(chosen)
    for value in mean:
        squares -= value * value
    return np.sqrt(max(squares, 0.0))
