"""Deciding what each column of a training table is."""

import re

import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.data import vocabulary
from m3mpi.data.schema import Schema, cell_values, find_column, with_first_index
from m3mpi.errors import MAX_CATEGORIES, InputError
from m3mpi.io import cells
from m3mpi.io.table import Expectation, Table, Text

_FEW_ROWS = 20  # below this, values that never repeat prove nothing
_MANY_VALUES = 20  # more distinct numbers than this are measurements, not codes
_ID_NAME = re.compile(
    r"(?i)|(.*[ _.-])?(id|idx|index|row|no|nr)\.?|unnamed: 0|#|(?-i:.*[a-z]I[dD])"
)


def expectation(source: str, options: Data) -> Expectation:
    def text_columns(names: list[str] | None, count: int) -> set[int]:
        label = -1 if options.label is None else options.label
        codes = range(count) if options.categorical == "all" else declared
        found = {find_column(own, names, count, "data.categorical", source) for own in codes}
        return {find_column(label, names, count, "data.label", source), *found}

    declared = [] if isinstance(options.categorical, str) else options.categorical
    named = [options.label, *options.ignore, *declared]
    return Expectation(text_columns, frozenset(n.casefold() for n in named if isinstance(n, str)))


def infer(table: Table, options: Data, group: Column | None) -> Schema:
    first_index = int(not table.open_ended or not (table.numbers.indices == 0).any())
    if table.open_ended:
        if table.labels is None:
            raise InputError(f"{table.source} has no labels")
        table = with_first_index(table, first_index, table.width - first_index)

    def find(columns: list[Column], key: str) -> set[int]:
        return {find_column(c, table.names, table.width, key, table.source) for c in columns}

    label = None
    if table.labels is None:
        (label,) = find([-1 if options.label is None else options.label], "data.label")
    ignored = find(options.ignore, "data.ignore") | find(
        [] if group is None else [group], "decompose.group"
    )
    if label in ignored:
        raise InputError(
            f"column {table.column_name(label or 0)} is the label, so it cannot be ignored; "
            "name the label with --label"
        )
    if table.width == len(ignored) + (label is not None):
        raise InputError(
            f"{table.source} has no columns besides the label; if it should, set data.separator"
        )
    numeric = find(options.numeric, "data.numeric")
    if isinstance(options.categorical, list):
        declared = find(options.categorical, "data.categorical")
    else:
        declared = set(range(table.width if options.categorical == "all" else 0))
    empty = _empty_columns(table, options) - numeric - declared - {label}
    if len(ignored | empty) + (label is not None) < table.width:
        ignored |= empty
    declared |= table.declared
    if table.names:
        find(list(filter(None, table.names[:1])), "the header")  # which refuses repeated names
        for column in set(range(table.width)) - ignored - numeric - declared - {label}:
            _refuse_row_numbers(table, column)
    categories, dates = {}, []
    for column in sorted((declared | set(table.texts)) - ignored - numeric - {label}):
        text, what = table.text(column), f"{table.source}: column {table.column_name(column)}"
        if column in declared or not _is_numeric(text, options, what):
            keys = vocabulary.collect(text, options, what).keys
            _refuse_unlearnable(
                keys, len(table), what, column in declared and options.categorical != "all"
            )
            categories[column] = keys
        elif _holds_dates(text):
            dates.append(column)
    return Schema(
        columns=table.width,
        names=table.names,
        label=label,
        ignored=sorted(ignored),
        categories=categories,
        first_index=first_index,
        decimal=table.decimal,
        dates=dates,
    )


def _is_numeric(text: Text, options: Data, what: str) -> bool:
    """Whether any words are strays among numbers, and not categories such as 2, 3, 4, 5more."""
    values, is_word = cell_values(text, options)
    counts = np.bincount(text.codes, minlength=len(text.cells))
    words, numbers = counts[is_word].sum(), counts[~np.isnan(values)].sum()
    varied = np.count_nonzero(~np.isnan(values)) > _MANY_VALUES
    if words == 0 or words == 1 < numbers or 20 * words <= numbers:
        return True
    if (varied or (values % 1 > 0).any()) and words < numbers:
        return True
    if varied and np.count_nonzero(is_word) <= 3:  # such as "None", however often it stands
        return True
    tidied = {code: cells.tidy(text.cells[code]) for code in np.flatnonzero(is_word)}
    dressed = [code for code, cell in tidied.items() if cells.DRESSED_NUMBER.fullmatch(cell)]
    with_units = [code for code, cell in tidied.items() if cells.WITH_UNIT.fullmatch(cell)]
    if (
        len(with_units) > 2 * _MANY_VALUES
        and len({_unit(tidied[code]) for code in with_units}) <= 3
    ):
        dressed = sorted({*dressed, *with_units})
    if 2 * counts[dressed].sum() > words:
        raise InputError(
            f"{what} has cells such as {text.cells[dressed[0]].strip()!r}; write plain numbers or "
            "YYYY-MM-DD dates, or list the column in data.categorical or data.ignore"
        )
    return False


def _holds_dates(text: Text) -> bool:
    """Of a numeric column."""
    if any(map(cells.NUMBER.fullmatch, map(cells.tidy, text.cells))):
        return False
    return any(cells.number(cell) is not None for cell in map(cells.tidy, text.cells))


def _unit(cell: str) -> str:
    return cell.lstrip("+-0123456789., ")


def _empty_columns(table: Table, options: Data) -> set[int]:
    """Those with no value at all, which teach nothing and may hold anything later."""
    missing, empty = cells.markers(options.missing), set()
    for column, text in table.texts.items():
        if all(cells.tidy(cell).casefold() in missing for cell in text.cells):
            empty.add(column)
    if isinstance(table.numbers, np.ndarray) and table.numbers.dtype.kind == "f":
        suspects = np.flatnonzero(np.isnan(table.numbers[0]))
        places = suspects[np.isnan(table.numbers[:, suspects]).all(axis=0)]
        empty.update(np.delete(np.arange(table.width), list(table.texts))[places].tolist())
    return empty


def _refuse_unlearnable(keys: list[str], rows: int, what: str, declared: bool) -> None:
    if len(keys) > 0.98 * rows and rows >= _FEW_ROWS and not declared:
        raise InputError(f"{what} differs in every row, like an id; list it in data.ignore")
    if len(keys) > MAX_CATEGORIES:
        raise InputError(
            f"{what} has {len(keys)} categories, and the limit is {MAX_CATEGORIES}; "
            "list it in data.ignore"
        )


def _refuse_row_numbers(table: Table, column: int) -> None:
    """An id that is a number would give the class away wherever the rows are sorted by it."""
    if len(table) < _FEW_ROWS or not _ID_NAME.fullmatch((table.names or [])[column]):
        return
    distinct = table.text(column).cells
    if len(distinct) == len(table) and all(cells.key(cell).isdigit() for cell in distinct):
        raise InputError(
            f"{table.source}: column {table.column_name(column)} looks like an id; "
            "list it in data.ignore, or in data.numeric to learn from it"
        )
