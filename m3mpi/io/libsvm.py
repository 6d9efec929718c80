"""LIBSVM's sparse text, cut up by Arrow's string kernels, which keep each label's spelling."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from m3mpi.config.options import Data
from m3mpi.errors import MAX_COLUMNS, InputError
from m3mpi.io import cells, textfile
from m3mpi.io.arrow import as_text, view
from m3mpi.io.table import Table
from m3mpi.io.textfile import Span

_PAIR = re.compile(rf"\d{{1,18}}:({cells.NUMBER.pattern}|nan|[-+]?inf)", re.IGNORECASE | re.ASCII)
_IGNORED = re.compile(rb"#.*|\bqid:\d+")


def _line_of_row(path: str, encoding: str, row: int) -> int:
    """Only messages need this, so the file is simply read again."""
    with textfile.open_text(path, encoding) as file:
        filled = (n for n, line in enumerate(file, 1) if _IGNORED.sub(b"", line.encode()).strip())
        return next(itertools.islice(filled, row, None))


def read(path: str, options: Data, _: object, span: Span, first_row: int) -> Iterator[Table]:
    encoding = options.encoding
    line_of = functools.partial(_line_of_row, path, encoding)
    blank = Table(path, np.empty((0, 0)), open_ended=True, first_row=first_row, line_of=line_of)
    for block in textfile.blocks(path, encoding, 0, span):
        if b"#" in block or b"qid" in block:
            block = _IGNORED.sub(b"", block)
        lines = [stripped for line in block.split(b"\n") if (stripped := line.strip())]
        if lines:
            table = _parse(lines, blank)
            if table.first_row == 0 and options.first_index is None:
                _refuse_precomputed_kernel(table)
            yield table
            blank = replace(blank, first_row=blank.first_row + len(lines))


def _refuse_precomputed_kernel(table: Table) -> None:
    """Such a file numbers its rows under index 0, and has a column for each training row."""
    if not 1 < len(table) < table.width:
        return
    serials, is_square = table.values(0), table.width == len(table) + 1
    in_order = np.sort(serials) if is_square else serials
    is_filled = 2 * table.numbers.nnz > len(table) * table.width
    if is_filled and np.array_equal(in_order, np.arange(1, len(table) + 1)):
        raise InputError(
            f"{table.source} is a precomputed kernel, since index 0 numbers its rows; m3mpi needs "
            "the rows themselves. If these are rows, set data.first_index to 0"
        )


def _parse(lines: list[bytes], blank: Table) -> Table:
    ends = pa.py_buffer(np.cumsum([0, *map(len, lines)]))
    strings = pa.Array.from_buffers(
        pa.large_string(), len(lines), [None, ends, pa.py_buffer(b"".join(lines))]
    )
    words = pc.ascii_split_whitespace(strings)
    labels = as_text(pc.list_flatten(pc.list_slice(words, 0, 1)), "untyped")
    unlabelled = all(":" in cell for cell in labels.cells)
    pairs = words if unlabelled else pc.list_slice(words, 1)
    starts = view(pairs.offsets, np.int32)
    halves = pc.split_pattern(pairs.flatten(), ":")
    for mark, fault in (
        (",", "has several labels; a row must have one class"),
        (":", "has no label"),
    ):
        if (marked := np.array([mark in cell for cell in labels.cells])).any() and not unlabelled:
            raise InputError(f"{blank.where(labels.first_row(marked))} {fault}")
    try:
        columns = view(pc.list_flatten(pc.list_slice(halves, 0, 1)).cast(pa.uint64()), np.uint64)
        values = view(pc.list_flatten(pc.list_slice(halves, 1)).cast(pa.float64()), np.float64)
        if (np.diff(view(halves.offsets, np.int32)) != 2).any():
            raise pa.ArrowInvalid
    except pa.ArrowInvalid:
        for row, line in enumerate(lines):
            for word in line.decode().split()[not unlabelled :]:
                if not _PAIR.fullmatch(word):
                    raise InputError(f"{blank.where(row)}: {word!r} is not index:value") from None
        raise
    if (width := int(columns.max(initial=0)) + 1) > MAX_COLUMNS + 1:
        row = int(np.searchsorted(starts, columns.argmax(), side="right")) - 1
        raise InputError(f"{blank.where(row)}: index {width - 1} is past the limit, {MAX_COLUMNS}")
    parts = values.copy(), columns.astype(np.int32), starts.copy()
    numbers = sparse.csr_array(parts, shape=(len(lines), width))
    numbers.sum_duplicates()
    if (repeats := np.flatnonzero(np.diff(numbers.indptr) != np.diff(starts))).size:
        raise InputError(f"{blank.where(int(repeats[0]))} gives one index twice")
    return replace(blank, numbers=numbers, labels=None if unlabelled else labels)
