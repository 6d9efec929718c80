"""Labelled rows, which lie in chunks on the ranks that read them.

Rank 0 holds two bytes for each row: its class, or that it is left out. Whatever needs the rows
themselves is a function that each rank applies to its chunks.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, cast

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import kernels, resident, summary, vocabulary
from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.summary import Sample, Summary, Tally
from m3mpi.dataset.vocabulary import Vocabulary
from m3mpi.errors import InputError
from m3mpi.io.table import stacked
from m3mpi.learners.core.runs import offsets_of
from m3mpi.reporting import plural

LEFT_OUT = -1


class Pool(Protocol):
    """The part of an executor that the data needs."""

    def run[Result](
        self,
        function: Callable[[Any], Result],
        items: Sequence[Any],
        owners: Sequence[int] | None = None,
    ) -> list[Result]: ...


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
    groups: np.ndarray | None = None  # a number for each row, under `decompose.method: group`
    single: Any = False  # whether the source held each numeric feature, or all, as float32
    missing: int = 0  # values
    weights: np.ndarray | None = None  # float32, for each row
    validation_groups: np.ndarray | None = None  # a number for each row, by `validation.group`
    times: np.ndarray | None = None  # float64, for each row, by `validation.time`

    def __len__(self) -> int:
        return int(self.counts.sum())

    @functools.cached_property
    def _chunk_labels(self) -> list[np.ndarray]:
        ends = np.cumsum([chunk.rows for chunk in self.chunks]).tolist()
        return [
            self.labels[end - own.rows : end] for own, end in zip(self.chunks, ends, strict=True)
        ]

    @functools.cached_property
    def before(self) -> np.ndarray:
        """before[chunk, class] counts the class's rows in earlier chunks. The last line has all."""
        size = len(self.classes.keys) + 1
        counts = [np.bincount(own + 1, minlength=size)[1:] for own in self._chunk_labels]
        return np.cumsum([np.zeros(size - 1, np.int64), *counts], axis=0)

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.before[-1])

    @functools.cached_property
    def filled(self) -> list[int]:
        """The chunks that have a chosen row."""
        return np.flatnonzero(np.diff(self.before.sum(axis=1))).tolist()

    @property
    def chosen_labels(self) -> np.ndarray:
        return (
            self.labels if len(self) == len(self.labels) else self.labels[self.labels != LEFT_OUT]
        )

    @property
    def chosen_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.broadcast_to(np.float32(1), len(self))
        return np.asarray(self.weights[self.labels != LEFT_OUT])

    @property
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
        tasks = [(*self.task(chunk), *own) for chunk, *own in zip(filled, *arguments, strict=True)]
        owners = [self.chunks[chunk].owner for chunk in filled]
        return self.pool.run(functools.partial(_apply, function), tasks, owners)

    def release(self) -> None:
        """Frees the other ranks' chunks, for this and all selections from the same table."""
        held = [chunk for chunk in self.chunks if chunk.owner]
        self.pool.run(_release, [own.content for own in held], [own.owner for own in held])

    @functools.cached_property
    def summary(self) -> Summary:
        counts = functools.reduce(summary.merged, self.map(_count))
        return summary.summary_of(counts, len(self), np.broadcast_to(self.single, self.numeric))

    @functools.cached_property
    def tallies(self) -> list[Tally]:
        """For each categorical feature, how often each class has each value."""
        classes = len(self.counts)
        parts = self.map(functools.partial(_count_pairs, classes)) if self.schema.categories else []
        return [summary.tally_of(list(own), classes) for own in zip(*parts, strict=True)]

    def sample(self, size: int, seed: int) -> Sample:
        labels = self.chosen_labels
        rows = summary.sample_rows(labels, self.counts, size, seed)
        starts = self.before.sum(axis=1)[self.filled]
        picks = [
            own - start
            for own, start in zip(
                np.split(rows, rows.searchsorted(starts[1:])), starts, strict=True
            )
        ]
        return Sample(stacked(self.map(_pick, picks)), labels[rows])

    @property
    def features(self) -> Features:
        """The features of all the chosen rows, brought to rank 0."""
        numbers, lines = zip(*self.map(_features), strict=True)
        return Features(stacked(numbers), np.concatenate(lines, axis=1))

    def gathered(self) -> Self:
        """As one chunk in memory, which can be sent whole. It then needs another pool."""
        chosen, features = self.labels != LEFT_OUT, self.features
        groups = None if self.groups is None else self.groups[chosen]
        weights = None if self.weights is None else self.weights[chosen]
        return replace(
            self,
            labels=self.labels[chosen],
            chunks=(Chunk(0, features, len(self)),),
            pool=cast(Pool, None),
            groups=groups,
            weights=weights,
        )

    def where(self, chosen: np.ndarray) -> Self:
        """Selects rows by a mask over all rows of the chunks."""
        return replace(self, labels=np.where(chosen, self.labels, np.int16(LEFT_OUT)))

    def between(self, low: Any, high: Any, seed: int) -> np.ndarray:
        """Marks the rows that stand so far along their shuffled class, from 0 to 1.

        The first of each class stands at -1, so no split leaves a class without training rows.
        """
        labels, counts = self.chosen_labels, self.counts
        shuffled = np.arange(len(labels), dtype=np.min_scalar_type(len(labels)))
        np.random.default_rng(seed).shuffle(shuffled)
        marks, limits = np.empty(len(labels), bool), np.broadcast_arrays(low, high, counts)[:2]
        kernels.mark_between(shuffled, labels, counts, *np.array(limits, np.float64), marks)
        if len(labels) == len(self.labels):
            return marks
        among_all = np.zeros(len(self.labels), bool)
        among_all[self.labels != LEFT_OUT] = marks
        return among_all

    def split(self, low: float, high: float, seed: int) -> tuple[Self, Self]:
        """The rows to train on, and a stratified part of them held out."""
        held = self.between(low, high, seed)
        if not held.any():
            raise InputError(f"{self.source} has too few rows to hold some out")
        return self.where(~held), self.where(held)

    def without_holdout(self, options: Data, seed: int) -> tuple[Self, Self | None]:
        return self.split(0, options.holdout, seed) if options.holdout else (self, None)

    def shares(self, sample: float | dict[str, float]) -> np.ndarray:
        """`data.sample` for each class."""
        if not isinstance(sample, dict):
            return np.full(len(self.counts), sample)
        named = vocabulary.by_label(sample, self.classes.keys, "data.sample", strict=False)
        return np.array([named.get(key, 1.0) for key in self.classes.keys])

    def sampled(self, shares: np.ndarray, seed: int) -> Self:
        return self if (shares == 1).all() else self.where(self.between(-1, shares, seed))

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
    labels = np.concatenate([own.labels for own in tables])
    chunks = tuple(chunk for own in tables for chunk in own.chunks)
    return replace(tables[-1], labels=labels, chunks=chunks, groups=None, weights=None)


def _release(content: Any) -> None:
    resident.redeem(content, for_good=True)


def _count(piece: Piece) -> summary.Counts:
    return summary.count(piece.features.numbers)


def _count_pairs(classes: int, piece: Piece) -> list[tuple[np.ndarray, np.ndarray]]:
    return [summary.count_pairs(line, piece.labels, classes) for line in piece.features.categories]


def _pick(piece: Piece, rows: np.ndarray) -> Any:
    numbers = piece.features.numbers
    return numbers if len(rows) == numbers.shape[0] else numbers[rows]


def _features(piece: Piece) -> Features:
    return piece.features
