"""Labelled rows: what training, extending and testing all start from."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.data import roles, vocabulary
from m3mpi.data.schema import Features, Schema, find_column
from m3mpi.data.vocabulary import MISSING, Vocabulary
from m3mpi.errors import MAX_CLASSES, InputError
from m3mpi.io import cells
from m3mpi.io.sources import read_table
from m3mpi.io.table import Table, Text
from m3mpi.learners.core.runs import offsets_of


@dataclass(frozen=True)
class Examples:
    source: str
    schema: Schema
    features: Features
    classes: Vocabulary
    labels: np.ndarray  # each row's place among the classes
    groups: np.ndarray | None  # a number for each row's group, under `decompose.method: group`
    dropped: int = 0  # LIBSVM values in columns that the schema lacks

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes.keys))

    @property
    def bounds(self) -> np.ndarray:
        """Where each class begins among the encoded rows, and where the last one ends."""
        return offsets_of(self.counts)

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

    def places(self, seed: int) -> np.ndarray:
        """For each row, how far along its shuffled class it stands, from 0 to 1.

        The first of each class stands at -1, so no split leaves a class without training rows.
        """
        shuffled = np.random.default_rng(seed).permutation(len(self))
        order, counts = shuffled[np.argsort(self.labels[shuffled], kind="stable")], self.counts
        within = np.arange(len(self)) - np.repeat(self.bounds[:-1], counts)
        places = np.empty(len(self))
        others = np.repeat(counts - 0.999, counts)  # all but the first, yet never zero
        places[order] = np.where(within, (within - 0.5) / others, -1)
        return places

    def split(self, low: float, high: float, seed: int) -> tuple[Self, Self]:
        """The rows to train on, and a stratified part of them held out."""
        places = self.places(seed)
        held = (low <= places) & (places < high)
        if not held.any():
            raise InputError(f"{self.source} has too few rows to hold some out")
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def for_training(self, options: Data, seed: int) -> tuple[Self, Self | None]:
        """What `data.holdout` and `data.sample` leave to train on, and the rows held out."""
        rest, held = self.split(0, options.holdout, seed) if options.holdout else (self, None)
        if options.sample != 1:
            keys, shares = self.classes.keys, options.sample
            named = (
                vocabulary.by_label(shares, keys, "data.sample", False)
                if isinstance(shares, dict)
                else dict.fromkeys(keys, shares)
            )
            limits = np.array([named.get(key, 1.0) for key in keys])
            rest = rest.take(np.flatnonzero(rest.places(seed) < limits[rest.labels]))
        return rest, held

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
            f"and {len(schema.ignored)} ignored columns; {missing} missing values"
        )


def read_examples(source: str, options: Data, group: Column | None = None) -> Examples:
    table = read_table(source, options, roles.expectation(source, options))
    return training_examples(table, options, group)


def read_labelled(
    source: str, schema: Schema, options: Data, classes: list[str], group: Column | None = None
) -> Examples:
    """A table with the columns of an earlier one."""
    table = read_table(source, options, schema.expectation(source, options, classes))
    return examples_in(table, schema, options, group)


def training_examples(table: Table, options: Data, group: Column | None = None) -> Examples:
    """Examples with the schema that their own table suggests."""
    schema = roles.infer(table, options, group)
    examples = examples_in(table, schema, options, group)
    keys, rows = examples.classes.keys, len(examples)
    column = "" if schema.label is None else f" (column {table.column_name(schema.label)})"
    advice = "" if schema.label is None else "; name the label column with --label"
    if len(keys) < 2:
        raise InputError(f"{table.source} has only one class{column}, {keys[0]!r}{advice}")
    fractions = any("." in key and cells.NUMBER.fullmatch(key) for key in keys)
    if (fractions and len(keys) > min(20, rows / 2)) or (column and 25 < rows / 2 < len(keys)):
        raise InputError(
            f"{table.source}: the label{column} has {len(keys)} values in {rows} rows, "
            f"so it looks continuous or like an id, not like classes{advice}"
        )
    if isinstance(options.sample, dict):
        vocabulary.by_label(options.sample, keys, "data.sample", strict=True)
    return examples


def examples_in(
    table: Table, schema: Schema, options: Data, group: Column | None = None
) -> Examples:
    features, text = schema.extract(table, options)
    if text is None:
        name = (
            "" if schema.label is None or not schema.names else f" {schema.names[schema.label]!r}"
        )
        raise InputError(f"{table.source} lacks the label column{name}")
    classes, groups = _classes(table, text, options), None
    if group is not None:
        column = table.text(
            find_column(group, table.names, table.width, "decompose.group", table.source)
        )
        known = vocabulary.collect(column, options, f"{table.source}: the group column").keys
        groups = vocabulary.look_up(column, known, options)
    labels = vocabulary.look_up(text, classes.keys, options)
    dropped = (
        np.count_nonzero(table.numbers.indices >= schema.columns + schema.first_index)
        if table.open_ended
        else 0
    )
    examples = Examples(table.source, schema, features, classes, labels, groups, int(dropped))
    unlabelled = np.flatnonzero(labels == MISSING)
    if len(unlabelled) == len(labels):
        raise InputError(f"{table.source} has no labels; name the label column with --label")
    if len(unlabelled) == 0:
        return examples
    rest = examples.take(unlabelled).features
    empty = isinstance(rest.numbers, np.ndarray) and np.isnan(rest.numbers).all()
    if options.unlabelled == "refuse" and not (empty and (rest.categories == MISSING).all()):
        cell = text.cells[text.codes[unlabelled[0]]].strip()
        named = f", or data.missing to [] if {cell!r} is a class" if cell else ""
        raise InputError(
            f"{table.where(unlabelled[0])} has no label; "
            f"set data.unlabelled to skip such rows{named}"
        )
    return examples.take(np.flatnonzero(labels != MISSING))


def _classes(table: Table, text: Text, options: Data) -> Vocabulary:
    if len(text.cells) <= 4 * MAX_CLASSES:  # more are not worth sorting out
        classes = vocabulary.collect(text, options, f"{table.source}: the label")
        if len(classes.keys) <= MAX_CLASSES:
            return classes
    raise InputError(
        f"{table.source}: the label has more than {MAX_CLASSES} values, which is the limit on "
        "classes; if it is continuous or an id, name the label column with --label"
    )
