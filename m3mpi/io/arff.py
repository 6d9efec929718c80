"""Weka's ARFF, dense and sparse."""

import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np

from m3mpi.errors import InputError
from m3mpi.io import dates, textfile
from m3mpi.io.table import Table, Text

_CELLS_AT_ONCE = 1 << 20
_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_NEEDS_CARE = re.compile(r"""[\s'"{}]""")
_VALUE = re.compile(rf"""(?:\s*,\s*|\s+)({_QUOTED}|[^\s,'"{{}}]*)|(.+)""")
_ESCAPE = re.compile(r"\\([0-7]{1,3}|u[0-9a-fA-F]{4}|.)")
_ESCAPED = dict(zip("tnrbf89\\'\"%", "\t\n\r\b\f\b\t\\'\"%", strict=True))
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*|\w+)\s*(.*)")
_WEIGHT = re.compile(r"[,\s]\s*\{\s*([\d.eE+-]+)\s*\}$")
_JAVA_FIELD = re.compile(r"\\?'([^'\\]*)\\?'|([A-Za-z])\2*")
_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d",
    "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f",
    "a": "%p", "EEE": "%a", "Z": "%z", "X": "%z", "XXX": "%z",
}  # fmt: skip

Lines = Iterator[tuple[int, str]]  # each with its number
Cell = str | float  # A missing value is the empty string.


class _Attribute(NamedTuple):
    name: str
    omitted: Cell = 0.0  # what a sparse row means by leaving it out
    levels: frozenset[str] | None = None  # of a nominal attribute
    date_format: str | None = None  # for strptime, or empty for ISO 8601

    @property
    def is_text(self) -> bool:
        return isinstance(self.omitted, str)

    def number(self, cell: Cell) -> float:
        if cell == "":
            return np.nan
        if self.date_format is None or not isinstance(cell, str):
            return float(cell)
        if self.date_format:
            return dates.days_of(datetime.strptime(cell, self.date_format))
        return dates.days_of(datetime.fromisoformat(cell))


def read(path: str, encoding: str, *_: object) -> Iterator[Table]:
    with textfile.open_text(path, encoding) as file:
        bare = (_COMMENT.sub(r"\1", line) if "%" in line else line for line in file)
        lines = ((number, line) for number, line in enumerate(map(str.strip, bare), 1) if line)
        attributes = _attributes(path, lines)
        first_row, is_sparse = 0, False
        for batch in itertools.batched(lines, 1 + _CELLS_AT_ONCE // len(attributes), strict=False):
            is_sparse = is_sparse or any(line.startswith("{") for _, line in batch)
            yield _table(path, attributes, batch, first_row, is_sparse)
            first_row += len(batch)


def _invalid(path: str, line_number: int, fault: object) -> InputError:
    return InputError(f"{path} is not valid ARFF: line {line_number}: {fault}")


def _attributes(path: str, lines: Lines) -> list[_Attribute]:
    """Takes the lines up to @data."""
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if line.lower().startswith("@attribute"):
            try:
                attributes.append(_attribute(line))
            except ValueError as error:
                raise _invalid(path, number, error) from None
    raise InputError(f"{path} is not valid ARFF: it needs @attribute lines, and then @data")


def _attribute(line: str) -> _Attribute:
    if not (declaration := _ATTRIBUTE.fullmatch(line)):
        raise ValueError("an attribute needs a name and a type")
    name, kind, rest = declaration.groups()
    name = name.strip("'\"")
    if kind.startswith("{"):
        levels = _cells(kind[1:].removesuffix("}").strip())
        return _Attribute(name, levels[0], frozenset({"", *levels}))
    match kind.lower():
        case "numeric" | "real" | "integer":  # Weka keeps the fraction of an integer.
            return _Attribute(name)
        case "string":
            return _Attribute(name, "0")
        case "date":
            java_format = rest[1:-1] if rest[:1] in "'\"" else rest
            return _Attribute(name, date_format=_JAVA_FIELD.sub(_date_field, java_format))
    raise ValueError(f"the type {kind!r} is not numeric, nominal, string or date")


def _date_field(field: re.Match[str]) -> str:
    return field[1] or _DATE_FIELDS.get(field[0], field[0])


def _cells(text: str) -> list[str]:
    """The values between commas or blanks, without their quotes."""
    if not _NEEDS_CARE.search(text):
        values = text.split(",")
        return ["" if value == "?" else value for value in values] if "?" in text else values
    tokens = _VALUE.findall(f",{text}")
    if rest := tokens[-1][1]:
        raise ValueError(f"cannot read {rest[:40]!r}")
    return [
        _unquoted(value) if value.startswith(("'", '"')) else "" if value == "?" else value
        for value, _ in tokens
    ]


def _sparse_cells(text: str) -> list[str]:
    """Indices and values in turn."""
    if "'" in text or '"' in text or "?" in text:
        return _cells(text)
    return text.replace(",", " ").split()


def _unquoted(value: str) -> str:
    return _ESCAPE.sub(_unescaped, value[1:-1]) if "\\" in value else value[1:-1]


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])


