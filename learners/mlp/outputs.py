"""The scores of many nets for many rows."""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel
from m3mpi.learners.core.products import (
    LANES,
    Matrix,
    aligned,
    fill_panel,
    multiply,
    new_panel,
    row_dot,
)
from m3mpi.learners.core.simd import WIDTH, fma, load, splat, store, tanh


@kernel
def net_outputs(
    values: np.ndarray,
    starts: np.ndarray,
    hidden: int,
    rows: Matrix,
    chosen: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[m, r] for the modules that begin at values[starts[m]]."""
    width, together = rows.width, max(1, 16 // hidden) * 6
    units = Matrix(values, rows.columns, np.empty(len(starts) * hidden, np.int64), width, True, 0)
    for unit in range(len(units.starts)):
        units.starts[unit] = starts[unit // hidden] + unit % hidden * width
    numbers, panel = np.arange(len(units.starts)), new_panel(rows)
    products = aligned(together * hidden * LANES)
    for first in range(0, len(chosen), LANES):
        lanes = min(LANES, len(chosen) - first)
        if rows.dense:
            fill_panel(panel, rows, chosen[first : first + lanes])
        for top in range(0, len(starts), together):
            strip = numbers[top * hidden : (top + together) * hidden]
            if rows.dense:
                multiply(panel, lanes, units, strip, products)
            for place, unit in enumerate(strip[: 0 if rows.dense else len(strip)]):
                weights = values[units.starts[unit] :]
                for lane in range(lanes):
                    products[place * LANES + lane] = row_dot(rows, chosen[first + lane], weights)
            for module in range(top, min(top + together, len(starts))):
                sums = products[(module - top) * hidden * LANES :]
                rest = values[starts[module] + hidden * width :]
                _second_layer(sums, rest, hidden, out[module, first : first + lanes])


@inlined
def _second_layer(sums: np.ndarray, rest: np.ndarray, hidden: int, out: np.ndarray) -> None:
    for lane in range(0, len(out), WIDTH):
        score = splat(rest[2 * hidden], WIDTH)
        for unit in range(hidden):
            active = tanh(load(sums, unit * LANES + lane, WIDTH) + rest[unit])
            score = fma(active, rest[hidden + unit], score)
        store(sums, lane, score)
    for lane in range(len(out)):
        out[lane] = sums[lane]
