"""The roles of the training table's columns, and finding those columns in any later table."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.data import vocabulary
from m3mpi.errors import InputError, nearest, some
from m3mpi.io import cells
from m3mpi.io.table import Expectation, Table, Text, dense, resized


class Features(NamedTuple):
    numbers: Any  # the numeric columns, with NaN where missing
    categories: np.ndarray  # a line for each categorical column, as from `vocabulary.look_up`

    def take(self, rows: np.ndarray | slice) -> "Features":
        return Features(self.numbers[rows], self.categories[:, rows])


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    columns: int
    names: list[str] | None
    label: int | None
    ignored: list[int]
    categories: dict[int, list[str]]
    first_index: int  # of LIBSVM files: 0 or 1
    decimal: str
    dates: list[int] = []  # the numeric columns that were written as dates

    @property
    def used(self) -> np.ndarray:
        """The columns that are features."""
        unused = self.ignored if self.label is None else [*self.ignored, self.label]
        return np.delete(np.arange(self.columns), unused) if unused else np.arange(self.columns)

    @property
    def is_numeric(self) -> np.ndarray:
        """For each feature."""
        return ~_among(self.used, self.categories)

    def name(self, column: int) -> str:
        return self.names[column] if self.names and self.names[column] else f"x{column}"

    def expectation(self, source: str, options: Data, labels: list[str]) -> Expectation:
        def text_columns(names: list[str] | None, count: int) -> set[int]:
            found, label = self._locate(source, names, count, False, options)
            return {*found[~self.is_numeric].tolist(), *([] if label is None else [label])}

        values = [*labels, *(key for keys in self.categories.values() for key in keys)]
        names = [*(self.names or []), *([options.label] if isinstance(options.label, str) else [])]
        bare, label = self.columns - (self.label is not None), self.label
        return Expectation(
            text_columns,
            names=_folded(names),
            values=_folded(values),
            widths=(bare, bare + 1),
            label=-1 if label is None else label,
            decimal=self.decimal,
        )

    def _locate(
        self, source: str, names: list[str] | None, count: int, labelled: bool, options: Data
    ) -> tuple[np.ndarray, int | None]:
        """Where a table has the features, and the label if it has that."""
        used, label = self.used, None
        if options.label is not None and not labelled:
            label = find_column(options.label, names, count, "data.label", source)
        if names and self.names and all(self.names[column] for column in used):
            places = _places_by_name(names, source)
            wanted = [self.names[column] for column in used]
            found = [places.get(name, places.get(_fold(name), -1)) for name in wanted]
            if lacking := [name for name, at in zip(wanted, found, strict=True) if at < 0]:
                raise InputError(f"{source} lacks the column {some(lacking)}")
            if label is None and self.label is not None:
                name = self.names[self.label]
                label = places.get(name, places.get(_fold(name)))
            elif label is None and count == self.columns + 1 and not labelled:
                label = next(c for c in reversed(range(count)) if c not in found)
            return np.array(found), label
        bare = self.columns - (self.label is not None)
        if label is None and count == bare + 1 and not labelled:
            label = count - 1 if self.label is None else self.label
        rest = np.arange(count) if label is None else np.delete(np.arange(count), label)
        if len(rest) == len(used):
            return rest, label
        if len(rest) == bare:
            return rest[used if self.label is None else used - (used > self.label)], label
        raise InputError(
            f"{source} has {count} columns, but the network needs {bare}, or {bare + 1} with labels"
        )

    def extract(self, table: Table, options: Data) -> tuple[Features, Text | None]:
        """A table's features, of the kinds that they had in training, and its labels."""
        if table.open_ended:
            table = with_first_index(table, self.first_index, len(self.used) + len(self.ignored))
        labelled = table.labels is not None or table.open_ended
        found, label = self._locate(table.source, table.names, table.width, labelled, options)
        is_numeric = self.is_numeric
        for column in found[_among(self.used, self.dates)] if self.dates else ():
            _refuse_numbers_for_dates(table, column)
        codes = [
            vocabulary.look_up(table.text(column), keys, options)
            for column, keys in zip(found[~is_numeric], self.categories.values(), strict=True)
        ]
        features = Features(
            _numbers(table, found[is_numeric], options),
            np.array(codes, np.int32).reshape(len(codes), len(table)),
        )
        labels = table.labels if label is None else table.text(label)
        if labels and options.label_strip:
            stripped = [cell.strip().strip(options.label_strip) for cell in labels.cells]
            labels = labels._replace(cells=stripped)
        return features, labels


