"""A network's answers for encoded rows, in bounded memory.

The label is the class with the largest score. Of equals, the first in sorted order wins.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.protocol import Symbolic
from m3mpi.model import search, units
from m3mpi.model.calibration import softmax
from m3mpi.model.network import Network
from m3mpi.partition.plan import Cell, Plan

REJECTED = -1
CERTAIN = 2.0  # the score of a class that is alone in its cell
_BYTES_AT_ONCE = 1 << 25
_WORTH_SEARCHING = 1 << 15  # words of modules: below this, evaluating all of them is quicker


def outputs(
    network: Network, cell: Cell, rows: Any, chosen: np.ndarray, modules: np.ndarray | None = None
) -> np.ndarray:
    """The outputs of some of the cell's modules, or of all, for the chosen rows."""
    batches = cell.all_batches if modules is None else cell.batches(modules)
    found = [network.scorer(rows, chosen, *batch) for batch in batches]
    return np.ascontiguousarray(found[0]) if len(found) == 1 else np.concatenate(found)


def chunks(rows: Any, bytes_per_row: int) -> Iterator[Any]:
    step = max(16, _BYTES_AT_ONCE // bytes_per_row // 64 * 64)
    for first in range(0, rows.shape[0], step):
        yield rows if step >= rows.shape[0] else rows[first : first + step]


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key, and the places that have it."""
    order = np.argsort(keys, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return ((int(keys[own[0]]), own) for own in members)


def by_cell(
    network: Network, rows: Any, answer: Callable[..., np.ndarray], *others: Any
) -> np.ndarray:
    """answer(cell, its rows, its part of the others) for each cell, in the order of the rows."""
    cells, encoding = network.plan.cells, network.encoding
    if len(cells) == 1:
        return answer(cells[0], rows, *others)
    members = dict(groups(network.gates.cells_of(encoding.at(0).converted(rows, encoding))))
    parts = [
        answer(cells[n], rows[own], *(other[own] for other in others)) for n, own in members.items()
    ]
    found = np.concatenate(parts)
    found[np.concatenate(list(members.values()))] = found.copy()
    return found


def _score_chunks(network: Network, cell: Cell, rows: Any) -> Iterator[np.ndarray]:
    """scores[row, class] for the cell's classes, some rows at a time."""
    plan, learner = cell.plan, network.learner
    for part in chunks(rows, 4 * plan.modules + 16 * len(plan.sizes)):
        if plan.whole and isinstance(learner, Symbolic):
            yield learner.class_scores(network.modules.packed().words, part)
        elif plan.modules == 0:
            yield np.full((part.shape[0], 1), CERTAIN, np.float32)
        else:
            found = outputs(network, cell, part, np.arange(part.shape[0]))
            yield units.discriminants(found, plan.class_starts).T


def _for_all_classes(network: Network, cell: Cell, own: np.ndarray) -> np.ndarray:
    if len(cell.classes) == len(network.plan.classes):
        return own
    absent = np.minimum(own.min(axis=1, keepdims=True) - 1, -CERTAIN)
    found = absent.repeat(len(network.plan.classes), axis=1)
    found[:, cell.classes] = own
    return found


def scores(network: Network, rows: Any) -> np.ndarray:
    """scores[row, class], from the row's cell. Classes that the cell lacks score lowest."""

    def in_cell(cell: Cell, own: Any) -> np.ndarray:
        found = _for_all_classes(
            network, cell, np.concatenate([*_score_chunks(network, cell, own)])
        )
        # Whether a cell of doubles is among these rows must not change another row's digits.
        return found if len(network.plan.cells) == 1 else found.astype(np.float64)

    return by_cell(network, rows, in_cell)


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
    """The answers for raw scores. With probabilities, a score becomes the logit plus the log of
    the class's weight, so the largest score is always the answer."""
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
    return by_cell(network, rows, functools.partial(_classify, network, reject))


def _classify(network: Network, reject: float | None, cell: Cell, rows: Any) -> np.ndarray:
    answers = []
    if not _is_worth_searching(network, cell.plan, rows.shape[0]):
        for found in _score_chunks(network, cell, rows):
            answers.append(in_full(network, _for_all_classes(network, cell, found), reject).classes)
        return answers[0] if len(answers) == 1 else np.concatenate(answers)
    for part in chunks(rows, search.bytes_per_row(cell.plan)):
        best, accepted = search.winners(
            cell.plan,
            part.shape[0],
            functools.partial(outputs, network, cell, part),
            -np.inf if reject is None else float(reject),
        )
        answers.append(np.where(accepted, cell.classes[best], REJECTED))
    return np.concatenate(answers)


def _is_worth_searching(network: Network, plan: Plan, rows: int) -> bool:
    if plan.whole or network.recipe.calibration:
        return False
    if network.learner.scores_together:  # Each probe then costs as much as a few dozen classes.
        return len(plan.classes) > 32 and len(plan.classes) * max(rows, 500) > 75_000
    words = len(network.modules.words) * plan.modules // max(network.plan.modules, 1)
    return len(plan.sizes) >= 6 and words >= _WORTH_SEARCHING
