"""Scaling numeric columns so that no outlier and no one column dominates the distances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from m3mpi.dataset.summary import Summary
from m3mpi.encoding import tails
from m3mpi.encoding.kernels.numbers import (
    CEILING,
    FACTOR,
    FILL,
    FLOOR,
    HIGH,
    LOW,
    RULES,
    SHIFT,
    SHIFT_END,
)
from m3mpi.encoding.sample import Sample
from m3mpi.encoding.tails import Tails
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import RowForm

_MARGIN = 0.2  # A later value may lie this share of the training range beyond it.
_WIDEST = 8.0  # the most deviations that a column may span, however rare its ends are
_ALIKE = 0.75  # If this share of the columns have one range, as pixels do, they stay in proportion.
_FULL = 0.75  # A sparse table's column with this share of values is centred like a dense one.
# Sizes in a sparse table, as multiples of its usual value.
_SPARSE_BAND, _SPARSE_LIMIT = (1 / 16, 4.0), 16.0
_ENOUGH_WILD = 16
_CELLS_AT_ONCE = 1 << 20


class Scaling(NamedTuple):
    """Encoded columns, each made from one numeric feature by the rules of `kernels.numbers`."""

    columns: np.ndarray
    rules: np.ndarray
    gaps: np.ndarray  # the places that get an indicator of a missing value
    curved: np.ndarray  # the places that are mapped piecewise linearly, not shifted and scaled
    knots: np.ndarray
    heights: np.ndarray


def linear(
    columns: np.ndarray, shift: ArrayLike, factor: ArrayLike, fill: ArrayLike, gaps: ArrayLike = ()
) -> Scaling:
    """A scaling of (value - shift) * factor, with no clipping."""
    rules = np.empty((RULES, len(columns)))
    rules[[FLOOR, LOW]], rules[[CEILING, HIGH]] = -np.inf, np.inf
    rules[SHIFT], rules[SHIFT_END], rules[FACTOR], rules[FILL] = shift, shift, factor, fill
    no_curves = np.empty((0, tails.KNOTS))
    return Scaling(
        columns, rules, np.array(gaps, np.int64), np.empty(0, np.int64), no_curves, no_curves
    )


def joined(parts: list[Scaling]) -> Scaling:
    """All their columns, in the order of the features."""
    columns = np.concatenate([part.columns for part in parts])
    order = np.argsort(columns, kind="stable")
    places = np.split(np.argsort(order), np.cumsum([len(part.columns) for part in parts])[:-1])
    return Scaling(
        columns[order],
        np.concatenate([part.rules for part in parts], axis=1).take(order, axis=1),
        np.sort(np.concatenate([at[part.gaps] for at, part in zip(places, parts, strict=True)])),
        np.concatenate([at[part.curved] for at, part in zip(places, parts, strict=True)]),
        np.concatenate([part.knots for part in parts]),
        np.concatenate([part.heights for part in parts]),
    )


def _moments(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each line's mean and deviation, NaN aside."""
    gaps = np.isnan(lines)
    if not gaps.any():
        return lines.mean(axis=1), lines.std(axis=1)
    known = np.maximum(lines.shape[1] - gaps.sum(axis=1), 1)
    mean = np.where(gaps, 0, lines).sum(axis=1) / known
    return mean, np.sqrt(np.square(np.where(gaps, 0, lines - mean[:, None])).sum(axis=1) / known)


