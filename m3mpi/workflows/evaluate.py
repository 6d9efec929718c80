"""Comparing a network's answers with a table's labels."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.data import checks
from m3mpi.data.examples import Examples
from m3mpi.errors import InputError, some
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.predict import Question, answer_all


class Evaluation(NamedTuple):
    """confusion[true, predicted]. Labels that the network never saw have lines at the end."""

    labels: list[str]
    confusion: np.ndarray
    rejected: np.ndarray  # for each true label

    def summary(self) -> dict[str, Any]:
        known, rejected = self.confusion.shape[1], int(self.rejected.sum())
        hits, support = np.diag(self.confusion), self.confusion.sum(axis=1) + self.rejected
        rows, right = int(support.sum()), int(hits.sum())

        def shares(totals: np.ndarray) -> list[float | None]:
            return [
                hit / total if total else None
                for hit, total in zip(hits.tolist(), totals.tolist(), strict=False)
            ]

        return {
            "rows": rows,
            "error": (rows - right - rejected) / rows,
            "right": right,
            "wrong": rows - right - rejected,
            "rejected": rejected,
            "classes": self.labels[:known],
            "unseen_labels": dict(zip(self.labels[known:], support[known:].tolist(), strict=True)),
            "confusion": self.confusion.tolist(),
            "precision": shares(self.confusion.sum(axis=0)),
            "recall": shares(support),
            "support": support[:known].tolist(),
        }


def true_classes(examples: Examples, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's class. Labels that are none of the classes are numbered after them."""
    keys, numbers = examples.classes.keys, {key: place for place, key in enumerate(classes)}
    places = np.array([numbers.get(key, -1) for key in keys])
    unseen = [examples.classes.spellings[own] for own in np.flatnonzero(places < 0)]
    if len(unseen) == len(keys):
        stopped = all(key.rstrip(".") in classes for key in keys)
        cure = "set data.label_strip to '.'" if stopped else "name its label column with --label"
        raise InputError(
            f"the network never saw the labels of {examples.source} ({some(unseen)}); "
            f"it knows {some(classes)}. If they are meant to match, {cure}"
        )
    places[places < 0] = len(classes) + np.arange(len(unseen))
    return places[examples.labels], unseen


def evaluate(
    executor: Executor, question: Question, examples: Examples, reporter: Reporter
) -> Evaluation:
    network, features = question.network, examples.features
    truth, unseen = true_classes(examples, network.plan.classes)
    if unseen:
        reporter.warn(f"the network never saw the labels {some(unseen)}")
    for warning in checks.mostly_unseen(
        examples.schema, checks.unseen_counts(features), len(truth)
    ):
        reporter.warn(warning)
    labels, columns = [*network.recipe.labels, *unseen], len(network.plan.classes) + 1
    predicted = answer_all(executor, question, features).classes % columns
    pairs = truth.astype(np.int64) * columns + predicted
    counts = np.bincount(pairs, minlength=len(labels) * columns).reshape(-1, columns)
    return Evaluation(labels, counts[:, :-1], counts[:, -1])
