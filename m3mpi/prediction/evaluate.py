"""Comparing answers with a table's labels."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np

from m3mpi.config.options import Metric
from m3mpi.dataset import checks
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.errors import InputError, some
from m3mpi.model.answers import Answer
from m3mpi.model.metrics import NEED_SCORES, Judged
from m3mpi.model.network import Network
from m3mpi.prediction import thresholds
from m3mpi.prediction.predict import Answered, Question, answer_dataset
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_ROWS_AT_ONCE = 1 << 20


class Evaluation(NamedTuple):
    labels: list[str]  # the network's classes, then the labels that it never saw
    judged: Judged
    masses: np.ndarray  # the weight of each class's training rows together
    metric: Metric | None = None  # the one that the job aims at

    @property
    def majority(self) -> int:
        return int(self.masses.argmax())

    @property
    def confusion(self) -> np.ndarray:
        """By true label and predicted class: counts of rows, or sums of their weights."""
        judged, columns = self.judged, self.judged.classes + 1  # The last is for rejected rows.
        sums = np.zeros(len(self.labels) * columns)
        for first in range(0, len(judged.truth), _ROWS_AT_ONCE):
            span = slice(first, first + _ROWS_AT_ONCE)
            places = judged.truth[span].astype(int) * columns + judged.answers[span] % columns
            np.add.at(sums, places, judged.weights[span].astype(float))
        matrix = sums.reshape(-1, columns)[:, :-1]
        return matrix.astype(np.int64) if (judged.weights == 1).all() else matrix

    def measures(self) -> dict[str, float]:
        """Each metric that applies."""
        values = {metric: self.judged.measure(metric) for metric in get_args(Metric)}
        return {metric: value for metric, value in values.items() if not math.isnan(value)}

    def summary(self) -> dict[str, Any]:
        """Row weights count in everything but the numbers of rows."""
        judged, known = self.judged, self.judged.classes
        rows, support = len(judged.truth), np.bincount(judged.truth, minlength=len(self.labels))
        right = int(np.count_nonzero(judged.answers == judged.truth))
        rejected = int(np.count_nonzero(judged.answers < 0))
        actual, hits, predicted = judged.by_class()[:, :known].tolist()

        def shares(totals: list[float]) -> list[float | None]:
            return [hit / total if total else None for hit, total in zip(hits, totals, strict=True)]

        facts = {
            "rows": rows,
            **self.measures(),
            "baseline_error": judged.by_a_constant(self.masses).measure("error"),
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
        if known == 2:
            facts["positive"] = self.labels[judged.positive]
            facts["thresholds"] = thresholds.table(judged)
        return facts

    def warning(self, rows: str) -> str | None:
        """If, by the job's metric, a constant answer would do as well on these rows."""
        baseline = self.judged.by_a_constant(self.masses)
        if not self.judged.is_no_better_than(baseline, self.metric or "error"):
            return None
        return no_better_than_baseline(
            self.judged.measure("error"), baseline.measure("error"), self.metric, rows
        )


def no_better_than_baseline(error: float, baseline: float, metric: Metric | None, rows: str) -> str:
    if metric not in (None, "error"):
        return f"by {metric} on the {rows} rows, this model is no better than a constant answer"
    return (
        f"this model is no better than always answering the commonest class: it errs on "
        f"{error:.2%} of the {rows} rows, and that answer on {baseline:.2%}. If a rare class "
        "matters, set metric to balanced_error or f1"
    )


def true_classes(dataset: Dataset, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Where the dataset's classes stand among these. Those that do not are numbered after them."""
    keys, numbers = dataset.classes.keys, {key: place for place, key in enumerate(classes)}
    places = np.array([numbers.get(key, -1) for key in keys])
    unseen = [dataset.classes.spellings[label] for label in np.flatnonzero(places < 0)]
    if len(unseen) == len(keys):
        stopped = all(key.rstrip(".") in classes for key in keys)
        cure = "set data.label_strip to '.'" if stopped else "name its label column with --label"
        raise InputError(
            f"the network never saw the labels of {dataset.source} ({some(unseen)}); "
            f"it knows {some(classes)}. If they are meant to match, {cure}"
        )
    places[places < 0] = len(classes) + np.arange(len(unseen))
    return places, unseen


def are_scores_needed(classes: int, has_probabilities: bool, metric: Metric | None) -> bool:
    """Scores cost more than answers, and those of many classes rank poorly as they are."""
    return classes == 2 or has_probabilities or metric in NEED_SCORES


def evaluate(
    network: Network, reject: float | None, dataset: Dataset, executor: Executor, reporter: Reporter
) -> Evaluation:
    recipe, classes = network.recipe, network.plan.classes
    places, unseen = true_classes(dataset, classes)
    if unseen:
        reporter.warn(f"the network never saw the labels {some(unseen)}")
    if dataset.schema.categories:
        counts = np.sum(dataset.map(_unseen_counts), axis=0)
        for warning in checks.mostly_unseen(dataset.schema, counts, len(dataset)):
            reporter.warn(warning)
    with_scores = are_scores_needed(len(classes), recipe.calibration is not None, recipe.metric)
    answer = answer_dataset(dataset, Question(network, reject, with_scores, _compact), executor)
    truth = places.astype(np.int16)[dataset.chosen_labels]
    judged = Judged(
        len(classes), truth, answer.classes, dataset.chosen_weights, *answer[1:], network.positive
    )
    masses = np.array(list(recipe.masses(classes).values()))
    return Evaluation([*recipe.labels, *unseen], judged, masses, recipe.metric)


def _unseen_counts(piece: Piece) -> np.ndarray:
    return checks.unseen_counts(piece.features)


def _compact(answered: Answered) -> Answer:
    return answered.answer._replace(classes=answered.answer.classes.astype(np.int16))
