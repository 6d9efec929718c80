"""The `mlp` learner: the paper's three-layer back-propagation net."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from m3mpi.learners.core.batches import blank, spans
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.products import matrix
from m3mpi.learners.mlp import backprop
from m3mpi.learners.mlp.outputs import net_outputs
from m3mpi.learners.protocol import Batch, Count, Fitted, Learner, Needs, Problem, Scorer, Trained


class Mlp(Learner, frozen=True, kw_only=True):
    hidden: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 5
    epochs: Count | Literal["auto"] = "auto"
    rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.2
    margin: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1.0
    decay: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    ridge: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0.0

    is_compiled = takes_sparse = True
    step_limit = "epochs"

    def _words(self, width: float) -> int:
        return int(self.hidden * (width + 2) + 1)

    def _epochs(self, rows: Any) -> Any:
        """A large module has seen enough examples after few epochs."""
        if self.epochs == "auto":
            return np.clip(60_000 // rows, 40, 500)
        return np.full_like(rows, self.epochs)

    def prepare(self, problem: Problem) -> np.ndarray:
        return matrix(problem.rows).starts

    def needs(self, rows: Any, width: float) -> Needs:
        passes = np.minimum(self._epochs(rows), 4 + rows / 40) + 10 * (self.ridge > 0)
        seconds = rows * passes * (40 + self.hidden * width / 25) * 1e-9
        return Needs(seconds, self._words(width), 4 * rows * (width + 20))

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        count = len(batch.seeds)
        fitted = blank(count, count * self._words(problem.rows.shape[1]))
        settings = backprop.Settings(self.hidden, self.rate, self.margin, self.decay, self.ridge)
        ranges = spans(problem, batch)
        epochs = self._epochs(ranges[:, 1] + ranges[:, 3])
        backprop.fit_batch(
            matrix(problem.rows, problem.aids), ranges, batch.seeds, epochs, settings, grid, fitted
        )
        return fitted

    def scorer(self, trained: Trained) -> Scorer:
        values = trained.words.view(np.float32)

        def outputs(rows: Any, chosen: np.ndarray, modules: np.ndarray, _: Any) -> np.ndarray:
            out = np.empty((len(modules), len(chosen)), np.float32)
            starts = trained.offsets[modules]
            net_outputs(values, starts, self.hidden, matrix(rows), chosen, out)
            return out

        return outputs
