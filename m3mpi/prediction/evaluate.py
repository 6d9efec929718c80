"""Comparing a network's answers with a table's labels."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np

from m3mpi.config.options import Metric
from m3mpi.dataset import checks
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.errors import InputError, some
from m3mpi.model.answers import Answer
from m3mpi.model.metrics import Judged
from m3mpi.prediction.predict import Answered, Question, answer_examples
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_ROWS_AT_ONCE = 1 << 20


class Evaluation(NamedTuple):
    labels: list[str]  # the network's classes, then the labels that it never saw
    confusion: np.ndarray  # true label, predicted class: counts of rows, or sums of their weights
    judged: Judged
    majority: int  # the class with the most training rows

    def summary(self) -> dict[str, Any]:
        """Row weights count in everything but the numbers of rows."""
        judged, known = self.judged, self.judged.classes
        rows, support = len(judged.truth), np.bincount(judged.truth, minlength=len(self.labels))
        right = int(np.count_nonzero(judged.answers == judged.truth))
        rejected = int(np.count_nonzero(judged.answers < 0))
        actual, hits, predicted = judged.by_class()[:, :known].tolist()

        def shares(totals: list[float]) -> list[float | None]:
            return [hit / total if total else None for hit, total in zip(hits, totals, strict=True)]

        measures = {metric: judged.measure(metric) for metric in get_args(Metric)}
        return {
            "rows": rows,
            **{metric: value for metric, value in measures.items() if not math.isnan(value)},
            "baseline_error": judged.baseline_error(self.majority),
            "right": right,
            "wrong": rows - right - rejected,
            "rejected": rejected,
            "classes": self.labels[:known],
            "unseen_labels": dict(zip(self.labels[known:], support[known:].tolist(), strict=True)),
            "confusion": self.confusion.tolist(),
            "precision": shares(predicted),
            "recall": shares(actual),
            "support": support[:known].tolist(),
        }


def true_classes(dataset: Dataset, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Where the examples' classes stand among these. Those that do not are numbered after them."""
    keys, numbers = dataset.classes.keys, {key: place for place, key in enumerate(classes)}
    places = np.array([numbers.get(key, -1) for key in keys])
    unseen = [dataset.classes.spellings[own] for own in np.flatnonzero(places < 0)]
    if len(unseen) == len(keys):
        stopped = all(key.rstrip(".") in classes for key in keys)
        cure = "set data.label_strip to '.'" if stopped else "name its label column with --label"
        raise InputError(
            f"the network never saw the labels of {dataset.source} ({some(unseen)}); "
            f"it knows {some(classes)}. If they are meant to match, {cure}"
        )
    places[places < 0] = len(classes) + np.arange(len(unseen))
    return places, unseen


def evaluate(
    executor: Executor, question: Question, dataset: Dataset, reporter: Reporter
) -> Evaluation:
    network = question.network
    places, unseen = true_classes(dataset, network.plan.classes)
    if unseen:
        reporter.warn(f"the network never saw the labels {some(unseen)}")
    if dataset.schema.categories:
        counts = np.sum(dataset.map(_unseen_counts), axis=0)
        for warning in checks.mostly_unseen(dataset.schema, counts, len(dataset)):
            reporter.warn(warning)
    labels, classes = [*network.recipe.labels, *unseen], network.plan.classes
    found = answer_examples(dataset, question._replace(form=_compact), executor)
    truth = places.astype(np.int16)[dataset.chosen_labels]
    judged = Judged(len(classes), truth, found.classes, dataset.chosen_weights, *found[1:])
    confusion = _confusion(judged, len(labels), np.int64 if dataset.weights is None else float)
    majority = int(np.argmax(list(network.recipe.counts(classes).values())))
    return Evaluation(labels, confusion, judged, majority)


def _confusion(judged: Judged, labels: int, dtype: type) -> np.ndarray:
    """Rejected rows are summed in a further column, which is then dropped."""
    columns = judged.classes + 1
    sums: np.ndarray = np.zeros(labels * columns, dtype)
    for first in range(0, len(judged.truth), _ROWS_AT_ONCE):
        span = slice(first, first + _ROWS_AT_ONCE)
        places = judged.truth[span].astype(int) * columns + judged.answers[span] % columns
        np.add.at(sums, places, judged.weights[span].astype(dtype))
    return sums.reshape(labels, columns)[:, :-1]


def no_better_than_baseline(error: float, baseline: float, rows: str) -> str | None:
    """A warning if the model does not beat the majority class, or else None."""
    if error < baseline or baseline == 0:
        return None
    return (
        f"this model is no better than always answering the commonest class: it errs on "
        f"{error:.2%} of the {rows} rows, and that answer on {baseline:.2%}. If a rare class "
        "matters, set metric to balanced_error or f1"
    )


def _unseen_counts(piece: Piece) -> np.ndarray:
    return checks.unseen_counts(piece.features)


def _compact(answered: Answered) -> Answer:
    return answered.answer._replace(classes=answered.answer.classes.astype(np.int16))
