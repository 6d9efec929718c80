"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Amounts, percentages and dates in forms whose value would be a guess.
DRESSED_NUMBER = re.compile(
    r"[-+(]?[$€£¥] ?[-+]?[\d.,' ]+\)?|[-+]?\d[\d.,' ]* ?[%$€£¥]|[-+]?\d{1,3}([' ]\d{3})+([.,]\d+)?"
    r"|\(\d[\d.,]*\)|[-+]?\d*,\d+|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\3\d{1,4}( .*)?"
    r"|(\d\d? [A-Z][a-z]{2,8}|[A-Z][a-z]{2,8} \d\d?,) \d{4}"
)
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s.,+-]{1,8}")


def tidy(cell: str) -> str:
    """Without the differences that nobody sees: blanks, and how accents are composed."""
    return unicodedata.normalize("NFC", " ".join(cell.replace("\N{MINUS SIGN}", "-").split()))


def markers(missing: Iterable[str]) -> frozenset[str]:
    return frozenset({"", *(tidy(marker).casefold() for marker in missing)})


def number(cell: str) -> float | None:
    """The value of a tidy cell, if it has one. An ISO date counts in days from 1970."""
    if NUMBER.fullmatch(cell) or _INFINITY.fullmatch(cell):
        return float(cell)
    if _ISO_DATE.match(cell):
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
    return None


def key(cell: str) -> str:
    """The identity of a label or category, under which -1 and -1.0 are one."""
    cell = tidy(cell)
    if not NUMBER.fullmatch(cell):
        return cell
    digits = format(Decimal(cell), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def folded(key: str) -> str:
    """Without letter case or letter width."""
    return unicodedata.normalize("NFKC", key).casefold()


def rank(name: str) -> tuple[bool, Decimal, str]:
    """Sorts keys, numbers first. Two keys' order never depends on which others exist."""
    numeric = bool(NUMBER.fullmatch(name))
    return not numeric, Decimal(name if numeric else 0), name


def with_decimal_point(cell: str, decimal: str) -> str:
    """A number with the given decimal mark, and perhaps in thousands, as Python reads it."""
    thousands = "," if decimal == "." else "."
    if re.fullmatch(rf"\s*[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d+)?\s*", cell):
        cell = cell.replace(thousands, "")
    pointed = cell.replace(decimal, ".")
    return pointed if NUMBER.fullmatch(tidy(pointed)) else cell


def as_spreadsheet_text(cell: str) -> str:
    """Guards a cell that a spreadsheet would run as a formula. Numbers stay as they are."""
    runs = cell[:1] in "=+-@\t\r" and len(cell) > 1 and not NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
