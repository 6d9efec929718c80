"""Tables from what a Python program holds: matrices, record arrays and data frames."""

from dataclasses import replace
from typing import Any

import numpy as np

from m3mpi.errors import InputError
from m3mpi.io.table import Expectation, Table, Text


def is_frame(rows: Any) -> bool:
    """Whether the rows have named columns, each of its own type."""
    if isinstance(rows, np.ndarray):
        return bool(rows.dtype.names)
    return hasattr(rows, "iloc") or hasattr(rows, "__arrow_c_stream__")


def from_memory(
    rows: Any,
    labels: np.ndarray | None = None,
    source: str = "X",
    expected: Expectation | None = None,
    labelled: bool = True,
) -> Table:
    """From a data frame, a 2-D array or a sparse matrix. If `labelled`, no column is the label."""
    if hasattr(rows, "tocsr"):
        from scipy import sparse

        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        table = Table(source, sparse.csr_array(rows, dtype=dtype, copy=True))
        table.numbers.sum_duplicates()
    elif isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf":
        table = _from_matrix(rows, source)
    elif hasattr(rows, "iloc") and (numeric := _from_numeric_frame(rows, source)) is not None:
        table = numeric
    else:
        table = _from_columns(rows, source, expected or Expectation(), labelled)
    return table if labels is None else replace(table, labels=_as_labels(labels))


def from_column(values: Any, source: str, rows: int, as_text: bool) -> Table:
    """From a list, an array or a series, which must have a value for each of so many rows."""
    import pyarrow as pa

    from m3mpi.io.arrow import from_arrow

    if not hasattr(values, "dtype"):
        values = np.array(values, object)
    if values.shape != (rows,):
        raise InputError(f"{source} has the shape {values.shape}, and X has {rows} rows")
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        values = pa.chunked_array(values)
    return from_arrow([_as_arrow(values)[0]], source, {0} if as_text else set())


def _from_numeric_frame(frame: Any, source: str) -> Table | None:
    """The quick way, for a pandas frame whose every value is exact as a float."""
    types = frame.dtypes.tolist()
    kinds = {dtype.kind for dtype in set(types)}
    if not kinds <= set("iuf"):
        return None
    numbers = frame.to_numpy(np.float64, na_value=np.nan)
    if kinds != {"f"}:
        lowest, highest = (end.reduce(numbers, None, initial=0) for end in (np.fmin, np.fmax))
        if max(-lowest, highest) >= 2**53:
            return None
    narrow = {dtype for dtype in set(types) if dtype.name.endswith("oat32")}
    single = frozenset(column for column, dtype in enumerate(types) if dtype in narrow)
    return Table(source, numbers, names=_names(frame), single=single)


def _from_matrix(rows: np.ndarray, source: str) -> Table:
    if np.ma.isMaskedArray(rows):
        rows = np.ma.filled(rows.astype(np.result_type(rows, np.float32)), np.nan)
    if rows.dtype.kind == "b":
        kinds: Any = dict.fromkeys(range(rows.shape[1]), "boolean")
        return Table(source, rows.view(np.uint8), kinds=kinds)
    if rows.dtype.char in "eg" or not rows.dtype.isnative:  # numba lacks these types.
        rows = rows.astype(np.float32 if rows.dtype.char in "ef" else np.float64)
    return Table(source, rows)


def _names(frame: Any) -> list[str] | None:
    """pandas numbers the columns that have no names."""
    names = frame.columns.tolist()
    return None if names == list(range(len(names))) else list(map(str, names))


def _from_columns(rows: Any, source: str, expected: Expectation, labelled: bool) -> Table:
    import pyarrow as pa

    from m3mpi.io.arrow import columns_of, frame_columns, from_arrow

    if hasattr(rows, "iloc"):
        names, given = _names(rows), [column for _, column in rows.items()]
    elif not isinstance(rows, np.ndarray):
        try:
            frame = pa.table(rows)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"{source} is not a table: {error}") from None
        names = frame_columns(frame.schema, expected.names, len(frame))
        given = columns_of(frame, frame.schema, names)
    elif rows.dtype.names:
        names, given = list(rows.dtype.names), [rows[name] for name in rows.dtype.names]
    else:
        names, given = None, list(rows.T)
    if not given:
        raise InputError(f"{source} has no columns")
    converted = [_as_arrow(column) for column in given]
    spelt = expected.text_columns(names, len(given), labelled)
    table = from_arrow([column for column, _ in converted], source, spelt, names=names)
    mixed = [c for c, (_, typed) in enumerate(converted) if not typed]
    return replace(
        table, texts=table.texts | {c: table.texts[c]._replace(kind="untyped") for c in mixed}
    )


def _as_arrow(column: Any) -> tuple[Any, bool]:
    """The column, and whether it has a type. One of mixed objects is taken as it would print."""
    import pyarrow as pa

    from m3mpi.io.arrow import kind_of

    if isinstance(column, pa.ChunkedArray):
        return column, True
    if hasattr(column, "iloc"):  # Arrow takes a series's values much faster than the series.
        is_plain = isinstance(column.dtype, np.dtype) or hasattr(column.array, "sp_values")
        column = column.to_numpy() if is_plain else column.array
    if isinstance(column, np.ndarray):
        column = _as_arrow_takes_it(column)
    try:
        array = pa.array(column, from_pandas=True)
        if not pa.types.is_dictionary(array.type) or kind_of(array.type) != "unreadable":
            return array, True
    except pa.ArrowException, TypeError, OverflowError:
        pass
    printed = pa.array(list(map(_printed, column)), pa.string())
    declared = column.dtype.name == "category"
    return (printed.dictionary_encode() if declared else printed), declared


def _as_arrow_takes_it(column: np.ndarray) -> Any:
    if column.dtype.kind in "Mm" and np.datetime_data(column.dtype)[0][-1] != "s":
        return column.astype(f"{column.dtype.kind}8[s]")
    if column.dtype.kind in "UST" or column.ndim > 1:
        return np.fromiter(column.tolist(), object, len(column))
    return column.astype(column.dtype.newbyteorder("="), copy=False)


def _printed(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if is_missing(value) else str(value)


def is_missing(value: object) -> bool:
    """Of pandas's NA, a comparison is neither true nor false."""
    return value is None or str(value == value) != "True"


def _as_labels(labels: np.ndarray) -> Text:
    if labels.dtype.kind in "biuf":
        return Text.of_numbers(labels, "boolean" if labels.dtype.kind == "b" else "number")
    if labels.dtype.kind in "Mm":
        return _from_columns(labels[:, None], "y", Expectation(), True).text(0)
    values = labels.tolist()
    are_strings = set(map(type, values)) == {str}
    return Text.of_strings(values if are_strings else list(map(_printed, values)))
