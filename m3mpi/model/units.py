"""The MIN, MAX and INV units (eq. 10 and 11). Scores are signed, so INV is negation.

G(i, j) is the output for a pair of classes. For i < j it is the MAX over i's subsets of the MIN
over j's subsets, and G(j, i) = -G(i, j). Class i's score is g(i) = MIN over j of G(i, j).

Where outputs are log odds, that MIN is smooth: g(i) = -log(1 + the sum over j of exp(-G(i, j))),
which is the logarithm of the class's probability.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel

SUREST = 60.0  # log odds, within which float32 holds the odds and their sums


@inlined
def _lower(target: np.ndarray, source: np.ndarray, sign: int) -> None:
    for row in range(len(target)):
        value = sign * source[row]
        target[row] = value if value < target[row] else target[row]


@inlined
def _max_of_min(
    outputs: np.ndarray, first: int, stride: int, lines: int, columns: int, work: np.ndarray
) -> None:
    """Leaves minus the pair's output in work[0], for a block of modules that starts at `first`."""
    work[0, :] = np.inf
    for line in range(lines):
        work[1, :] = np.inf
        for column in range(columns):
            _lower(work[1], outputs[first + line * stride + column], 1)
        _lower(work[0], work[1], -1)


@inlined
def _add_odds(first: np.ndarray, second: np.ndarray, against_first: np.ndarray) -> None:
    for row in range(len(first)):
        odds = np.exp(min(max(against_first[row], -SUREST), SUREST))
        first[row] += odds
        second[row] += 1 / odds


@kernel
def discriminants(outputs: np.ndarray, class_starts: np.ndarray, is_smooth: bool) -> np.ndarray:
    """g[class, row], from outputs[module, row] of all modules."""
    classes, first = len(class_starts) - 1, 0
    scores = np.full((classes, outputs.shape[1]), 1.0 if is_smooth else np.inf, outputs.dtype)
    work = np.empty((2, outputs.shape[1]), outputs.dtype)
    for label in range(classes):
        lines, later = class_starts[label + 1] - class_starts[label], class_starts[label + 1]
        stride = class_starts[-1] - later
        for other in range(label + 1, classes):
            columns = class_starts[other + 1] - class_starts[other]
            _max_of_min(outputs, first + class_starts[other] - later, stride, lines, columns, work)
            if is_smooth:
                _add_odds(scores[label], scores[other], work[0])
            else:
                _lower(scores[label], work[0], -1)
                _lower(scores[other], work[0], 1)
        first += lines * stride
    for line in scores[: classes * is_smooth]:
        for row in range(len(line)):
            line[row] = -np.log(line[row])
    return scores


@kernel
def pair_bounds(
    outputs: np.ndarray, class_starts: np.ndarray, label: int, probed: int
) -> np.ndarray:
    """Lower bounds on G(label, j)[row], which are exact if all the class's subsets were probed.

    `outputs` has the probed subsets' modules: those with earlier classes, then with later ones.
    """
    classes, earlier, later = len(class_starts) - 1, class_starts[label], class_starts[label + 1]
    bounds = np.full((classes, outputs.shape[1]), np.inf, outputs.dtype)
    work = np.empty((2, outputs.shape[1]), outputs.dtype)
    for other in range(classes):
        start, size = class_starts[other], class_starts[other + 1] - class_starts[other]
        if other < label:
            _max_of_min(outputs, start * probed, probed, size, probed, work)
            _lower(bounds[other], work[0], 1)
        elif other > label:
            first = earlier * probed + start - later
            _max_of_min(outputs, first, class_starts[-1] - later, probed, size, work)
            _lower(bounds[other], work[0], -1)
    return bounds


def against_rival(logits: np.ndarray) -> np.ndarray:
    """For logits[row, class], each class's lead over the strongest of the others."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T[:, :, None]
    return np.asarray(logits - np.where(logits == best, second, best))


def deciding(outputs: np.ndarray) -> np.ndarray:
    """For outputs[line, column, row] of one pair's modules: which of them, flat, gives G(i, j)."""
    lines, every = outputs.min(axis=1).argmax(axis=0), np.arange(outputs.shape[2])
    return np.asarray(lines * outputs.shape[1] + outputs[lines, :, every].argmin(axis=1))
