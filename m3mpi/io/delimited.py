"""Delimited text, parsed by Arrow."""

import functools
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
from m3mpi.io.dialect import BLANK, Dialect, sniff
from m3mpi.io.table import Expectation, Table


def read(path: str, lines: list[str], options: Data, expected: Expectation) -> Iterator[Table]:
    dialect = sniff(lines, path, options, expected)
    spelt = expected.text_columns(dialect.names, len(dialect.used))
    numeric = {i for i, is_number in enumerate(dialect.numeric) if is_number} - spelt
    is_row = re.compile(f'[^\\s"{re.escape(dialect.separator)}]').search
    line_of = functools.partial(
        textfile.line_of_row, path, options.encoding, dialect.skipped_lines, is_row
    )
    first_row = 0
    for block in textfile.blocks(path, options.encoding, dialect.skipped_lines):
        known: dict[str, Any] = {
            "names": dialect.names,
            "decimal": dialect.decimal,
            "first_row": first_row,
            "line_of": line_of,
        }
        parse = functools.partial(_parse, dialect=dialect, options=options, path=path, known=known)
        try:
            table = parse(block, numeric)
            if _has_empty_row(table):
                raise pa.ArrowInvalid
        except pa.ArrowInvalid:
            block, known["empty_rows"] = _cleaned(block, dialect.separator, is_row)
            if not block:
                continue
            try:
                table = parse(block, numeric)
            except pa.ArrowInvalid:
                table = parse(block, set(), strictly=True)
        _refuse_false_rows(table, dialect)
        yield table
        first_row += len(table)


def _refuse_false_rows(table: Table, dialect: Dialect) -> None:
    repeats = np.full(len(table), bool(dialect.names) and len(table.texts) == table.width > 1)
    for column, text in table.texts.items():
        swallows = np.array(
            ["\n" in c and c.count(dialect.separator) >= dialect.fields - 1 for c in text.cells]
        )
        if swallows.any() and dialect.fields > 1 and dialect.separator != BLANK:
            where = table.where(text.first_row(swallows), column)
            raise InputError(f"{where}: a quote opens here, and takes in the rows after it")
        if dialect.names and repeats.any():
            repeats &= np.array([cell == dialect.names[column] for cell in text.cells])[text.codes]
    if repeats.any():
        raise InputError(f"{table.where(int(repeats.argmax()))} repeats the header")


def _has_empty_row(table: Table) -> bool:
    empty = np.isnan(table.numbers[:, :1]).all(axis=1)
    for text in table.texts.values():
        empty &= np.array([not cell.strip() for cell in text.cells], bool)[text.codes]
    return bool(np.isnan(table.numbers[empty]).all(axis=1).any())


def _cleaned(block: bytes, separator: str, is_row: Any) -> tuple[bytes, int]:
    """Without empty rows, and with single blanks where those separate. Also `Table.empty_rows`."""
    lines = list(filter(str.strip, block.decode().split("\n")))
    while lines and not is_row(lines[-1]):
        lines.pop()
    rows = list(filter(is_row, lines))
    if separator == BLANK:
        rows = [" ".join(row.split()) for row in rows]
    return "\n".join(rows).encode(), len(lines) - len(rows)


def _parse(
    block: bytes,
    numeric: set[int],
    dialect: Dialect,
    options: Data,
    path: str,
    known: dict[str, Any],
    strictly: bool = False,
) -> Table:
    names, quoted = [str(field) for field in range(dialect.fields)], b'"' in block
    if quoted and dialect.separator != BLANK:  # a quote after padding would count as a letter
        mark = re.escape(dialect.separator.encode())
        block = (
            re.sub(rb'("(?:[^"]|"")*")|(?<=%b) +(?=")' % mark, rb"\1", block)
            if b' "' in block
            else block
        )
    kinds = dict.fromkeys(names, pa.string() if strictly else pa.null())
    for place, field in enumerate(dialect.used):
        kinds[names[field]] = pa.float64() if place in numeric else pa.string()
    ragged: list[Any] = []

    def note_ragged(row: Any) -> str:
        ragged.append(row)
        return "error"

    spellings = {form for m in options.missing for form in (m, f" {m}", m.lower(), m.upper())}
    try:
        columns = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(
                column_names=names,
                use_threads=not strictly,
                block_size=max(1 << 20, 2048 * dialect.fields),
            ),
            csv.ParseOptions(
                delimiter=dialect.separator,
                newlines_in_values=quoted,
                invalid_row_handler=note_ragged if strictly else None,
            ),
            csv.ConvertOptions(
                column_types=kinds, null_values=["", *spellings], decimal_point=dialect.decimal
            ),
        )
    except pa.ArrowInvalid as error:
        if not strictly:
            raise
        if not ragged:
            raise InputError(f"{path}: {error}") from None
        where = Table(path, np.empty((0, 0)), **known).where(ragged[0].number - 1)
        raise InputError(
            f"{where} has {ragged[0].actual_columns} fields where the others have {dialect.fields}"
        ) from None
    for field in set(range(dialect.fields)) - set(dialect.used) if strictly else ():
        if any(cell.strip() for cell in columns[field].unique().to_pylist()):
            raise InputError(
                f"{path}: field {field + 1} is empty at first, but not later; name it in a header"
            )
    table = from_arrow(columns.select(dialect.used), path, set(), **known)
    texts = {
        column: text._replace(
            cells=[_pointed(cell.strip(), dialect.decimal) for cell in text.cells]
        )
        for column, text in table.texts.items()
    }
    return replace(table, texts=texts)


def _pointed(cell: str, decimal: str) -> str:
    return cells.with_decimal_point(cell, decimal) if "," in cell or decimal == "," else cell
