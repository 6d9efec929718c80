"""The `perceptron` learner, whose input columns are divided between a team's ranks."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank, spans
from m3mpi.learners.core.grid import SHORT_SUM, Grid
from m3mpi.learners.core.linear import EXTRA_WORDS, linear_scorer
from m3mpi.learners.core.products import matrix
from m3mpi.learners.perceptron import rule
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


def _unit(largest: float, has_fractions: float) -> float:
    """1 for small whole numbers, else the power of two that leaves PRECISION_BITS bits."""
    if not has_fractions and largest <= 2**PRECISION_BITS:
        return 1.0
    return 2.0 ** min(PRECISION_BITS - math.ceil(math.log2(largest)), 20)


class Perceptron(Learner, frozen=True, kw_only=True):
    epochs: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | Literal["auto"] = "auto"
    margin: bool = True
    threshold: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] = 0.0
    delta: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)] = 1.0
    unit: Positive | None = None

    is_compiled = takes_sparse = True
    growth = "columns", 1
    step_limit = "epochs"

    @property
    def features(self) -> RowForm:
        return "plain"

    def survey(self, rows: Any) -> np.ndarray:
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

    def needs(self, rows: Any, width: float) -> Needs:
        epochs = _USUAL_AUTO_EPOCHS if self.epochs == "auto" else self.epochs
        seconds = rows * np.minimum(epochs, 2 + rows / 10) * (20 + width / 10) * 1e-9
        return Needs(
            seconds,
            width + EXTRA_WORDS,
            16 * rows + 36 * width,
            np.where(seconds > 0.2, width // 5000, 1),
            sums=epochs * rows / SHORT_SUM,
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
        rule.fit_batch(nodes, spans(problem, batch), batch.seeds, settings, grid, fitted)
        return fitted

    def scorer(self, trained: Trained) -> Scorer:
        return linear_scorer(trained)
