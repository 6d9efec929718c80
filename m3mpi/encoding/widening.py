"""Further scaled columns, for numbers that extend a network beyond what its stages can show."""

from collections.abc import Sequence

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.summary import Summary, differ
from m3mpi.encoding import scaling
from m3mpi.encoding.kernels.numbers import CEILING, FACTOR, FLOOR, HIGH, LOW, SHIFT_END
from m3mpi.encoding.numbers import ScaledNumbers, sample_size
from m3mpi.encoding.sample import Sample
from m3mpi.encoding.scaling import Scaling
from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows

_MARKED_SHARE = 0.1  # A further column is made for what this share of a new class's rows have.
_FURTHER_DEVIATIONS, _FURTHER_LIMIT = 3.0, 4.0


def further_numbers(
    stages: Sequence[ScaledNumbers], dataset: Dataset, old_sample: Rows, method: str, seed: int
) -> ScaledNumbers:
    """Columns for what these rows have that the stages cannot show. Old rows are 0 in them."""
    summary = dataset.summary
    low, high, is_shown, has_gaps = _shown_ranges(stages, summary)
    beyond = differ(summary.lowest, np.maximum(low, summary.lowest), summary.single)
    beyond |= differ(np.minimum(high, summary.highest), summary.highest, summary.single)
    new_gaps = (summary.missing > 0) & ~has_gaps
    sample = Sample.repeated(dataset, sample_size(len(summary.columns)), seed)
    doubtful = np.flatnonzero((beyond & is_shown) | new_gaps)
    lines = sample.lines(summary.columns[doubtful])
    outside = (lines < low[doubtful, None]) | (lines > high[doubtful, None])
    beyond[doubtful] &= ~is_shown[doubtful] | sample.marks_a_class(outside, _MARKED_SHARE)
    new_gaps[doubtful] &= sample.marks_a_class(np.isnan(lines), _MARKED_SHARE)

    chosen = beyond | new_gaps
    new, low, high = summary.take(chosen), low[chosen], high[chosen]
    scaled = scaling.linear(new.columns, low, 0, low, np.flatnonzero(new_gaps[chosen]))
    scaled.rules[SHIFT_END] = high
    if method == "none":
        scaled.rules[FACTOR] = beyond[chosen]
    else:
        sizes = _usual_excess(sample.numbers[:, new.columns], new, low, high)
        scaled.rules[FACTOR] = beyond[chosen] * _usual_step(old_sample) / sizes
        scaled.rules[LOW] = np.maximum(
            low - _FURTHER_LIMIT * sizes, np.minimum(new.lowest, low) - sizes
        )
        scaled.rules[HIGH] = np.minimum(
            high + _FURTHER_LIMIT * sizes, np.maximum(new.highest, high) + sizes
        )
    unbounded = ~beyond[chosen]
    scaled.rules[:, unbounded] = scaling.linear(new.columns[unbounded], 0, 0, 0).rules
    scaled = scaling.joined([scaled, _close_up(new, low, high, scaled.rules[FACTOR], method)])
    return ScaledNumbers(scaled, np.empty((3, 0)))


def _close_up(
    new: Summary, low: np.ndarray, high: np.ndarray, factor: np.ndarray, method: str
) -> Scaling:
    """A second column where the new values lie close together, far from the old, as years do
    from 0. It spreads them out, and is 0 for any other value."""
    spans, gaps = new.highest - new.lowest, np.maximum(new.lowest - high, low - new.highest)
    chosen = new.varies & (4 * spans < gaps) & (method != "none")
    spans, gaps, middles = spans[chosen], gaps[chosen], (new.lowest + new.highest)[chosen] / 2
    scaled = scaling.linear(new.columns[chosen], middles, factor[chosen] * gaps / spans, middles)
    scaled.rules[[FLOOR, CEILING, LOW, HIGH]] = np.add(
        middles, [-gaps / 2, gaps / 2, -spans, spans]
    )
    return scaled


def _shown_ranges(stages: Sequence[ScaledNumbers], summary: Summary) -> tuple[np.ndarray, ...]:
    """For each feature, the range in which the stages tell values apart, whether they have a
    column for it, and whether they have an indicator of its gaps."""
    low, high = np.zeros((2, len(summary.columns)))
    is_shown, has_gaps = np.zeros((2, len(summary.columns)), bool)

    def places(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.intersect1d(summary.columns, features, return_indices=True)[1:]

    at, among = places(stages[0].constants[0].astype(np.int64))
    low[at], high[at] = stages[0].constants[1:, among]
    for stage in stages:
        columns, rules = stage.scaling.columns, stage.scaling.rules
        weighed = np.flatnonzero(rules[FACTOR])
        at, among = places(columns[weighed])
        low[at], high[at], is_shown[at] = *rules[[LOW, HIGH]][:, weighed[among]], True
        has_gaps[places(columns[stage.scaling.gaps])[0]] = True
    return low, high, is_shown, has_gaps


def _usual_excess(numbers: Rows, new: Summary, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if low.any() or high.any():
        numbers = dense(numbers) - np.clip(dense(numbers), low, high)
    farthest = np.maximum(low - new.lowest, new.highest - high)
    return scaling.usual_sizes(numbers, np.where(farthest > 0, farthest, 1.0))


def _usual_step(sample: Rows) -> float:
    """How large a further column's values must be to count beside the old columns."""
    if not isinstance(sample, np.ndarray):
        return float(np.median(abs(sample.data))) if sample.nnz else 1.0
    deviation = np.sqrt(sample.var(axis=0, dtype=np.float64).mean())
    return float(_FURTHER_DEVIATIONS * deviation) or 1.0
