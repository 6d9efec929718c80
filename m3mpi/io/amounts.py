"""Numbers with a unit, such as $1,200.50, 12 % and 37.5 kg."""

import re
from typing import NamedTuple

SYMBOLS = "$€£¥₹₩₽%"
_DIGITS = r"(?P<digits>\d{1,3}(?:[ '\u2019]\d{3})+(?:[.,]\d+)?|\d[\d.,]*|[.,]\d+)"
_FORMS = [
    re.compile(rf"(?P<unit>[A-Z]{{0,2}}[{SYMBOLS}]) ?(?P<sign>[-+(]?){_DIGITS}\)?"),
    re.compile(rf"(?P<sign>[-+(])(?P<unit>[A-Z]{{0,2}}[{SYMBOLS}]) ?{_DIGITS}\)?"),
    re.compile(
        rf"(?P<sign>[-+(]?){_DIGITS} ?"
        rf"(?P<unit>[{SYMBOLS}°]|°?[^\W\d_]{{1,8}}(?:/[^\W\d_]{{1,4}})?)\)?"
    ),
]
_GROUP_MARKS = str.maketrans("", "", " '\u2019")


class Amount(NamedTuple):
    number: str  # with its sign, and with its points and commas as they were written
    unit: str


def parse(cell: str) -> Amount | None:
    """Of a tidy cell. Accountants put a negative amount in brackets."""
    for form in _FORMS:
        if (match := form.fullmatch(cell)) and (match["sign"] == "(") == cell.endswith(")"):
            sign = match["sign"].replace("(", "-")
            return Amount(sign + match["digits"].translate(_GROUP_MARKS), match["unit"])
    return None
