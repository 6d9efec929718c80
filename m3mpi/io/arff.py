"""Weka's ARFF, dense and sparse, through liac-arff.

That library reads less than Weka does, so each line is first put into the form that it knows.
"""

import itertools
import re
from collections.abc import Iterator
from datetime import datetime

import arff
import numpy as np

from m3mpi.errors import InputError
from m3mpi.io import cells, textfile
from m3mpi.io.table import Table, Text

_CELLS_AT_ONCE = 1 << 20
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_SEPARATOR = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*|\w+)\s*(.*)")
_WEIGHT = re.compile(r"[,\s]\s*\{\s*([\d.eE+-]+)\s*\}$")
_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d",
    "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f",
    "a": "%p", "EEE": "%a", "Z": "%z", "X": "%z", "XXX": "%z",
}  # fmt: skip


def _with_commas(values: str) -> str:
    return _SEPARATOR.sub(lambda found: found[1] or ",", values.strip())


class _Lines:
    """The file's lines as liac-arff takes them, and what they declare that it would drop."""

    def __init__(self, path: str) -> None:
        self.path, self.count, self.attributes, self.is_sparse = path, 0, 0, False
        self.date_formats: dict[int, str] = {}
        self.weights: list[float] = []  # of the rows that have yet to be put in a table

    def prepared(self, line: str) -> str:
        self.count += 1
        line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if line.startswith("@"):
            return self._declaration(line)
        if weight := line.endswith("}") and _WEIGHT.search(line):
            line = line[: weight.start()].rstrip(", \t")
        if line:
            self.weights.append(float(weight[1]) if weight else 1.0)
        self.is_sparse |= line.startswith("{")
        return line if line.startswith("{") or len(line.split()) < 2 else _with_commas(line)

    def _declaration(self, line: str) -> str:
        found = _ATTRIBUTE.fullmatch(line)
        if not found:
            return "@relation r" if line.lower().startswith("@relation") else line
        name, kind, rest = found.groups()
        if kind.lower() == "date":
            self.date_formats[self.attributes] = rest[1:-1] if rest[:1] in "'\"" else rest
            kind = "STRING"
        elif kind.startswith("{"):
            kind = f"{{{_with_commas(kind[1:].removesuffix('}'))}}}"
        self.attributes += 1
        # Weka keeps the fraction of an `integer`, and a range after a type only informs.
        return f"@attribute {name} {'REAL' if kind.lower() == 'integer' else kind}"


def _days(cell: str | None, java_format: str) -> float:
    if cell is None:
        return np.nan
    pattern = re.sub(
        r"\\?'([^'\\]*)\\?'|([A-Za-z])\2*",
        lambda found: found[1] or _DATE_FIELDS.get(found[0], found[0]),
        java_format,
    )
    moment = datetime.strptime(cell, pattern) if pattern else datetime.fromisoformat(cell)
    return cells.days_of(moment)


def read(path: str, encoding: str, *_: object) -> Iterator[Table]:
    lines = _Lines(path)
    with textfile.open_text(path, encoding) as file:
        try:
            found = arff.load(map(lines.prepared, file), return_type=arff.DENSE_GEN)
            names, types = map(list, zip(*found["attributes"], strict=True))
            dates = lines.date_formats
            nominal = frozenset(c for c, own in enumerate(types) if isinstance(own, list))
            strings = {c for c, own in enumerate(types) if own == "STRING"} - set(dates)
            worded, first_row = sorted(nominal | strings), 0
            dated = (_with_days(row, dates) for row in found["data"])
            while rows := list(itertools.islice(dated, 1 + _CELLS_AT_ONCE // len(names))):
                block = np.array(rows, object)
                numbers = np.delete(block, worded, axis=1).astype(np.float64)
                if lines.is_sparse:
                    from scipy import sparse

                    numbers = sparse.csr_array(numbers)
                weights, lines.weights = np.array(lines.weights), []
                yield Table(
                    path,
                    numbers,
                    {c: Text.of_strings([cell or "" for cell in block[:, c]]) for c in worded},
                    names,
                    weights=weights if (weights != 1).any() else None,
                    kinds=dict.fromkeys(dates, "date"),
                    categorical=nominal,
                    first_row=first_row,
                )
                first_row += len(rows)
        except arff.ArffException as error:
            # Its own wording fails on a value that holds a percent sign.
            fault = error.message.replace("%d", str(lines.count)).replace("%%", "%")
            raise InputError(f"{path} is not valid ARFF: {fault}") from None
        except InputError, UnicodeError:
            raise
        except (OverflowError, TypeError, IndexError, ValueError) as error:
            raise InputError(f"{path}, line {lines.count}: {error}") from None


def _with_days(row: list[object], formats: dict[int, str]) -> list[object]:
    for column, java_format in formats.items():
        cell = row[column]
        row[column] = _days(cell if cell is None else str(cell), java_format)
    return row
