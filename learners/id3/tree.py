"""A tree as a flat int32 table, a line for each node, level by level: routing and pruning."""

from statistics import NormalDist

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel

# A node with BRANCHES > 0 tests COLUMN: code <= THRESHOLD, or by value where that is 0. Its
# children start at FIRST_CHILD, and missing values take the branch FALLBACK.
COLUMN, THRESHOLD, BRANCHES, FALLBACK, FIRST_CHILD = range(5)
# The code that leads here from a test by value, the training rows here, and their majority.
VALUE, ROWS, MAJORITY, RIGHT, FIELDS = range(5, 10)


@inlined
def branch(nodes: np.ndarray, node: int, code: int) -> int:
    """The branch that a code takes, or -1 for a category that no training row brought here."""
    if code == 0:
        return nodes[node, FALLBACK]
    if nodes[node, THRESHOLD]:
        return int(code > nodes[node, THRESHOLD])
    first, low, high = nodes[node, FIRST_CHILD], 0, nodes[node, BRANCHES] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if nodes[first + middle, VALUE] < code else (low, middle)
    return low if nodes[first + low, VALUE] == code else -1


@kernel
def route(nodes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The node at which each row stops."""
    stops = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        node = np.int64(0)
        while nodes[node, BRANCHES]:
            taken = branch(nodes, node, rows[row, nodes[node, COLUMN]])
            if taken < 0:
                break
            node = nodes[node, FIRST_CHILD] + taken
        stops[row] = node
    return stops


@kernel
def _pessimistic_errors(
    nodes: np.ndarray, confidence: float, z: float, copies: float
) -> np.ndarray:
    """Each node's errors as a leaf, at the upper confidence limit that C4.5 uses."""
    errors = np.empty(len(nodes))
    for node in range(len(nodes)):
        rows, wrong = nodes[node, ROWS] / copies, (nodes[node, ROWS] - nodes[node, RIGHT]) / copies
        if wrong == 0:
            errors[node] = rows * (1 - confidence ** (1 / rows))
        else:
            rate = min((wrong + 0.5) / rows, 1)
            width = z * np.sqrt(rate * (1 - rate) / rows + (z / rows) ** 2 / 4)
            errors[node] = rows * ((rate + z * z / (2 * rows) + width) / (1 + z * z / rows))
    return errors


@kernel
def _cut(nodes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Makes leaves of subtrees that promise no better, and tells which nodes remain."""
    for node in range(len(nodes) - 1, -1, -1):
        first, below = nodes[node, FIRST_CHILD], 0.0
        for child in range(first, first + nodes[node, BRANCHES]):
            below += errors[child]
        if nodes[node, BRANCHES] and below + 0.1 < errors[node]:
            errors[node] = below
        else:
            nodes[node, :VALUE] = 0
    remains = np.zeros(len(nodes), np.bool_)
    remains[0] = True
    for node in range(len(nodes)):
        first = nodes[node, FIRST_CHILD]
        for child in range(first, first + nodes[node, BRANCHES]):
            remains[child] = remains[node]
    return remains


def pruned(nodes: np.ndarray, confidence: float, copies: float) -> np.ndarray:
    """Smaller, but never so small that a class which had a leaf is left with none.

    Each row was counted `copies` times on average, which makes it no better evidence.
    """
    z, grown = NormalDist().inv_cdf(1 - confidence), nodes
    errors = _pessimistic_errors(nodes, confidence, z, float(copies))
    for _ in range(2):
        remains = _cut(nodes := grown.copy(), errors.copy())
        answered = nodes[remains & (nodes[:, BRANCHES] == 0), MAJORITY]
        is_lost = np.bincount(answered, minlength=grown[:, MAJORITY].max() + 1) == 0
        lost = np.flatnonzero(is_lost[grown[:, MAJORITY]] & (grown[:, BRANCHES] == 0))
        if len(lost) == 0:
            break
        class_rows = np.bincount(grown[lost, MAJORITY], grown[lost, RIGHT])
        # Only a leaf with most of its class is no accident of noise.
        errors[lost[2 * grown[lost, RIGHT] > class_rows[grown[lost, MAJORITY]]]] = -np.inf
    kept = nodes[remains]
    kept[:, FIRST_CHILD] = (np.cumsum(remains) - 1)[kept[:, FIRST_CHILD]]
    return kept
