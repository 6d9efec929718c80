"""Growing a schema by the categories and the columns that a further training table brings."""

import contextlib

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import inference, vocabulary
from m3mpi.dataset.columns import Names, find_column, parsed_cells
from m3mpi.dataset.profile import Profile
from m3mpi.dataset.schema import Schema, with_width
from m3mpi.errors import InputError


def grown(schema: Schema, table: Profile, options: Data) -> Schema:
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
    found, label = schema.locate(table.source, table.names, table.width, labelled, options)
    categories = dict(schema.categories)
    for (own, keys), column in zip(
        schema.categories.items(), found[~schema.is_numeric], strict=True
    ):
        if column in table.texts:
            what = inference.named(table, column)
            present = vocabulary.collect(table.text(column), options, what, schema.known(keys))[0]
            old = set(keys)
            categories[own] = [*keys, *(key for key in present.keys if key not in old)]
            inference.refuse_too_many(categories[own], what)
    schema = msgspec.structs.replace(schema, categories=categories)
    for number, column in _spare_columns(schema, table, label, options):
        # A column that training would refuse, such as an id, stays a spare one.
        with contextlib.suppress(InputError):
            schema = _with_column(schema, number, table, column, options)
    return schema


def _newly_occupied(schema: Schema, table: Profile, first_index: int) -> np.ndarray:
    """A schema that lists its occupied columns grows by just those that this table fills."""
    if schema.occupied is None:
        return np.empty(0, np.int64)
    return np.setdiff1d(table.occupied - first_index, [*schema.used, *schema.ignored])


def _spare_columns(
    schema: Schema, table: Profile, label: int | None, options: Data
) -> list[tuple[int | None, int]]:
    """The columns with values that are no features yet: each one's number, if the schema has it,
    and its place in the table."""
    if table.names and schema.names and schema.is_matched_by_name(table.names):
        places = Names(table.names, table.source).find(schema.names)
        spare: list[tuple[int | None, int]] = [(own, places[own]) for own in schema.empty]
        spare += [(None, c) for c in range(table.width) if c not in places and table.names[c]]
    elif schema.empty:
        filled = msgspec.structs.replace(schema, empty=[], added=[*schema.added, *schema.empty])
        found = filled.locate(table.source, None, table.width, table.labels is not None, options)[0]
        spare = list(zip(schema.empty, found[-len(schema.empty) :].tolist(), strict=True))
    else:
        return []
    ignored = {
        find_column(c, table.names, table.width, "data.ignore", table.source)
        for c in (*options.ignore, options.weight)
        if c is not None
    }
    useless = inference.empty_columns(table, options) | ignored | {label, -1}
    return [(own, column) for own, column in spare if column not in useless]


def _with_column(
    schema: Schema, own: int | None, table: Profile, column: int, options: Data
) -> Schema:
    kind, changes = inference.kind_of(table, column, options), {}
    if own is None:
        own, names = schema.columns, [*(schema.names or []), (table.names or [])[column]]
        changes = {"columns": own + 1, "names": names, "appended": schema.appended + 1}
    if kind == "text":
        changes["categories"] = schema.categories | {
            own: inference.categories_of(table, column, options, False)
        }
    elif column in table.texts and "text" in parsed_cells(table.texts[column], options)[0]:
        return schema
    elif kind != "number":
        changes["kinds"] = schema.kinds | {own: kind}
    empty = [other for other in schema.empty if other != own]
    return msgspec.structs.replace(schema, added=[*schema.added, own], empty=empty, **changes)
