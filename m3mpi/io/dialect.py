"""Working out, from its first lines, how a delimited file is laid out."""

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from m3mpi.config.options import Data
from m3mpi.errors import InputError, some
from m3mpi.io import cells, textfile
from m3mpi.io.header import (
    Row,
    further_file_has_header,
    has_header,
    is_rule,
    is_title,
    omits_row_names,
)
from m3mpi.io.table import Expectation, FirstFile

BLANK = " "
_SEPARATORS = ("\t", ";", "|", ",", BLANK)
_NAMED = {"tab": "\t", "\\t": "\t", "blank": BLANK, "space": BLANK}
_STATED_SEPARATOR = re.compile(r'(?i)"?sep=(.)"?\1*\s*$')  # Excel reads and writes this line.
_SAMPLE_CELLS = 10_000
_COMMA_DECIMAL = re.compile(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")
_FOOTER = re.compile(
    rb"(?m)^(\(\d+ rows?( affected)?\)|\d+ rows? (selected\.|in set( \([\d.]+ sec\))?))\s*\Z"
)

csv.field_size_limit(2**31 - 1)  # Python would refuse a cell of over 131,072 characters.


class Dialect(NamedTuple):
    separator: str
    decimal: str
    skipped_lines: int  # titles and the header
    fields: int
    used: range  # the fields, less empty ones at either side
    names: list[str] | None
    numeric: list[bool]  # for each used field, as far as the first lines show

    def has_values(self, line: str) -> bool:
        return bool(line.replace(self.separator, "").replace('"', "").strip())

    def is_empty_row(self, line: str) -> bool:
        """Of a line with no values. A blank line is a row only where rows have one field."""
        has_cells = '"' in line or (self.separator in line and self.separator != BLANK)
        return has_cells or self.fields == 1


def sniff(lines: list[str], source: str, options: Data, expected: Expectation) -> Dialect | None:
    """The file's layout, from its first lines, or None if it has no rows."""
    stated = _STATED_SEPARATOR.match(lines[0]) if lines else None
    above = int(bool(stated)) if options.skip is None else options.skip
    text = without_footer("".join(lines[above:]).encode()).decode()
    separator = _NAMED.get(options.separator or "", options.separator)
    usual = expected.first.separator if expected.first else None
    separator = separator or (stated[1] if stated else _separator(text, usual))
    if separator == BLANK and not options.separator and _is_one_cell(text, expected):
        separator = ","
    if len(separator) != 1 or not separator.isascii() or separator in '\r\n"':
        raise InputError(f"data.separator must be one character, tab or blank, not {separator!r}")
    ends, rows = _split(io.StringIO(with_doubled_quotes(text, separator)), separator, _SAMPLE_CELLS)
    if not rows and expected.empty_rows and separator in text:
        fields = max(line.count(separator) for line in text.split("\n")) + 1
        return Dialect(separator, ".", above, fields, range(fields), None, [True] * fields)
    if not rows:
        return None
    fields = _usual_length(rows)
    first = 0
    while options.skip is None and first + 1 < len(rows):
        if omits_row_names(rows[first:], fields):
            rows[first].insert(0, "")
        if not is_title(rows[first:], fields, expected):
            break
        first += 1
    rows = rows[first:]
    if len(rows) > 1 and is_rule(rows[1]):
        del rows[1], ends[first]
    used = _used_fields(rows, fields, expected)
    table = [row[used.start : used.stop] for row in rows if len(row) == fields]
    decimal = options.decimal or _decimal(
        table, source, expected.decimal if separator != "," else "."
    )
    missing = cells.markers(options.missing)

    @functools.cache
    def kind(cell: str) -> bool | None:
        """False for a word, None for a missing value, and True for any other."""
        if cell.casefold() in missing:
            return None
        return cells.parse(cell, decimal)[0] != "text"

    @functools.cache
    def is_plain(cell: str) -> bool:
        """Whether nothing is lost by reading it as a number, as the zeros of 007 would be."""
        plain = cells.NUMBER.fullmatch(cell.replace(decimal, "."))
        return bool(plain and not cells.ZERO_PADDED.match(cell)) or cell.casefold() in missing

    kinds = [[kind(cell) for cell in row] for row in table]
    header = options.header
    if header is None and len(rows[0]) != fields:
        header = False
    elif header is None and expected.first:
        header = further_file_has_header(table, kinds, expected)
    elif header is None:
        header = has_header(table, kinds, source, expected)
    if header and len(rows[0]) != fields:
        raise InputError(f"{source}: the header has {len(rows[0])} fields, but rows have {fields}")
    numeric = [all(map(is_plain, set(column))) for column in zip(*table[header:], strict=True)]
    skipped = above + [0, *ends][first + header]
    names = table[0] if header else _names_of_first(expected.first, len(used), source)
    return Dialect(separator, decimal, skipped, fields, used, names, numeric or [True] * len(used))


def _names_of_first(first: FirstFile | None, count: int, source: str) -> list[str] | None:
    """A file with no header takes that of the source's first file."""
    if first and first.names and count != len(first.names):
        raise InputError(
            f"{source} has {count} columns and no header, but the first file has "
            f"{len(first.names)}: {some(first.names)}"
        )
    return first.names if first else None


def without_footer(lines: bytes) -> bytes:
    """Without the count of rows that a database client prints at the end."""
    footer = _FOOTER.search(lines, max(len(lines) - 200, 0))
    return lines[: footer.start()] if footer else lines


def records(text: str, separator: str) -> list[str]:
    """The lines, of which those that a quoted cell runs through count as one."""
    if '"' not in text:
        return text.removesuffix("\n").split("\n")
    quoted = textfile.quoted_cell(separator) + '"'
    return [line.removesuffix("\n") for line in re.findall(rf"(?m)(?:{quoted}|.)++\n?|\n", text)]


def with_doubled_quotes(text: str, separator: str) -> str:
    r"""Rewrites \" as "" in each record that makes sense only if a backslash escapes a quote.

    Spark and MySQL write such records. In others, such as "C:\data\",1, it is a letter.
    """
    if '\\"' not in text:
        return text
    mark = re.escape(separator)
    doubled, escaped = r'"(?:[^"]|"")*+"', r'"(?:[^"\\]|\\[\s\S])*+"'

    def record(quoted: str) -> str:
        cell = rf'(?> *{quoted}(?: *(?={mark}|$))|[^"\n{mark}]*)'
        return rf"{cell}(?:{mark}{cell})*+$"

    def rewritten_cell(match: re.Match[str]) -> str:
        if '\\"' not in match[0]:
            return match[0]
        return '"' + re.sub(r'\\([\\"])', r"\1", match[0][1:-1]).replace('"', '""') + '"'

    def rewritten(match: re.Match[str]) -> str:
        return re.sub(escaped, rewritten_cell, match[1]) if match[1] else match[0]

    return re.sub(rf"(?m)^(?:{record(doubled)}|({record(escaped)}))", rewritten, text)


def _split(lines: Iterable[str], separator: str, most_cells: int) -> tuple[list[int], list[Row]]:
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


def _is_one_cell(text: str, expected: Expectation) -> bool:
    """Whether the first line, blanks and all, is the name or a value of a lone feature."""
    first = cells.folded_name(text.lstrip().partition("\n")[0])
    return 1 in expected.widths and first in expected.names | expected.values


def _usual_length(rows: list[Row]) -> int:
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length], length))


