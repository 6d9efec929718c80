"""What each column adds to a forest's output: its Shapley value, and its gain in training.

Where a column's value is taken to be unknown, a row goes both ways at its tests, in proportion to
their cover (Lundberg, Erion and Lee's TreeSHAP).
"""

import functools

import numpy as np

from m3mpi.learners.boost.forest import ROOT, Forest
from m3mpi.learners.core.jit import kernel

_ROWS_AT_ONCE = 512
_MOST_POINTS = 32  # They are exact for a path of 64 columns, and within rounding for hundreds.


@kernel
def _parts(leaves: np.ndarray) -> np.ndarray:
    """For each split: the cover and covered value of the part that it keeps, then of the other."""
    parts, roots = np.zeros((len(leaves), 2, 2)), np.zeros(len(leaves), np.int64)
    below = np.empty((len(leaves), 2))
    for number, leaf in enumerate(leaves):
        roots[number] = number if leaf.feature == ROOT else roots[number - 1]
        below[number, 0], below[number, 1] = leaf.cover, leaf.cover * leaf.value
    for new in range(len(leaves) - 1, 0, -1):
        parent = roots[new] + leaves[new].parent
        for kind in range(2 if new != parent else 0):
            parts[new, 0, kind], parts[new, 1, kind] = below[parent, kind], below[new, kind]
            below[parent, kind] += below[new, kind]
    return parts


def gains(forest: Forest, width: int) -> np.ndarray:
    """For each column, the variance of the trees' values that its tests explain."""
    is_split = forest.leaves["feature"] != ROOT
    covers, sums = _parts(forest.leaves)[is_split].T
    each = covers.prod(axis=0) / covers.sum(axis=0) * np.diff(sums / covers, axis=0)[0] ** 2
    return np.bincount(forest.columns[forest.leaves["feature"][is_split]], each, width)


@kernel
def _path(
    tree: np.ndarray,
    leaf: int,
    parts: np.ndarray,
    groups: np.ndarray,
    lines: np.ndarray,
    met: np.ndarray,
    chances: np.ndarray,
    fits: np.ndarray,
) -> int:
    """Lists the groups that are tested on the way to a leaf, and returns their count.

    Each gets the chance that an unknown value passes its tests, and for each row whether it does.
    """
    count = 0
    for new in range(len(tree) - 1, 0, -1):
        if leaf != new and leaf != tree[new].parent:
            continue
        side, test, place = int(leaf == new), tree[new], 0
        while place < count and met[place] != groups[test.feature]:
            place += 1
        if place == count:
            met[place], chances[place], count = groups[test.feature], 1.0, count + 1
            fits[place, :] = 1
        chances[place] *= parts[new, side, 0] / (parts[new, 0, 0] + parts[new, 1, 0])
        bins, fit, low, span = lines[test.feature], fits[place], test.low, test.span
        for row in range(len(bins)):
            fit[row] &= (np.uint8(bins[row] - low) <= span) == side
        leaf = int(test.parent)
    return count


@kernel
def _add_leaf(
    value: float,
    met: np.ndarray,
    chances: np.ndarray,
    fits: np.ndarray,
    rule: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """A product's Shapley value is a polynomial's integral, for which Gauss's rule is exact."""
    for point in range(min((len(met) + 1) // 2, rule.shape[1])):
        known, weight = rule[0, point], rule[1, point]
        products[:] = value * weight
        for place, chance in enumerate(chances):
            fit, failing = fits[place], chance * (1 - known)
            for row in range(len(products)):
                products[row] *= failing + known * fit[row]
        for place, chance in enumerate(chances):
            fit, line = fits[place], out[met[place]]
            passing, failing = (1 - chance) / (chance * (1 - known) + known), -1 / (1 - known)
            for row in range(len(products)):
                line[row] += products[row] * (passing if fit[row] else failing)


@kernel
def _add_trees(
    leaves: np.ndarray,
    bounds: np.ndarray,
    parts: np.ndarray,
    groups: np.ndarray,
    lines: np.ndarray,
    rules: np.ndarray,
    out: np.ndarray,
) -> None:
    met, chances = np.empty(len(out), np.int64), np.empty(len(out))
    fits, products = np.empty(out.shape, np.uint8), np.empty(out.shape[1])
    for number in range(len(bounds) - 1):
        tree, splits = leaves[bounds[number] : bounds[number + 1]], parts[bounds[number] :]
        for leaf in range(len(tree)):
            count = _path(tree, leaf, splits, groups, lines, met, chances, fits)
            rule = rules[min((count + 1) // 2, _MOST_POINTS)]
            _add_leaf(tree[leaf].value, met[:count], chances[:count], fits, rule, products, out)


@functools.cache
def _gauss_rules() -> np.ndarray:
    """rules[n] has n points from 0 to 1, and their weights."""
    rules = np.zeros((_MOST_POINTS + 1, 2, _MOST_POINTS))
    for count in range(1, _MOST_POINTS + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :, :count] = (points + 1) / 2, weights / 2
    return rules


def contributions(forest: Forest, codes: np.ndarray) -> np.ndarray:
    """shares[row, column], for codes of the forest's distinct columns, in ascending order.

    A row's shares add up to its output less the mean output.
    """
    leaves, (columns, groups) = forest.leaves, np.unique(forest.columns, return_inverse=True)
    bounds = np.append(np.flatnonzero(leaves["feature"] == ROOT), len(leaves))
    rules = _gauss_rules()
    parts, shares = _parts(leaves), np.zeros((len(codes), len(columns)))
    for first in range(0, len(codes), _ROWS_AT_ONCE):
        block = codes[first : first + _ROWS_AT_ONCE].T[groups]
        lines = np.ascontiguousarray(forest.tables[forest.starts[:-1, None] + block])
        out = np.zeros((len(columns), lines.shape[1]))
        _add_trees(leaves, bounds, parts, groups, lines, rules, out)
        shares[first : first + _ROWS_AT_ONCE] = out.T
    return shares
