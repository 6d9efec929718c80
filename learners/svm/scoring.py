"""The outputs of kernel modules."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.products import matrix, self_overlaps, squared_norms
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.space import sort_in_space
from m3mpi.learners.protocol import Trained
from m3mpi.learners.svm import modules, pruning
from m3mpi.learners.svm.indicators import Packing, graded_columns
from m3mpi.learners.svm.kernels import Kernel, Points, new_workspace

_FEW_POINTS = 12


def points_of(rows: Rows, is_laplace: bool) -> Points:
    view = matrix(rows)
    return Points(view, self_overlaps(view) if is_laplace else squared_norms(view), view)


class _Prepared(NamedTuple):
    """Some modules, and the range of stored support vectors (anchors) that they refer to."""

    numbers: np.ndarray
    wanted: modules.Wanted
    low: int
    high: int
    shape: Kernel
    biases: np.ndarray
    panels: dict[int, np.ndarray]  # of the packed or the plain anchors, once few points needed them


class KernelScorer:
    """`sharpnesses` has one for each subset. The modules of one call all have the same."""

    def __init__(self, trained: Trained, shape: Kernel, sharpnesses: np.ndarray) -> None:
        self.trained, self.shape, self.sharpnesses = trained, shape, sharpnesses
        rows = trained.columns.applied_to(trained.anchors)
        self.anchors, self.anchor_at = points_of(rows, shape.is_laplace), trained.anchor_at()
        self.first_anchors = trained.anchor_places.searchsorted(trained.starts)
        self.packing = Packing.of(graded_columns(rows))
        if self.packing:
            self.packed_anchors = self.anchors._replace(rows=self.packing.applied_to(rows)[0])
        self.last: _Prepared | None = None

    def __call__(
        self, rows: Rows, chosen: np.ndarray, numbers: np.ndarray, subsets: np.ndarray
    ) -> np.ndarray:
        prepared = self.last  # Another thread may replace it.
        if prepared is None or prepared.numbers is not numbers:
            self.last = prepared = self._prepared(numbers, subsets)
        rows = rows.take(chosen, 0) if isinstance(rows, np.ndarray) else rows[chosen]
        rows = self.trained.columns.applied_to(rows)
        points = points_of(rows, self.shape.is_laplace)
        if self.packing is None:
            return self._outputs(prepared, self.anchors, points)
        packed, is_unfit = self.packing.applied_to(rows)
        out = self._outputs(prepared, self.packed_anchors, points._replace(rows=packed))
        if is_unfit.any():  # Each row decides for itself, or its bits would depend on the others.
            points = points_of(rows[is_unfit], self.shape.is_laplace)
            out[:, is_unfit] = self._outputs(prepared, self.anchors, points)
        return out

    def _prepared(self, numbers: np.ndarray, subsets: np.ndarray) -> _Prepared:
        words, offsets, starts = self.trained.words, self.trained.offsets, self.trained.starts
        wanted = modules.wanted_of(words, offsets, numbers, starts[subsets])
        low, high = self.first_anchors[[subsets.min(), subsets.max() + 1]].tolist()
        shape = self.shape._replace(sharpness=float(self.sharpnesses[subsets[0, 0]]))
        biases = words[wanted.starts, None].view(np.float32)
        return _Prepared(numbers, wanted, low, high, shape, biases, {})

    def _outputs(self, prepared: _Prepared, anchors: Points, points: Points) -> np.ndarray:
        numbers, wanted, low, high, shape, biases, panels = prepared
        out = np.empty((len(numbers), len(points.norms)))
        if len(points.norms) <= _FEW_POINTS and points.rows.dense:
            if (words := anchors.rows.bit_words) not in panels:
                panels[words] = modules.anchor_panels(anchors, low, high)
            modules.sums_at_few_points(
                shape, panels[words], low, points, wanted, self.anchor_at, out
            )
        else:
            work, order = new_workspace(points, shape), np.arange(out.shape[1])
            terms = modules.list_terms(wanted, self.anchor_at, low, high)
            prunes = len(order) >= pruning.FEWEST_ROWS and pruning.is_worthwhile(
                work, points, order
            )
            if prunes:
                sort_in_space(points.unpacked, order, order)
            pruning.kernel_sums(work, points, order, anchors, terms, prunes, out)
            if prunes:
                out[:, order] = out.copy()
        return out.astype(np.float32) + biases
