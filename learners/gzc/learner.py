"""The `gzc` learner: one Gaussian zero-crossing module for each pair of examples (eq. 6).

The module of examples a and b answers bell(|x - a|) - bell(|x - b|). All share one width, so
MAX over a of MIN over b is the bell of the nearest a less that of the nearest b. Only the
examples are stored, and a stored "module" stands for all pairs from two subsets. Each
equally near example raises a bell by a hair, so that ties, which categories make often, are votes.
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
    fill_panel,
    matrix,
    multiply,
    new_panel,
    squared_norms,
)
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

_STEEPEST = 600.0  # beyond this exponent the bell falls slowly, so far rows still have a nearest
_VOTE = 2.0**-40


class Gzc(Learner, frozen=True, kw_only=True):
    width: Positive | Literal["scale"] = "scale"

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
        """A module is just the sizes of its two subsets."""
        sizes = np.diff(problem.starts)[batch.subsets]
        fitted = blank(len(sizes), sizes.size)
        fitted.words[:], fitted.lengths[:] = sizes.ravel(), 2
        return fitted

    def mark_anchors(
        self, words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
    ) -> None:
        used[:] = True

    def scorer(self, trained: Trained) -> Scorer:
        examples = matrix(trained.anchors)
        norms = squared_norms(examples)

        def outputs(rows: Any, chosen: np.ndarray, _: Any, subsets: np.ndarray) -> np.ndarray:
            view = matrix(rows)
            nearest, ties = np.empty((2, len(trained.starts) - 1, len(chosen)))
            _nearest(examples, norms, trained.starts, view, chosen, nearest, ties)
            powers = np.maximum(nearest + squared_norms(view)[chosen], 0) / float(self.width) ** 2
            bells = np.exp(-np.minimum(powers, _STEEPEST)) / (1 + np.maximum(powers - _STEEPEST, 0))
            bells *= 1 + _VOTE * (ties - 1)
            return bells[subsets[:, 0]] - bells[subsets[:, 1]]

        return outputs


@kernel
def _nearest(
    examples: Matrix,
    norms: np.ndarray,
    starts: np.ndarray,
    rows: Matrix,
    chosen: np.ndarray,
    out: np.ndarray,
    ties: np.ndarray,
) -> None:
    """The squared distance to each subset's nearest examples, less the row's own squared norm,
    and how many those are."""
    panel, products, numbers = new_panel(rows), aligned(STRIP * LANES), np.arange(len(norms))
    products[:] = 0
    for first in range(0, len(chosen), LANES):
        lanes = min(LANES, len(chosen) - first)
        fill_panel(panel, rows, chosen[first : first + lanes])
        for subset in range(len(out)):
            least, equals = splat(np.inf, LANES), splat(0.0, LANES)
            for top in range(starts[subset], starts[subset + 1], STRIP):
                strip = numbers[top : min(top + STRIP, starts[subset + 1])]
                multiply(panel, lanes, examples, strip, products)
                for place in range(len(strip)):
                    distance = fma(load(products, place * LANES, LANES), -2.0, norms[top + place])
                    equals = where_greater(least, distance, 0.0, equals)
                    equals = where_greater(distance, least, equals, equals + 1.0)
                    least = where_greater(least, distance, distance, least)
            store(products, 0, least)
            store(products, LANES, equals)
            for lane in range(lanes):
                out[subset, first + lane] = products[lane]
                ties[subset, first + lane] = products[LANES + lane]
