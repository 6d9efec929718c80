"""A network's answers for encoded rows, in bounded memory.

The label is the class with the largest score. Of equals, the first in sorted order wins.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.protocol import Symbolic
from m3mpi.network import search, units
from m3mpi.network.calibration import softmax
from m3mpi.network.network import Network

REJECTED = -1
_BYTES_AT_ONCE = 1 << 25
_MODULES_AT_ONCE = 1 << 16
_WORTH_SEARCHING = 1 << 15  # words of modules: below this, evaluating all of them is quicker


def _outputs(network: Network, rows: Any, chosen: np.ndarray, modules: np.ndarray) -> np.ndarray:
    parts = [modules[at : at + _MODULES_AT_ONCE] for at in range(0, len(modules), _MODULES_AT_ONCE)]
    found = [network.scorer(rows, chosen, part, network.plan.subsets_of(part)) for part in parts]
    return np.ascontiguousarray(found[0]) if len(found) == 1 else np.concatenate(found)


def _chunks(rows: Any, bytes_per_row: int) -> Iterator[Any]:
    step = max(16, _BYTES_AT_ONCE // bytes_per_row // 64 * 64)
    for first in range(0, rows.shape[0], step):
        yield rows if step >= rows.shape[0] else rows[first : first + step]


def _score_chunks(network: Network, rows: Any) -> Iterator[np.ndarray]:
    plan, learner = network.plan, network.learner
    for part in _chunks(rows, 4 * plan.modules + 16 * len(plan.sizes)):
        if plan.whole and isinstance(learner, Symbolic):
            yield learner.class_scores(network.modules.packed().words, part)
        else:
            found = _outputs(network, part, np.arange(part.shape[0]), np.arange(plan.modules))
            yield units.discriminants(found, plan.class_starts).T


def scores(network: Network, rows: Any) -> np.ndarray:
    """g[row, class], from every module."""
    return np.concatenate(list(_score_chunks(network, rows)))


def best_of(scores: np.ndarray, reject: float | None) -> np.ndarray:
    return _unless_rejected(scores.argmax(axis=1), scores, reject)


def _unless_rejected(best: np.ndarray, scores: np.ndarray, reject: float | None) -> np.ndarray:
    if reject is None:
        return best
    return np.where(scores.max(axis=1) >= np.float64(reject), best, REJECTED)


class Answer(NamedTuple):
    classes: np.ndarray  # or REJECTED
    scores: np.ndarray | None = None
    probabilities: np.ndarray | None = None


def in_full(network: Network, found: np.ndarray, reject: float | None) -> Answer:
    """From the discriminants. With probabilities, a score is the logit plus the log of the class's
    weight, so the largest score is always the answer."""
    calibration = network.recipe.calibration
    if calibration is None:
        return Answer(best_of(found, reject), found)
    logits = calibration.logits(found)
    probabilities = softmax(logits)
    if calibration.weights is None:
        return Answer(best_of(found, reject), found, probabilities)
    weights = np.array(list(calibration.weights.values()))
    best = _unless_rejected((probabilities * weights).argmax(axis=1), found, reject)
    return Answer(best, logits + np.log(weights), probabilities)


def classify(network: Network, rows: Any, reject: float | None) -> np.ndarray:
    """Each row's class, or REJECTED: as `in_full` gives it, with less work."""
    plan = network.plan
    small = len(plan.sizes) < 6 or len(network.modules.words) < _WORTH_SEARCHING
    if small or plan.whole or network.learner.scores_together or network.recipe.calibration:
        chunks = _score_chunks(network, rows)
        return np.concatenate([in_full(network, found, reject).classes for found in chunks])
    answers = []
    for part in _chunks(rows, search.bytes_per_row(plan)):
        best, accepted = search.winners(
            plan,
            part.shape[0],
            functools.partial(_outputs, network, part),
            -np.inf if reject is None else float(reject),
        )
        answers.append(np.where(accepted, best, REJECTED))
    return np.concatenate(answers)
