"""The roles of the training table's columns, and finding those columns in any later table."""

import functools
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.dataset import vocabulary
from m3mpi.dataset.columns import Names, Notation, among, find_column, finite, numbers_of
from m3mpi.dataset.vocabulary import MISSING, Known, Origin
from m3mpi.errors import InputError, some
from m3mpi.io.cells import Kind, folded_name
from m3mpi.io.table import Expectation, Roles, Table, resized


class Features(NamedTuple):
    numbers: Any  # the numeric columns, with NaN where missing
    categories: np.ndarray  # a line for each categorical column, as from `vocabulary.look_up`

    def take(self, rows: np.ndarray | slice) -> Features:
        return Features(self.numbers[rows], self.categories[:, rows])


class Schema(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """`extend` only appends to it, so each feature and category keeps its number."""

    columns: int
    names: list[str] | None
    label: int | None
    ignored: list[int]
    empty: list[int]  # These had no value in training, so they may hold anything later.
    categories: dict[int, list[str | None]]
    kinds: dict[int, Kind]  # of the numeric columns that are not plain numbers
    origin: Origin
    first_index: int  # of LIBSVM files: 0 or 1
    decimal: str
    added: list[int] = []  # the features that `extend` brought, which a table may lack
    appended: int = 0  # how many of the last columns the first table did not have at all
    occupied: list[int] | None = None  # If given, all other columns count as `empty`.
    ids: list[int] = []  # those of the `ignored` columns that training left out by itself
    notations: dict[int, Notation] = {}  # of the numeric columns that need one

    @property
    def _labels(self) -> list[int]:
        return [] if self.label is None else [self.label]

    @functools.cached_property
    def used(self) -> np.ndarray:
        """The columns that are features."""
        others = [*self.ignored, *self.empty, *self.added, *self._labels]
        columns = np.arange(self.columns) if self.occupied is None else np.array(self.occupied)
        if not others:
            return columns
        return np.append(columns[~np.isin(columns, others)], np.array(self.added, np.int64))

    @functools.cached_property
    def is_numeric(self) -> np.ndarray:
        """Whether each feature is a number, and not a category."""
        return ~among(self.used, self.categories)

    @functools.cached_property
    def _has_only_numbers(self) -> bool:
        """Whether each column but the label is a feature, and a plain number."""
        return len(self.used) == self.unlabelled_width and not (
            self.categories or self.kinds or self.notations or self.added
        )

    @property
    def unlabelled_width(self) -> int:
        return self.columns - (self.label is not None)

    def name(self, column: int) -> str:
        return self.names[column] if self.names and self.names[column] else f"x{column}"

    @property
    def note_on_ids(self) -> str:
        """One line for the user, or nothing."""
        if not self.ids:
            return ""
        return (
            f"left out as ids: {some(map(self.name, self.ids), len(self.ids))}; "
            "list one in data.numeric or data.categorical to learn from it"
        )

    def known(self, keys: Any) -> Known:
        return Known(keys, self.origin)

    def roles(
        self, source: str, options: Data, names: list[str] | None, count: int, labelled: bool
    ) -> Roles:
        if labelled and not self.categories:
            return Roles(set(), None)  # A wider sparse matrix may be bringing new columns.
        places, label = self.locate(source, names, count, labelled, options)
        return Roles(set(places[~self.is_numeric].tolist()) - {-1}, label)

    def expectation(self, source: str, options: Data, classes: list[str]) -> Expectation:
        categories, labels = self._folded_categories, frozenset(map(folded_name, classes)) - {""}
        names = [*(self.names or []), *([options.label] if isinstance(options.label, str) else [])]
        return Expectation(
            functools.partial(self.roles, source, options),
            names=frozenset(map(folded_name, names)) - {""},
            values=categories | labels if labels else categories,
            classes=labels - categories,
            is_needed=self._is_needed,
            widths=(self.unlabelled_width, self.unlabelled_width + 1),
            label=-1 if self.label is None else self.label,
            decimal=self.decimal,
        )

    @functools.cached_property
    def _folded_categories(self) -> frozenset[str]:
        keys = itertools.chain(*self.categories.values())
        return frozenset(map(folded_name, filter(None, keys))) - {""}

    @functools.cached_property
    def _known_categories(self) -> list[Known]:
        return list(map(self.known, self.categories.values()))

    @functools.cached_property
    def _feature_names(self) -> set[str]:
        return {folded_name(self.name(column)) for column in self.used}

    def _is_needed(self, name: str) -> bool:
        return folded_name(name) in self._feature_names or not self._has_named_features

    @functools.cached_property
    def _has_named_features(self) -> bool:
        return bool(self.names and all(self.names[column] for column in self.used))

    def is_matched_by_name(self, names: list[str] | None) -> bool:
        return bool(names) and self._has_named_features

    def locate(
        self, source: str, names: list[str] | None, count: int, labelled: bool, options: Data
    ) -> tuple[np.ndarray, int | None]:
        """Where a table has each feature, or -1, and where it has the label, if anywhere."""
        used, label, bare = self.used, None, self.unlabelled_width
        if options.label is not None and not labelled:
            label = find_column(options.label, names, count, "data.label", source)
        if names and self.names and self.is_matched_by_name(names):
            places = np.array(Names(names, source).find(self.names))
            if lacking := [self.names[c] for c in used[places[used] < 0] if c not in self.added]:
                raise InputError(f"{source} lacks the column {some(lacking)}")
            if label is None and not labelled:
                spare = sorted(set(range(count)) - set(places.tolist()))
                named = -1 if self.label is None else int(places[self.label])
                label = spare[0] if self.label is None and len(spare) == 1 else named
            return places[used], None if label == -1 else label
        if self.appended and not labelled:
            raise InputError(f"{source} needs a header, since extend gave the network new columns")
        if label is None and count == bare + 1 and not labelled:
            label = count - 1 if self.label is None else self.label
        # The columns that the user set aside may be left out, all of them, and the ids with them.
        for absent in ([], sorted(set(self.ignored) - set(self.ids)), self.ignored):
            if count - (label is not None) == bare - len(absent):
                places = used - np.searchsorted(sorted([*absent, *self._labels]), used)
                return places if label is None else places + (places >= label), label
        if labelled:
            raise InputError(f"{source} has {count} columns, but the network needs {bare}")
        raise InputError(
            f"{source} has {count} columns, but the network needs {bare}, or {bare + 1} with labels"
        )

    def place_in(self, table: Table, column: Column) -> int | None:
        """Where a later table has this column of the training table, if it has it at all."""
        width = self.columns - self.appended
        if isinstance(column, int):
            if not (table.names and self.names):
                is_whole = table.width == width and not table.open_ended
                return column % width if is_whole else None
            column = self.names[column % width]
        if not table.names and self.names:
            place = Names(self.names, table.source).find([column])[0]
            return self.place_in(table, place) if 0 <= place < width else None
        place = Names(table.names or [], table.source).find([column])[0]
        return place if place >= 0 else None

    def extract(
        self, table: Table, options: Data, labelled: bool = False
    ) -> tuple[Features, int | None]:
        """A table's features, of the kinds that they had in training, and its label column."""
        labelled = labelled or table.labels is not None or table.open_ended
        if table.open_ended:
            table = with_width(table, self.first_index_of(table, options), self.unlabelled_width)
        is_matrix = not (table.names or table.texts or table.kinds or options.missing)
        if labelled and is_matrix and self._has_only_numbers and table.width == len(self.used):
            numbers = finite(table.numbers, table, np.arange(table.width))
            return Features(numbers, np.empty((0, len(table)), np.int32)), None
        places, label = self.locate(table.source, table.names, table.width, labelled, options)
        used, is_numeric = self.used, self.is_numeric
        written = among(used, self.kinds.keys() | self.notations.keys())
        place_of = dict(zip(used[written].tolist(), places[written].tolist(), strict=True))
        numbers = numbers_of(
            table,
            places[is_numeric],
            {place_of[c]: kind for c, kind in self.kinds.items() if c in place_of},
            options,
            self.origin == "respelt",
            {place_of[c]: notation for c, notation in self.notations.items() if c in place_of},
        )
        if self.added:
            numbers = _gaps_as_zeros(numbers, among(used[is_numeric], self.added))
        codes = np.full((len(self.categories), len(table)), MISSING, np.int32)
        for line, place, known in zip(
            codes, places[~is_numeric], self._known_categories, strict=True
        ):
            if place >= 0:
                line[:] = vocabulary.look_up(table.text(place), known, options)
        return Features(numbers, codes), label

    def first_index_of(self, table: Table, options: Data, learning: bool = False) -> int:
        """The index from which a later LIBSVM file counts: as stated, or else as in training."""
        if options.first_index is not None:
            return options.first_index
        lowest, highest = table.index_range
        # With other indices, or in rows to learn from that lack index 1, that is a new column.
        is_shifted = highest == self.unlabelled_width and table.first_row == 0
        is_shifted &= lowest == 1 if learning else lowest > 0
        if lowest == 0 if self.first_index else is_shifted:
            raise InputError(
                f"{table.source} seems to count columns from {1 - self.first_index}, but training "
                f"counted from {self.first_index}; set data.first_index to the one that it uses"
            )
        return self.first_index


def with_width[AnyTable: Table](table: AnyTable, first_index: int, width: int) -> AnyTable:
    """A LIBSVM table with definite columns. Those that training never saw carry no weight."""
    if first_index and (table.numbers.indices == 0).any():
        row = np.searchsorted(table.numbers.indptr, table.numbers.indices.argmin(), side="right")
        raise InputError(f"{table.where(int(row) - 1)} has index 0, but data.first_index is 1")
    return replace(table, numbers=resized(table.numbers[:, first_index:], width), open_ended=False)


def _gaps_as_zeros(numbers: Any, columns: np.ndarray) -> Any:
    """The rows that came before a column count as 0 in it, and so does any row that lacks it."""
    if isinstance(numbers, np.ndarray):
        return np.where(np.isnan(numbers) & columns, 0, numbers)
    numbers = numbers.copy()
    numbers.data[np.isnan(numbers.data) & columns[numbers.indices]] = 0
    return numbers
