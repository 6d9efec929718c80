"""Answers for whole tables, spread over the ranks."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data, Paths
from m3mpi.dataset import checks, resident
from m3mpi.dataset.columns import find_column
from m3mpi.dataset.dataset import Dataset, Piece, load_piece
from m3mpi.dataset.schema import Features
from m3mpi.encoding.encoder import Encoder
from m3mpi.errors import InputError
from m3mpi.io.cells import folded_name
from m3mpi.io.shards import name_of
from m3mpi.io.table import Expectation, Roles, Table
from m3mpi.model import answers
from m3mpi.model.answers import Answer
from m3mpi.model.calibration import Scored
from m3mpi.model.network import Network
from m3mpi.reading.parts import for_each_table, parts_of, tables_of
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor, in_order

_SCORES_AT_ONCE = 1 << 21
FEW_ROWS = 256  # Up to this many rows are not worth sharing between ranks or threads.


class Answered(NamedTuple):
    answer: Answer
    explanations: Any = None  # an Arrow array
    kept: tuple[Any, ...] = ()  # Arrow arrays


class Query(NamedTuple):
    """Rows to answer, and the columns that go through with them."""

    piece: Piece
    kept: tuple[Any, ...] = ()

    @classmethod
    def of(cls, features: Features, kept: tuple[Any, ...] = ()) -> Query:
        return cls(Piece(features, np.empty(0, np.int16), np.empty(0, np.int64)), kept)

    def take(self, rows: slice) -> Query:
        return Query(self.piece.take(rows), tuple(column[rows] for column in self.kept))


def _plain(answered: Answered) -> Any:
    return answered.answer


class Question(NamedTuple):
    network: Network
    reject: float | None
    with_scores: bool = False
    form: Callable[[Answered], Any] = _plain  # what becomes of an answer where it is found
    explainer: Callable[[Features, Any, Answer], Any] | None = None

    def answer(self, query: Query) -> Any:
        network, reject, explanations = self.network, self.reject, None
        # To be rejected, a row that is far from all training rows must be left there.
        rows = Encoder(network.encoding)(query.piece, clip=reject is None)
        if self.with_scores or self.explainer:
            answer = answers.in_full(network, answers.scores(network, rows), reject)
        else:
            answer = Answer(answers.classify(network, rows, reject))
        if self.explainer:
            explanations = self.explainer(query.piece.features, rows, answer)
        return self.form(Answered(answer, explanations, query.kept))

    def pieces(self, whole: Query, places: int = 1) -> Iterator[Query]:
        """Cuts a query into pieces that fit in memory, and enough of them to share out."""
        encoding, count = self.network.encoding, whole.piece.features.numbers.shape[0]
        scores = len(self.network.plan.classes) * bool(self.with_scores or self.explainer)
        widest = max(scores, 0 if encoding.is_sparse else encoding.width // 4, 32)
        step = min(max(-(-count // places), FEW_ROWS), max(_SCORES_AT_ONCE // widest, 64))
        for first in range(0, count, step):
            yield whole if step >= count else whole.take(slice(first, first + step))


def explaining(question: Question) -> Question:
    from m3mpi.explain.reasons import Explainer

    return question._replace(explainer=Explainer(question.network))


def features_of(table: Table, network: Network, options: Data, labelled: bool = False) -> Features:
    """`labelled` says that no column can be the label."""
    schema = network.encoding.schema
    features, label = schema.extract(table, options, labelled)
    by_position = not schema.is_matched_by_name(table.names) and options.label is None
    if label is not None and by_position and table.first_row == 0:
        classes = schema.known(network.plan.classes)
        checks.refuse_false_labels(table, table.text(label), classes, options)
    if schema.categories:
        checks.refuse_recoded(table, schema, features, options)
    return features


def _answer_piece(question: Question, piece: Query, _: Any) -> Any:
    return question.answer(piece)


def _deal(
    executor: Executor, question: Question, wholes: Iterable[Query], receive: Callable[[Any], None]
) -> None:
    """Rank 0 has the rows, and hands them out. The answers come in the order of the rows."""
    places = sum(executor.threads)
    pieces = (piece for whole in wholes for piece in question.pieces(whole, places))
    first = list(itertools.islice(pieces, 2))
    if places == 1 or len(first) < 2:
        for piece in itertools.chain(first, pieces):
            receive(question.answer(piece))
        return
    question.answer(first[0].take(slice(1)))  # Only rank 0 compiles.
    executor.share(question)
    executor.map(
        _answer_piece, itertools.chain(first, pieces), in_order(lambda _, result: receive(result))
    )


def joined(parts: list[Answer]) -> Answer:
    if len(parts) == 1:
        return parts[0]
    fields: Any = (
        None if pieces[0] is None else np.concatenate(pieces) for pieces in zip(*parts, strict=True)
    )
    return Answer(*fields)


def query_of(table: Table, network: Network, reporter: Reporter) -> Query:
    """The query for a table in memory that has no label column."""
    features = features_of(table, network, network.reading, labelled=True)
    if len(features.categories):
        _warn(network, checks.unseen_counts(features), len(table), reporter)
    return Query.of(features)


def answer_query(query: Query, question: Question, executor: Executor) -> list[Any]:
    """The answers to each piece of the query, in order."""
    parts: list[Any] = []
    _deal(executor, question, [query], parts.append)
    return parts


def _warn(network: Network, unseen: np.ndarray, rows: int, reporter: Reporter) -> None:
    for warning in checks.mostly_unseen(network.encoding.schema, unseen, rows):
        reporter.warn(warning)


def _query(table: Table, network: Network, options: Data, keep: Sequence[Column]) -> Query:
    features, kept = features_of(table, network, options), []
    for column in _kept_columns(keep, table.source, table.names, table.width):
        from m3mpi.io.arrow import original

        kept.append(original(table, column))
    return Query.of(features, tuple(kept))


def _kept_columns(
    keep: Sequence[Column], source: str, names: list[str] | None, count: int
) -> tuple[int, ...]:
    return tuple(find_column(column, names, count, "--keep", source) for column in keep)


def _roles(
    expected: Expectation,
    keep: Sequence[Column],
    source: str,
    names: Any,
    count: int,
    labelled: bool,
) -> Roles:
    roles = expected.roles(names, count, labelled)
    return roles._replace(kept=_kept_columns(keep, source, names, count))


def _answer_block(
    run: str, options: Data, keep: Sequence[Column], table: Table
) -> tuple[list[Any], np.ndarray, int]:
    question = resident.of(run).shared
    query = _query(table, question.network, options, keep)
    results = list(map(question.answer, question.pieces(query)))
    return results, checks.unseen_counts(query.piece.features), len(table)


def answer_source(
    source: Paths,
    options: Data,
    question: Question,
    executor: Executor,
    reporter: Reporter,
    receive: Callable[[Any], None],
    keep: Sequence[Column] = (),
) -> None:
    """Each rank reads and answers its own parts, if there are enough to keep all busy."""
    network, schema = question.network, question.network.encoding.schema
    expected = schema.expectation(name_of(source), options, network.plan.classes)
    expected = expected._replace(
        roles=functools.partial(_roles, expected, keep, name_of(source)),
        names=expected.names | {folded_name(name) for name in keep if isinstance(name, str)},
        empty_rows=True,
    )
    parts = parts_of(source, options, expected, executor)
    unseen, rows = np.zeros(len(schema.categories), np.int64), 0

    def note(result: tuple[list[Any], np.ndarray, int], _: int = 0) -> None:
        nonlocal unseen, rows
        unseen, rows = unseen + result[1], rows + result[2]
        for answered in result[0]:
            receive(answered)

    def read_here() -> Iterator[Query]:
        for table in tables_of(parts, options, expected):
            query = _query(table, network, options, keep)
            note(([], checks.unseen_counts(query.piece.features), len(table)))
            yield query

    if 1 < sum(executor.threads) <= len(parts) / 3:
        executor.share(question)
        work = functools.partial(_answer_block, executor.resident.run, options, keep)
        for_each_table(parts, options, expected, executor, work, note)
    else:
        _deal(executor, question, read_here(), receive)
    if rows == 0:
        raise InputError(f"{name_of(source)} has no rows")
    _warn(network, unseen, rows, reporter)


def _answer_chunk(run: str, whole: Piece) -> list[Answer]:
    question = resident.of(run).shared
    return list(map(question.answer, question.pieces(Query(whole))))


def answer_dataset(dataset: Dataset, question: Question, executor: Executor) -> Answer:
    """Chunks are answered where they lie, unless all lie on rank 0."""
    parts: list[Answer] = []
    if any(dataset.chunks[chunk].owner for chunk in dataset.filled):
        executor.share(question)
        parts += itertools.chain(
            *dataset.map(functools.partial(_answer_chunk, executor.resident.run))
        )
    else:
        wholes = (Query(load_piece(*dataset.task(chunk))) for chunk in dataset.filled)
        _deal(executor, question, wholes, parts.append)
    return joined(parts)


def discriminants(network: Network, dataset: Dataset, executor: Executor) -> Scored:
    """The rows' scores before any calibration, class after class."""
    sources = [msgspec.structs.replace(old, calibration=None) for old in network.recipe.sources]
    question = Question(
        network.with_recipe(sources=sources, threshold=None), None, with_scores=True
    )
    scores: Any = answer_dataset(dataset, question, executor).scores
    order = np.argsort(dataset.chosen_labels, kind="stable")
    return Scored(scores[order], dataset.chosen_labels[order], dataset.chosen_weights[order])
