"""Labelled rows: what training, extending and testing all start from."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.data import inference, vocabulary
from m3mpi.data.columns import among, find_column
from m3mpi.data.schema import Features, Schema
from m3mpi.data.vocabulary import MISSING, UNSEEN, Known, Vocabulary
from m3mpi.errors import MAX_CLASSES, InputError
from m3mpi.io import cells
from m3mpi.io.sources import read_table
from m3mpi.io.table import Table, Text
from m3mpi.learners.core.runs import offsets_of

_NAME_THE_LABEL = "name the label column with --label"


@dataclass(frozen=True)
class Examples:
    source: str
    schema: Schema
    features: Features
    classes: Vocabulary
    labels: np.ndarray  # each row's place among the classes
    groups: np.ndarray | None  # a number for each row's group, under `decompose.method: group`
    single: np.ndarray  # whether the source held each numeric feature, or all, as float32

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes.keys))

    @property
    def by_class(self) -> np.ndarray:
        """The rows in the order in which they are encoded."""
        return np.argsort(self.labels.astype(np.int16), kind="stable")

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            features=self.features.take(rows),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def split(self, low: float, high: float, seed: int) -> tuple[Self, Self]:
        """The rows to train on, and a stratified part of them held out."""
        places = shuffled_places(self.labels, seed)
        held = (low <= places) & (places < high)
        if not held.any():
            raise InputError(f"{self.source} has too few rows to hold some out")
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def without_holdout(self, options: Data, seed: int) -> tuple[Self, Self | None]:
        return self.split(0, options.holdout, seed) if options.holdout else (self, None)

    def without_absent_categories(self) -> Self:
        """Those that only held-out or skipped rows had are no part of a network."""
        categories = {}
        for (column, keys), line in zip(
            self.schema.categories.items(), self.features.categories, strict=True
        ):
            counts = np.bincount(line - UNSEEN, minlength=len(keys) - UNSEEN)[-UNSEEN:]
            categories[column] = [
                key if count else None for key, count in zip(keys, counts, strict=True)
            ]
        return replace(self, schema=msgspec.structs.replace(self.schema, categories=categories))

    def shares(self, sample: float | dict[str, float]) -> np.ndarray:
        """`data.sample` for each class."""
        if not isinstance(sample, dict):
            return np.full(len(self.counts), sample)
        named = vocabulary.by_label(sample, self.classes.keys, "data.sample", strict=False)
        return np.array([named.get(key, 1.0) for key in self.classes.keys])

    def is_sampled(self, shares: np.ndarray, seed: int) -> np.ndarray:
        return shuffled_places(self.labels, seed) < shares[self.labels]

    def sampled(self, shares: np.ndarray, seed: int) -> Self:
        if (shares == 1).all():
            return self
        return self.take(np.flatnonzero(self.is_sampled(shares, seed)))

    def describe(self) -> str:
        schema, numbers = self.schema, self.features.numbers
        label = "" if schema.label is None else f" in column {schema.label}"
        if schema.names and schema.label is not None:
            label = f" in column {schema.names[schema.label]!r}"
        values = numbers if isinstance(numbers, np.ndarray) else numbers.data
        missing = np.count_nonzero(self.features.categories == MISSING)
        missing += np.count_nonzero(np.isnan(values)) if values.dtype.kind == "f" else 0
        return (
            f"{len(self)} rows, {len(self.classes.keys)} classes{label}; "
            f"{numbers.shape[1]} numeric, {len(schema.categories)} categorical "
            f"and {len(schema.ignored) + len(schema.empty)} ignored columns; "
            f"{missing} missing values"
        )


def shuffled_places(labels: np.ndarray, seed: int) -> np.ndarray:
    """For each row, how far along its shuffled class it stands, from 0 to 1.

    The first of each class stands at -1, so no split leaves a class without training rows.
    """
    shuffled, counts = np.random.default_rng(seed).permutation(len(labels)), np.bincount(labels)
    order = shuffled[np.argsort(labels[shuffled].astype(np.int16), kind="stable")]
    within = np.arange(len(labels)) - np.repeat(offsets_of(counts)[:-1], counts)
    others = np.repeat(counts - 0.999, counts)  # all but the first, yet never zero
    places = np.empty(len(labels))
    places[order] = np.where(within, (within - 0.5) / others, -1)
    return places


def read_examples(source: str, options: Data, group: Column | None = None) -> Examples:
    table = read_table(source, options, inference.expectation(source, options))
    return training_examples(table, options, group)


def read_labelled(source: str, schema: Schema, options: Data, classes: list[str]) -> Examples:
    """A table with the columns of an earlier one."""
    table = read_table(source, options, schema.expectation(source, options, classes))
    return examples_in(table, schema, options, classes)


def training_examples(table: Table, options: Data, group: Column | None = None) -> Examples:
    """Examples with the schema that their own table suggests."""
    schema = inference.infer(table, options, group)
    stated = msgspec.structs.replace(options, first_index=schema.first_index)
    examples = examples_in(table, schema, stated, [], group, learning=True)
    keys, rows = examples.classes.keys, len(examples)
    column = "" if schema.label is None else f" (column {table.column_name(schema.label)})"
    advice = "" if schema.label is None else _NAME_THE_LABEL
    if len(keys) < 2:
        raise InputError(f"{table.source} has only one class{column}, {keys[0]!r}", advice)
    fractions = examples.classes.type == "float" and any("." in key for key in keys)
    rarely_repeats = len(keys) > max(rows / 2, 25 if rows > 50 else 0.75 * max(rows, 20))
    if (fractions and len(keys) > min(20, rows / 2)) or (column and rarely_repeats):
        raise InputError(
            f"{table.source}: the label{column} has {len(keys)} values in {rows} rows, "
            "so it looks continuous or like an id, not like classes",
            advice,
        )
    if isinstance(options.sample, dict):
        vocabulary.by_label(options.sample, keys, "data.sample", strict=True)
    return examples


def examples_in(
    table: Table,
    schema: Schema,
    options: Data,
    known: list[str],
    group: Column | None = None,
    learning: bool = False,
) -> Examples:
    """Labels that are among the `known` classes take their keys."""
    features, text = schema.extract(table, options)
    if text is None:
        name = (
            "" if schema.label is None or not schema.names else f" {schema.names[schema.label]!r}"
        )
        raise InputError(f"{table.source} lacks the label column{name}")
    classes, labels = _classes(table, text, options, schema.known(known), learning)
    groups = None
    if group is not None:
        column = find_column(group, table.names, table.width, "decompose.group", table.source)
        what = f"{table.source}: the group column"
        groups = vocabulary.collect(table.text(column), options, what)[1]
    single = np.array(table.numbers.dtype == np.float32 and not table.texts)
    if table.single:
        found = schema.locate(table.source, table.names, table.width, bool(table.labels), options)
        single = among(found[0][schema.is_numeric], table.single)
    examples = Examples(table.source, schema, features, classes, labels, groups, single)
    unlabelled = np.flatnonzero(labels == MISSING)
    if len(unlabelled) == len(labels):
        raise InputError(f"{table.source} has no labels", _NAME_THE_LABEL)
    if len(unlabelled) == 0:
        return examples
    if options.unlabelled == "refuse":
        _refuse_unlabelled(table, text, features.take(unlabelled), unlabelled)
    return examples.take(np.flatnonzero(labels != MISSING))


def _refuse_unlabelled(table: Table, labels: Text, features: Features, rows: np.ndarray) -> None:
    """A row with no values at all is no example, and is passed over."""
    has_values = (features.categories != MISSING).any(axis=0)
    if isinstance(features.numbers, np.ndarray):
        has_values |= ~np.isnan(features.numbers).all(axis=1)
    elif features.numbers.shape[1]:
        has_values[:] = True
    if has_values.any():
        row = rows[has_values.argmax()]
        cell = cells.tidy(labels.cells[labels.codes[row]])
        named = f", or data.missing to [] if {cell!r} is a class" if cell else ""
        raise InputError(
            f"{table.where(row)} has no label", f"set data.unlabelled to skip such rows{named}"
        )


def _classes(
    table: Table, text: Text, options: Data, known: Known, learning: bool
) -> tuple[Vocabulary, np.ndarray]:
    if table.labels is not None and text.kind != "untyped":
        options = msgspec.structs.replace(options, missing=None)  # Those words are for columns.
    if len(text.cells) <= 4 * MAX_CLASSES:  # More are not worth sorting out.
        what = f"{table.source}: the label"
        classes, labels = vocabulary.collect(text, options, what, known, learning)
        if len({*classes.keys, *known.keys}) <= MAX_CLASSES:
            return classes, labels
    raise InputError(
        f"{table.source}: the label has more than {MAX_CLASSES} values, which is the limit on "
        "classes",
        f"if it is continuous or an id, {_NAME_THE_LABEL}",
    )
