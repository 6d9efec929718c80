"""What the text of one cell means, and how a value is written as one."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import numpy as np

from m3mpi.io import dates

# The type of a column. That of delimited text is `untyped` until its cells have been seen.
Kind = Literal["number", "boolean", "date", "duration", "text", "untyped", "unreadable"]

DAY = dates.DAY
USUAL_MISSING = (
    *("?", "NA", "N/A", "NaN", "null", "<NA>", ".", "\\N"),
    *("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"),  # from spreadsheets
)
_USUAL_MARKERS = frozenset({"", *map(str.casefold, USUAL_MISSING)})
BOOLEANS = {"false": 0.0, "true": 1.0}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
ZERO_PADDED = re.compile(r"[-+]?0\d")
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_DURATION = re.compile(r"(?:(-?\d+) days?(?:,? \+?|$))?(?:(\d+):(\d\d):(\d\d)(\.\d+)?)?", re.ASCII)


def tidy(cell: str) -> str:
    """Without the differences that nobody sees: blanks, and how accents are composed."""
    return unicodedata.normalize("NFC", " ".join(cell.replace("\N{MINUS SIGN}", "-").split()))


def folded_name(name: str) -> str:
    return tidy(name).casefold()


def markers(missing: Iterable[str] | None) -> frozenset[str]:
    """The case-folded cells that stand for a missing value. None asks for the usual ones."""
    return _USUAL_MARKERS if missing is None else frozenset({"", *map(folded_name, missing)})


def parse(cell: str, decimal: str = ".", order: dates.Order | None = None) -> tuple[Kind, float]:
    """The type of a tidy cell and its value, which is NaN for text."""
    number = with_decimal_point(cell, decimal)
    if NUMBER.fullmatch(number) or _INFINITY.fullmatch(number):
        return "number", float(number)
    if cell.lower() in BOOLEANS:
        return "boolean", BOOLEANS[cell.lower()]
    if (since_1970 := dates.parse(cell, order)) is not None:
        return "date", since_1970
    if cell and (span := _DURATION.fullmatch(cell)):
        days, hours, minutes, seconds = (int(part or 0) for part in span.groups()[:4])
        return "duration", days * DAY + hours * 3600 + minutes * 60 + seconds + float(span[5] or 0)
    return "text", np.nan


def spellings(values: np.ndarray, kind: Kind) -> list[str]:
    """The cells that stand for these values."""
    if values.dtype == np.float64 and abs(np.nan_to_num(values)).max(initial=0) < 2**24:
        single = values.astype(np.float32)
        if kind == "number" and np.array_equal(single, values, equal_nan=True):
            values = single  # A float32 that was widened on its way here keeps its short spelling.
    return ["" if value != value else _spelling(value, kind) for value in values]


def _spelling(value: float, kind: Kind) -> str:
    if kind == "date":
        moment = np.datetime64(round(value * DAY * 1000), "ms")
        return str(np.datetime_as_string(moment, "auto")).replace("T", " ")
    if kind == "duration":
        span = timedelta(seconds=float(value))
        return f"{span.days} days {span - timedelta(span.days)!s:0>8}"
    return str(bool(value) if kind == "boolean" else value)


def canonical(number: str) -> str:
    """The one spelling of a number, under which -1 and -1.0 are the same."""
    digits = format(Decimal(number), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def folded(cell: str) -> str:
    """Without letter case or letter width."""
    return unicodedata.normalize("NFKC", cell).casefold()


def rank(name: str) -> tuple[bool, Decimal, str]:
    """Sorts keys, numbers first. Two keys' order never depends on which others exist."""
    numeric = bool(NUMBER.fullmatch(name))
    return not numeric, Decimal(name if numeric else 0), name


def with_decimal_point(cell: str, decimal: str) -> str:
    """A tidy number with the given decimal mark, and perhaps in thousands, as Python reads it."""
    if decimal == "." and "," not in cell:
        return cell
    thousands = "," if decimal == "." else "."
    grouped = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d+)?", cell)
    pointed = (cell.replace(thousands, "") if grouped else cell).replace(decimal, ".")
    return pointed if NUMBER.fullmatch(pointed) else cell


def as_spreadsheet_text(cell: str) -> str:
    """Guards a cell that a spreadsheet would run as a formula. Numbers stay as they are."""
    runs = cell[:1] in "=+-@\t\r" and len(cell) > 1 and not NUMBER.fullmatch(cell.replace(",", "."))
    return f"'{cell}" if runs else cell
