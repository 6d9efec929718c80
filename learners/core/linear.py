"""Scores of linear modules. Each is float32: its weights, a bias, and a factor for the sum."""

import numpy as np

from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.products import (
    LANES,
    STRIP,
    Matrix,
    aligned,
    fill_panel,
    matrix,
    multiply,
    new_panel,
    strided,
)
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Scorer, Trained

EXTRA_WORDS = 2


def linear_scorer(trained: Trained) -> Scorer:
    values = trained.words.view(np.float32)
    weights = strided(values, trained.offsets, trained.width)

    def outputs(rows: Rows, chosen: np.ndarray, modules: np.ndarray, _: np.ndarray) -> np.ndarray:
        if isinstance(rows, np.ndarray):
            out = np.empty((len(modules), len(chosen)), np.float32)
            _dense_outputs(weights, modules, matrix(rows), chosen, out)
            return out
        table = values.reshape(-1, trained.width + EXTRA_WORDS)[modules]
        return ((rows[chosen] @ table[:, :-2].T + table[:, -2]) * table[:, -1]).T

    return outputs


@kernel
def _dense_outputs(
    weights: Matrix, modules: np.ndarray, rows: Matrix, chosen: np.ndarray, out: np.ndarray
) -> None:
    panel, products = new_panel(rows), aligned(STRIP * LANES)
    for first in range(0, len(chosen), LANES):
        lanes = min(LANES, len(chosen) - first)
        fill_panel(panel, rows, chosen[first : first + lanes])
        for top in range(0, len(modules), STRIP):
            strip = modules[top : top + STRIP]
            multiply(panel, lanes, weights, strip, products)
            for place in range(len(strip)):
                end = weights.starts[strip[place]] + weights.width
                bias, factor = weights.values[end], weights.values[end + 1]
                sums, line = products[place * LANES :], out[top + place, first:]
                for lane in range(lanes):
                    line[lane] = (sums[lane] + bias) * factor