def _sampled_moments(sample: Sample, columns: np.ndarray) -> np.ndarray:
    parts = np.array_split(columns, 1 + len(columns) * len(sample.labels) // _CELLS_AT_ONCE)
    return np.concatenate([_moments(sample.lines(part)) for part in parts], axis=1)


def as_asked(
    summary: Summary, sample: Sample, rows: int, method: str, form: RowForm, sparse: bool
) -> Scaling:
    """The scaling for any `data.scale` but auto. If `sparse`, zeros stay zeros."""
    centred = np.flatnonzero(summary.nonzero >= _FULL * rows * sparse)
    mean, deviation = np.zeros((2, len(summary.columns)))
    measured = centred if method != "standard" else np.arange(len(mean))
    mean[measured], deviation[measured] = _sampled_moments(sample, summary.columns[measured])
    span, shift = summary.highest - summary.lowest, np.zeros(len(mean))
    spread = np.ones(len(mean))
    if method == "standard":
        shift[centred], spread = mean[centred], np.where(deviation > 0, deviation, span)
    elif method != "none":
        shift[centred], spread = summary.lowest[centred], span
    factor = 1 / np.where(spread > 1e-300, spread, np.inf)
    if form != "plain" and method != "length" and len(mean):
        shift = _near_zero(shift, mean, deviation, factor)
    if form != "centred" and method == "none":
        shift[summary.is_binary] = 0
    return linear(summary.columns, shift, factor, mean, np.flatnonzero(summary.missing))


def _near_zero(
    shift: np.ndarray, mean: np.ndarray, deviation: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Centring changes no distance, and saves the digits that float32 would lose far from 0."""
    typical = np.sqrt(np.mean((deviation * factor) ** 2))
    return np.where(abs(mean - shift) * factor > 4 * typical, mean, shift)


def for_dense(summary: Summary, sample: Sample, rows: int, form: RowForm, mixed: bool) -> Scaling:
    """`data.scale: auto`, for columns that vary. `mixed` says that there are categories too."""
    binary, others = summary.take(summary.is_binary), summary.take(~summary.is_binary)
    share = (binary.nonzero - binary.missing) / (rows - binary.missing)
    # Left as 0 and 1, these are multiplied as bits.
    flags = linear(
        binary.columns, share * (form == "centred"), 1, share, binary.missing.nonzero()[0]
    )
    flags.rules[LOW], flags.rules[HIGH] = -_MARGIN, 1 + _MARGIN
    if len(others.columns) == 0:
        return flags
    lines = sample.lines(others.columns)
    ends = [others.lowest[:, None], others.highest[:, None]]  # The sample may lack them.
    limits = tails.measure(np.concatenate([lines, *ends], axis=1))
    alike = np.zeros(len(lines), bool)
    if not mixed:
        alike, limits = _in_one_range(limits, others, len(binary.columns))
    wild = (lines < limits.floor[:, None]) | (lines > limits.ceiling[:, None])
    copies = _telling_wild_values(others, lines, wild, sample.labels)
    gaps = _gaps(others, wild, limits, sample.labels)
    lines[wild] = np.nan
    scaling = _standardised(others, lines, limits, gaps, sample.labels)
    size = 0.5 if mixed else 1.0  # Beside categories, a number weighs as much as an indicator.
    if alike.any():
        size = _keep_in_proportion(scaling, lines, limits, alike, form)
    scaling.rules[FACTOR, ~alike & ~limits.is_binary] *= size
    scaling.heights[:] *= size
    copies.rules[FACTOR] *= size
    return joined([flags, scaling, copies])


def _in_one_range(limits: Tails, summary: Summary, binary: int) -> tuple[np.ndarray, Tails]:
    """Which columns share one range, if most do, and the tails with that range as theirs.

    Some may be quiet, as the pixels at an image's edge are, if they rest on the common floor.
    """
    graded = ~limits.is_binary
    if not graded.any():
        return graded, limits
    floor, top = np.median(limits.lowest[graded]), np.median(limits.highest[graded])
    span, on_floor = top - floor, limits.lowest == floor
    inside = (limits.lowest >= floor - span / 2) & (limits.highest <= top + span / 2)
    wide = inside & (limits.highest - limits.lowest >= span / 2) & ~limits.is_heavy
    quiet = on_floor & (inside | limits.is_heavy) & (on_floor.mean() >= _ALIKE)
    alike = wide | quiet
    total = len(wide) + binary * (not 0.5 <= span <= 2)  # Columns of 0 and 1 have a range too.
    if alike.sum() < _ALIKE * total or wide.sum() < total / 2:
        return np.zeros_like(wide), limits
    low, high = limits.lowest[wide].min(), limits.highest[wide].max()
    far_low = np.minimum(low - 2 * span, np.nan_to_num(limits.floor, neginf=low))
    far_high = np.maximum(high + 2 * span, np.nan_to_num(limits.ceiling, posinf=high))
    common = Tails(
        floor=np.where(summary.lowest < far_low, far_low, -np.inf),
        ceiling=np.where(summary.highest > far_high, far_high, np.inf),
        lowest=low,
        highest=high,
        low=low,
        high=high,
        is_heavy=np.array(False),
        is_binary=np.array(False),
    )
    return alike, Tails(*(np.where(alike, *pair) for pair in zip(common, limits, strict=True)))


def _gaps(summary: Summary, wild: np.ndarray, limits: Tails, labels: np.ndarray) -> np.ndarray:
    """Wild values need no indicator if there are enough to show that they tell nothing."""
    has_wild = (limits.floor > -np.inf) | (limits.ceiling < np.inf)
    for line in np.flatnonzero(wild.sum(axis=1) >= _ENOUGH_WILD):
        has_wild[line] = tails.tells_the_class(wild[line], labels)
    return np.flatnonzero((summary.missing > 0) | has_wild)


def _telling_wild_values(
    summary: Summary, lines: np.ndarray, wild: np.ndarray, labels: np.ndarray
) -> Scaling:
    """A second, plain copy of each column whose wild values differ and tell the class."""
    telling = [
        line
        for line in np.flatnonzero(wild.any(axis=1))
        if (np.ptp(lines[line, wild[line]]) or summary.missing[line])
        and tails.tells_the_class(wild[line], labels)
    ]
    copied = summary.take(np.array(telling, np.int64))
    mean, deviation = _moments(lines[telling])
    spread = np.maximum(deviation, (copied.highest - copied.lowest) / _WIDEST)
    copies = linear(copied.columns, mean, 1 / spread, mean)
    copies.rules[LOW], copies.rules[HIGH] = copied.lowest, copied.highest
    return copies


def _standardised(
    summary: Summary, lines: np.ndarray, limits: Tails, gaps: np.ndarray, labels: np.ndarray
) -> Scaling:
    """To a deviation of 1. `lines` have NaN for wild values, and are clipped in place."""
    margin = _MARGIN * (limits.highest - limits.lowest)
    low, high = limits.lowest - margin, limits.highest + margin
    has_outliers = (limits.lowest < limits.low) | (limits.highest > limits.high)
    for line in np.flatnonzero(has_outliers & ~limits.is_heavy):
        outliers = (lines[line] < limits.low[line]) | (lines[line] > limits.high[line])
        if not tails.tells_the_class(outliers, labels):
            low[line], high[line] = (
                max(low[line], limits.low[line]),
                min(high[line], limits.high[line]),
            )
    np.clip(lines, low[:, None], high[:, None], out=lines)
    mean, deviation = _moments(lines)
    span = np.minimum(high, limits.highest) - np.maximum(low, limits.lowest)
    factor = 1 / np.where(limits.is_binary, span, np.maximum(deviation, span / _WIDEST))
    scaling = linear(summary.columns, mean, factor, np.clip(mean, low, high), gaps)
    scaling.rules[[FLOOR, CEILING, LOW, HIGH]] = limits.floor, limits.ceiling, low, high
    curved = np.flatnonzero(limits.is_heavy)
    knots, heights = np.empty((2, len(curved), tails.KNOTS))
    for curve, line in enumerate(curved):
        values = lines[line][~np.isnan(lines[line])]
        knots[curve], scores = tails.normal_scores(values)
        heights[curve] = scores - np.interp(values, knots[curve], scores).mean()
        scaling.rules[FILL, line] = np.interp(0, heights[curve], knots[curve])
        scaling.rules[[LOW, HIGH], line] = knots[curve, [0, -1]]
    return scaling._replace(curved=curved, knots=knots, heights=heights)


def _keep_in_proportion(
    scaling: Scaling, lines: np.ndarray, limits: Tails, alike: np.ndarray, form: RowForm
) -> float:
    """Gives those columns one factor, and returns the deviation that is typical of them."""
    span = float((limits.highest - limits.lowest)[alike].max())
    # Distances need no factor, unless their squares would leave the range of float32.
    factor = np.full(alike.sum(), 1.0 if form == "distances" and 1e-6 < span < 1e6 else 1 / span)
    mean, deviation = _moments(lines[alike])
    shift = mean if form == "plain" else _near_zero(np.zeros(len(mean)), mean, deviation, factor)
    scaling.rules[SHIFT, alike] = scaling.rules[SHIFT_END, alike] = shift
    scaling.rules[FACTOR, alike] = factor
    return float(np.sqrt(np.mean((deviation * factor) ** 2))) or 1.0


def for_sparse(summary: Summary, sample: Sample, rows: int, form: RowForm) -> Scaling:
    """`data.scale: auto`, for columns of mostly zeros, which stay zeros and in proportion."""
    is_full = (summary.nonzero >= _FULL * rows) & ~summary.is_binary
    thin = summary.take(~is_full)
    sizes = usual_sizes(sample.numbers[:, thin.columns], np.maximum(thin.highest, -thin.lowest))
    usual = float(np.median(sizes))
    in_band = (sizes >= _SPARSE_BAND[0] * usual) & (sizes <= _SPARSE_BAND[1] * usual)
    units, wanted = np.where(in_band, usual, sizes), usual if 1e-6 < usual < 1 else 1.0
    scaling = linear(thin.columns, 0, wanted / units, 0, np.flatnonzero(thin.missing))
    scaling.rules[[LOW, HIGH]] = -_SPARSE_LIMIT * units, _SPARSE_LIMIT * units
    full = for_dense(summary.take(is_full), sample, rows, form, mixed=True)
    full.rules[FACTOR] *= min(2.0, 4 * wanted)
    full.heights[:] *= min(2.0, 4 * wanted)
    return joined([scaling, full])


def usual_sizes(numbers: Rows, otherwise: np.ndarray) -> np.ndarray:
    """The geometric mean of each column's values that are not zero."""
    from scipy import sparse

    stored = sparse.csr_array(numbers)
    counted = (stored.data != 0) & ~np.isnan(stored.data)
    columns, logs = stored.indices[counted], np.log(abs(stored.data[counted]), dtype=np.float64)
    counts = np.bincount(columns, minlength=len(otherwise))
    means = np.bincount(columns, logs, len(otherwise)) / np.maximum(counts, 1)
    return np.where(counts > 0, np.exp(means), otherwise)
