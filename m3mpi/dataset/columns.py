"""Finding a table's columns by name or position, and reading them as numbers."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.dataset import kernels
from m3mpi.errors import InputError, nearest
from m3mpi.io import amounts, cells, dates
from m3mpi.io.cells import Kind, folded_name
from m3mpi.io.table import Table, Text, dense
from m3mpi.learners.core.rows import Rows

_NOUNS: dict[Kind, str] = {"date": "date", "duration": "duration"}  # All others are numbers.
_LARGEST = float(np.finfo(np.float32).max)
_FORMS = {"date": "; write YYYY-MM-DD", "duration": "; write HH:MM:SS"}


def among(columns: np.ndarray, chosen: Collection[int]) -> np.ndarray:
    return np.isin(columns, list(chosen)) if chosen else np.zeros(len(columns), bool)  # quicker


class Notation(msgspec.Struct, frozen=True, omit_defaults=True):
    """What it takes, beyond their kind, to read a column's cells."""

    date_order: dates.Order | None = None
    unit: str = ""
    decimal: str = "."  # of the cells with that unit


PLAIN = Notation()


class Names:
    """A header, in which a name is found as spelt, or else whatever its case and blanks."""

    def __init__(self, names: list[str], source: str) -> None:
        self.exact: dict[str, int] = {}
        for place, name in enumerate(names):
            if self.exact.setdefault(name, place) != place and name:
                raise InputError(f"{source} has two columns named {name!r}")

    def find(self, wanted: list[str]) -> list[int]:
        """The places of these names, or -1. No column answers to two of them."""
        if all(name in self.exact for name in wanted):
            return [self.exact[name] for name in wanted]
        spare = {folded_name(name): self.exact[name] for name in self.exact.keys() - set(wanted)}
        return [self.exact.get(name, spare.get(folded_name(name), -1)) for name in wanted]


def find_column(column: Column, names: list[str] | None, count: int, key: str, source: str) -> int:
    if isinstance(column, int) and -count <= column < count:
        return column % count
    if (place := Names(names or [], source).find([str(column)])[0]) >= 0:
        return place
    if isinstance(column, int):
        raise InputError(f"{key} is {column}, but {source} has the columns 0 to {count - 1}")
    hint = nearest(column, names) if names else "it has no header, so give a position from 0"
    raise InputError(f"{key}: {source} has no column {column!r}; {hint}")


