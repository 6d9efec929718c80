"""The `svm` learner: soft-margin machines with an RBF, Laplace or linear kernel."""

import math
import threading
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank, spans
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.linear import EXTRA_WORDS, linear_scorer
from m3mpi.learners.core.moments import mean_distance, total_variance
from m3mpi.learners.core.products import Matrix, aligned, matrix
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.simd import WIDTH
from m3mpi.learners.protocol import (
    Batch,
    Candidate,
    Count,
    Fitted,
    Keys,
    Learner,
    Needs,
    Positive,
    Problem,
    RowForm,
    Scorer,
    Shape,
    Trained,
)
from m3mpi.learners.svm import candidates, linear, modules
from m3mpi.learners.svm.indicators import Packing, graded_columns
from m3mpi.learners.svm.kernels import Kernel, Points, new_workspace
from m3mpi.learners.svm.scoring import KernelScorer, points_of
from m3mpi.learners.svm.solver import Settings

_NEGLIGIBLE_BITS = 20  # A term is dropped if it is so many halvings below the tolerance.
_per_thread = threading.local()


def _cache(size: int) -> np.ndarray:
    """Kept for the thread's next batch, because fresh pages cost as much as filling them."""
    if len(getattr(_per_thread, "cache", ())) < size:
        _per_thread.cache = None
        _per_thread.cache = aligned.py_func(size)  # type: ignore[attr-defined]  # NumPy's pages are huge
    return _per_thread.cache[:size]


class _Aids(NamedTuple):
    starts: np.ndarray
    norms: np.ndarray
    weighted: Matrix | None
    packed: Matrix | None
    penalties: np.ndarray  # C for each subset


class Svm(Learner, frozen=True, kw_only=True):
    kernel: Literal["rbf", "laplace", "linear"] = "rbf"
    C: Positive = 10.0
    gamma: Positive | Literal["scale", "auto"] = "scale"
    gamma_factor: Positive = 1.0
    gamma_by_cell: bool = False
    tolerance: Annotated[float, msgspec.Meta(ge=1e-5, le=1)] = 0.01
    max_iterations: Count = 20_000_000
    cache_mb: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 128

    is_compiled = takes_sparse = weighs_rows = True
    growth = "rows", 2
    step_limit = "max_iterations"
    overlap, reweight = 1.0, 0.5

    @property
    def features(self) -> RowForm:
        return "centred" if self.kernel == "linear" else "distances"

    @property
    def scores_together(self) -> bool:
        return self.kernel != "linear"

    @property
    def keeps_rows(self) -> bool:
        return self.kernel != "linear"

    @property
    def takes_column_weights(self) -> bool:
        return self.kernel != "linear"

    @classmethod
    def candidates(cls, given: Keys, table: Shape) -> list[Candidate]:
        return candidates.candidates(given, table)

    @classmethod
    def decomposition(cls, given: Keys, table: Shape) -> Keys:
        return candidates.cells(given, table)

    def survey(self, rows: Rows) -> np.ndarray | None:
        return None if self.kernel == "linear" else graded_columns(rows)

    def settle(self, problem: Problem) -> Self:
        if self.kernel == "linear":
            return self
        gamma = self.gamma_factor * self._gamma(problem)
        return msgspec.structs.replace(self, gamma=gamma, gamma_factor=1.0)

    def _gamma(self, problem: Problem) -> float:
        """Under `scale`, two rows at the mean distance have a kernel value of exp(-2)."""
        if self.gamma != "scale":
            return 1 / problem.rows.shape[1] if self.gamma == "auto" else self.gamma
        rows = problem.columns.applied_to(problem.rows)
        return 2 / mean_distance(rows) if self.kernel == "laplace" else 1 / total_variance(rows)

    @property
    def _kernel(self) -> Kernel:
        cutoff = math.ceil(math.log2(max(self.C, 1) / self.tolerance)) + _NEGLIGIBLE_BITS
        return Kernel(self.kernel == "laplace", 0.0, float(min(cutoff, 60)))

    def sharpnesses(self, spreads: np.ndarray) -> np.ndarray:
        power = (1 if self.kernel == "laplace" else 2) * self.gamma_by_cell
        return np.asarray(float(self.gamma) / math.log(2) / spreads**power)

    def prepare(self, problem: Problem) -> _Aids:
        rows = problem.rows if self.kernel == "linear" else problem.columns.applied_to(problem.rows)
        points, weighted, packed = points_of(rows, self.kernel == "laplace"), None, None
        if rows is not problem.rows:
            weighted = points.rows
        elif packing := Packing.of(problem.survey):
            packed = packing.applied_to(rows)[0]
        penalties = self.C * problem.weights
        return _Aids(points.rows.starts, points.norms, weighted, packed, penalties)

    def needs(self, rows: Any, width: float) -> Needs:
        if self.kernel == "linear":
            return Needs(1e-5 + rows * (width + 100) * 1e-8, width + EXTRA_WORDS, 80 * rows)
        supports = np.minimum(rows, np.maximum(2 * rows**0.6, rows * np.minimum(rows / 4e5, 0.2)))
        seconds = 1e-5 + rows * supports * (width + 40) * 4e-11
        cache = np.minimum(4.0 * rows**2, self.cache_mb * 2**20)  # Overlapping classes fill it.
        return Needs(
            seconds,
            2 * supports + 2,
            cache + 130 * rows,
            np.minimum(rows * max(width + 40, 100) // 500_000, rows // 500),
            supports / rows,
            40 + rows / 100,
        )

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        aids, ranges = problem.aids, spans(problem, batch)
        rows = aids.weighted or matrix(problem.rows, aids.starts)
        points = Points(aids.packed or rows, aids.norms, rows)
        tasks = modules.Tasks(
            ranges, batch.seeds, aids.penalties[batch.subsets], problem.row_weights
        )
        if self.kernel == "linear":
            fitted = blank(len(ranges), len(ranges) * (points.rows.width + EXTRA_WORDS))
            linear.fit_batch(
                points, tasks, float(self.tolerance), self.max_iterations, grid, fitted
            )
            return fitted
        counts = ranges[:, 1] + ranges[:, 3]
        side = min(int(np.sqrt(self.cache_mb * 2**20 / 4)), counts.max() + WIDTH) // WIDTH * WIDTH
        settings = Settings(float(self.tolerance), self.max_iterations, _cache(side * side))
        fitted = blank(len(counts), (2 * counts + modules.HEADER_WORDS).sum())
        spreads = problem.spreads[batch.subsets[:, 0]]
        room = new_workspace(points, self._kernel)
        modules.fit_batch(points, tasks, self.sharpnesses(spreads), room, settings, grid, fitted)
        return fitted._replace(words=fitted.words[: fitted.lengths.sum()].copy())

    def mark_anchors(
        self, words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
    ) -> None:
        wanted = modules.wanted_of(words, offsets, np.arange(len(firsts)), firsts)
        modules.mark_supports(wanted, used)

    def scorer(self, trained: Trained) -> Scorer:
        if self.kernel == "linear":
            return linear_scorer(trained)
        return KernelScorer(trained, self._kernel, self.sharpnesses(trained.spreads))
