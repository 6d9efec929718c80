"""Making a module's features from the codes of its training rows.

A numeric column gives one feature, whose bins keep its order. A categorical column gives one with
a bin for each frequent category. If it has many, it also gives their rates of the positive side
and their frequencies, as numbers. A training row gets the rate among the other folds' rows, since
a rate that included its own label would let the trees learn that by heart.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.rows import FOLDS, Share
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import leaf
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.protocol import Problem

MOST_BINS = 255  # beside bin 0, which is for missing values and for categories without a bin
_UNIT = 2**16  # Weights are tallied as multiples of its inverse.
_NAMED = 16  # categories with a bin of their own
_NAMED_ROWS = 10  # Where there are more, a category needs so many rows for that.
_FEW = 4  # categories, which need no rates
_PRIOR_ROWS = 5  # A rate is smoothed as if by so many average rows.
_RANKS = 64  # bins of a rate or a frequency


class Features(NamedTuple):
    columns: np.ndarray
    tables: np.ndarray
    fold_starts: np.ndarray  # feature, fold: the table for a row of that fold
    bins: np.ndarray  # the highest of each
    is_ordered: np.ndarray
    has_gaps: np.ndarray  # whether any training row is in bin 0
    usual: np.ndarray  # the bin that has most weight
    usual_share: np.ndarray


class _Feature(NamedTuple):
    column: int
    tables: np.ndarray  # one line, or one more for each fold
    is_ordered: bool


@leaf
def _tally_dense(
    codes: np.ndarray, places: np.ndarray, units: np.ndarray, starts: np.ndarray, tally: np.ndarray
) -> None:
    for row in range(len(places)):
        line, weight = codes[places[row]], units[row]
        for column in range(len(line)):
            tally[np.uint64(starts[column] + line[column])] += weight


def _tally(rows: Rows, places: np.ndarray, units: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The weight of each code of each column."""
    tally = np.zeros(starts[-1], np.int64)
    if isinstance(rows, np.ndarray):
        _tally_dense(rows, places, units, starts, tally)
    else:
        stored = rows[places].tocoo()
        np.add.at(tally, starts[stored.col] + stored.data, units[stored.row])
        tally[starts[:-1]] += units.sum() - np.add.reduceat(tally, starts[:-1])
    return tally


