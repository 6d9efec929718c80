"""The outputs of kernel modules."""

from typing import Any

import numpy as np

from m3mpi.learners.core.products import matrix, own_overlaps, squared_norms
from m3mpi.learners.core.space import sort_in_space
from m3mpi.learners.protocol import Scorer, Trained
from m3mpi.learners.svm import modules, pruning
from m3mpi.learners.svm.kernels import Kernel, Points, new_workspace

_FEW_POINTS = 12


def points_of(rows: Any, is_laplace: bool) -> Points:
    view = matrix(rows)
    return Points(view, own_overlaps(view) if is_laplace else squared_norms(view), view)


def kernel_scorer(trained: Trained, shape: Kernel, sharpnesses: np.ndarray) -> Scorer:
    """`sharpnesses` has one for each subset. The modules of one call all have the same."""
    words, columns = trained.words, trained.columns
    anchors = points_of(columns.applied_to(trained.anchors), shape.is_laplace)
    anchor_at = trained.anchor_at()
    first_anchors = trained.anchor_places.searchsorted(trained.starts)

    def outputs(rows: Any, chosen: np.ndarray, numbers: np.ndarray, subsets: Any) -> np.ndarray:
        rows = rows if np.array_equal(chosen, np.arange(rows.shape[0])) else rows[chosen]
        points = points_of(columns.applied_to(rows), shape.is_laplace)
        wanted = modules.wanted_of(words, trained.offsets, numbers, trained.starts[subsets])
        low, high = first_anchors[[subsets.min(), subsets.max() + 1]].tolist()
        own = shape._replace(sharpness=float(sharpnesses[subsets[0, 0]]))
        out = np.empty((len(numbers), len(chosen)))
        if len(chosen) <= _FEW_POINTS and points.rows.dense:
            work = new_workspace(anchors, own)
            modules.sums_at_few_points(work, anchors, low, high, points, wanted, anchor_at, out)
        else:
            work, order = new_workspace(points, own), np.arange(len(chosen))
            terms = modules.list_terms(wanted, anchor_at, low, high)
            prunes = pruning.is_worthwhile(work, points, order)
            if prunes:
                sort_in_space(points.rows, order, order)
            pruning.kernel_sums(work, points, order, anchors, terms, prunes, out)
            if prunes:
                out[:, order] = out.copy()
        return np.add(out, words[wanted.starts, None].view(np.float32), dtype=np.float32)

    return outputs
