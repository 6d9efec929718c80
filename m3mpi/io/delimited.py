"""Delimited text, parsed by Arrow. Columns that are not plain numbers stay as text."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from m3mpi.config.options import Data
from m3mpi.errors import InputError
from m3mpi.io import cells, textfile
from m3mpi.io.arrow import from_arrow
from m3mpi.io.dialect import BLANK, Dialect, records
from m3mpi.io.table import Expectation, Table
from m3mpi.io.textfile import Span


def read(
    path: str, dialect: Dialect, options: Data, expected: Expectation, span: Span, first_row: int
) -> Iterator[Table]:
    spelt = expected.text_columns(dialect.names, len(dialect.used))
    numeric = {c for c, is_number in enumerate(dialect.numeric) if is_number} - spelt
    kept = expected.roles(dialect.names, len(dialect.used), False).kept
    line_of = functools.partial(_line_of_row, path, options.encoding, dialect, expected.empty_rows)
    place = Table(path, np.empty((0, 0)), names=dialect.names, first_row=first_row, line_of=line_of)
    for block in textfile.blocks(
        path, options.encoding, dialect.skipped_lines, span, dialect.separator
    ):
        parse = functools.partial(_parse, dialect=dialect, options=options, place=place)
        block = _without_padding(block, dialect.separator)
        try:
            table = parse(block, numeric)
            is_clean = not _has_empty_row(table)
        except pa.ArrowInvalid:
            is_clean = False
        if not is_clean:
            block = _cleaned(block, dialect, expected.empty_rows)
            if not block:
                continue
            table = _parse_with_fewer_numeric(parse, block, numeric, dialect)
        _refuse_open_quotes_and_headers(table, block, dialect)
        yield replace(table, originals=_originals(block, dialect, kept)) if kept else table
        numeric -= set(table.texts)
        place = replace(place, first_row=place.first_row + len(table))


def _originals(block: bytes, dialect: Dialect, kept: tuple[int, ...]) -> dict[int, Any]:
    """These columns of a valid block, read again as text, since some were taken as numbers."""
    names = [str(field) for field in range(dialect.fields)]
    fields = {own: names[dialect.used[own]] for own in kept if own < len(dialect.used)}
    found = csv.read_csv(
        pa.py_buffer(block),
        _read_options(names),
        csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=b'"' in block),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), include_columns=list(fields.values())
        ),
    )
    return {own: found[name].combine_chunks() for own, name in fields.items()}


def _read_options(names: list[str]) -> Any:
    return csv.ReadOptions(
        column_names=names, use_threads=False, block_size=max(1 << 20, 2048 * len(names))
    )


def _parse_with_fewer_numeric(
    parse: Any, block: bytes, numeric: set[int], dialect: Dialect
) -> Table:
    """Parses again with each column as text in which Arrow meets something other than a number."""
    while True:
        try:
            return parse(block, numeric)
        except pa.ArrowInvalid as error:
            field = re.search(r"CSV column #(\d+)", str(error))
            column = dict(zip(dialect.used, itertools.count())).get(int(field[1]) if field else -1)
            if column not in numeric:
                return parse(block, set(), strictly=True)
            numeric = numeric - {column}


def _without_padding(block: bytes, separator: str) -> bytes:
    """Removes blanks before an opening quote, which Arrow would otherwise read as a letter."""
    if separator == BLANK or b'"' not in block or b' "' not in block:
        return block
    cell = f'(?m){textfile.quoted_cell(separator)}"?'.encode()
    return re.sub(cell, lambda found: found[0].lstrip(), block)


def _cleaned(block: bytes, dialect: Dialect, empty_rows: bool) -> bytes:
    """Without blank lines, and with single blanks where those separate."""
    separator, rows = dialect.separator, []
    for record in records(block.decode(), separator):
        if dialect.has_values(record):
            rows.append(_single_blanks(record) if separator == BLANK else record)
        elif empty_rows and dialect.is_empty_row(record):
            rows.append(separator.join(['""'] * dialect.fields))
    return "\n".join(rows).encode()


def _single_blanks(record: str) -> str:
    return " ".join(record.split())


def _line_of_row(path: str, encoding: str, dialect: Dialect, empty_rows: bool, row: int) -> int:
    """Only messages need this, so the file is simply read again."""
    line = dialect.skipped_lines + 1
    for block in textfile.blocks(path, encoding, dialect.skipped_lines, None, dialect.separator):
        for record in records(block.decode().removesuffix("\n"), dialect.separator):
            row -= dialect.has_values(record) or (empty_rows and dialect.is_empty_row(record))
            if row < 0:
                return line
            line += 1 + record.count("\n")
    return line


def _has_empty_row(table: Table) -> bool:
    empty = np.isnan(table.numbers[:, :1]).all(axis=1)
    for text in table.texts.values():
        empty &= np.array([not cell.strip() for cell in text.cells], bool)[text.codes]
    return bool(np.isnan(table.numbers[empty]).all(axis=1).any())


def _refuse_open_quotes_and_headers(table: Table, block: bytes, dialect: Dialect) -> None:
    repeats = np.full(len(table), bool(dialect.names) and len(table.texts) == table.width > 1)
    strays = None
    for column, text in table.texts.items():
        if dialect.separator != BLANK and any("\n" in cell for cell in text.cells):
            strays = _runaway_cells(block, dialect) if strays is None else strays
            marked = np.array(
                [cell.partition("\n")[0] in strays and "\n" in cell for cell in text.cells]
            )
            if marked.any():
                where = table.where(text.first_row(marked), column)
                raise InputError(f"{where}: a quote opens here and is not closed in its row")
        if dialect.names and repeats.any():
            name = dialect.names[column]
            repeats &= np.array([cell.strip() == name for cell in text.cells])[text.codes]
    if repeats.any():
        raise InputError(f"{table.where(int(repeats.argmax()))} repeats the header")


def _runaway_cells(block: bytes, dialect: Dialect) -> set[str]:
    """The first lines of the cells whose quote does not close where a cell ends, or that
    run from one lone quote, such as a ditto mark, to another."""
    edges, strays = (dialect.separator, "\n"), set()
    mark = re.escape(dialect.separator)
    pattern = rf'(?m)(?:^|(?<={mark}))"((?:[^"]|"")*+)(" *(?:{mark}|$))?'
    for inside, closing in re.findall(pattern, block.decode()):
        whole_rows = inside.count(dialect.separator) == inside.count("\n") * (dialect.fields - 1)
        ditto = (
            inside.startswith(edges) and inside.endswith(edges) and whole_rows and inside.strip()
        )
        if "\n" in inside and (ditto or not closing):
            strays.add(inside.partition("\n")[0].replace('""', '"'))
    return strays


def _parse(
    block: bytes,
    numeric: set[int],
    dialect: Dialect,
    options: Data,
    place: Table,
    strictly: bool = False,
) -> Table:
    """`place` says where the block stands. Unless `strictly`, a fault raises ArrowInvalid."""
    names = [str(field) for field in range(dialect.fields)]
    types = dict.fromkeys(names, pa.string() if strictly else pa.null())
    for column, field in enumerate(dialect.used):
        types[names[field]] = pa.float64() if column in numeric else pa.string()
    ragged: list[Any] = []

    def note_ragged(row: Any) -> str:
        ragged.append(row)
        return "error"

    missing = cells.USUAL_MISSING if options.missing is None else options.missing
    spellings = {form for m in missing for form in (m, f" {m}", m.lower(), m.upper())}
    try:
        columns = csv.read_csv(
            pa.py_buffer(block),
            _read_options(names),
            csv.ParseOptions(
                delimiter=dialect.separator,
                newlines_in_values=b'"' in block,
                invalid_row_handler=note_ragged if strictly else None,
            ),
            csv.ConvertOptions(
                column_types=types, null_values=["", *spellings], decimal_point=dialect.decimal
            ),
        ).columns
    except pa.ArrowInvalid as error:
        if not strictly:
            raise
        if not ragged:
            raise InputError(f"{place.source}: {error}") from None
        raise InputError(
            f"{place.where(ragged[0].number - 1)} has {ragged[0].actual_columns} fields "
            f"where the others have {dialect.fields}"
        ) from None
    for field in set(range(dialect.fields)) - set(dialect.used) if strictly else ():
        if any(cell.strip() for cell in columns[field].unique().to_pylist()):
            raise InputError(
                f"{place.source}: field {field + 1} is empty at first, but not later; "
                "name it in a header"
            )
    table = from_arrow([columns[field] for field in dialect.used], place.source, set(), "untyped")
    texts = {c: text._replace(decimal=dialect.decimal) for c, text in table.texts.items()}
    return replace(place, numbers=table.numbers, texts=texts, decimal=dialect.decimal)