def parsed_cells(
    text: Text, options: Data, notation: Notation = PLAIN
) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each distinct cell, which is empty for a missing value, and its value."""
    missing, order = cells.markers(options.missing), options.date_order or notation.date_order

    def parse(cell: str) -> tuple[str, float]:
        if cell.casefold() in missing:
            return "", np.nan
        if notation.unit and (amount := amounts.parse(cell)) and amount.unit == notation.unit:
            return cells.parse(amount.number, options.decimal or notation.decimal)
        return cells.parse(cell, text.decimal, order)

    parsed = [parse(cells.tidy(cell)) for cell in text.cells]
    return np.array([kind for kind, _ in parsed], str), np.array([value for _, value in parsed])


def numbers_of(
    table: Table,
    columns: np.ndarray,
    kinds: dict[int, Kind],
    options: Data,
    any_dates: bool,
    notations: Mapping[int, Notation] = {},
) -> Any:
    """These columns as one matrix. Those at -1 are absent, and count as 0.

    `kinds` has those of the table's columns that must not be plain numbers. With `any_dates`, a
    column of dates may stand for one of numbers.
    """
    for column in (kinds.keys() | table.kinds.keys()) - table.texts.keys():
        given, wanted = table.kinds.get(column, "number"), kinds.get(column, "number")
        if not _fits(given, wanted, any_dates) and column in columns:
            known = np.flatnonzero(~np.isnan(table.values(column)))
            if len(known):
                raise _other_kind(table.where(known[0], column), given, wanted)
    percentages = {column for column in notations if notations[column].unit == "%"}
    apart = among(columns, table.texts.keys() | percentages) | (columns < 0)
    numbers, places = table.numbers, table.places(columns[~apart])
    if len(places) != numbers.shape[1] or (np.diff(places) != 1).any():
        numbers = numbers.take(places, 1) if isinstance(numbers, np.ndarray) else numbers[:, places]
    if apart.any():
        plain, numbers = numbers, np.zeros((len(table), len(columns)))
        numbers[:, ~apart] = dense(plain)
    for place in np.flatnonzero(apart & (columns >= 0)):
        column = int(columns[place])
        wanted, notation = kinds.get(column, "number"), notations.get(column, PLAIN)
        numbers[:, place] = _parsed(table, column, wanted, notation, options, any_dates)
    return finite(_without_markers(numbers, options), table, columns)


def _without_markers(numbers: Rows, options: Data) -> Rows:
    """A number in `data.missing`, such as -999, is missing in typed columns as it is in text."""
    markers = [float(word) for word in options.missing or () if cells.NUMBER.fullmatch(word)]
    values = numbers if isinstance(numbers, np.ndarray) else numbers.data
    if not markers or not (is_marker := np.isin(values, markers)).any():
        return numbers
    if isinstance(numbers, np.ndarray):
        return np.where(is_marker, np.nan, numbers)
    marked = numbers.astype(np.float64)
    marked.data[is_marker] = np.nan
    return marked


def _fits(given: Any, wanted: Kind, any_dates: bool) -> bool:
    return _NOUNS.get(given) == _NOUNS.get(wanted) or (any_dates and given == "date")


def _other_kind(where: str, given: Any, wanted: Kind) -> InputError:
    """A spreadsheet may save dates as its own count of days, which starts in another year."""
    held, noun = _NOUNS.get(given, "number"), _NOUNS.get(wanted, "number")
    return InputError(f"{where} is a {held}, but training had {noun}s there{_FORMS.get(noun, '')}")


def _parsed(
    table: Table, column: int, wanted: Kind, notation: Notation, options: Data, any_dates: bool
) -> np.ndarray:
    text = table.text(column)
    kinds, values = parsed_cells(text, options, notation)
    if np.isnan(values[kinds == "date"]).any():
        notation = Notation(date_order=dates.order_of(map(cells.tidy, text.cells)))
        kinds, values = parsed_cells(text, options, notation)

    def refuse(marked: np.ndarray, fault: str) -> None:
        if marked[text.codes].any():
            row = text.first_row(marked)
            cell = text.cells[text.codes[row]].strip()
            raise InputError(f"{table.where(row, column)}: {cell!r} {fault}")

    others = [kind for kind in set(kinds) - {"", "text"} if not _fits(kind, wanted, any_dates)]
    if (marked := np.isin(kinds, others))[text.codes].any():
        row = text.first_row(marked)
        raise _other_kind(table.where(row, column), kinds[text.codes[row]], wanted)
    strays, noun = kinds == "text", _NOUNS.get(wanted, "number")
    if notation.unit:
        strays |= _lacks_unit(text, values, notation.unit)
        noun = f"number in {notation.unit!r}"
    elif wanted == "date" and (order := options.date_order or notation.date_order):
        noun = f"date in the order {order} (see data.date_order)"
    refuse(
        strays,
        f"is not a {noun}; mend it, list it in data.missing, "
        "or list the column in data.categorical",
    )
    refuse(
        (kinds == "date") & np.isnan(values),
        "could be more than one date; set data.date_order to day_first or month_first, "
        "or list the column in data.categorical",
    )
    return np.asarray(values[text.codes])


def _lacks_unit(text: Text, values: np.ndarray, unit: str) -> np.ndarray:
    """A column may leave its unit out altogether, unless 0.12 could then be 12%."""
    has_unit = np.array([unit in cell for cell in text.cells])
    return np.asarray(~has_unit & (abs(values) > 0) & (unit == "%" or has_unit.any()))


def finite(numbers: Any, table: Table, columns: np.ndarray) -> Any:
    """The numbers of these columns, row after row in memory, unless float32 cannot hold one."""
    if isinstance(numbers, np.ndarray):
        numbers = np.ascontiguousarray(numbers)
    values = numbers.reshape(-1) if isinstance(numbers, np.ndarray) else numbers.data
    if values.dtype.kind == "f" and kernels.any_beyond(values, _LARGEST):
        row, place = (int(at[0]) for at in (abs(numbers) > _LARGEST).nonzero())
        raise InputError(
            f"{table.where(row, columns[place])}: {numbers[row, place]} is infinity, or too large"
        )
    return numbers
