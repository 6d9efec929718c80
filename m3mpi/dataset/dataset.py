"""Labelled rows, which lie in chunks on the ranks that read them.

Rank 0 holds two bytes for each row: its class, or that it is left out. Whatever needs the rows
themselves is a function that each rank applies to its chunks.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, Self, cast

import msgspec
import numpy as np

from m3mpi.dataset import copies, kernels, resident, summary, vocabulary
from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.summary import Summary, Tally
from m3mpi.dataset.vocabulary import Vocabulary
from m3mpi.io.table import stacked
from m3mpi.learners.core.runs import offsets_of
from m3mpi.reporting import plural

LEFT_OUT = -1
_BY_ROW = "subset_groups", "weights", "validation_groups", "times", "labels_as_read"
_ROWS_TO_TELL = 1024


class Pool(Protocol):
    """The part of an executor that the data needs."""

    def run[Result](
        self,
        function: Callable[[Any], Result],
        items: Sequence[Any],
        owners: Sequence[int] | None = None,
    ) -> list[Result]: ...


class _Here:
    """The pool of a dataset that lies whole in one process, whichever that is."""

    def run[Result](
        self,
        function: Callable[[Any], Result],
        items: Sequence[Any],
        owners: Sequence[int] | None = None,
    ) -> list[Result]:
        return list(map(function, items))


class Chunk(NamedTuple):
    owner: int
    content: Any  # its numbers and its categories, each perhaps spilled, or a ticket for them
    rows: int
    stage: int | None = None  # the stage of the encoding that reads it, if not the last
    is_encoded: bool = False  # whether its numbers are rows of that stage already


class Piece(NamedTuple):
    """The chosen rows of a chunk, on the rank that holds it."""

    features: Features
    labels: np.ndarray
    before: np.ndarray  # the rows of each class in earlier chunks
    stage: int | None = None
    is_encoded: bool = False

    @property
    def origins(self) -> np.ndarray:
        """Each row's number within its class."""
        origins = np.empty(len(self.labels), np.int64)
        kernels.number_within_classes(self.labels, self.before.copy(), origins)
        return origins

    def take(self, rows: np.ndarray | slice) -> Piece:
        return self._replace(features=self.features.take(rows), labels=self.labels[rows])


def load_piece(chunk: Chunk, labels: np.ndarray, before: np.ndarray) -> Piece:
    features = Features(*map(resident.loaded, resident.redeem(chunk.content)))
    piece = Piece(features, labels, before, chunk.stage, chunk.is_encoded)
    return piece.take(np.flatnonzero(labels != LEFT_OUT)) if labels.min() == LEFT_OUT else piece


