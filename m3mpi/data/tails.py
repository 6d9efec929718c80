"""Where each numeric column's ordinary values end, and whether its tails are heavy.

Everything is measured on a column's distinct values, so neither a mass of zeros nor a sentinel
in half the rows has more say than any other value.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_SENTINEL_GAP = 5.0  # An end value is a sentinel if it lies so many spans from all the others.
_NEAR, _FAR = 1.5, 5.0  # The fences, in spans of the middle 80%: 5 and 14 deviations of a Gaussian.
_HEAVY = 3.5  # The middle 90% over the middle 50%: 2.4 for a Gaussian, 3.4 for its exponential.
_LEAST_DISTINCT = 5
_LEVELS = np.array([NormalDist().cdf(score) for score in np.linspace(-3.5, 3.5, 29)])
_NORMAL_SCORES = np.linspace(-3.5, 3.5, 29)
KNOTS = len(_LEVELS) + 4


class Tails(NamedTuple):
    """For each column. Values beyond floor and ceiling are wild, and count as missing."""

    floor: np.ndarray
    ceiling: np.ndarray
    lowest: np.ndarray  # of the values that are not wild
    highest: np.ndarray
    low: np.ndarray  # the near fences
    high: np.ndarray
    is_heavy: np.ndarray


def measure(lines: np.ndarray) -> Tails:
    """From a line of values for each column, which has at least one that is not NaN."""
    distinct = np.sort(lines)
    distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = np.nan
    distinct.sort()
    every = np.arange(len(lines))
    first, last = np.zeros(len(lines), np.int64), np.count_nonzero(distinct == distinct, axis=1) - 1

    def at(places: np.ndarray) -> np.ndarray:
        return np.asarray(distinct[every, np.clip(places, first, last)])

    bottom, second, penultimate, top = at(first), at(first + 1), at(last - 1), at(last)
    # With three values, each end is measured against the other two.
    below = np.where(last == 2, top, penultimate) - second
    above = penultimate - np.where(last == 2, bottom, second)
    cuts_bottom = (last >= 2) & (second - bottom > _SENTINEL_GAP * below)
    cuts_top = (last >= 2) & (top - penultimate > _SENTINEL_GAP * above)
    first, last = first + cuts_bottom, last - cuts_top

    def middle(share: float) -> tuple[np.ndarray, np.ndarray]:
        skipped = ((last - first + 1) * (1 - share) / 2).astype(np.int64)
        return at(first + skipped), at(last - skipped)

    (low, high), wide, narrow = middle(0.8), middle(0.9), middle(0.5)
    is_heavy = wide[1] - wide[0] > _HEAVY * (narrow[1] - narrow[0])
    is_heavy &= last - first + 1 >= _LEAST_DISTINCT
    reach = np.where(is_heavy, np.inf, _FAR * (high - low))
    floor = np.maximum(low - reach, np.where(cuts_bottom, (bottom + second) / 2, -np.inf))
    ceiling = np.minimum(high + reach, np.where(cuts_top, (top + penultimate) / 2, np.inf))
    return Tails(
        # A fence stands only where training had something beyond it.
        floor=np.where(bottom < floor, floor, -np.inf),
        ceiling=np.where(top > ceiling, ceiling, np.inf),
        lowest=at(np.count_nonzero(distinct < floor[:, None], axis=1)),
        highest=at(np.count_nonzero(distinct <= ceiling[:, None], axis=1) - 1),
        low=low - _NEAR * (high - low),
        high=high + _NEAR * (high - low),
        is_heavy=is_heavy,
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
    """The knots and heights of a broken line that makes these values about Gaussian."""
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
