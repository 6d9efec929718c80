"""Writing a Parquet file whose columns may need wider types than its first rows had."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from m3mpi.errors import InputError


class WideningWriter:
    """A file has one type for each column, so a wider one means writing it again."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self.names = path, names
        self.open_files = contextlib.ExitStack()
        self.writer: Any = None

    def write(self, columns: list[Any]) -> None:
        table = pa.table(columns, self.names)
        if self.writer is None:
            self._start(table.schema)
        try:
            schema = self.writer.schema
            if schema != table.schema:
                schema = pa.schema(map(_holding_both, schema, table.columns, strict=True))
            if schema != self.writer.schema:
                self._rewrite(schema)
            table = table.cast(schema)
        except pa.ArrowException as error:
            raise InputError(f"no type holds a kept column of all the files: {error}") from None
        self.writer.write_table(table)

    def close(self) -> None:
        self.open_files.close()

    def _start(self, schema: pa.Schema) -> None:
        file = self.open_files.enter_context(self.path.open("wb"))
        self.writer = self.open_files.enter_context(parquet.ParquetWriter(file, schema))

    def _rewrite(self, schema: pa.Schema) -> None:
        self.close()
        if not self.path.is_file():
            raise InputError(f"a kept column changes its type, so {self.path} must be a plain file")
        with tempfile.TemporaryFile(dir=self.path.parent) as earlier:
            with self.path.open("rb") as file:
                shutil.copyfileobj(file, earlier)
            self._start(schema)
            for batch in parquet.ParquetFile(earlier).iter_batches():
                self.writer.write_batch(batch.cast(schema))


def _holding_both(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    """The field with a type that holds this column too: a wider one of its kind, or text."""
    both = [pa.schema([field]), pa.schema([field.with_type(column.type)])]
    try:
        wider = pa.unify_schemas(both, promote_options="permissive").field(0)
        column.cast(wider.type)
    except pa.ArrowException:
        return field.with_type(pa.string())
    return wider