def _apply(function: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    return function(load_piece(*task[:3]), *task[3:])


@dataclass(frozen=True)
class Dataset:
    source: str
    schema: Schema
    classes: Vocabulary
    labels: np.ndarray  # int16: each row's place among the classes, or LEFT_OUT
    chunks: tuple[Chunk, ...]
    pool: Pool
    subset_groups: np.ndarray | None = None  # a number for each row, by `decompose.group`
    single: Any = False  # whether the source held each numeric feature, or all, as float32
    missing: int = 0  # values
    weights: np.ndarray | None = None  # float32, for each row
    validation_groups: np.ndarray | None = None  # a hash for each row, by `validation.group`
    times: np.ndarray | None = None  # float64, for each row, by `validation.time`
    are_counts: bool = False  # whether a weight says how often its row occurred
    has_light_class: bool = False  # whether a class is rare only through the weight of its rows
    labels_as_read: np.ndarray | None = None  # with those of the rows that weigh nothing

    def __len__(self) -> int:
        return int(self.counts.sum())

    @functools.cached_property
    def _chunk_labels(self) -> list[np.ndarray]:
        ends = np.cumsum([chunk.rows for chunk in self.chunks]).tolist()
        return [
            self.labels[end - chunk.rows : end]
            for chunk, end in zip(self.chunks, ends, strict=True)
        ]

    @functools.cached_property
    def before(self) -> np.ndarray:
        """before[chunk, class] counts the class's rows in earlier chunks. The last line has all."""
        size = len(self.classes.keys) + 1
        counts = [np.bincount(labels + 1, minlength=size)[1:] for labels in self._chunk_labels]
        return np.cumsum([np.zeros(size - 1, np.int64), *counts], axis=0)

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.before[-1])

    @functools.cached_property
    def filled(self) -> list[int]:
        """The chunks that have a chosen row."""
        return np.flatnonzero(np.diff(self.before.sum(axis=1))).tolist()

    @property
    def is_chosen(self) -> np.ndarray:
        return np.asarray(self.labels != LEFT_OUT)

    def chosen[Values: np.ndarray | None](self, by_row: Values) -> Values:
        """Of values for all rows of the chunks, those of the chosen rows."""
        if by_row is None or len(self) == len(self.labels):
            return by_row
        return cast(Values, by_row[self.is_chosen])

    @property
    def chosen_labels(self) -> np.ndarray:
        return self.chosen(self.labels)

    @property
    def chosen_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.broadcast_to(np.float32(1), len(self))
        return self.chosen(self.weights)

    @functools.cached_property
    def masses(self) -> np.ndarray:
        """The weight of each class's rows together."""
        if self.weights is None:
            return self.counts.astype(np.float64)
        return np.bincount(self.chosen_labels, self.chosen_weights, len(self.counts))

    @property
    def numeric(self) -> int:
        return int(self.schema.is_numeric.sum())

    def task(self, chunk: int) -> tuple[Chunk, np.ndarray, np.ndarray]:
        """The arguments of `load_piece`."""
        return self.chunks[chunk], self._chunk_labels[chunk], self.before[chunk]

    def map[Result](
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> list[Result]:
        """function(piece, ...) for each of the `filled` chunks, with an item of each argument."""
        filled = self.filled
        tasks = [
            (*self.task(chunk), *items) for chunk, *items in zip(filled, *arguments, strict=True)
        ]
        owners = [self.chunks[chunk].owner for chunk in filled]
        return self.pool.run(functools.partial(_apply, function), tasks, owners)

    def release(self) -> None:
        """Frees the other ranks' chunks, for this and all selections from the same table."""
        held = [chunk for chunk in self.chunks if chunk.owner]
        self.pool.run(_release, [chunk.content for chunk in held], [chunk.owner for chunk in held])

    @functools.cached_property
    def summary(self) -> Summary:
        counts = functools.reduce(summary.merged, self.map(_count))
        return summary.summary_of(counts, len(self), np.broadcast_to(self.single, self.numeric))

    @functools.cached_property
    def tallies(self) -> list[Tally]:
        """For each categorical feature, how often each class has each value."""
        classes = len(self.counts)
        parts = self.map(functools.partial(_count_pairs, classes)) if self.schema.categories else []
        return [summary.tally_of(list(pairs), classes) for pairs in zip(*parts, strict=True)]

    @property
    def features(self) -> Features:
        """The features of all the chosen rows, brought to rank 0."""
        return _joined(self.map(attrgetter("features")))

    @functools.cached_property
    def nbytes(self) -> int:
        """Of the chosen rows' features."""
        return sum(self.map(_bytes))

    def are_draws(self, view: Callable[[Piece], Features] = attrgetter("features")) -> bool:
        """Whether equal rows, as `view` gives them, are separate draws rather than copies."""
        sample = _joined(self.thinned(_ROWS_TO_TELL, 0).map(view))
        return copies.are_draws(sample, float(self.masses.sum()))

    @property
    def is_gathered(self) -> bool:
        return isinstance(self.pool, _Here)

    def gathered(self, change: Callable[[Piece], Piece] | None = None) -> Self:
        """The chosen rows alone, brought to rank 0. It can be sent whole to any rank."""
        chunks = []
        for (stage, is_encoded), pieces in itertools.groupby(
            self.map(change or _itself), attrgetter("stage", "is_encoded")
        ):
            features = _joined([piece.features for piece in pieces])
            chunks.append(Chunk(0, features, features.numbers.shape[0], stage, is_encoded))
        by_row: Any = {name: self.chosen(getattr(self, name)) for name in ("labels", *_BY_ROW)}
        return replace(self, chunks=tuple(chunks), pool=_Here(), **by_row)

    def where(self, chosen: np.ndarray) -> Self:
        """Selects rows by a mask over all rows of the chunks."""
        return replace(self, labels=np.where(chosen, self.labels, np.int16(LEFT_OUT)))

    def take(self, marks: np.ndarray) -> Self:
        """Selects rows by a mask over the chosen rows."""
        return self.where(self._for_all_rows(marks))

    def weighing(self, weights: np.ndarray) -> Self:
        """With other weights for the chosen rows. Those of weight 0 are left out."""
        return replace(self.take(weights > 0), weights=self._for_all_rows(weights.astype("f4")))

    def _for_all_rows(self, values: np.ndarray) -> np.ndarray:
        if len(values) == len(self.labels):
            return values
        padded = np.zeros(len(self.labels), values.dtype)
        padded[self.is_chosen] = values
        return padded

    def thinned(self, size: int, seed: int) -> Self:
        """About so many rows, drawn at random, and a few of each class that those would lack."""
        if len(self) <= size:
            return self
        marks = np.zeros(len(self), bool)
        marks[summary.sample_rows(self.chosen_labels, self.counts, size, seed)] = True
        return self.take(marks)

    def capped(self, most: int, seed: int) -> Self:
        """At most so many rows of each class, drawn at random."""
        if self.counts.max() <= most:
            return self
        random, marks = np.random.default_rng(seed), np.zeros(len(self.labels), bool)
        for rows in np.split(self.class_order, self.class_starts[1:-1]):
            marks[random.choice(rows, min(most, len(rows)), replace=False)] = True
        return self.where(marks)

    def shares(self, sample: float | dict[str, float]) -> np.ndarray:
        """`data.sample` for each class."""
        if not isinstance(sample, dict):
            return np.full(len(self.counts), sample)
        named = vocabulary.by_label(sample, self.classes.keys, "data.sample", strict=False)
        return np.array([named.get(key, 1.0) for key in self.classes.keys])

    def without_absent_categories(self) -> Self:
        """Drops the categories that only held-out or skipped rows have."""
        categories = {}
        for (column, keys), tally in zip(self.schema.categories.items(), self.tallies, strict=True):
            present = set((tally.slots - 1).tolist())
            categories[column] = [key if code in present else None for code, key in enumerate(keys)]
        if categories == self.schema.categories:
            return self
        return replace(self, schema=msgspec.structs.replace(self.schema, categories=categories))

    def in_classes(self, classes: Vocabulary) -> Self:
        """With other numbers for its classes. The rows of those not among them are left out."""
        numbers = {key: number for number, key in enumerate(classes.keys)}
        table = [*(numbers.get(key, LEFT_OUT) for key in self.classes.keys), LEFT_OUT]
        return replace(self, classes=classes, labels=np.array(table, np.int16)[self.labels])

    def at_stage(self, stage: int) -> Self:
        return replace(self, chunks=tuple(chunk._replace(stage=stage) for chunk in self.chunks))

    @property
    def class_order(self) -> np.ndarray:
        """The chosen rows, class after class."""
        return np.argsort(self.labels, kind="stable")[len(self.labels) - len(self) :]

    @property
    def class_starts(self) -> np.ndarray:
        return offsets_of(self.counts)

    def describe(self) -> str:
        schema = self.schema
        label = "" if schema.label is None else f" in column {schema.label}"
        if schema.names and schema.label is not None:
            label = f" in column {schema.names[schema.label]!r}"
        return (
            f"{len(self)} rows, {len(self.classes.keys)} classes{label}; "
            f"{self.numeric} numeric, {len(schema.categories)} categorical "
            f"and {plural(len(schema.ignored) + len(schema.empty), 'ignored column')}; "
            f"{plural(self.missing, 'missing value')}"
        )


def one_after_another(tables: list[Dataset]) -> Dataset:
    """Concatenates tables that have the same classes, under the last one's schema."""
    labels = np.concatenate([table.labels for table in tables])
    chunks = tuple(chunk for table in tables for chunk in table.chunks)
    by_row: Any = dict.fromkeys(_BY_ROW)
    return replace(tables[-1], labels=labels, chunks=chunks, **by_row)


def _release(content: Any) -> None:
    resident.redeem(content, for_good=True)


def _count(piece: Piece) -> summary.Counts:
    return summary.count(piece.features.numbers)


def _count_pairs(classes: int, piece: Piece) -> list[tuple[np.ndarray, np.ndarray]]:
    return [summary.count_pairs(line, piece.labels, classes) for line in piece.features.categories]


def _itself(piece: Piece) -> Piece:
    return piece


def _joined(parts: list[Features]) -> Features:
    numbers, lines = zip(*parts, strict=True)
    return Features(stacked(numbers), np.concatenate(lines, axis=1))


def _bytes(piece: Piece) -> int:
    """As doubles, so that the format of the source has no say."""
    return int(8 * (piece.features.numbers.size + piece.features.categories.size))
