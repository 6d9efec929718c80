"""Parquet and Feather files, with what pandas notes in them about its index and its types."""

import contextlib
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyarrow import parquet

from m3mpi.errors import InputError
from m3mpi.io.arrow import columns_of, frame_columns, from_arrow, pandas_types
from m3mpi.io.table import Expectation, Table
from m3mpi.io.textfile import Span

_CELLS_AT_ONCE = 1 << 21

# The columns to read, their types in pandas, and the spans of the file.
Survey = tuple[list[str], dict[str, str], list[Span]]


@contextlib.contextmanager
def _damage_named(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}, which may be damaged: {error}") from None


def _open_parquet(path: str) -> parquet.ParquetFile:
    return parquet.ParquetFile(
        path,
        buffer_size=1 << 18,  # Without a buffer, Arrow would hold a whole row group of any size.
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Nanoseconds reach only from 1677 to 2262.
    )


def survey_parquet(path: str, expected: Expectation, size: int) -> Survey:
    """The spans are runs of row groups of about this many bytes."""
    with _damage_named(path), _open_parquet(path) as file:
        schema, counts = file.schema_arrow, _group_rows(file)
    names = _names(path, schema, expected, sum(counts))
    spans: list[Span] = []
    start = cells_so_far = 0
    for end, count in enumerate(counts if any(counts) else (), 1):
        cells_so_far += count * len(names)
        if 4 * cells_so_far >= size or end == len(counts):
            spans.append((start, end))
            start, cells_so_far = end, 0
    return names, pandas_types(schema), spans


def read_parquet(
    path: str, names: list[str], expected: Expectation, span: Span, _: int
) -> Iterator[Table]:
    assert span
    with _damage_named(path), _open_parquet(path) as file:
        schema, size = file.schema_arrow, 1 + _CELLS_AT_ONCE // len(names)
        stored = set(schema.names)
        wanted = [name for name in names if name in stored]
        batches = file.iter_batches(size, range(*span), wanted, use_threads=False)
        first_row = sum(_group_rows(file)[: span[0]])
        yield from _tables(path, schema, batches, names, expected, first_row)


def _group_rows(file: parquet.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def survey_feather(path: str, expected: Expectation) -> Survey:
    with _damage_named(path), pa.ipc.open_file(path) as file:
        schema, count = file.schema, _feather_rows(file)
    return _names(path, schema, expected, count), pandas_types(schema), [None] if count else []


def _feather_rows(file: pa.ipc.RecordBatchFileReader) -> int:
    return sum(len(file.get_batch(number)) for number in range(file.num_record_batches))


def read_feather(path: str, names: list[str], expected: Expectation, *_: object) -> Iterator[Table]:
    size = 1 + _CELLS_AT_ONCE // len(names)
    with _damage_named(path), pa.ipc.open_file(path) as file:
        stored = map(file.get_batch, range(file.num_record_batches))
        batches = (batch.slice(top, size) for batch in stored for top in range(0, len(batch), size))
        yield from _tables(path, file.schema, batches, names, expected, 0)


def _names(path: str, schema: pa.Schema, expected: Expectation, rows: int) -> list[str]:
    names = frame_columns(schema, expected.names, rows)
    if rows and not names:
        raise InputError(f"{path} has no columns")
    return names


def _tables(
    path: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    names: list[str],
    expected: Expectation,
    first_row: int,
) -> Iterator[Table]:
    types = pandas_types(schema)
    categorical = {c for c, name in enumerate(names) if types.get(name) == "categorical"}
    spelt = expected.text_columns(names, len(names))
    kept = expected.roles(names, len(names), False).kept
    for batch in batches:
        columns = columns_of(batch, schema, names, first_row)
        yield from_arrow(
            columns,
            path,
            spelt,
            names=names,
            categorical=categorical,
            originals={column: columns[column] for column in kept if column < len(columns)},
            first_row=first_row,
        )
        first_row += len(batch)
