"""The `svm` learner: soft-margin machines with an RBF or linear kernel."""

import threading
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank, spans
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.linear import EXTRA_WORDS, linear_scorer
from m3mpi.learners.core.moments import total_variance
from m3mpi.learners.core.products import Matrix, aligned, matrix, squared_norms
from m3mpi.learners.core.simd import WIDTH
from m3mpi.learners.protocol import (
    Batch,
    Count,
    Fitted,
    Learner,
    Needs,
    Positive,
    Problem,
    RowForm,
    Scorer,
    Trained,
)
from m3mpi.learners.svm import modules
from m3mpi.learners.svm.indicators import mark_graded, with_packed_indicators
from m3mpi.learners.svm.kernels import Points, Terms, new_workspace
from m3mpi.learners.svm.solver import Settings

_per_thread = threading.local()


def _cache(size: int) -> np.ndarray:
    """Kept for the thread's next batch, because fresh pages cost as much as filling them."""
    if len(getattr(_per_thread, "cache", ())) < size:
        _per_thread.cache = None
        _per_thread.cache = aligned.py_func(size)  # type: ignore[attr-defined]  # NumPy's pages are huge
    return _per_thread.cache[:size]


def _points(rows: Any) -> Points:
    view = matrix(rows)
    return Points(view, squared_norms(view))


class Svm(Learner, frozen=True, kw_only=True):
    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 10.0
    gamma: Positive | Literal["scale", "auto"] = "scale"
    class_weight: dict[str, Positive] | Literal["balanced"] | None = None
    balanced_rows: Positive | None = None
    tolerance: Annotated[float, msgspec.Meta(ge=1e-5, le=1)] = 0.01
    max_iterations: Count = 20_000_000
    cache_mb: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 128

    is_compiled = takes_sparse = True
    growth = "rows", 2
    step_limit = "max_iterations"
    overlap, reweight = 1.0, 0.5

    @property
    def features(self) -> RowForm:
        return "distances" if self.kernel == "rbf" else "centred"

    @property
    def scores_together(self) -> bool:
        return self.kernel == "rbf"

    def survey(self, rows: Any) -> np.ndarray | None:
        if self.kernel != "rbf" or not isinstance(rows, np.ndarray):
            return None
        mark_graded(rows, is_graded := np.zeros(rows.shape[1], bool))
        return is_graded

    def settle(self, problem: Problem) -> Self:
        settled: dict[str, float] = {}
        if self.kernel == "rbf" and self.gamma == "scale":
            settled["gamma"] = 1 / total_variance(problem.rows)
        if self.gamma == "auto":
            settled["gamma"] = 1 / problem.rows.shape[1]
        if self.class_weight == "balanced" and self.balanced_rows is None:
            settled["balanced_rows"] = float(problem.class_rows.mean())
        return msgspec.structs.replace(self, **settled)

    def prepare(self, problem: Problem) -> tuple[np.ndarray, np.ndarray, Matrix | None, np.ndarray]:
        if self.class_weight == "balanced":
            weights = (self.balanced_rows or 1) / problem.class_rows
        else:
            weights = np.array([(self.class_weight or {}).get(key, 1.0) for key in problem.labels])
        points = _points(problem.rows)
        is_graded = problem.survey
        packed = None if is_graded is None else with_packed_indicators(problem.rows, is_graded)
        return points.rows.starts, points.norms, packed, self.C * weights * problem.weights

    def needs(self, rows: Any, width: float) -> Needs:
        supports = np.minimum(rows, np.maximum(2 * rows**0.6, rows * np.minimum(rows / 4e5, 0.2)))
        seconds = 1e-5 + rows * supports * (width + 40) * 4e-11
        words = 2 * supports + 2 if self.kernel == "rbf" else width + EXTRA_WORDS
        cache = np.minimum(4.0 * np.minimum(rows, 2 * supports) ** 2, self.cache_mb * 2**20)
        anchors = supports / rows if self.kernel == "rbf" else 0.0
        return Needs(seconds, words, cache + 130 * rows, rows // 5000, anchors)

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        starts, norms, packed, penalties = problem.aids
        rows, ranges = packed or matrix(problem.rows, starts), spans(problem, batch)
        counts = ranges[:, 1] + ranges[:, 3]
        if self.kernel == "rbf":
            gamma, words = float(self.gamma), (2 * counts + modules.HEADER_WORDS).sum()
        else:
            gamma, words = 0.0, len(counts) * (rows.width + EXTRA_WORDS)
        side = min(int(np.sqrt(self.cache_mb * 2**20 / 4)), counts.max() + WIDTH) // WIDTH * WIDTH
        settings = Settings(float(self.tolerance), self.max_iterations, _cache(side * side))
        fitted = blank(len(counts), words)
        points = Points(rows, norms)
        modules.fit_batch(
            points,
            ranges,
            penalties[batch.subsets],
            batch.seeds,
            new_workspace(points, gamma),
            settings,
            grid,
            fitted,
        )
        return fitted._replace(words=fitted.words[: fitted.lengths.sum()].copy())

    def mark_anchors(
        self, words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
    ) -> None:
        if self.kernel == "rbf":
            modules.mark_supports(words, offsets, firsts, used)

    def scorer(self, trained: Trained) -> Scorer:
        if self.kernel == "linear":
            return linear_scorer(trained)
        words, offsets, anchors = trained.words, trained.offsets, _points(trained.anchors)
        anchor_at = np.zeros(trained.starts[-1], np.int32)
        anchor_at[trained.anchor_places] = np.arange(len(anchors.norms))

        def outputs(rows: Any, chosen: np.ndarray, wanted: np.ndarray, subsets: Any) -> np.ndarray:
            count = (offsets[wanted + 1] - offsets[wanted] - modules.HEADER_WORDS).sum() // 2
            starts = np.zeros(len(anchors.norms) + 2, np.int64)
            terms = Terms(starts, starts, np.empty(count, np.int32), np.empty(count))
            modules.list_terms(words, offsets, wanted, trained.starts[subsets], anchor_at, terms)
            centres = np.flatnonzero(np.diff(starts[:-1]))
            terms = terms._replace(centres=centres, starts=np.append(starts[centres], count))
            out = np.empty((len(wanted), len(chosen)), np.float32)
            modules.kernel_sums(anchors, terms, float(self.gamma), _points(rows), chosen, out)
            out += words[offsets[wanted], None].view(np.float32)
            return out

        return outputs
