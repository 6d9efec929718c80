"""Settling how a training column writes its values: its unit, or the order of day and month."""

import re
from collections import Counter

from m3mpi.config.options import Data
from m3mpi.dataset.columns import Notation
from m3mpi.errors import InputError
from m3mpi.io import amounts, cells, dates
from m3mpi.io.table import Text

_MANY_VALUES = 20
_FEW_UNITS = 3


def of_dates(text: Text, options: Data) -> Notation:
    """If nothing shows the order, the first row that needs one is refused when it is read."""
    return Notation(date_order=options.date_order or dates.order_of(map(cells.tidy, text.cells)))


def of_amounts(text: Text, options: Data, what: str, is_numeric: bool) -> Notation | None:
    """The commonest unit, if the cells are quantities, and not codes such as 3A or 2nd.

    `is_numeric` says that the user calls them so. Cells in other units are refused when read.
    """
    if not any(amounts.parse(cells.tidy(cell)) for cell in text.cells[:_MANY_VALUES]):
        return None
    markers, counts = cells.markers(options.missing), Counter[str]()
    for cell, count in zip(map(cells.tidy, text.cells), text.counts.tolist(), strict=True):
        if cell.casefold() not in markers and cell != "0":
            counts[cell] += count
    parsed = {cell: amount for cell in counts if (amount := amounts.parse(cell))}
    units = Counter[str]()
    for cell, amount in parsed.items():
        units[amount.unit] += counts[cell]
    if 2 * units.total() <= counts.total():
        return None
    unit, numbers = units.most_common(1)[0][0], [amount.number for amount in parsed.values()]
    are_measured = len(parsed) > 2 * _MANY_VALUES or any(not n.isdigit() for n in numbers)
    are_spaced = all(cell.endswith(f" {unit}") for cell in counts)
    if (
        is_numeric
        or unit[-1] in amounts.SYMBOLS
        or are_spaced
        or (are_measured and len(units) <= _FEW_UNITS)
    ):
        return Notation(unit=unit, decimal=options.decimal or _decimal(numbers, unit, text, what))
    return None


def _decimal(numbers: list[str], unit: str, text: Text, what: str) -> str:
    doubtful = set(filter(cells.MAYBE_THOUSANDS.fullmatch, numbers))
    marks = Counter[str]()
    for number in numbers:
        if number not in doubtful and (last := re.search(r"([.,])\d*$", number)):
            groups_thousands = number.count(last[1]) > 1
            marks[".,".replace(last[1], "") if groups_thousands else last[1]] += 1
    if marks:
        return marks.most_common(1)[0][0]
    if unit in ("$", "£", "¥", "₹"):
        return "."
    doubtful = {number for number in doubtful if "," in number or unit == "€"}
    if doubtful and text.decimal != ",":
        raise InputError(
            f"{what}: the mark in {min(doubtful)!r} could be for decimals or thousands; "
            "set data.decimal to ',' or '.'"
        )
    return text.decimal
