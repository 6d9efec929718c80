"""Where each numeric column's ordinary values end, and whether its tails are heavy.

No value counts more often than the column's third commonest, so neither a mass of zeros nor a
sentinel in half the rows hides how the others spread.
"""

import itertools
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_SENTINEL_GAP = 5.0  # An end value is a sentinel if it lies so many spans from all the others.
_RECURRING_GAP, _RECURRING, _MANY_VALUES = 0.7, 5, 20
_LEAST_GAP = 0.25  # of the whole range, without which no sentinel is looked for
_MOST_CODES = 4  # at each end
_CODES_AT_THE_ENDS = sorted(
    itertools.product(range(_MOST_CODES + 1), repeat=2), key=sum, reverse=True
)
_NEAR, _FAR = 1.5, 5.0  # The fences, in spans of the middle 80%: 5 and 14 deviations of a Gaussian.
_HEAVY = 3.2  # The middle 90% over the middle 50%: 2.4 for a Gaussian, 3.4 for its exponential.
_LEVELS = np.array([NormalDist().cdf(score) for score in np.linspace(-3.5, 3.5, 29)])
_NORMAL_SCORES = np.linspace(-3.5, 3.5, 29)
KNOTS = len(_LEVELS) + 4


class Tails(NamedTuple):
    """Each column's limits. Values beyond floor and ceiling are wild, and count as missing."""

    floor: np.ndarray
    ceiling: np.ndarray
    lowest: np.ndarray  # of the values that are not wild
    highest: np.ndarray
    low: np.ndarray  # the near fences
    high: np.ndarray
    is_heavy: np.ndarray
    is_binary: np.ndarray  # whether only two values are not wild


def _thinned(lines: np.ndarray) -> np.ndarray:
    """Each line sorted, with NaN at its end in place of its commonest values' surplus."""
    ranked, places = np.sort(lines), np.arange(1, lines.shape[1] + 1, dtype=np.int32)
    repeats = ranked[:, 1:] == ranked[:, :-1]
    if repeats.any():
        in_run = places[:-1] - np.maximum.accumulate(~repeats * places[:-1], axis=1)
        surpluses = in_run.copy()
        surpluses[:, :-1] *= ~repeats[:, 1:]
        third = np.sort(surpluses)[:, -min(3, surpluses.shape[1])]
        ranked[:, 1:][in_run > third[:, None]] = np.nan
        ranked.sort()
    return ranked


def _sentinel_borders(line: np.ndarray) -> tuple[float, float]:
    """Midway between the ordinary values and any codes at either end, such as 997, 998 and 999."""
    distinct, counts = np.unique(line[line == line], return_counts=True)
    values, size = distinct.tolist(), len(distinct)

    def is_apart(codes: int, first: int, gap: float, span: float, ordinary: int) -> bool:
        width = values[first + codes - 1] - values[first]
        # A value that recurs where the others hardly do needs less distance to show itself.
        recurs = ordinary >= _MANY_VALUES and counts[first : first + codes].min() >= _RECURRING
        far = gap > (_RECURRING_GAP if recurs else _SENTINEL_GAP) * span
        return bool(far and ordinary > codes and _SENTINEL_GAP * width < gap)

    # Most columns have no gap at either end that is wide even beside their innermost values.
    least = (
        _RECURRING_GAP * (values[-_MOST_CODES - 1] - values[_MOST_CODES])
        if size > 2 * _MOST_CODES
        else 0
    )
    counted = range(1, min(_MOST_CODES + 1, size))
    belows = {0, *(codes for codes in counted if values[codes] - values[codes - 1] > least)}
    aboves = {0, *(codes for codes in counted if values[-codes] - values[-codes - 1] > least)}
    for below, above in _CODES_AT_THE_ENDS:
        ordinary, end = size - below - above, size - above
        if below in belows and above in aboves and ordinary >= 2:
            span = values[end - 1] - values[below]
            if (
                not below or is_apart(below, 0, values[below] - values[below - 1], span, ordinary)
            ) and (
                not above or is_apart(above, end, values[end] - values[end - 1], span, ordinary)
            ):
                low = (values[below] + values[below - 1]) / 2 if below else -np.inf
                return low, (values[end] + values[end - 1]) / 2 if above else np.inf
    return -np.inf, np.inf


