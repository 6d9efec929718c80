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
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.protocol import Problem

MOST_BINS = 255  # beside bin 0, which is for missing values and for categories without a bin
_UNIT = 2**16  # Weights are tallied as multiples of its inverse.
_NAMED = 16  # categories with a bin of their own
_NAMED_ROWS = 10  # Where there are more, a category needs so many rows for that.
_FEW = 4  # categories, which need no rates
_PRIOR_ROWS = 5  # A rate is smoothed as if by so many average rows.
_SPARSE_SHARE = 7 / 8  # of the weight, in the usual bin
_RANKS = 64  # bins of a rate or a frequency


class Features(NamedTuple):
    tables: np.ndarray
    columns: np.ndarray
    fold_starts: np.ndarray  # feature, fold: the table for a row of that fold
    bins: np.ndarray  # the highest of each
    is_ordered: np.ndarray
    has_gaps: np.ndarray  # whether any training row is in bin 0
    usual: np.ndarray  # the bin that has most weight
    dense: int  # so many of the first features; in each other, nearly all rows are usual


@leaf
def _tally_dense(
    codes: np.ndarray, places: np.ndarray, units: np.ndarray, starts: np.ndarray, tally: np.ndarray
) -> None:
    for row in range(len(places)):
        line, weight = codes[places[row]], units[row]
        for column in range(len(line)):
            tally[np.uint64(starts[column] + line[column])] += weight


def _tally(
    problem: Problem, places: np.ndarray, units: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """The weight of each code of each column."""
    rows, tally = problem.rows, np.zeros(starts[-1], np.int64)
    if isinstance(rows, np.ndarray):
        _tally_dense(rows, places, units, starts, tally)
    else:
        stored, zeros = rows[places].tocoo(), starts[:-1] + problem.zero_codes
        np.add.at(tally, zeros[stored.col] + stored.data.astype(np.int64), units[stored.row])
        tally[zeros] += units.sum() - np.add.reduceat(tally, starts[:-1])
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


def _category_tables(
    problem: Problem, column: int, weights: np.ndarray, share: Share, units: np.ndarray, grid: Grid
) -> list[np.ndarray]:
    """For each feature, one table or one more for each fold. All but the first are ordered."""
    features, categories = [_named(weights)], np.count_nonzero(weights)
    if categories > _FEW:
        training = slice(share.training)
        codes = problem.rows[share.places[training], column]
        if not isinstance(codes, np.ndarray):
            codes = codes.toarray().astype(np.int64) + problem.zero_codes[column]
        groups = 2 * share.folds[training].astype(np.int64) + (share.weights[training] < 0)
        by_fold = np.zeros((FOLDS + 1, 2, len(weights)), np.int64)
        np.add.at(by_fold.ravel(), groups * len(weights) + codes, units)
        star_sum(grid, by_fold.ravel())
        features.append(_ranked(_rates(by_fold), weights))
    if categories > _NAMED:
        features.append(_ranked(weights[None], weights))
    return features


def _all_features(
    problem: Problem, tally: np.ndarray, share: Share, units: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The columns, tables, fold starts and orderedness of all that the columns give."""
    code_starts, numeric = offsets_of(problem.levels), np.flatnonzero(problem.ordered)
    tables = [np.zeros(len(tally), np.uint8)]
    _number_tables(tally, code_starts, tables[0])
    columns, is_ordered = numeric.tolist(), [True] * len(numeric)
    fold_starts, end = [code_starts[numeric, None].repeat(FOLDS + 1, axis=1)], len(tally)
    for column in np.flatnonzero(~problem.ordered).tolist():
        weights = tally[code_starts[column] : code_starts[column + 1]] / _UNIT
        for number, lines in enumerate(
            _category_tables(problem, column, weights, share, units, grid)
        ):
            columns.append(column)
            is_ordered.append(number > 0)
            tables.append(lines.ravel())
            fold_starts.append(end + np.arange(FOLDS + 1) % len(lines) * len(weights))
            end += lines.size
    return np.array(columns), np.concatenate(tables), np.vstack(fold_starts), np.array(is_ordered)


def features_of(problem: Problem, share: Share, grid: Grid) -> Features:
    """The dense ones come first, and constant ones are left out."""
    code_starts, training = offsets_of(problem.levels), slice(share.training)
    units = np.ceil(np.abs(share.weights[training]) * _UNIT).astype(np.int64)
    tally = _tally(problem, share.places[training], units, code_starts)
    star_sum(grid, tally)
    columns, tables, fold_starts, is_ordered = _all_features(problem, tally, share, units, grid)

    levels = problem.levels[columns]
    code_bins = tables[places_of(fold_starts[:, 0], levels)]
    bins = np.maximum.reduceat(code_bins, offsets_of(levels)[:-1]).astype(np.int64)
    firsts, code_weights = offsets_of(bins + 1)[:-1], tally[places_of(code_starts[columns], levels)]
    bin_weights = np.bincount(firsts.repeat(levels) + code_bins, code_weights)
    most, totals = (join.reduceat(bin_weights, firsts) for join in (np.maximum, np.add))
    heaviest = np.flatnonzero(bin_weights == most.repeat(bins + 1))
    usual = (heaviest[np.searchsorted(heaviest, firsts)] - firsts).astype(np.uint8)
    varies, is_dense = most < totals, most < _SPARSE_SHARE * totals
    if not isinstance(problem.rows, np.ndarray):  # What a row leaves out must be the usual.
        absent = tables[fold_starts + problem.zero_codes[columns, None]]
        is_dense |= varies & (absent != usual[:, None]).any(axis=1)
    kept = np.append(np.flatnonzero(is_dense), np.flatnonzero(varies & ~is_dense))
    facts = columns, fold_starts, bins, is_ordered, bin_weights[firsts] > 0, usual
    return Features._make([tables, *(fact[kept] for fact in facts), int(is_dense.sum())])
