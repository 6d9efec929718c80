"""Growing a schema by the categories and the columns that a further training table brings."""

import contextlib
from collections.abc import Iterable

import msgspec
import numpy as np

from m3mpi.config.options import Column, Data
from m3mpi.dataset import inference, vocabulary
from m3mpi.dataset.columns import PLAIN, Names, find_column, parsed_cells
from m3mpi.dataset.inference import ColumnType
from m3mpi.dataset.profile import Profile
from m3mpi.dataset.schema import Schema, with_width
from m3mpi.errors import InputError


def grown(schema: Schema, table: Profile, options: Data) -> Schema:
    """A column that the old rows lack would mark the new ones, so only an option brings it in."""
    if table.open_ended or (table.names is None and not isinstance(table.numbers, np.ndarray)):
        first_index = schema.first_index_of(table, options) if table.open_ended else 0
        width = max(table.width - first_index, schema.unlabelled_width)
        if schema.names is None and schema.label is None and (schema.occupied or not schema.added):
            schema = msgspec.structs.replace(schema, columns=width)
        if (added := _newly_occupied(schema, table, first_index)).size:
            schema = msgspec.structs.replace(schema, added=[*schema.added, *added.tolist()])
        if table.open_ended:
            table = with_width(table, first_index, schema.unlabelled_width)
    labelled = table.labels is not None
    places, label = schema.locate(table.source, table.names, table.width, labelled, options)
    categories = dict(schema.categories)
    for (column, keys), place in zip(
        schema.categories.items(), places[~schema.is_numeric], strict=True
    ):
        if place in table.texts:
            what = inference.named(table, place)
            present = vocabulary.collect(table.text(place), options, what, schema.known(keys))[0]
            old = set(keys)
            categories[column] = [*keys, *(key for key in present.keys if key not in old)]
            inference.refuse_too_many(categories[column], what)
    schema = msgspec.structs.replace(schema, categories=categories)
    unused = inference.empty_columns(table, options) | {label, -1}
    unused |= _places(table, [*options.ignore, options.weight], "data.ignore")
    listed = [] if isinstance(options.categorical, str) else options.categorical
    numeric = _places(table, options.numeric, "data.numeric")
    coded = _places(table, listed, "data.categorical")
    for number, place in _spare_columns(schema, table, options):
        if place in unused:
            continue
        if place in numeric or place in coded:
            column_type = ColumnType("text")
            if place in numeric:
                column_type = inference.type_of(table, place, options, is_numeric=True)
            schema = _with_column(schema, number, table, place, column_type, options, True)
        elif number is not None:
            schema = _with_filled_column(schema, number, table, place, options)
    return schema


def _places(table: Profile, columns: Iterable[Column | None], key: str) -> set[int]:
    given = (column for column in columns if column is not None)
    return {find_column(column, table.names, table.width, key, table.source) for column in given}


def _newly_occupied(schema: Schema, table: Profile, first_index: int) -> np.ndarray:
    """A schema that lists its occupied columns grows by just those that this table fills."""
    if schema.occupied is None:
        return np.empty(0, np.int64)
    return np.setdiff1d(table.occupied - first_index, [*schema.used, *schema.ignored])


def _spare_columns(schema: Schema, table: Profile, options: Data) -> list[tuple[int | None, int]]:
    """The columns that are no features yet: each one's number, if the old rows have it with no
    values, and its place in the table."""
    if table.names and schema.names and schema.is_matched_by_name(table.names):
        places = Names(table.names, table.source).find(schema.names)
        new = sorted(set(range(table.width)) - set(places))
        return [
            *((column, places[column]) for column in schema.empty),
            *((None, place) for place in new if table.names[place]),
        ]
    if not schema.empty:
        return []
    filled = msgspec.structs.replace(schema, empty=[], added=[*schema.added, *schema.empty])
    located = filled.locate(table.source, None, table.width, table.labels is not None, options)[0]
    return list(zip(schema.empty, located[-len(schema.empty) :].tolist(), strict=True))


def _with_filled_column(
    schema: Schema, column: int, table: Profile, place: int, options: Data
) -> Schema:
    """A column that was empty stays unused if training would refuse it or leave it out."""
    with contextlib.suppress(InputError):
        column_type = inference.type_of(table, place, options)
        has_strays = (
            column_type.kind != "text"
            and place in table.texts
            and "text" in parsed_cells(table.texts[place], options, column_type.notation)[0]
        )
        if not has_strays and not inference.is_id(table, place, column_type):
            return _with_column(schema, column, table, place, column_type, options, False)
    return schema


def _with_column(
    schema: Schema,
    column: int | None,
    table: Profile,
    place: int,
    column_type: ColumnType,
    options: Data,
    is_listed: bool,
) -> Schema:
    changes: dict[str, object] = {}
    if column is None:
        column, names = schema.columns, [*(schema.names or []), (table.names or [])[place]]
        changes = {"columns": column + 1, "names": names, "appended": schema.appended + 1}
    if column_type.kind == "text":
        keys = inference.categories_of(table, place, options, is_listed)
        changes["categories"] = schema.categories | {column: keys}
    elif column_type.kind != "number":
        changes["kinds"] = schema.kinds | {column: column_type.kind}
    if column_type.notation != PLAIN:
        changes["notations"] = schema.notations | {column: column_type.notation}
    empty = [other for other in schema.empty if other != column]
    return msgspec.structs.replace(schema, added=[*schema.added, column], empty=empty, **changes)