def with_first_index(table: Table, first: int, width: int) -> Table:
    """A LIBSVM table with a definite width. Columns that training never saw carry no weight."""
    if first and (table.numbers.indices == 0).any():
        raise InputError(f"{table.source} counts columns from 0, but the training file from 1")
    numbers = resized(table.numbers[:, first:], width)
    return Table(
        table.source,
        numbers,
        {},
        None,
        table.labels,
        first_row=table.first_row,
        line_of=table.line_of,
    )


def _among(columns: np.ndarray, chosen: Collection[int]) -> np.ndarray:
    return np.isin(columns, list(chosen)) if chosen else np.zeros(len(columns), bool)  # quicker


def _fold(name: str) -> str:
    return cells.tidy(name).casefold()


def _folded(names: list[str]) -> frozenset[str]:
    return frozenset(map(_fold, names)) - {""}


def _places_by_name(names: list[str], source: str) -> dict[str, int]:
    exact: dict[str, int] = {}
    for place, name in enumerate(names):
        if exact.setdefault(name, place) != place and name:
            raise InputError(f"{source} has two columns named {name!r}")
    return {_fold(name): place for name, place in exact.items()} | exact


def find_column(column: Column, names: list[str] | None, count: int, key: str, source: str) -> int:
    if isinstance(column, int) and -count <= column < count:
        return column % count
    places = _places_by_name(names or [], source)
    if (place := places.get(str(column), places.get(_fold(str(column))))) is not None:
        return place
    if isinstance(column, int):
        raise InputError(f"{key} is {column}, but {source} has the columns 0 to {count - 1}")
    hint = nearest(column, names) if names else "it has no header, so give a position from 0"
    raise InputError(f"{key}: {source} has no column {column!r}; {hint}")


def cell_values(text: Text, options: Data) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct cell's number, or NaN, and whether it is a word instead."""
    missing = cells.markers(options.missing)
    found = [
        np.nan if c.casefold() in missing else cells.number(c) for c in map(cells.tidy, text.cells)
    ]
    return np.array(found, np.float64), np.array([value is None for value in found], bool)


def _numbers(table: Table, columns: np.ndarray, options: Data) -> Any:
    worded = _among(columns, table.texts)
    numbers, places = table.numbers, table.places(columns[~worded])
    if not np.array_equal(places, np.arange(numbers.shape[1])):
        numbers = numbers[:, places]
    if worded.any():
        plain, numbers = numbers, np.empty((len(table), len(columns)))
        numbers[:, ~worded] = dense(plain)
    for place in np.flatnonzero(worded):
        text = table.texts[columns[place]]
        values, is_word = cell_values(text, options)
        if is_word[text.codes].any():
            row = text.first_row(is_word)
            raise InputError(
                f"{table.where(row, columns[place])}: {text.cells[text.codes[row]].strip()!r} is "
                "not a number; mend it, list it in data.missing, "
                "or list the column in data.categorical"
            )
        numbers[:, place] = values[text.codes]
    _refuse_infinity(numbers, table, columns)
    return np.ascontiguousarray(numbers) if isinstance(numbers, np.ndarray) else numbers


def _refuse_numbers_for_dates(table: Table, column: int) -> None:
    """A spreadsheet may save dates as its own count of days, which starts in another year."""
    text = table.text(column)
    plain = np.array([bool(cells.NUMBER.fullmatch(cell.strip())) for cell in text.cells])
    if plain[text.codes].any():
        where = table.where(text.first_row(plain), column)
        raise InputError(f"{where} is a number, but training had dates there; write YYYY-MM-DD")


def _refuse_infinity(numbers: Any, table: Table, columns: np.ndarray) -> None:
    values = numbers if isinstance(numbers, np.ndarray) else numbers.data
    if values.dtype.kind != "f" or values.size == 0:
        return
    limit = np.finfo(np.float32).max
    if np.fmax.reduce(values, axis=None) > limit or np.fmin.reduce(values, axis=None) < -limit:
        row, place = (int(at[0]) for at in (abs(numbers) > limit).nonzero())
        raise InputError(
            f"{table.where(row, columns[place])}: {numbers[row, place]} is infinity, or too large"
        )