@leaf
def _number_tables(tally: np.ndarray, starts: np.ndarray, tables: np.ndarray) -> None:
    """Gives each code that occurs a bin, as far as they last, and others that of the nearest."""
    for column in range(len(starts) - 1):
        weights = tally[starts[column] : starts[column + 1]]
        table = tables[starts[column] : starts[column + 1]]
        distinct = total = 0
        for code in range(1, len(weights)):
            distinct += weights[code] > 0
            total += weights[code]
        seen = last = below = 0
        for code in range(1, len(weights)):
            table[code] = table[last]
            if weights[code]:
                for near in range((last + code) // 2 + 1 if seen else 1, code + 1):
                    table[near] = 1 + seen * MOST_BINS // max(distinct, MOST_BINS)
                if weights[0] == 0 and 2 * below < total:
                    table[0] = table[code]  # With no gaps to learn from, one counts as the median.
                seen, last, below = seen + 1, code, below + weights[code]


def _named(weights: np.ndarray) -> np.ndarray:
    """A table with a bin for each of the commonest categories."""
    commonest = np.argsort(-weights, kind="stable")[:_NAMED]
    least = _NAMED_ROWS if np.count_nonzero(weights) > _NAMED else 0
    commonest = commonest[weights[commonest] > least]
    table = np.zeros((1, len(weights)), np.uint8)
    table[0, commonest] = np.arange(1, len(commonest) + 1)
    return table


def _ranked(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Tables for lines of numbers, with bins of about equal weight in the first line."""
    present = np.flatnonzero(weights)
    distinct, inverse = np.unique(values[0, present], return_inverse=True)
    below = np.cumsum(np.bincount(inverse, weights[present]))
    steps = np.flatnonzero(np.diff(np.ceil(below / below[-1] * _RANKS)))
    edges = (distinct[steps] + distinct[steps + 1]) / 2
    return (1 + np.searchsorted(edges, values)).astype(np.uint8)


def _rates(by_fold: np.ndarray) -> np.ndarray:
    """From weights[fold, side, code]: smoothed rates among all rows, then without each fold."""
    others = (by_fold.sum(axis=0) - by_fold) / _UNIT
    overall = others[0, 0].sum() / others[0].sum()
    return np.asarray((others[:, 0] + _PRIOR_ROWS * overall) / (others.sum(axis=1) + _PRIOR_ROWS))


def _of_categories(
    rows: Rows, column: int, weights: np.ndarray, share: Share, units: np.ndarray, grid: Grid
) -> list[_Feature]:
    features, categories = [_Feature(column, _named(weights), False)], np.count_nonzero(weights)
    if categories > _FEW:
        training = slice(share.training)
        codes = rows[share.places[training], column]
        codes = codes if isinstance(codes, np.ndarray) else codes.toarray()
        groups = 2 * share.folds[training].astype(np.int64) + (share.weights[training] < 0)
        by_fold = np.zeros((FOLDS + 1, 2, len(weights)), np.int64)
        np.add.at(by_fold.ravel(), groups * len(weights) + codes, units)
        star_sum(grid, by_fold.ravel())
        features.append(_Feature(column, _ranked(_rates(by_fold), weights), True))
    if categories > _NAMED:
        features.append(_Feature(column, _ranked(weights[None], weights), True))
    return features


def features_of(problem: Problem, share: Share, grid: Grid) -> Features:
    """Those with the most even bins come first. Constant ones are left out."""
    code_starts, training = offsets_of(problem.levels), slice(share.training)
    units = np.ceil(np.abs(share.weights[training]) * _UNIT).astype(np.int64)
    tally = _tally(problem.rows, share.places[training], units, code_starts)
    star_sum(grid, tally)
    number_tables = np.zeros(len(tally), np.uint8)
    _number_tables(tally, code_starts, number_tables)
    made = []
    for column in np.flatnonzero(~problem.ordered).tolist():
        weights = tally[code_starts[column] : code_starts[column + 1]] / _UNIT
        made += _of_categories(problem.rows, column, weights, share, units, grid)

    numeric = np.flatnonzero(problem.ordered)
    columns = np.array([*numeric, *(feature.column for feature in made)], np.int64)
    is_ordered = np.array([True] * len(numeric) + [feature.is_ordered for feature in made], bool)
    has_folds = np.array([False] * len(numeric) + [len(feature.tables) > 1 for feature in made])
    tables = np.concatenate([number_tables, *(feature.tables.ravel() for feature in made)])
    made_starts = len(tally) + offsets_of(np.array([feature.tables.size for feature in made], int))
    starts, levels = np.append(code_starts[numeric], made_starts[:-1]), problem.levels[columns]

    code_bins = tables[places_of(starts, levels)]
    bins = np.maximum.reduceat(code_bins, offsets_of(levels)[:-1]).astype(np.int64)
    bin_starts = offsets_of(bins + 1)
    code_weights = tally[places_of(code_starts[columns], levels)]
    bin_weights = np.bincount(bin_starts[:-1].repeat(levels) + code_bins, code_weights)
    most = np.maximum.reduceat(bin_weights, bin_starts[:-1])
    usual = np.zeros(len(columns), np.uint8)
    heaviest = np.flatnonzero(bin_weights == most.repeat(bins + 1))
    usual[:] = heaviest[np.searchsorted(heaviest, bin_starts[:-1])] - bin_starts[:-1]
    usual_share = most / np.add.reduceat(bin_weights, bin_starts[:-1])
    kept = np.argsort(usual_share, kind="stable")[: np.count_nonzero(usual_share < 1)]
    fold_starts = starts[:, None] + np.outer(levels * has_folds, np.arange(FOLDS + 1))
    has_gaps = bin_weights[bin_starts[:-1]] > 0
    return Features(
        columns[kept],
        tables,
        fold_starts[kept],
        *(fact[kept] for fact in (bins, is_ordered, has_gaps, usual, usual_share)),
    )
