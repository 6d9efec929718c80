"""Arrow columns as a Table."""

from typing import Any

import numpy as np
import pyarrow as pa

from m3mpi.errors import InputError
from m3mpi.io.table import Table, Text

_ROWS_AT_ONCE = 2048  # columns become rows a piece at a time, within the cache


def view(array: Any, dtype: Any) -> np.ndarray:
    """An array's values, whatever stands at its nulls. Arrow's own way would import pandas."""
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + array.offset)[array.offset :]


def nulls(array: Any) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.asarray(bits[array.offset : array.offset + len(array)] == 0)


def as_text(array: Any) -> Text:
    encoded = array.dictionary_encode(null_encoding="encode")
    cells = [cell or "" for cell in encoded.dictionary.to_pylist()]
    return Text(view(encoded.indices, np.int32), cells)


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return any(test(kind) for test in tests)


def from_arrow(columns: Any, source: str, as_words: set[int], **known: Any) -> Table:
    kinds = columns.schema.types
    numeric = [i for i, kind in enumerate(kinds) if _is_number(kind) and i not in as_words]
    texts = {}
    for column in sorted(set(range(len(kinds))) - set(numeric)):
        try:
            texts[column] = as_text(columns[column].cast(pa.string()).combine_chunks())
        except pa.ArrowException:
            name = columns.column_names[column]
            raise InputError(
                f"{source}: column {name!r} holds {kinds[column]}, not cells"
            ) from None
    numbers, top = np.empty((len(columns), len(numeric))), 0
    for batch in columns.select(numeric).to_batches() if numeric else ():
        lines = []
        for array in batch.columns:
            floats = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
            values = view(floats, np.float64)
            lines.append(np.where(nulls(floats), np.nan, values) if floats.null_count else values)
        for first in range(0, len(batch), _ROWS_AT_ONCE):
            piece = np.array([line[first : first + _ROWS_AT_ONCE] for line in lines]).T
            numbers[top : top + len(piece)] = piece
            top += len(piece)
    declared = frozenset(i for i, kind in enumerate(kinds) if pa.types.is_dictionary(kind))
    return Table(source, numbers, texts, declared=declared, **known)
