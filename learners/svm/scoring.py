"""The outputs of kernel modules."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.core.products import matrix, own_overlaps, squared_norms
from m3mpi.learners.core.space import sort_in_space
from m3mpi.learners.protocol import Scorer, Trained
from m3mpi.learners.svm import modules, pruning
from m3mpi.learners.svm.kernels import Kernel, Points, Terms, new_workspace

_FEW_POINTS = 12


def points_of(rows: Any, is_laplace: bool) -> Points:
    view = matrix(rows)
    return Points(view, own_overlaps(view) if is_laplace else squared_norms(view), view)


class _Prepared(NamedTuple):
    """Some modules, and the range of stored support vectors (anchors) that they refer to."""

    numbers: np.ndarray
    wanted: modules.Wanted
    low: int
    high: int
    shape: Kernel
    biases: np.ndarray


def kernel_scorer(trained: Trained, shape: Kernel, sharpnesses: np.ndarray) -> Scorer:
    """`sharpnesses` has one for each subset. The modules of one call all have the same."""
    words, columns = trained.words, trained.columns
    anchors = points_of(columns.applied_to(trained.anchors), shape.is_laplace)
    anchor_at = trained.anchor_at()
    first_anchors = trained.anchor_places.searchsorted(trained.starts)
    last: _Prepared | None = None

    def prepare(numbers: np.ndarray, subsets: np.ndarray) -> _Prepared:
        wanted = modules.wanted_of(words, trained.offsets, numbers, trained.starts[subsets])
        low, high = first_anchors[[subsets.min(), subsets.max() + 1]].tolist()
        own = shape._replace(sharpness=float(sharpnesses[subsets[0, 0]]))
        return _Prepared(
            numbers, wanted, low, high, own, words[wanted.starts, None].view(np.float32)
        )

    def outputs(rows: Any, chosen: np.ndarray, numbers: np.ndarray, subsets: Any) -> np.ndarray:
        nonlocal last
        own = last  # Another thread may replace it.
        if own is None or own.numbers is not numbers:
            last = own = prepare(numbers, subsets)
        is_few = len(chosen) <= _FEW_POINTS and isinstance(rows, np.ndarray)
        is_all = not is_few and np.array_equal(chosen, np.arange(rows.shape[0]))
        rows = columns.applied_to(
            rows if is_all else rows.take(chosen, 0) if is_few else rows[chosen]
        )
        points, out = points_of(rows, shape.is_laplace), np.empty((len(numbers), len(chosen)))
        if is_few:
            modules.sums_at_few_points(
                own.shape, anchors, own.low, own.high, points, own.wanted, anchor_at, out
            )
        else:
            _sums_at_many_points(
                own.shape,
                anchors,
                modules.list_terms(own.wanted, anchor_at, own.low, own.high),
                points,
                out,
            )
        return out.astype(np.float32) + own.biases

    return outputs


def _sums_at_many_points(
    shape: Kernel, anchors: Points, terms: Terms, points: Points, out: np.ndarray
) -> None:
    work, order = new_workspace(points, shape), np.arange(out.shape[1])
    prunes = len(order) >= pruning.FEWEST_ROWS and pruning.is_worthwhile(work, points, order)
    if prunes:
        sort_in_space(points.rows, order, order)
    pruning.kernel_sums(work, points, order, anchors, terms, prunes, out)
    if prunes:
        out[:, order] = out.copy()
