"""The `perceptron` learner, whose rows or columns are divided between a team's ranks."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank, spans
from m3mpi.learners.core.grid import SHORT_SUM, Grid, alone
from m3mpi.learners.core.linear import EXTRA_WORDS, linear_scorer
from m3mpi.learners.core.products import Matrix, matrix
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.perceptron import replicas, rule
from m3mpi.learners.perceptron.nodes import GROUP, Nodes, pack_bits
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

PRECISION_BITS = 15
_MOST_AUTO_EPOCHS, _USUAL_AUTO_EPOCHS = 16, 12
# Work is counted in dense values.
_ROW_WORK, _SPARSE_WORK, _BIT_WORK, _WORK_PER_SECOND = 200, 8, 0.25, 1e10
_LEAST_SHARED_SECONDS = 0.2
_MOST_AUTO_REPLICAS = 64
_SHORTEST_TURN = 256  # of a replica: its work for each weight that it must copy


def _unit(largest: float, has_fractions: float) -> float:
    """1 for small whole numbers, else the power of two that leaves PRECISION_BITS bits."""
    if not has_fractions and largest <= 2**PRECISION_BITS:
        return 1.0
    return 2.0 ** min(PRECISION_BITS - math.ceil(math.log2(largest)), 20)


def _value_work(rows: Matrix, ranges: np.ndarray) -> np.ndarray:
    """The work of reading each module's values once."""
    firsts, sizes = ranges[:, ::2], ranges[:, 1::2]
    values = (rows.starts[firsts + sizes] - rows.starts[firsts]).sum(axis=1, dtype=np.float64)
    dense_work = _BIT_WORK if rows.values.dtype == np.uint8 else 1
    return np.asarray(values * (dense_work if rows.dense else _SPARSE_WORK))


class Perceptron(Learner, frozen=True, kw_only=True):
    epochs: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | Literal["auto"] = "auto"
    margin: bool = True
    threshold: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] = 0.0
    delta: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)] = 1.0
    unit: Positive | None = None
    replicas: Annotated[int, msgspec.Meta(ge=1, le=1024)] | Literal["auto"] = "auto"

    is_compiled = takes_sparse = True
    step_limit = "epochs"

    @property
    def features(self) -> RowForm:
        return "plain"

    def survey(self, rows: Rows) -> np.ndarray:
        """The largest size of a value, and whether any has a fraction."""
        values = rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data
        if values.dtype == np.uint8 or len(values) == 0:
            return np.zeros(2)
        has_fractions = any((part != np.rint(part)).any() for part in (values[:1000], values))
        return np.array([max(values.max(), -values.min()), has_fractions], np.float64)

    def prepare(self, problem: Problem) -> tuple[np.ndarray, np.ndarray, float]:
        count, width = problem.rows.shape
        # The unit is not stored, since the rows that extend a network may need a finer one.
        unit = self.unit or _unit(*problem.survey)
        unit = min(unit, 2**30 / max(problem.survey[0], 1))  # Nodes are converted in 32 bits.
        bits = np.empty((0, 0), np.uint32)
        if isinstance(problem.rows, np.ndarray) and unit == 1:
            packed = np.empty((count, -(-width // GROUP)), np.uint32)
            bits = packed if pack_bits(problem.rows, packed) else bits
        return matrix(problem.rows).starts, bits, float(unit)

    def _passes(self, rows: np.ndarray) -> np.ndarray:
        epochs = _USUAL_AUTO_EPOCHS if self.epochs == "auto" else self.epochs
        return np.minimum(epochs, 2 + rows / 10)

    def _replicas(self, rows: np.ndarray, work: np.ndarray, width: float) -> np.ndarray:
        """For modules of so many rows, and so much work in an epoch."""
        if self.replicas != "auto":
            return np.minimum(self.replicas, rows).astype(np.int64)
        passes = self._passes(rows)
        most = work * passes / replicas.rounds_in(passes) / (_SHORTEST_TURN * max(width, 1))
        counts = 1 << np.log2(np.clip(most, 1, _MOST_AUTO_REPLICAS)).astype(np.int64)
        is_long = work * passes > _LEAST_SHARED_SECONDS * _WORK_PER_SECOND
        return np.where(is_long & self.margin, counts, 1)

    def needs(self, rows: Any, width: float) -> Needs:
        work, passes = rows * (width + _ROW_WORK), self._passes(rows)
        seconds, counts = work * passes / _WORK_PER_SECOND, self._replicas(rows, work, width)
        by_columns = np.where(seconds > _LEAST_SHARED_SECONDS, width // 5000, 1)
        return Needs(
            seconds,
            width + EXTRA_WORDS,
            24 * rows + 44 * width,
            np.where(counts > 1, counts, by_columns),
            sums=np.where(counts > 1, 2 * replicas.rounds_in(passes), passes * rows / SHORT_SUM),
        )

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        (starts, bits, unit), count = problem.aids, len(batch.seeds)
        products = np.empty(0, np.int32 if len(bits) else np.int64)
        nodes = Nodes(matrix(problem.rows, starts), bits, unit, products)
        # Weights start at zero, so delta only sets the scale on which the threshold starts.
        threshold = min(max(self.threshold / self.delta * unit**2, -(2**61)), 2**61)
        epochs = _MOST_AUTO_EPOCHS if self.epochs == "auto" else self.epochs
        settings = rule.Settings(epochs, self.epochs == "auto", self.margin, math.floor(threshold))
        fitted = blank(count, count * (nodes.rows.width + EXTRA_WORDS))
        ranges = spans(problem, batch)
        rows = ranges[:, 1] + ranges[:, 3]
        work = _value_work(nodes.rows, ranges) + _ROW_WORK * rows
        counts = self._replicas(rows, work, nodes.rows.width)
        plain = np.flatnonzero(counts == 1)
        rule.fit_batch(nodes, ranges, batch.seeds, plain, settings, grid, fitted)
        for module in np.flatnonzero(counts > 1):
            task = ranges[module], batch.seeds[module], counts[module]
            replicas.fit_module(nodes, *task, settings, grid, alone(), fitted, module)
        return fitted

    def scorer(self, trained: Trained) -> Scorer:
        return linear_scorer(trained)
