"""A sentence for each row that says why it got its answer."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from m3mpi.dataset.schema import Features
from m3mpi.explain.rules import Model
from m3mpi.explain.traces import Tracer
from m3mpi.explain.weighing import Weigher, with_values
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

    def __reduce__(self) -> Any:
        return Explainer, (self.network,)

    def __call__(self, features: Features, rows: Any, answer: Answer) -> Any:
        """An Arrow array of reasons. `rows` are encoded, and the answer must have its scores."""
        network, learner, scores = self.network, self.network.learner, np.array(answer.scores)
        every, winners = np.arange(len(scores)), scores.argmax(axis=1)
        best, scores[every, winners] = scores[every, winners], -np.inf
        rivals, modules = scores.argmax(axis=1), np.zeros(len(scores), np.int64)
        contest: list[Any] = []
        if not network.plan.whole:
            pairs = np.column_stack([winners, rivals])
            modules = answers.by_cell(network, rows, functools.partial(_deciding, network), pairs)
            margins = pa.array((best - scores[every, rivals]).astype(np.float64).round(3)).cast(
                pa.string()
            )
            contest = [
                self.labels.take(winners),
                " beats ",
                self.labels.take(rivals),
                " by ",
                margins,
                "; ",
            ]
        if isinstance(learner, Symbolic):
            reason = self._traced(learner, rows, modules)
        else:
            columns = np.full((len(scores), self.weigher.count), -1)
            for module, own in _groups(modules):
                columns[own] = self.weigher.heaviest(module, rows[own], winners[own])
            reason = with_values(network.encoding.schema, features, columns)
        reason = compute.if_else(modules == _ALONE, "its cell does not have both classes", reason)
        refusal = pa.array(["", "rejected, since no score is high enough; "]).take(
            (answer.classes == REJECTED) * 1
        )
        return compute.binary_join_element_wise(refusal, *contest, reason, "")

    def _traced(self, learner: Symbolic, rows: np.ndarray, modules: np.ndarray) -> Any:
        network, texts, places = self.network, [""], np.zeros(len(rows), np.int64)
        for module, own in _groups(modules):
            if module not in self._tracers:
                self._tracers[module] = Tracer(Model(network, learner, module))
            tracer = self._tracers[module]
            seen = network.encoding.at(tracer.model.stage).converted(rows[own], network.encoding)
            found, numbers = tracer.trace(seen)
            places[own] = len(texts) + numbers
            texts += found if network.plan.whole else [f"module {module}: {text}" for text in found]
        return pa.array(texts, pa.string()).take(places)


def _groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key but `_ALONE`, and the rows that have it."""
    return ((key, own) for key, own in answers.groups(keys) if key != _ALONE)


def _deciding(network: Network, cell: Cell, rows: Any, pairs: np.ndarray) -> np.ndarray:
    """For each row, the module that decided between its pair of classes."""
    plan, found, classes = cell.plan, np.full(len(pairs), _ALONE), len(cell.classes)
    places = cell.classes.searchsorted(np.sort(pairs, axis=1))
    is_here = np.isin(pairs, cell.classes).all(axis=1)
    for pair, own in _groups(np.where(is_here, places[:, 0] * classes + places[:, 1], _ALONE)):
        first, second = (
            np.arange(*plan.class_starts[side : side + 2]) for side in divmod(pair, classes)
        )
        block = plan.module_of(first[:, None], second)
        if block.size == 1:
            found[own] = block.item() + cell.first_module
            continue
        for part in answers.chunks(own, 8 * block.size):
            outputs = answers.outputs(network, cell, rows, part, block.ravel())
            deciding = units.deciding(outputs.reshape(*block.shape, -1))
            found[part] = block.ravel()[deciding] + cell.first_module
    return found
