"""Deciding what each column of a training table is. Only untyped cells are guessed at."""

import functools
from typing import Any, Literal

import numpy as np

from m3mpi.config.options import Column, Data, Validation
from m3mpi.dataset import vocabulary
from m3mpi.dataset.columns import Names, find_column, folded_name, parsed_cells
from m3mpi.dataset.profile import Profile
from m3mpi.dataset.schema import Schema, with_width
from m3mpi.errors import MAX_CATEGORIES, InputError
from m3mpi.io import cells
from m3mpi.io.cells import Kind
from m3mpi.io.table import Expectation, Roles, Text

_FEW_ROWS = 20  # Below this, values that never repeat prove nothing.
_MANY_VALUES = 20  # More distinct numbers than this are measurements, not codes.
_MOST_EMPTY_COLUMNS = 1 << 14


def expectation(source: str, options: Data) -> Expectation:
    """What a reader may assume about a training table."""
    listed = [] if isinstance(options.categorical, str) else options.categorical
    named = [options.label, options.weight, *options.ignore, *options.numeric, *listed]
    names = frozenset(folded_name(name) for name in named if isinstance(name, str))
    return Expectation(functools.partial(_roles, source, options), names)


def _roles(
    source: str, options: Data, names: list[str] | None, count: int, labelled: bool
) -> Roles:
    listed = (
        range(count)
        if options.categorical == "all"
        else []
        if options.categorical == "auto"
        else options.categorical
    )
    categories = {find_column(own, names, count, "data.categorical", source) for own in listed}
    label = -1 if options.label is None else options.label
    return Roles(
        categories, None if labelled else find_column(label, names, count, "data.label", source)
    )


def first_index_of(table: Profile, options: Data) -> Literal[0, 1]:
    if options.first_index is not None:
        return options.first_index
    return 0 if table.open_ended and table.index_range[0] == 0 else 1


def infer(table: Profile, options: Data, group: Column | None, validation: Validation) -> Schema:
    first_index = first_index_of(table, options)
    occupied = occupied_columns(table, first_index)
    if table.open_ended:
        if table.labels is None:
            raise InputError(f"{table.source} has no labels")
        table = with_width(table, first_index, table.width - first_index)

    def find(columns: list[Any], key: str) -> set[int]:
        given = (column for column in columns if column is not None)
        return {find_column(own, table.names, table.width, key, table.source) for own in given}

    Names(table.names or [], table.source)  # It refuses repeated names.
    label = None
    if table.labels is None:
        (label,) = find([-1 if options.label is None else options.label], "data.label")
    ignored = find(options.ignore, "data.ignore") | find([group], "decompose.group")
    ignored |= find([options.weight], "data.weight") | find([validation.group], "validation.group")
    if label in ignored:
        raise InputError(
            f"column {table.column_name(label or 0)} is the label, so it cannot be ignored; "
            "name the label with --label"
        )
    unused = ignored | ({label} - {None})
    if table.width == len(unused):
        raise InputError(
            f"{table.source} has no columns besides the label",
            command="if it should, set data.separator",
        )
    numeric = find(options.numeric, "data.numeric") | find([validation.time], "validation.time")
    listed = find(
        [] if isinstance(options.categorical, str) else options.categorical, "data.categorical"
    )
    coded = set(range(table.width)) if options.categorical == "all" else listed
    empty = empty_columns(table, options) - unused - numeric - coded
    empty = empty if len(unused | empty) < table.width else set()
    notable = (
        coded
        | table.categorical
        | table.texts.keys()
        | table.kinds.keys()
        | table.first_values.keys()
    )
    categories = {}
    kinds: dict[int, Kind] = {}
    for column in sorted(notable - unused - empty):
        if column in numeric:
            kind = numeric_kind(table, column, options)
        else:
            kind = "text" if column in coded else kind_of(table, column, options)
        if kind == "text":
            categories[column] = categories_of(table, column, options, column in listed)
        elif kind != "number":
            kinds[column] = kind
    return Schema(
        columns=table.width,
        names=table.names,
        label=label,
        ignored=sorted(ignored),
        empty=sorted(empty),
        categories=categories,
        kinds=kinds,
        origin="untyped" if table.decimal or _is_untyped(table.labels) else "declared",
        first_index=first_index,
        decimal=table.decimal or ".",
        occupied=None if occupied is None or categories else occupied.tolist(),
    )


def occupied_columns(table: Profile, first_index: int) -> np.ndarray | None:
    """A sparse matrix's columns with values, if most have none, as after feature hashing."""
    if table.occupied is None or table.names or len(table.occupied) == 0:
        return None
    if table.width <= 2 * len(table.occupied) + _MOST_EMPTY_COLUMNS:
        return None
    return np.asarray(table.occupied - first_index * table.open_ended)


def _is_untyped(text: Text | None) -> bool:
    return text is not None and text.kind == "untyped"


def named(table: Profile, column: int) -> str:
    return f"{table.source}: column {table.column_name(column)}"


def kind_of(table: Profile, column: int, options: Data) -> Kind:
    """What the source declares, or else what the cells suggest. Categories are `text`."""
    if column in table.categorical:
        return "text"
    text = table.text(column) if column in table.texts else None
    kind = table.kinds.get(column, "number") if text is None else text.kind
    if text and kind == "untyped":
        kind = _guess(text, options, named(table, column))
    elif text and kind == "text":
        _refuse_measurements_as_text(text, options, named(table, column))
    if kind == "number" and len(table) >= _FEW_ROWS and column in table.first_values:
        _refuse_row_numbers(table, column)
    return kind


