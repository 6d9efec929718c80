"""Choosing each numeric column's shift and factor, or its bin edges."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.data import kernels
from m3mpi.io.table import dense
from m3mpi.learners.protocol import RowForm

_BIN_SAMPLE = 50_000


class Summary(NamedTuple):
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    missing: np.ndarray


def summarise(numbers: Any) -> Summary:
    rows, width = numbers.shape
    out = np.zeros((5, width))
    if isinstance(numbers, np.ndarray):
        origin = np.nan_to_num(numbers[0].astype(np.float64))
        out[kernels.LOWEST], out[kernels.HIGHEST] = np.inf, -np.inf
        kernels.summarise(numbers, origin, out)
    else:
        origin, absent = np.zeros(width), np.isnan(numbers.data)
        columns, values = numbers.indices, np.where(absent, 0, numbers.data)
        np.minimum.at(out[kernels.LOWEST], columns, values)
        np.maximum.at(out[kernels.HIGHEST], columns, values)
        out[kernels.KNOWN] = rows - np.bincount(columns, absent, width)
        out[kernels.SUMS] = np.bincount(columns, values, width)
        out[kernels.SQUARES] = np.bincount(columns, values**2, width)
    lowest, highest, known, sums, squares = out
    lowest[known == 0] = highest[known == 0] = 0
    mean = sums / np.maximum(known, 1)
    variance = np.maximum(squares / np.maximum(known, 1) - mean**2, 0)
    return Summary(lowest, highest, origin + mean, np.sqrt(variance), rows - known)


def _is_indicator(summary: Summary) -> np.ndarray:
    """Only values of 0 and 1 give so large a variance between those limits."""
    limits = np.isin(summary.lowest, (0, 1)) & np.isin(summary.highest, (0, 1))
    return limits & (summary.deviation**2 >= summary.mean * (1 - summary.mean) * (1 - 1e-9))


def _share_one_range(summary: Summary) -> bool:
    """Whether the columns are alike, as pixels are: a few may be quiet, on the common floor."""
    varies = summary.highest > summary.lowest
    lowest, highest = summary.lowest[varies], summary.highest[varies]
    if not varies.any():
        return True
    wide = highest - lowest >= 0.5 * (highest.max() - lowest.min())
    on_floor = lowest == lowest.min()
    return bool(
        wide.all() or (wide.mean() >= 0.75 and on_floor.mean() >= 0.9 and on_floor[~wide].all())
    )


def shifts_and_factors(
    summary: Summary, method: str, form: RowForm, mixed: bool, sparse: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`mixed`: there are categories too. `sparse`: zeros must stay zero."""
    span, size = summary.highest - summary.lowest, np.maximum(summary.highest, -summary.lowest)
    shift, spread = summary.mean.copy(), np.ones(len(span))
    if method == "standard":
        spread = summary.deviation.copy()
    elif method == "range":
        shift, spread = summary.lowest.copy(), size if sparse else span
    elif method == "none":
        shift[:] = 0
    elif sparse:  # a rare column's small deviation must not magnify it
        spread = np.where((size > 1) & (summary.deviation > size / 20), size, 1.0)
    elif _share_one_range(summary) and not mixed:
        spread[:] = 1 if form == "distances" else span.max(initial=0)
        shift *= form == "plain"
    else:
        spread = np.where(_is_indicator(summary), 1, summary.deviation * (2 if mixed else 1))
    spread[spread < 1e-300] = 1
    widest = (span / spread).max(initial=0)
    if method == "auto" and widest and not 1e-6 < widest < 1e6:
        spread *= widest  # or squared distances would leave the range of float32
    if form != "plain" and len(span):
        # Centring changes no distance, and saves the digits that float32 would lose far from 0.
        typical = np.sqrt(np.mean((summary.deviation / spread) ** 2))
        shift = np.where(abs(summary.mean - shift) > 4 * typical * spread, summary.mean, shift)
    if form != "centred" and method in ("auto", "none"):
        shift[_is_indicator(summary)] = 0  # learners multiply 0 and 1 as bits
    return shift * (not sparse), 1 / spread


def bin_edges(numbers: Any, bins: int) -> list[np.ndarray]:
    """Midway between neighbouring values: all of them if they fit, else at quantiles."""
    count, size = numbers.shape[0], max(_BIN_SAMPLE, 20 * bins)
    if count > size:
        numbers = numbers[np.sort(np.random.default_rng(0).choice(count, size, replace=False))]
    edges = []
    for column in np.ascontiguousarray(dense(numbers).T):
        values = np.sort(column, kind="stable" if column.itemsize < 4 else None).astype(np.float64)
        steps = np.flatnonzero(values[1:] > values[:-1])
        if len(steps) >= bins:
            quantiles = np.arange(1, bins) * (steps[-1] + 1) / bins
            steps = steps[np.bincount(np.searchsorted(steps, quantiles - 1)).nonzero()]
        edges.append(values[steps] + (values[steps + 1] - values[steps]) / 2)
    return edges
