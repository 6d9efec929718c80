"""Deciding what each column of a training table is. Only untyped cells are guessed at."""

import functools
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from m3mpi.config.options import Column, Data, Validation
from m3mpi.dataset import ids, notation, vocabulary
from m3mpi.dataset.columns import PLAIN, Names, Notation, find_column, parsed_cells
from m3mpi.dataset.profile import Profile
from m3mpi.dataset.schema import Schema, with_width
from m3mpi.errors import MAX_CATEGORIES, InputError
from m3mpi.io import cells, dates
from m3mpi.io.cells import Kind, folded_name
from m3mpi.io.table import Expectation, Roles, Text

_MANY_VALUES = 20  # More distinct numbers than this are measurements, not codes.
_MOST_EMPTY_COLUMNS = 1 << 14
# Numbers and dates in forms whose value would be a guess.
_DRESSED_NUMBER = re.compile(
    r"[-+(]?[$€£¥] ?[-+]?[\d.,' ]+\)?|[-+]?\d[\d.,' ]* ?[%$€£¥]|[-+]?\d{1,3}([' ]\d{3})+([.,]\d+)?"
    r"|\(\d[\d.,]*\)|[-+]?\d*,\d+|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\3\d{1,4}( .*)?|\d[\d.,]*-"
)


class ColumnType(NamedTuple):
    kind: Kind  # Categories are `text`.
    notation: Notation = PLAIN


_NUMBER = ColumnType("number")


def expectation(source: str, options: Data) -> Expectation:
    """What a reader may assume about a training table."""
    listed = [] if isinstance(options.categorical, str) else options.categorical
    named = [options.label, options.weight, *options.ignore, *options.numeric, *listed]
    names = frozenset(folded_name(name) for name in named if isinstance(name, str))
    ignored = {folded_name(name) for name in options.ignore if isinstance(name, str)}
    return Expectation(
        functools.partial(_roles, source, options),
        names,
        is_needed=functools.partial(_is_not_among, ignored),
    )


def _is_not_among(ignored: set[str], name: str) -> bool:
    return folded_name(name) not in ignored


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
    categories = {find_column(c, names, count, "data.categorical", source) for c in listed}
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
        return {find_column(c, table.names, table.width, key, table.source) for c in given}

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
    notable = coded | table.categorical | table.texts.keys() | table.kinds.keys()
    types = {
        column: ColumnType("text")
        if column in coded and column not in numeric
        else type_of(table, column, options, column in numeric)
        for column in sorted(notable - unused - empty)
    }
    kept = numeric | listed | table.categorical
    suspects = types.keys() | table.counters.keys() | table.first_values.keys()
    left_out = {
        column
        for column in suspects - unused - empty - kept
        if is_id(table, column, types.get(column, _NUMBER))
    }
    if len(unused | empty | left_out) == table.width:
        _refuse_named_ids(table, left_out)
        left_out = set()
    types = {column: types[column] for column in types if column not in left_out}
    categories = {
        column: categories_of(table, column, options, column in listed)
        for column, (kind, _) in types.items()
        if kind == "text"
    }
    return Schema(
        columns=table.width,
        names=table.names,
        label=label,
        ignored=sorted(ignored | left_out),
        ids=sorted(left_out),
        empty=sorted(empty),
        categories=categories,
        kinds={c: kind for c, (kind, _) in types.items() if kind not in ("text", "number")},
        notations={c: written for c, (_, written) in types.items() if written != PLAIN},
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


def type_of(table: Profile, column: int, options: Data, is_numeric: bool = False) -> ColumnType:
    """What the source declares, or else what the cells suggest, unless the user calls the column
    numeric."""
    if column in table.categorical and not is_numeric:
        return ColumnType("text")
    if column not in table.texts:
        return ColumnType(table.kinds.get(column, "number"))
    text, what = table.text(column), named(table, column)
    if text.kind not in ("text", "untyped"):
        return ColumnType(text.kind)
    if unit := notation.of_amounts(text, options, what, is_numeric):
        return ColumnType("number", unit)
    if is_numeric:
        kind = _commonest(parsed_cells(text, options)[0], text.counts)
    else:
        kind = (_guess if text.kind == "untyped" else _kind_of_declared)(text, options, what)
    return ColumnType(kind, notation.of_dates(text, options) if kind == "date" else PLAIN)


def is_id(table: Profile, column: int, column_type: ColumnType) -> bool:
    if ids.counts_rows(table, column) or ids.is_named_like_one(table, column):
        return column_type.kind in ("number", "text")
    if column_type.kind != "text" or not ids.is_distinct_text(table, column):
        return False
    text = table.text(column)
    sample = text._replace(cells=text.cells[:_MANY_VALUES], repeats=text.counts[:_MANY_VALUES])
    _refuse_dressed_numbers(sample, np.ones(len(sample.cells), bool), named(table, column))
    return True


def _refuse_named_ids(table: Profile, columns: set[int]) -> None:
    """In a table that has nothing else, a counter under another name may be a measurement."""
    for column in sorted(columns):
        if ids.is_named_like_one(table, column):
            raise InputError(
                f"{named(table, column)} looks like an id; "
                "list it in data.ignore, or in data.numeric to learn from it"
            )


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
    lettered = sum(text.cells[code].lstrip()[:1].isalpha() for code in np.flatnonzero(is_word))
    if kind == "number" and not has_fractions and lettered > _MANY_VALUES:
        return "text"  # Such as tickets, some 17599 and some PC 17599.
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


def _is_dressed(cell: str) -> bool:
    return bool(_DRESSED_NUMBER.fullmatch(cell)) or dates.resembles(cell)


def _refuse_dressed_numbers(text: Text, is_word: np.ndarray, what: str) -> None:
    words = np.flatnonzero(is_word)
    dressed = [code for code in words if _is_dressed(cells.tidy(text.cells[code]))]
    if 2 * text.counts[dressed].sum() > text.counts[words].sum():
        raise InputError(
            f"{what} has cells such as {text.cells[dressed[0]].strip()!r}; write plain numbers or "
            "YYYY-MM-DD dates, or list the column in data.categorical or data.ignore"
        )


def _kind_of_declared(text: Text, options: Data, what: str) -> Kind:
    """Declared text is categories, unless it is dates. Fractions are refused: as categories they
    would lose their order, and no later value would be one of them."""
    sample = parsed_cells(text._replace(cells=text.cells[:_MANY_VALUES]), options)[0]
    if 2 * np.count_nonzero(sample == "text") > len(sample):
        return "text"
    kinds, values = parsed_cells(text, options)
    values, present = values[np.isfinite(values)], set(kinds) - {""}
    is_varied = len(text.cells) > _MANY_VALUES
    if present == {"date"} or (is_varied and 2 * np.count_nonzero(kinds == "date") > len(kinds)):
        return "date"
    are_fractions = present == {"number"} and (values % 1).any() and len(set(values)) == len(values)
    if are_fractions and is_varied:
        raise InputError(
            f"{what} holds numbers as text; list it in data.numeric if they are "
            "quantities, or in data.categorical if they are codes"
        )
    return "text"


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
    if len(keys) > ids.DISTINCT * len(table) and len(table) >= ids.FEW_ROWS and not is_declared:
        raise InputError(
            f"{what} differs in every row, like an id or free text; list it in data.ignore"
        )
    refuse_too_many(keys, what)
    return list(keys)


def refuse_too_many(keys: list[Any], what: str) -> None:
    if len(keys) > MAX_CATEGORIES:
        raise InputError(
            f"{what} has {len(keys)} categories, and the limit is {MAX_CATEGORIES}; "
            "list it in data.ignore"
        )
