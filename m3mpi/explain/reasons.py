"""A sentence for each row that says why it got its answer."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import compute

from m3mpi.dataset.schema import Features
from m3mpi.explain.rules import Model, last_word
from m3mpi.explain.traces import Tracer
from m3mpi.explain.weighing import Weigher, with_values
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Symbolic
from m3mpi.model import answers, units
from m3mpi.model.answers import REJECTED, Answer
from m3mpi.model.network import Network
from m3mpi.partition.plan import Cell

_ALONE = -1  # in place of a module, where the row's cell lacks the answer or its rival


class Explainer:
    """It keeps what it has found out about the modules, for the rows that come later."""

    def __init__(self, network: Network) -> None:
        self.network, self.labels = network, pa.array(network.recipe.labels, pa.string())
        self.weigher = Weigher(network)
        self._tracers: dict[int, Tracer] = {}

    def __reduce__(self) -> tuple[type[Explainer], tuple[Network]]:
        return Explainer, (self.network,)

    def __call__(self, features: Features, rows: Rows, answer: Answer) -> pa.Array:
        """The reasons. `rows` are encoded, and the answer must have its scores."""
        network, learner, scores = self.network, self.network.learner, np.array(answer.scores)
        every, is_rejected = np.arange(len(scores)), answer.classes == REJECTED
        winners = np.where(is_rejected, scores.argmax(axis=1), answer.classes)
        best, scores[every, winners] = scores[every, winners], -np.inf
        rivals, modules = scores.argmax(axis=1), np.zeros(len(scores), np.int64)
        parts = [_text_where(is_rejected, "rejected, since no score is high enough; ")]
        if not network.plan.whole:
            pairs = np.column_stack([winners, rivals])
            modules = answers.by_cell(network, rows, functools.partial(_deciding, network), pairs)
            margins = pa.array((best - scores[every, rivals]).astype(np.float64).round(3))
            parts += [self.labels.take(winners), " beats ", self.labels.take(rivals)]
            parts += [" by ", margins.cast(pa.string())]
            if network.recipe.threshold is not None and answer.probabilities is not None:
                is_less_likely = answer.probabilities.argmax(axis=1) != winners
                parts.append(_text_where(is_less_likely, f" at {last_word(network)}"))
            parts.append("; ")
        if isinstance(learner, Symbolic):
            reason = self._traced(learner, rows, modules, winners)
        else:
            columns = np.full((len(scores), self.weigher.count), -1)
            for module, chosen in _groups(modules):
                columns[chosen] = self.weigher.heaviest(module, rows[chosen], winners[chosen])
            reason = with_values(network.encoding.schema, features, columns)
        reason = compute.if_else(modules == _ALONE, "its cell does not have both classes", reason)
        return compute.binary_join_element_wise(*parts, reason, "")

    def _traced(
        self, learner: Symbolic, rows: Rows, modules: np.ndarray, winners: np.ndarray
    ) -> pa.Array:
        network, texts, places = self.network, [""], np.zeros(len(modules), np.int64)
        for module, chosen in _groups(modules):
            if module not in self._tracers:
                self._tracers[module] = Tracer(Model(network, learner, module))
            tracer = self._tracers[module]
            seen = network.encoding.at(tracer.model.stage).converted(rows[chosen], network.encoding)
            distinct, numbers = tracer.trace(seen, winners[chosen])
            places[chosen] = len(texts) + numbers
            prefix = "" if network.plan.whole else f"module {module}: "
            texts += [prefix + text for text in distinct]
        return pa.array(texts, pa.string()).take(places)


def _text_where(marks: np.ndarray, text: str) -> pa.Array:
    return pa.array(["", text]).take(marks.astype(np.int8))


def _groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key but `_ALONE`, and the rows that have it."""
    return ((key, places) for key, places in answers.groups(keys) if key != _ALONE)


def _deciding(network: Network, cell: Cell, rows: Rows, pairs: np.ndarray) -> np.ndarray:
    """For each row, the module that decided between its pair of classes."""
    plan, modules, classes = cell.plan, np.full(len(pairs), _ALONE), len(cell.classes)
    places = cell.classes.searchsorted(np.sort(pairs, axis=1))
    is_here = np.isin(pairs, cell.classes).all(axis=1)
    for pair, chosen in _groups(np.where(is_here, places[:, 0] * classes + places[:, 1], _ALONE)):
        first, second = (
            np.arange(*plan.class_starts[side : side + 2]) for side in divmod(pair, classes)
        )
        block = plan.module_of(first[:, None], second)
        if block.size == 1:
            modules[chosen] = block.item() + cell.first_module
            continue
        for part in answers.chunks(chosen, 8 * block.size):
            outputs = answers.outputs(network, cell, rows, part, block.ravel())
            deciding = units.deciding(outputs.reshape(*block.shape, -1))
            modules[part] = block.ravel()[deciding] + cell.first_module
    return modules
