"""Parquet files, with what pandas notes in them about its index and its categories."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import parquet

from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.arrow import from_arrow
from m3mpi.io.table import Expectation, Table

_CELLS_AT_ONCE = 1 << 22


def read(path: str, expected: Expectation) -> Iterator[Table]:
    try:
        file = parquet.ParquetFile(path)
        stored, notes = file.schema_arrow.names, file.schema_arrow.pandas_metadata or {}
        index = [name for name in stored if name in notes.get("index_columns", ())]
        # An index is no column unless it is asked for, and then it is not the last, the label.
        names = [name for name in index if cells.tidy(name).casefold() in expected.names]
        names += [name for name in stored if name not in index]
        if not names:
            raise InputError(f"{path} has no columns")
        types = {own.get("field_name"): own.get("pandas_type") for own in notes.get("columns", ())}
        categorical = {c for c, name in enumerate(names) if types.get(name) == "categorical"}
        spelt, first_row = expected.text_columns(names, len(names)), 0
        for batch in file.iter_batches(1 + _CELLS_AT_ONCE // len(names), columns=names):
            columns = batch.columns if batch.schema.names == names else batch.select(names).columns
            yield from_arrow(
                columns, path, spelt, names=names, categorical=categorical, first_row=first_row
            )
            first_row += len(batch)
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path}: {error}") from None
