"""The `gzc` learner: one Gaussian zero-crossing module for each pair of examples (eq. 6).

The module of examples a and b answers bell(|x - a|) - bell(|x - b|). All share one width, so
MAX over a of MIN over b is the bell of the nearest a less that of the nearest b. Only the
examples are stored, and a stored "module" stands for all pairs from two subsets. Each
equally near example raises a bell by a hair, so that ties, which categories make often, are votes.

An example of weight w reaches as far as the nearest of w examples would: in d dimensions, its
distances shrink by the d-th root of w. It also has w votes.
"""

from typing import Any, Literal, Self

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.moments import total_variance
from m3mpi.learners.core.products import (
    LANES,
    STRIP,
    Matrix,
    aligned,
    clear_panel,
    dot,
    fill_panel,
    matrix,
    multiply,
    new_panel,
    row_span,
    squared_norms,
)
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import places_of
from m3mpi.learners.core.simd import fma, load, splat, store, where_greater
from m3mpi.learners.protocol import (
    Batch,
    Fitted,
    Learner,
    Needs,
    Positive,
    Problem,
    RowForm,
    Scorer,
    Trained,
)

STEEPEST = 600.0  # beyond this exponent the bell falls slowly, so far rows still have a nearest
_MOST_DIMENSIONS = 8  # Real tables seldom fill more, however many columns they have.
VOTE = 2.0**-40


class Gzc(Learner, frozen=True, kw_only=True):
    width: Positive | Literal["scale"] = "scale"

    is_compiled = takes_sparse = weighs_rows = True

    @property
    def features(self) -> RowForm:
        return "distances"

    @property
    def scores_together(self) -> bool:
        return True

    def implicit_subsets(self, sizes: np.ndarray) -> np.ndarray:
        return sizes

    def settle(self, problem: Problem) -> Self:
        if self.width != "scale":
            return self
        return msgspec.structs.replace(self, width=total_variance(problem.rows) ** 0.5)

    def needs(self, rows: Any, width: float) -> Needs:
        return Needs(1e-7 + 0 * rows, 2, 0, anchor_share=1.0)

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        """A module is just the sizes of its two subsets, and their weights unless both are 1."""
        sizes = np.diff(problem.starts)[batch.subsets].astype(np.uint32)
        weights = problem.weights[batch.subsets].astype("f4")
        # Each module decides for itself, or its bytes would depend on the rest of its batch.
        lengths = np.where((weights != 1).any(axis=1), 4, 2)
        words = np.hstack([sizes, weights.view(np.uint32)])[np.arange(4) < lengths[:, None]]
        fitted = blank(len(sizes), words.size)
        fitted.words[:], fitted.lengths[:] = words, lengths
        return fitted

    def mark_anchors(
        self, words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
    ) -> None:
        starts, places = np.unique(firsts, return_index=True)
        sizes = words[offsets[places // 2] + places % 2].astype(np.int64)
        used[places_of(starts, sizes)] = True

    def scorer(self, trained: Trained) -> Scorer:
        examples, power = matrix(trained.anchors), weight_power(trained.width)
        norms, starts = squared_norms(examples), trained.anchor_places.searchsorted(trained.starts)
        lengths = np.diff(trained.offsets)
        row_weights = trained.anchor_weights.astype(np.float32)
        factors = (trained.anchor_weights**power).astype(np.float32)

        def outputs(
            rows: Rows, chosen: np.ndarray, modules: np.ndarray, subsets: np.ndarray
        ) -> np.ndarray:
            view, first = matrix(rows), subsets.min()
            bounds = starts[first : subsets.max() + 2]
            nearest, ties = np.empty((2, len(bounds) - 1, len(chosen)))
            _nearest(examples, norms, row_weights, factors, bounds, view, chosen, nearest, ties)
            powers, votes = np.maximum(nearest, 0) / float(self.width) ** 2, 1 + VOTE * (ties - 1)
            subsets, weighted = subsets - first, lengths[modules] > 2
            bells = _bell(powers) * votes
            scores = bells[subsets[:, 0]] - bells[subsets[:, 1]]
            if weighted.any():
                words = trained.words[trained.offsets[modules[weighted], None] + [2, 3]]
                pairs, weights = subsets[weighted], words.view("f4")[..., None].astype(np.float64)
                votes = 1 + VOTE * (weights * ties[pairs] - 1)
                bells = _bell(powers[pairs] * weights**power) * votes
                scores[weighted] = bells[:, 0] - bells[:, 1]
            return np.asarray(scores)

        return outputs


def weight_power(width: int) -> float:
    """A squared distance is multiplied by the example's weight to this power."""
    return -2 / min(width, _MOST_DIMENSIONS)


def _bell(powers: np.ndarray) -> np.ndarray:
    beyond = np.maximum(powers - STEEPEST, 0)
    return np.asarray(np.exp(-np.minimum(powers, STEEPEST)) / (1 + beyond))


@kernel
def _nearest(
    examples: Matrix,
    norms: np.ndarray,
    weights: np.ndarray,
    factors: np.ndarray,
    starts: np.ndarray,
    rows: Matrix,
    chosen: np.ndarray,
    out: np.ndarray,
    ties: np.ndarray,
) -> None:
    """The squared distance to each subset's nearest examples, times any factors of theirs, and
    the weight of those."""
    panel, products, lane_norms = new_panel(rows), aligned(STRIP * LANES), aligned(LANES)
    products[:], lane_norms[:], numbers = 0, 0, np.arange(starts[0], starts[-1])
    for first in range(0, len(chosen), LANES):
        lanes = chosen[first : first + LANES]
        fill_panel(panel, rows, lanes)
        for lane, row in enumerate(lanes):
            values = rows.values[row_span(rows, row)]
            lane_norms[lane] = dot(values, values)
        for subset in range(len(out)):
            least, equals = splat(np.inf, LANES), splat(0.0, LANES)
            for top in range(starts[subset], starts[subset + 1], STRIP):
                strip = numbers[top - starts[0] : min(top + STRIP, starts[subset + 1]) - starts[0]]
                multiply(panel, len(lanes), examples, strip, products)
                for place in range(len(strip)):
                    distance = fma(load(products, place * LANES, LANES), -2.0, norms[top + place])
                    vote = np.float32(1)
                    if len(factors):
                        vote = weights[top + place]
                        distance = (distance + load(lane_norms, 0, LANES)) * factors[top + place]
                    equals = where_greater(least, distance, 0.0, equals)
                    equals = where_greater(distance, least, equals, equals + vote)
                    least = where_greater(least, distance, distance, least)
            store(products, 0, least)
            store(products, LANES, equals)
            for lane in range(len(lanes)):
                rest = 0.0 if len(factors) else np.float64(lane_norms[lane])
                out[subset, first + lane] = products[lane] + rest
                ties[subset, first + lane] = products[LANES + lane]
        clear_panel(panel, rows, lanes)