def _separator(text: str, usual: str | None) -> str:
    """The first that cuts most lines into the same number of fields, trying the usual one first."""
    merits = {}
    for separator in sorted(_SEPARATORS, key=lambda mark: mark != usual):
        lines = records(with_doubled_quotes(text, separator), separator)
        filled = list(filter(str.strip, lines[:40]))
        try:
            rows = _split([record for record in filled if separator in record], separator, 0)[1]
        except csv.Error:
            continue
        if rows and (length := _usual_length(rows)) > 1:
            share = sum(len(row) == length for row in rows) / len(filled)
            merits[separator] = min(share, 0.45), share if separator != BLANK else 0
    best = max(merits, key=merits.__getitem__, default=",")
    if best == "," and BLANK in merits:  # such as "1,5 2,5", where the commas are decimal marks
        row = _split(io.StringIO(text), BLANK, 0)[1][-1]
        if sum(bool(_COMMA_DECIMAL.fullmatch(cell)) for cell in row) > 1:
            return BLANK
    return best


def _used_fields(rows: list[Row], fields: int, expected: Expectation) -> range:
    """Empty fields at either side are spare separators, unless the network has columns there."""
    filled = [i for i in range(fields) if any(row[i] for row in rows if i < len(row))]
    used = range(min(filled, default=0), max(filled, default=0) + 1)
    if fields not in expected.widths or len(used) == fields:
        return used
    if len(used) not in expected.widths or expected.first:
        return range(fields)
    labels = {row[expected.label].casefold() for row in rows if len(row) == fields}
    labels = {cells.canonical(cell) if cells.NUMBER.fullmatch(cell) else cell for cell in labels}
    return range(fields) if labels <= {"", *expected.values} else used


def _decimal(rows: list[Row], source: str, in_training: str) -> str:
    marked = [cell for row in rows for cell in row if "," in cell or "." in cell]
    commas = {cell for cell in marked if _COMMA_DECIMAL.fullmatch(cell)}
    points = {cell for cell in marked if cells.NUMBER.fullmatch(cell.replace(",", ""))} - commas
    if not all(map(cells.MAYBE_THOUSANDS.fullmatch, points)):
        return "."
    if not all(map(cells.MAYBE_THOUSANDS.fullmatch, commas)) or in_training == ",":
        return ","
    if commas:
        raise InputError(
            f"{source}: the comma in {min(commas)!r} could mark decimals or thousands; "
            "set data.decimal to ',' or '.'"
        )
    return "."