def _fill(row: np.ndarray, line: str) -> float:
    """Puts a line's cells into a row that holds the omitted values, and returns its weight."""
    if weight := line.endswith("}") and _WEIGHT.search(line):
        line = line[: weight.start()].rstrip(", \t")
    if line.startswith("{") and line.endswith("}"):
        words = _sparse_cells(line[1:-1].strip())
        columns = [int(index) for index in words[::2] if index.isdecimal()]
        if 2 * len(columns) != len(words) or max(columns, default=0) >= len(row):
            raise ValueError(f"each value needs an index from 0 to {len(row) - 1}")
        row[columns] = words[1::2]
    elif len(values := _cells(line)) == len(row):
        row[:] = values
    else:
        raise ValueError(f"it has {len(values)} values for {len(row)} attributes")
    return float(weight[1]) if weight else 1.0


def _table(
    path: str,
    attributes: list[_Attribute],
    lines: tuple[tuple[int, str], ...],
    first_row: int,
    is_sparse: bool,
) -> Table:
    omitted = np.array([attribute.omitted for attribute in attributes], object)
    grid, weights = np.tile(omitted, (len(lines), 1)), np.ones(len(lines))
    for row, (number, line) in enumerate(lines):
        try:
            weights[row] = _fill(grid[row], line)
        except ValueError as error:
            raise _invalid(path, number, error) from None
    texts = {
        c: Text.of_strings(grid[:, c].tolist()) for c, one in enumerate(attributes) if one.is_text
    }
    for column, text in texts.items():
        name, _, levels, _ = attributes[column]
        if levels and (strays := [cell for cell in text.cells if cell not in levels]):
            number = lines[grid[:, column].tolist().index(strays[0])][0]
            raise _invalid(path, number, f"{strays[0]!r} is not a value of {name!r}")
    numeric = [attribute for attribute in attributes if not attribute.is_text]
    numbers = _numbers(path, numeric, np.delete(grid, list(texts), axis=1), lines)
    if is_sparse:
        from scipy import sparse

        numbers = sparse.csr_array(numbers)
    return Table(
        path,
        numbers,
        texts,
        [attribute.name for attribute in attributes],
        weights=weights if (weights != 1).any() else None,
        kinds={c: "date" for c, one in enumerate(attributes) if one.date_format is not None},
        categorical=frozenset(c for c in texts if attributes[c].levels),
        first_row=first_row,
    )


def _numbers(
    path: str, attributes: list[_Attribute], grid: np.ndarray, lines: tuple[tuple[int, str], ...]
) -> np.ndarray:
    def convert_singly(column: int) -> None:
        for row, (number, _) in enumerate(lines):
            try:
                grid[row, column] = attributes[column].number(grid[row, column])
            except (ValueError, re.PatternError) as error:
                raise _invalid(path, number, f"{attributes[column].name!r}: {error}") from None

    for column, attribute in enumerate(attributes):
        if attribute.date_format is not None:
            convert_singly(column)
    grid[grid == ""] = np.nan
    try:
        return grid.astype(np.float64)
    except ValueError:
        for column in range(len(attributes)):  # One of them names the line.
            convert_singly(column)
        raise
