"""A network's answers for encoded rows, in bounded memory.

The label is the class with the largest score. Of equals, the first in sorted order wins.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.learners.core.rows import Rows
from m3mpi.model import search, units
from m3mpi.model.calibration import softmax
from m3mpi.model.network import Network
from m3mpi.partition.plan import Cell, Plan

REJECTED = -1
CERTAIN = 2.0  # the score of a class that is alone in its cell
_CERTAIN_LOG_ODDS = 8.0
_BYTES_AT_ONCE = 1 << 25
_WORTH_SEARCHING = 1 << 15  # words of modules: below this, evaluating all of them is quicker


def outputs(
    network: Network, cell: Cell, rows: Rows, chosen: np.ndarray, modules: np.ndarray | None = None
) -> np.ndarray:
    """The outputs of some of the cell's modules, or of all, for the chosen rows."""
    batches = cell.all_batches if modules is None else cell.batches(modules)
    parts = [network.scorer(rows, chosen, *batch) for batch in batches]
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


def chunks(rows: Rows, bytes_per_row: int) -> Iterator[Any]:
    step = max(16, _BYTES_AT_ONCE // bytes_per_row // 64 * 64)
    for first in range(0, rows.shape[0], step):
        yield rows if step >= rows.shape[0] else rows[first : first + step]


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key, and the places that have it."""
    order = np.argsort(keys, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return ((int(keys[places[0]]), places) for places in members)


def by_cell(
    network: Network, rows: Rows, answer: Callable[..., np.ndarray], *others: Any
) -> np.ndarray:
    """answer(cell, its rows, its part of the others) for each cell, in the order of the rows."""
    cells, encoding = network.plan.cells, network.encoding
    if len(cells) == 1:
        return answer(cells[0], rows, *others)
    members = dict(groups(network.gates.cells_of(encoding.at(0).converted(rows, encoding))))
    parts = [
        answer(cells[n], rows[places], *(other[places] for other in others))
        for n, places in members.items()
    ]
    joined = np.concatenate(parts)
    joined[np.concatenate(list(members.values()))] = joined.copy()
    return joined


def certainty(network: Network) -> float:
    """The score of a class that is alone in its cell."""
    return _CERTAIN_LOG_ODDS if network.learner.gives_log_odds else CERTAIN


def _score_chunks(network: Network, cell: Cell, rows: Rows) -> Iterator[np.ndarray]:
    """scores[row, class], some rows at a time. Classes that the cell lacks score lowest."""
    classes = len(network.plan.classes)
    for part in chunks(rows, 4 * cell.plan.modules + 16 * len(cell.plan.sizes)):
        present = _present_scores(network, cell, part)
        if len(cell.classes) == classes:
            yield present
        else:
            absent = np.minimum(present.min(axis=1, keepdims=True) - 1, -certainty(network))
            every = absent.repeat(classes, axis=1)
            every[:, cell.classes] = present
            yield every


def _present_scores(network: Network, cell: Cell, rows: Rows) -> np.ndarray:
    learner: Any = network.learner
    if cell.plan.whole:
        return learner.class_scores(network.modules.packed().words, rows)
    if cell.plan.modules == 0:
        return (certainty(network) * _likeness(network, cell, rows))[:, None]
    is_smooth = learner.gives_log_odds and len(cell.classes) > 2  # For two it changes nothing.
    by_module = outputs(network, cell, rows, np.arange(rows.shape[0]))
    by_class = units.discriminants(by_module, cell.plan.class_starts, is_smooth).T
    return units.against_rival(by_class) if is_smooth else by_class


def _likeness(network: Network, cell: Cell, rows: Rows) -> np.ndarray:
    if not network.has_extent(cell):
        return np.ones(rows.shape[0], np.float32)
    first, number = network.encoding.at(0), network.plan.subset_cell[cell.first_subset]
    weighted = first.columns.applied_to(first.converted(rows, network.encoding))
    return network.extents.likeness(number, weighted)


def scores(network: Network, rows: Rows) -> np.ndarray:
    """scores[row, class], from the row's cell."""

    def in_cell(cell: Cell, its_rows: Rows) -> np.ndarray:
        joined = np.concatenate([*_score_chunks(network, cell, its_rows)])
        # Whether a cell of doubles is among these rows must not change another row's digits.
        return joined if len(network.plan.cells) == 1 else joined.astype(np.float64)

    return by_cell(network, rows, in_cell)


class Answer(NamedTuple):
    classes: np.ndarray  # or REJECTED
    scores: np.ndarray | None = None
    probabilities: np.ndarray | None = None


def in_full(network: Network, raw: np.ndarray, reject: float | None) -> Answer:
    """The answers for raw scores. With probabilities, a score becomes the logit plus the log of
    the class's weight, so the largest score is always the answer."""
    calibration, merits, shown, probabilities = network.recipe.calibration, raw, raw, None
    if calibration is not None:
        logits = calibration.logits(raw)
        probabilities = softmax(logits)
        if calibration.weights is not None:
            weights = np.array(list(calibration.weights.values()))
            merits, shown = probabilities * weights, logits + np.log(weights)
        if network.learner.gives_log_odds:
            raw = shown = units.against_rival(shown)
    order = network.precedence
    best = merits.argmax(axis=1) if order is None else order[merits[:, order].argmax(axis=1)]
    if reject is not None:
        best = np.where(raw.max(axis=1) >= np.float64(reject), best, REJECTED)
    return Answer(best, shown, probabilities)


def classify(network: Network, rows: Rows, reject: float | None) -> np.ndarray:
    """Each row's class, or REJECTED: as `in_full` gives it, with less work."""
    return by_cell(network, rows, functools.partial(_classify, network, reject))


def _classify(network: Network, reject: float | None, cell: Cell, rows: Rows) -> np.ndarray:
    if cell.plan.modules == 0 and reject is None and network.recipe.calibration is None:
        return cell.classes.repeat(rows.shape[0])
    answers = []
    if not _is_worth_searching(network, cell.plan, rows.shape[0]):
        for raw in _score_chunks(network, cell, rows):
            answers.append(in_full(network, raw, reject).classes)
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
    if network.precedence is not None and network.learner.takes_all_classes:
        return False  # Their votes often tie, and a search gives a tie to the first class.
    if network.learner.scores_together:  # Each probe then costs as much as a few dozen classes.
        return len(plan.classes) > 32 and len(plan.classes) * max(rows, 500) > 75_000
    words = len(network.modules.words) * plan.modules // max(network.plan.modules, 1)
    return len(plan.sizes) >= 6 and words >= _WORTH_SEARCHING
