"""Working out, from its first lines, how a delimited file is laid out."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from m3mpi.data import cells
from m3mpi.data.table import Expectation
from m3mpi.errors import InputError
from m3mpi.options import Data

BLANK = " "
_SEPARATORS = ("\t", ";", "|", ",", BLANK)
_NAMED = {"tab": "\t", "\\t": "\t", "blank": BLANK, "space": BLANK}
_SAMPLE_CELLS = 10_000
_COMMA_DECIMAL = re.compile(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Row = list[str]


class Dialect(NamedTuple):
    separator: str
    decimal: str
    skipped_lines: int  # titles and the header
    fields: int
    used: range  # the fields, less empty ones at either side
    names: list[str] | None
    numeric: list[bool]  # for each used field, as far as the first lines show


def sniff(lines: list[str], source: str, options: Data, expected: Expectation) -> Dialect:
    start = options.skip or 0
    lines = lines[start:]
    separator = _NAMED.get(options.separator or "", options.separator) or _separator(lines)
    if len(separator) != 1 or not separator.isascii() or separator in '\r\n"':
        raise InputError(f"data.separator must be one character, tab or blank, not {separator!r}")
    ends, rows = _split(lines, separator, _SAMPLE_CELLS)
    if not rows:
        raise InputError(f"{source} has no rows")
    fields = _usual_length(rows)
    while options.skip is None and len(rows) > 1 and _is_title(rows, fields):
        start_after, rows, ends = ends[0], rows[1:], ends[1:]
        lines, ends, start = (
            lines[start_after:],
            [end - start_after for end in ends],
            start + start_after,
        )
    filled = [i for i in range(fields) if any(row[i] for row in rows if i < len(row))]
    used = range(min(filled), max(filled) + 1)
    if len(used) > 2 and len(rows) < 3:  # too few rows to tell a spare field from a missing value
        used = range(fields)
    table = [row[used.start : used.stop] for row in rows if len(row) == fields]
    decimal = options.decimal or _decimal(table, source)
    missing = cells.markers(options.missing)

    def kind(cell: str) -> bool | None:
        """True for a number, False for a word, None for a missing value."""
        if cell.casefold() in missing:
            return None
        return (
            cells.number(cells.with_decimal_point(cell, decimal) if "," in cell else cell)
            is not None
        )

    kinds = [[kind(cell) for cell in row] for row in table]
    header = options.header
    if header is None:
        header = len(rows[0]) == fields and _has_header(table, kinds, source, expected)
    if header and len(rows[0]) != fields:
        raise InputError(f"{source}: the header has {len(rows[0])} fields, but rows have {fields}")
    numeric = [False not in column for column in zip(*kinds[header:], strict=True)]
    names = table[0] if header else None
    skipped = start + (ends[0] if header else 0)
    return Dialect(separator, decimal, skipped, fields, used, names, numeric or [True] * len(used))


def _split(lines: list[str], separator: str, most_cells: int) -> tuple[list[int], list[Row]]:
    """Rows that are not empty, and the count of lines up to the end of each."""
    if separator == BLANK:
        reader = csv.reader((" ".join(line.split()) for line in lines), delimiter=BLANK)
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ends, rows, count = [], [], 0
    for row in reader:
        if any(tidied := [cells.tidy(cell) for cell in row]):
            ends.append(reader.line_num)
            rows.append(tidied)
            count += len(row)
        if count > most_cells and len(rows) >= 20:
            break
    return ends, rows


def _usual_length(rows: list[Row]) -> int:
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length], length))


def _separator(lines: list[str]) -> str:
    """The first that cuts most lines into the same number of fields."""
    merits = {}
    for separator in _SEPARATORS:
        try:
            rows = _split([line for line in lines[:40] if separator in line], separator, 0)[1]
        except csv.Error:
            continue
        if rows and (length := _usual_length(rows)) > 1:
            share = sum(len(row) == length for row in rows) / sum(
                map(bool, map(str.strip, lines[:40]))
            )
            merits[separator] = min(share, 0.45), share if separator != BLANK else 0
    best = max(merits, key=merits.__getitem__, default=",")
    if best == "," and BLANK in merits:  # such as "1,5 2,5", where the commas are decimal marks
        row = _split(lines, BLANK, 0)[1][-1]
        if sum(bool(_COMMA_DECIMAL.fullmatch(cell)) for cell in row) > 1:
            return BLANK
    return best


def _is_title(rows: list[Row], fields: int) -> bool:
    first, filled = rows[0], [cell for cell in rows[0] if cell]
    recurs = any(a and a == b for row in rows[1:] for a, b in zip(first, row, strict=False))
    numbers = sum(cells.number(cell) is not None for cell in filled)
    if recurs or cells.number(filled[0]) is not None or 2 * numbers > len(filled):
        return False
    if len(first) != fields:
        return True
    # A spreadsheet pads a title to the table's width.
    return (
        fields > 1 and bool(first[0]) and (len(filled) == 1 or (not any(first[2:]) and fields > 3))
    )


def _decimal(rows: list[Row], source: str) -> str:
    commas = [
        cell for row in rows for cell in row if "," in cell and _COMMA_DECIMAL.fullmatch(cell)
    ]
    if not commas:
        return "."
    points = [
        c for row in rows for c in row if "." in c and cells.NUMBER.fullmatch(c.replace(",", ""))
    ]
    if not all(_MAYBE_THOUSANDS.fullmatch(cell) or cell in commas for cell in points):
        return "."
    if all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{source}: the comma in {commas[0]!r} could mark decimals or thousands; "
            "set data.decimal to ',' or '.'"
        )
    return ","


def _has_header(
    rows: list[Row], kinds: list[list[bool | None]], source: str, expected: Expectation
) -> bool:
    first = [cell.casefold() for cell in rows[0]]
    if (expected.names - expected.values) & {c for c in first if cells.number(c) is None}:
        return True
    for_header = against = numbers = outliers = 0
    for column, cell in enumerate(first):
        below = [row[column].casefold() for row in rows[1:]]
        found = [line[column] for line in kinds[1:]]
        if kinds[0][column]:
            numbers += 1
            outliers += cell.isdigit() and cell not in below and _far_from(int(cell), below)
        elif kinds[0][column] is None:
            continue
        elif cell in below or cell in expected.values:
            against += 1
        elif found.count(True) > found.count(False):
            for_header += 2  # a word above numbers says more than a word that does not recur
        else:
            for_header += not numbers and not any(kinds[0])
    counting = [cell for cell in first if cell.isdigit()]
    if len(counting) >= max(3, len(first) - 1) and counting == list(map(str, range(len(counting)))):
        return not against  # the names that pandas gives to unnamed columns
    if not for_header and not (numbers == outliers > 0 and not against and numbers < len(first)):
        return False
    if for_header and (numbers + against == 0 or for_header > 2 * (numbers + against)):
        return True
    if not numbers and against >= for_header:
        return False
    raise InputError(
        f"{source}: the first row ({', '.join(rows[0][:6])}) could be a header or data; "
        "set data.header to true or false"
    )


def _far_from(value: int, column: list[str]) -> bool:
    known = [found for cell in column if (found := cells.number(cell)) is not None]
    if len(known) < 10:
        return False
    reach = 3 * (max(known) - min(known))
    return not min(known) - reach <= value <= max(known) + reach