def measure(lines: np.ndarray) -> Tails:
    """Finds the tails from a sample of each column, which has at least two different values."""
    ranked, every = _thinned(lines), np.arange(len(lines))

    def count(holds: np.ndarray) -> np.ndarray:
        return np.asarray(holds.sum(axis=1, dtype=np.int32))

    last = count(ranked == ranked) - 1
    bottom, top = ranked[:, 0], ranked[every, last]
    borders = np.array([[-np.inf], [np.inf]]).repeat(len(lines), axis=1)
    has_gap = np.fmax.reduce(np.diff(ranked), axis=1) > _LEAST_GAP * (top - bottom)
    for line in np.flatnonzero(has_gap):
        borders[:, line] = _sentinel_borders(lines[line])
    first, last = count(ranked < borders[0, :, None]), count(ranked <= borders[1, :, None]) - 1

    def middle(share: float) -> tuple[np.ndarray, np.ndarray]:
        skipped = ((last - first + 1) * (1 - share) / 2).astype(np.int64)
        return ranked[every, first + skipped], ranked[every, last - skipped]

    (low, high), wide, narrow = middle(0.8), middle(0.9), middle(0.5)
    is_heavy = wide[1] - wide[0] > _HEAVY * (narrow[1] - narrow[0])
    reach = np.where(is_heavy, np.inf, _FAR * (high - low))
    floor = np.maximum(low - reach, borders[0])
    ceiling = np.minimum(high + reach, borders[1])
    first, last = count(ranked < floor[:, None]), count(ranked <= ceiling[:, None]) - 1
    lowest, highest = ranked[every, first], ranked[every, last]
    wild_below, wild_above = ranked[every, first - 1], ranked[every, last + (top > ceiling)]
    return Tails(
        # A later value is wild only if it is nearer to a wild value of training than to the rest.
        floor=np.where(bottom < floor, (wild_below + lowest) / 2, -np.inf),
        ceiling=np.where(top > ceiling, (wild_above + highest) / 2, np.inf),
        lowest=lowest,
        highest=highest,
        low=low - _NEAR * (high - low),
        high=high + _NEAR * (high - low),
        is_heavy=is_heavy,
        is_binary=~((ranked > lowest[:, None]) & (ranked < highest[:, None])).any(axis=1),
    )


def tells_the_class(marked: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the marked rows' classes differ from the others' by more than chance would."""
    counts = np.bincount(labels)
    hits = np.bincount(labels[marked], minlength=len(counts))
    expected, filled = counts * (hits.sum() / len(labels)), hits > 0
    likelihood_ratio = 2 * (hits[filled] * np.log(hits[filled] / expected[filled])).sum()
    freedom = min(np.count_nonzero(counts) - 1, hits.sum())
    return bool(likelihood_ratio > freedom + 5 * np.sqrt(2 * freedom))


def normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knots and heights of a piecewise linear map that makes the values about Gaussian."""
    ranked = np.sort(values)
    places = np.concatenate([[0], _LEVELS * len(ranked), [len(ranked) - 1]]).astype(np.int64)
    knots = ranked[places]
    ranks = np.searchsorted(ranked, knots) + np.searchsorted(ranked, knots, side="right")
    heights = np.interp(ranks / (2 * len(ranked)), _LEVELS, _NORMAL_SCORES)
    # The line goes on for one more span, so that a value beyond all others is set apart.
    span = ranked[-1] - ranked[0]
    return (
        np.concatenate([[ranked[0] - span], knots, [ranked[-1] + span]]),
        np.concatenate([[heights[0] - 1], heights, [heights[-1] + 1]]),
    )
