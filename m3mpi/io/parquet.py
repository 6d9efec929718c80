"""Parquet files, with what pandas notes in them about its index and its categories."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from m3mpi.errors import InputError
from m3mpi.io.arrow import frame_columns, from_arrow
from m3mpi.io.shards import in_order_of
from m3mpi.io.table import Expectation, Table
from m3mpi.io.textfile import Span

_CELLS_AT_ONCE = 1 << 21


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        # Without a buffer, Arrow would hold a whole row group of any size.
        with parquet.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False) as file:
            yield file
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path}: {error}") from None


def survey(path: str, expected: Expectation, size: int) -> tuple[list[str], list[tuple[int, int]]]:
    """The columns to read, and runs of row groups of about this many bytes."""
    with _opened(path) as file:
        names = frame_columns(file.schema_arrow, expected.names)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    if not any(group.num_rows for group in groups):
        return names, []
    if not names:
        raise InputError(f"{path} has no columns")
    if expected.first and expected.first.names:
        names = [names[at] for at in in_order_of(names, expected.first.names, path)]
    spans, start, cells_so_far = [], 0, 0
    for end, group in enumerate(groups, 1):
        cells_so_far += group.num_rows * len(names)
        if 4 * cells_so_far >= size or end == len(groups):
            spans.append((start, end))
            start, cells_so_far = end, 0
    return names, spans


def read(
    path: str, names: list[str], expected: Expectation, span: Span, first_row: int
) -> Iterator[Table]:
    with _opened(path) as file:
        notes = file.schema_arrow.pandas_metadata or {}
        types = {own.get("field_name"): own.get("pandas_type") for own in notes.get("columns", ())}
        categorical = {c for c, name in enumerate(names) if types.get(name) == "categorical"}
        spelt, groups = expected.text_columns(names, len(names)), span and range(*span)
        size, kept = 1 + _CELLS_AT_ONCE // len(names), expected.roles(names, len(names), False).kept
        for batch in file.iter_batches(size, groups, names, use_threads=False):
            columns = batch.columns if batch.schema.names == names else batch.select(names).columns
            originals = {own: columns[own] for own in kept if own < len(columns)}
            yield from_arrow(
                columns,
                path,
                spelt,
                names=names,
                categorical=categorical,
                originals=originals,
                first_row=first_row,
            )
            first_row += len(batch)
