"""Answers for whole tables, spread over the executor, and how good they are."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.config.options import Data
from m3mpi.data import vocabulary
from m3mpi.data.examples import Examples
from m3mpi.data.novelty import Novelty
from m3mpi.data.schema import Features
from m3mpi.errors import InputError, some
from m3mpi.io.table import Text
from m3mpi.learners.core.grid import Grid
from m3mpi.network import answers
from m3mpi.network.network import Network
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_SCORES_AT_ONCE = 1 << 21


class Question(NamedTuple):
    network: Network
    reject: float | None
    with_scores: bool = False


class Answer(NamedTuple):
    classes: np.ndarray
    scores: np.ndarray | None


def _answer(question: Question, features: Features, _: Grid | None = None) -> Answer:
    network, reject, with_scores = question
    rows = network.encoding.encode(features)
    if not with_scores:
        return Answer(answers.classify(network, rows, reject), None)
    scores = answers.scores(network, rows)
    return Answer(answers.best_of(scores, reject), scores)


def _pieces(question: Question, blocks: Iterable[Features], places: int) -> Iterator[Features]:
    encoding, classes = question.network.encoding, len(question.network.plan.classes)
    scores = classes if question.with_scores else 0
    widest = max(scores, 0 if encoding.form == "sparse" else encoding.width // 4, 32)
    for features in blocks:
        count = features.numbers.shape[0]
        step = min(max(-(-count // places), 256), max(_SCORES_AT_ONCE // widest, 64))
        for first in range(0, count, step):
            yield features if step >= count else features.take(slice(first, first + step))


def answer_blocks(
    executor: Executor,
    question: Question,
    blocks: Iterable[Features],
    receive: Callable[[Answer], None],
) -> None:
    """Passes on the answers in the order of the rows, a piece at a time."""
    places = sum(executor.threads)
    pieces, early, expected = _pieces(question, blocks, places), {}, 0

    def reorder(number: int, answer: Answer) -> None:
        nonlocal expected
        early[number] = answer
        while expected in early:
            receive(early.pop(expected))
            expected += 1

    if places == 1:
        for piece in pieces:
            receive(_answer(question, piece))
    else:
        first = next(pieces)
        _answer(question, first.take(slice(1)))  # compile only here
        executor.share(question)
        executor.map(_answer, itertools.chain([first], pieces), reorder)


def answer_all(executor: Executor, question: Question, features: Features) -> Answer:
    if features.numbers.shape[0] <= 256:
        return _answer(question, features)
    parts: list[Any] = []
    answer_blocks(executor, question, [features], parts.append)
    scores = np.concatenate([part.scores for part in parts]) if question.with_scores else None
    return Answer(np.concatenate([part.classes for part in parts]), scores)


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


def true_classes(
    examples: Examples, classes: list[str], options: Data
) -> tuple[np.ndarray, list[str]]:
    """Each row's class. Labels that are none of the classes are numbered after them."""
    keys = examples.classes.keys
    places = vocabulary.look_up(Text(np.arange(len(keys)), keys), classes, options)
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
    executor: Executor, question: Question, examples: Examples, options: Data, reporter: Reporter
) -> Evaluation:
    network = question.network
    truth, unseen = true_classes(examples, network.plan.classes, options)
    if unseen:
        reporter.warn(f"the network never saw the labels {some(unseen)}")
    Novelty(network.encoding.schema).add(examples.features).report(reporter)
    labels, columns = [*network.recipe.labels, *unseen], len(network.plan.classes) + 1
    predicted = answer_all(executor, question, examples.features).classes % columns
    counts = np.bincount(
        truth.astype(np.int64) * columns + predicted, minlength=len(labels) * columns
    ).reshape(-1, columns)
    return Evaluation(labels, counts[:, :-1], counts[:, -1])
