"""Whether rows of one category share their class more often than chance would have it."""

import numpy as np

from m3mpi.learners.core.jit import kernel

SIDES = 64  # the most parts into which a second column may divide the rows


@kernel
def excess_agreement(
    starts: np.ndarray, sides: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The variance of the classes that the categories explain within sides, and its error.

    Category c has the rows starts[c] to starts[c + 1]. Each row's residual is multiplied by the
    mean residual of the other rows of its category and side. That is 0 on average if the category
    tells nothing, however few its rows are.
    """
    shares, squares, spreads = _class_shares(sides, labels, weights)
    of_class, sums = np.zeros(shares.shape), np.zeros((SIDES, 3))
    excess = variance = 0.0
    for category in range(len(starts) - 1):
        rows = range(starts[category], starts[category + 1])
        for row in rows:
            side, label, weight = sides[row], labels[row], weights[row]
            of_class[side, label] += weight
            sums[side, 0] += weight
            sums[side, 1] += weight * weight
            sums[side, 2] += weight * shares[side, label]
        for row in rows:
            side, label, weight = sides[row], labels[row], weights[row]
            others, share = sums[side, 0] - weight, shares[side, label]
            if others > 1e-6 * weight:
                agreeing = of_class[side, label] - weight - (sums[side, 2] - weight * share)
                excess += weight * (agreeing / others - share + squares[side])
                variance += 2 * spreads[side] * (weight / others) ** 2 * (sums[side, 1] - weight**2)
        for row in rows:
            side = sides[row]
            of_class[side, labels[row]] = sums[side, 0] = sums[side, 1] = sums[side, 2] = 0
    return excess, np.sqrt(max(variance, 1e-12))


@kernel
def _class_shares(
    sides: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each side: its classes' shares, their summed squares, and the variance of the product
    of two residuals."""
    classes = 0
    for label in labels:
        classes = max(classes, label + 1)
    shares, masses = np.zeros((SIDES, classes)), np.zeros(SIDES)
    squares, spreads = np.zeros(SIDES), np.zeros(SIDES)
    for row in range(len(labels)):
        shares[sides[row], labels[row]] += weights[row]
        masses[sides[row]] += weights[row]
    for side in range(SIDES):
        for label in range(classes if masses[side] else 0):
            shares[side, label] /= masses[side]
            squares[side] += shares[side, label] ** 2
            spreads[side] -= 2 * shares[side, label] ** 3
        spreads[side] += squares[side] + squares[side] ** 2
    return shares, squares, spreads
