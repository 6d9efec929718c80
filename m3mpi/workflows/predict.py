"""Answers for whole tables, spread over the ranks."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from m3mpi.config.options import Data
from m3mpi.data import checks
from m3mpi.data.schema import Features
from m3mpi.io.table import Table
from m3mpi.learners.core.grid import Grid
from m3mpi.network import answers
from m3mpi.network.answers import Answer
from m3mpi.network.network import Network
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

_SCORES_AT_ONCE = 1 << 21


class Question(NamedTuple):
    network: Network
    reject: float | None
    with_scores: bool = False


def new_rows(
    tables: Iterable[Table],
    network: Network,
    options: Data,
    reporter: Reporter,
    labelled: bool = False,
) -> Iterator[Features]:
    """The features of a source's blocks. `labelled` says that no column can be the label."""
    schema = network.encoding.schema
    unseen, rows = np.zeros(len(schema.categories), np.int64), 0
    for table in tables:
        features, labels = schema.extract(table, options, labelled)
        by_position = not schema.is_matched_by_name(table.names) and options.label is None
        if labels and by_position and table.labels is None and rows == 0:
            checks.refuse_false_labels(table, labels, schema.known(network.plan.classes), options)
        if schema.categories:
            checks.refuse_recoded(table, schema, features, options)
            unseen += checks.unseen_counts(features)
        rows += len(table)
        yield features
    for warning in checks.mostly_unseen(schema, unseen, rows):
        reporter.warn(warning)


def _answer(question: Question, features: Features, _: Grid | None = None) -> Answer:
    network, reject, with_scores = question
    # To be rejected, a row that is far from all training rows must be left there.
    rows = network.encoding.encode(features, clip=reject is None)
    if not with_scores:
        return Answer(answers.classify(network, rows, reject))
    return answers.in_full(network, answers.scores(network, rows), reject)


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
        _answer(question, first.take(slice(1)))  # Only rank 0 compiles.
        executor.share(question)
        executor.map(_answer, itertools.chain([first], pieces), reorder)


def answer_all(executor: Executor, question: Question, features: Features) -> Answer:
    if features.numbers.shape[0] <= 256:
        return _answer(question, features)
    parts: list[Any] = []
    answer_blocks(executor, question, [features], parts.append)
    fields: Any = (
        None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True)
    )
    return Answer(*fields)