def numeric_kind(table: Profile, column: int, options: Data) -> Kind:
    """The kind of a column that the user calls numeric."""
    if column not in table.texts:
        return table.kinds.get(column, "number")
    text = table.text(column)
    return _commonest(parsed_cells(text, options)[0], text.counts)


def _commonest(kinds: np.ndarray, counts: np.ndarray) -> Kind:
    numeric: list[Kind] = ["number", "date", "duration"]
    return max(numeric, key=lambda kind: counts[kinds == kind].sum())


def _guess(text: Text, options: Data, what: str) -> Kind:
    """Words are either strays among numbers, or show categories such as 2, 3, 4, 5more."""
    (kinds, values), counts = parsed_cells(text, options), text.counts
    if set(kinds) - {""} == {"boolean"}:
        return "boolean"
    kind = _commonest(kinds, counts)
    is_word, values = (kinds != kind) & (kinds != ""), values[kinds == kind]
    words, numbers = counts[is_word].sum(), counts[kinds == kind].sum()
    varied, has_fractions = len(values) > _MANY_VALUES, (values[np.isfinite(values)] % 1).any()
    if kind == "number" and not has_fractions and _padding_matters(text, kinds == kind):
        return "text"
    if words == 0 or words == 1 < numbers or 20 * words <= numbers:
        return kind
    if (varied or has_fractions) and words < numbers:
        return kind
    if varied and np.count_nonzero(is_word) <= 3:  # Such as "None", however often it stands.
        return kind
    _refuse_dressed_numbers(text, is_word, what)
    return "text"


def _padding_matters(text: Text, is_number: np.ndarray) -> bool:
    """Whether two cells, such as 007 and 7, differ only by the zeros in front."""
    digits = {
        cell for code in np.flatnonzero(is_number) if (cell := text.cells[code].strip()).isdigit()
    }
    return len({cell.lstrip("0") for cell in digits}) < len(digits)


def _refuse_dressed_numbers(text: Text, is_word: np.ndarray, what: str) -> None:
    tidied = {code: cells.tidy(text.cells[code]) for code in np.flatnonzero(is_word)}
    dressed = [code for code, cell in tidied.items() if cells.DRESSED_NUMBER.fullmatch(cell)]
    with_units = [code for code, cell in tidied.items() if cells.WITH_UNIT.fullmatch(cell)]
    units = {tidied[code].lstrip("+-0123456789., ") for code in with_units}
    if len(with_units) > 2 * _MANY_VALUES and len(units) <= 3:
        dressed = sorted({*dressed, *with_units})
    if 2 * text.counts[dressed].sum() > text.counts[is_word].sum():
        raise InputError(
            f"{what} has cells such as {text.cells[dressed[0]].strip()!r}; write plain numbers or "
            "YYYY-MM-DD dates, or list the column in data.categorical or data.ignore"
        )


def _refuse_measurements_as_text(text: Text, options: Data, what: str) -> None:
    """As categories they would lose their order, and no later value would be one of them."""
    sample = text._replace(cells=text.cells[:5])
    if len(text.cells) <= _MANY_VALUES or "text" in parsed_cells(sample, options)[0]:
        return
    kinds, values = parsed_cells(text, options)
    values, found = values[np.isfinite(values)], set(kinds) - {""}
    are_fractions = found == {"number"} and (values % 1).any() and len(set(values)) == len(values)
    if are_fractions or found == {"date"}:
        raise InputError(
            f"{what} holds {found.pop()}s as text; list it in data.numeric if they are "
            "quantities, or in data.categorical if they are codes"
        )


def empty_columns(table: Profile, options: Data) -> set[int]:
    empty, missing = set(), cells.markers(options.missing)
    for column, text in table.texts.items():
        markers = missing if text.kind == "untyped" else {""}
        if all(cells.tidy(cell).casefold() in markers for cell in text.cells):
            empty.add(column)
    return empty | table.blank


def categories_of(table: Profile, column: int, options: Data, listed: bool) -> list[str | None]:
    what = named(table, column)
    keys = vocabulary.collect(table.text(column), options, what)[0].keys
    is_declared = listed or (column in table.categorical and options.categorical != "all")
    if len(keys) > 0.98 * len(table) and len(table) >= _FEW_ROWS and not is_declared:
        raise InputError(f"{what} differs in every row, like an id; list it in data.ignore")
    refuse_too_many(keys, what)
    return list(keys)


def refuse_too_many(keys: list[Any], what: str) -> None:
    if len(keys) > MAX_CATEGORIES:
        raise InputError(
            f"{what} has {len(keys)} categories, and the limit is {MAX_CATEGORIES}; "
            "list it in data.ignore"
        )


def _refuse_row_numbers(table: Profile, column: int) -> None:
    """An id that is a number would give the class away wherever the rows are sorted by it."""
    values = [cell.strip().removesuffix(".0") for cell in table.first_values[column]]
    if len(set(values)) == len(values) and all(map(str.isdigit, values)):
        raise InputError(
            f"{named(table, column)} looks like an id; "
            "list it in data.ignore, or in data.numeric to learn from it"
        )
