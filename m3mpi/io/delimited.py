"""Delimited text, parsed by Arrow. Columns that are not plain numbers stay as text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from m3mpi.config.options import Data
from m3mpi.errors import InputError
from m3mpi.io import cells, textfile
from m3mpi.io.arrow import from_arrow
from m3mpi.io.dialect import BLANK, Dialect, records, with_doubled_quotes, without_footer
from m3mpi.io.table import Expectation, Table
from m3mpi.io.textfile import Span

_BYTES_IN_CACHE = 1 << 16


def read(
    path: str, dialect: Dialect, options: Data, expected: Expectation, span: Span, first_row: int
) -> Iterator[Table]:
    spelt = expected.text_columns(dialect.names, len(dialect.used))
    numeric = {c for c, is_number in enumerate(dialect.numeric) if is_number} - spelt
    kept = expected.roles(dialect.names, len(dialect.used), False).kept
    kept = tuple(column for column in kept if column < len(dialect.used))
    line_of = functools.partial(_line_of_row, path, options.encoding, dialect, expected.empty_rows)
    place = Table(path, np.empty((0, 0)), names=dialect.names, first_row=first_row, line_of=line_of)
    for block in _blocks(path, options.encoding, dialect, span):
        parse = functools.partial(_parse, dialect=dialect, options=options, place=place)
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
        if not expected.widths and (padded := _zero_padded(table, block, dialect)):
            table = parse(block, numeric - table.texts.keys() - padded)
        _refuse_open_quotes(table, block, dialect)
        _refuse_repeated_header(table, options, expected)
        yield replace(table, originals=_as_written(block, dialect, kept)) if kept else table
        numeric -= set(table.texts)
        place = replace(place, first_row=place.first_row + len(table))


def _blocks(path: str, encoding: str, dialect: Dialect, span: Span) -> Iterator[bytes]:
    """With quotes as Arrow takes them."""
    separator = dialect.separator
    for block in textfile.blocks(path, encoding, dialect.skipped_lines, span, separator):
        if b'"' in block:
            if b'\\"' in block:
                block = with_doubled_quotes(block.decode(), separator).encode()
            block = _without_padding(block, separator)
        if block := without_footer(block):
            yield block


def _read_csv(block: bytes, dialect: Dialect, conversion: Any, on_ragged: Any = None) -> Any:
    """The columns are named by the numbers of their fields."""
    names = [str(field) for field in range(dialect.fields)]
    parsing = csv.ParseOptions(
        delimiter=dialect.separator,
        newlines_in_values=b'"' in block,
        ignore_empty_lines=dialect.fields > 1,
        invalid_row_handler=on_ragged,
    )

    def in_pieces(size: int) -> Any:
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
        return csv.read_csv(pa.py_buffer(block), reading, parsing, conversion)

    try:
        return in_pieces(max(1 << 20, 2048 * len(names)))
    except pa.ArrowInvalid as error:
        if "straddl" not in str(error):
            raise
        return in_pieces(len(block) + 1)  # A row is longer than a piece.


def _as_written(block: bytes, dialect: Dialect, columns: Iterable[int]) -> dict[int, Any]:
    """These columns of a valid block, read again as text, since some were taken as numbers."""
    fields = {column: str(dialect.used[column]) for column in columns}
    types = dict.fromkeys(fields.values(), pa.string())
    conversion = csv.ConvertOptions(column_types=types, include_columns=list(types))
    strings = _read_csv(block, dialect, conversion)
    return {column: strings[field].combine_chunks() for column, field in fields.items()}


def _zero_padded(table: Table, block: bytes, dialect: Dialect) -> set[int]:
    """The columns of whole numbers in which Arrow took a code such as 007 for 7."""
    has_fractions = (np.nan_to_num(table.numbers[:16]) % 1).any(axis=0)
    whole = table.numeric_columns[~has_fractions].tolist()
    if not whole or not _has_zero_in_front(block, dialect.separator):
        return set()
    from pyarrow import compute

    return {
        column
        for column, strings in _as_written(block, dialect, whole).items()
        if compute.any(compute.match_substring_regex(strings, r"^\s*0\d+\s*$")).as_py()
    }


def _has_zero_in_front(block: bytes, separator: str) -> bool:
    """Whether a word starts with a zero and another digit. A pattern would be far slower."""
    codes = np.frombuffer(block, np.uint8)
    for start in range(0, len(codes), _BYTES_IN_CACHE):
        piece = codes[start : start + _BYTES_IN_CACHE + 2]
        before, zero, after = piece[:-2], piece[1:-1], piece[2:]
        begins = (before == ord(separator)) | (before <= ord('"'))  # Blanks come before quotes.
        if (begins & (zero == ord("0")) & (after - ord("0") < 10)).any():
            return True
    return block[:1] == b"0" and block[1:2].isdigit()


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
    if separator == BLANK or b' "' not in block:
        return block
    cell = f'(?m){textfile.quoted_cell(separator)}"?'.encode()
    return re.sub(cell, lambda match: match[0].lstrip(), block)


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
    for block in _blocks(path, encoding, dialect, None):
        for record in records(block.decode(), dialect.separator):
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


def _refuse_open_quotes(table: Table, block: bytes, dialect: Dialect) -> None:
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


def _refuse_repeated_header(table: Table, options: Data, expected: Expectation) -> None:
    """Files that were joined end to end have one at each joint."""
    if not table.names:
        return
    repeats, rarest = np.ones(len(table), bool), len(table)
    for column, name in enumerate(table.names):
        holds_name = _holds(table, column, name)
        repeats, rarest = repeats & holds_name, min(rarest, int(holds_name.sum()))
        if not repeats.any():
            return
    fault = f"{table.where(int(repeats.argmax()))} repeats the header"
    if any(name and not cells.NUMBER.fullmatch(name) for name in table.names):
        if table.width > 1 or cells.folded_name(table.names[0]) not in expected.values:
            raise InputError(fault)
    # Numbers can be names and values alike, so one of them must stand in no other row.
    elif options.header is None and rarest == repeats.sum() < len(table) / 3:
        raise InputError(f"{fault}; if it is data, set data.header to true")


def _holds(table: Table, column: int, name: str) -> np.ndarray:
    """Marks the rows that have this name in the column."""
    if column in table.texts:
        text, folded = table.texts[column], name.casefold()
        marked = np.array([cell.strip().casefold() == folded for cell in text.cells])
        return np.asarray(marked[text.codes])
    if cells.NUMBER.fullmatch(name):
        return np.asarray(table.values(column) == float(name))
    return np.zeros(len(table), bool) if name else np.isnan(table.values(column))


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
    conversion = csv.ConvertOptions(
        column_types=types, null_values=["", *spellings], decimal_point=dialect.decimal
    )
    try:
        columns = _read_csv(block, dialect, conversion, note_ragged if strictly else None).columns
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
