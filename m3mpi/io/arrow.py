"""Arrow columns as a table. Every source that has typed columns comes through here."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from m3mpi.io import cells
from m3mpi.io.cells import Kind
from m3mpi.io.table import Table, Text

# Columns become rows a piece at a time. A power of two would crowd them into a few cache sets.
_ROWS_AT_ONCE = 2000
_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_VIEWABLE = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bBhHiIqQfd"}
_TYPES: dict[Kind, tuple[str, ...]] = {
    "number": ("integer", "floating", "decimal", "null"),
    "boolean": ("boolean",),
    "date": ("timestamp", "date"),
    "duration": ("duration", "time"),
    "text": ("string", "large_string", "string_view", "binary", "large_binary", "binary_view"),
}
_TESTS = [(getattr(pa.types, f"is_{name}"), kind) for kind in _TYPES for name in _TYPES[kind]]


def view(array: Any, dtype: Any) -> np.ndarray:
    """An array's values, whatever stands at its nulls. `to_numpy` would import pandas."""
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + array.offset)[array.offset :]


def _nulls(array: Any) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.asarray(bits[array.offset : array.offset + len(array)] == 0)


@functools.cache
def kind_of(arrow_type: Any) -> Kind:
    if pa.types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type)
    return next((kind for test, kind in _TESTS if test(arrow_type)), "unreadable")


def _values(array: Any) -> np.ndarray:
    """A column's numbers, booleans, days or seconds, with NaN at its nulls."""
    if (dtype := _VIEWABLE.get(array.type)) is not None:
        values = view(array, dtype)
    elif (kind := kind_of(array.type)) in ("date", "duration"):
        array = array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array
        # Splitting off the whole seconds gives the same bits in every unit.
        ticks = _TICKS_IN_A_SECOND[array.type.unit]
        whole, rest = np.divmod(view(array, f"i{array.type.bit_width // 8}"), ticks)
        values = (whole + rest / ticks) / (cells.DAY if kind == "date" else 1)
    else:
        if pa.types.is_decimal(array.type):  # A direct cast can miss the nearest float.
            array = array.cast(pa.string())
        array = array.cast(pa.float64(), safe=False)
        values = view(array, np.float64)
    return np.where(_nulls(array), np.nan, values) if array.null_count else values


def as_text(column: Any, strings: Kind = "text") -> Text:
    """Any column as cells. `strings` is the kind that a column of strings gets."""
    kind = kind_of(column.type)
    if kind == "unreadable":
        return Text(np.zeros(len(column), np.int32), [str(column.type)], kind)
    if pa.types.is_dictionary(column.type):
        parts = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        plain = pa.large_string() if kind == "text" else column.type.value_type
        column = pa.chunked_array([p.dictionary.cast(plain).take(p.indices) for p in parts], plain)
    if kind == "text" and column.type not in (pa.string(), pa.large_string()):
        try:
            column = column.cast(pa.large_string())
        except pa.ArrowInvalid:
            return Text(np.zeros(len(column), np.int32), ["bytes that are not UTF-8"], "unreadable")
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if kind != "text" and not pa.types.is_integer(array.type):
        return Text.of_numbers(_values(array), kind)
    encoded = array.dictionary_encode(null_encoding="encode")
    spelt = ["" if cell is None else str(cell) for cell in encoded.dictionary.to_pylist()]
    return Text(view(encoded.indices, np.int32), spelt, strings if kind == "text" else kind)


def pandas_types(schema: pa.Schema) -> dict[str, str]:
    """They also cover the columns that were moved out of a file, into its folders' names."""
    notes = (schema.pandas_metadata or {}).get("columns", ())
    return {note.get("field_name"): note.get("pandas_type") for note in notes}


def _index_notes(schema: pa.Schema) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", ()))


def _range_indices(schema: pa.Schema) -> dict[str, range]:
    """pandas stores such an index as three numbers, and not as a column."""
    return {
        str(note["name"]): range(note["start"], note["stop"], note["step"])
        for note in _index_notes(schema)
        if isinstance(note, dict) and note.get("name") not in (None, *schema.names)
    }


def frame_columns(schema: pa.Schema, wanted: frozenset[str], rows: int) -> list[str]:
    """Without a pandas index, unless its case-folded name is wanted. It then stands first, where
    it is not taken for the label."""
    noted = _index_notes(schema)
    index = [name for name in schema.names if name in noted]
    index += [name for name, values in _range_indices(schema).items() if len(values) == rows]
    asked_for = [name for name in index if cells.folded_name(name) in wanted]
    return [*asked_for, *(name for name in schema.names if name not in index)]


def columns_of(rows: Any, schema: pa.Schema, names: list[str], first_row: int = 0) -> list[Any]:
    """The `frame_columns` of a table, or of the batch that starts at this row."""
    if rows.schema.names == names:
        return list(rows.columns)
    ranges = _range_indices(schema)
    return [
        pa.array(ranges[name][first_row : first_row + len(rows)], pa.int64())
        if name in ranges
        else rows.column(name)
        for name in names
    ]


def from_arrow(
    columns: Sequence[Any], source: str, spelt: set[int], strings: Kind = "text", **known: Any
) -> Table:
    """From arrays or chunked arrays. Those numbered in `spelt` become cells in any case."""
    columns = [_without_extension(column) for column in columns]
    types = [column.type for column in columns]
    kinds = list(map(kind_of, types))
    categorical = {c for c, arrow_type in enumerate(types) if pa.types.is_dictionary(arrow_type)}
    worded = spelt | categorical | {c for c, k in enumerate(kinds) if k in ("text", "unreadable")}
    numeric = [c for c in range(len(columns)) if c not in worded]
    single = frozenset(c for c in numeric if types[c] == pa.float32())
    dtype = np.float32 if len(single) == len(numeric) else np.float64
    numbers, top = np.empty((len(columns[0]), len(numeric)), dtype), 0
    chosen = pa.Table.from_arrays([columns[c] for c in numeric], list(map(str, numeric)))
    for batch in chosen.to_batches():
        lines = list(map(_values, batch.columns))
        for first in range(0, len(batch), _ROWS_AT_ONCE):
            piece = np.array([line[first : first + _ROWS_AT_ONCE] for line in lines]).T
            numbers[top : top + len(piece)] = piece
            top += len(piece)
    return Table(
        source,
        numbers,
        {c: as_text(columns[c], strings) for c in sorted(worded)},
        kinds={c: kinds[c] for c in numeric if kinds[c] != "number"},
        categorical=frozenset(categorical | known.pop("categorical", set())),
        single=single,
        **known,
    )


def _without_extension(column: Any) -> Any:
    if isinstance(column.type, pa.BaseExtensionType):
        return column.cast(column.type.storage_type)
    return column


def original(table: Table, column: int) -> Any:
    """A column to copy to the output: as Arrow read it, or else rebuilt from the table."""
    if column in table.originals:
        array = _without_extension(table.originals[column])
        return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if column in table.texts or column in table.kinds:
        text = table.text(column)
        return pa.array(text.cells, pa.string()).take(text.codes)
    return pa.array(table.values(column), from_pandas=True)
