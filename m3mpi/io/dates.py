"""Dates as people and programs write them, each perhaps with a time of day and a zone."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

import numpy as np

Order = Literal["day_first", "month_first"]

DAY = 86_400
ORDERS: tuple[Order, ...] = ("day_first", "month_first")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {"sept": "9"} | {
    name: str(number) for number, full in enumerate(_MONTH_NAMES, 1) for name in (full, full[:3])
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = r"(?:(?:[ T:_]|, | at )(?P<hour>\d\d?)(?P<rest>.*))?"
_NO_VERSION = r"(?!(?:\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d(?!\d))"  # such as 1.2.10
_FORMS = [
    re.compile(form, re.ASCII | re.IGNORECASE)
    for form in (
        rf"{_NO_VERSION}(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}{_TIME}",
        rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}",
        rf"(?P<year>\d{{4}})[-/ ]?{_MONTH}[-/ ]?{_DAY}{_TIME}",
        rf"(?P<year>\d{{4}})年(?P<month>\d\d?)月(?P<day>\d\d?)日{_TIME}",
        rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}(?:[-/ ]?|, ){_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH} {_DAY} (?P<hour>\d\d?)(?P<rest>:.*) (?P<year>\d{{4}})",
        rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:[-/ ]|, ){_YEAR}{_TIME}",
    )
]
_IN_DOUBT = _FORMS[0]
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+Z?)?", re.ASCII)
_CLOCK = re.compile(
    r"(?i)(?P<minutes>[\d:.,]*) ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<offset>[-+][\d:]+)(?: [a-z]{3,5})?)?"
)


def days_of(moment: datetime) -> float:
    """Days since 1970. It rounds exactly as a typed column of Arrow does."""
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return (since.days * DAY + since.seconds + since.microseconds / 1e6) / DAY


def parse(cell: str, order: Order | None = None) -> float | None:
    """The days of a tidy cell, or None if it is no date.

    Without an order, a date such as 01/02/2024, or one with a year of two digits, is NaN.
    """
    if _PLAIN_ISO.fullmatch(cell):  # This is the commonest form, and needs no rewriting.
        return _iso_days(cell)
    if not (parts := _parts(cell)):
        return None
    if order or not ("first" in parts or len(parts["year"]) == 2):
        return _days(parts, order)
    return None if all(_days(parts, either) is None for either in ORDERS) else np.nan


def order_of(cells: Iterable[str]) -> Order | None:
    """The order that most of these tidy cells need, if any has a day past the twelfth.

    A year of two digits settles nothing, since it could be the day, and of any century.
    """
    votes = dict.fromkeys(ORDERS, 0)
    for parts in filter(None, map(_IN_DOUBT.fullmatch, cells)):
        if len(parts["year"]) == 4:
            votes["day_first"] += int(parts["first"]) > 12
            votes["month_first"] += int(parts["second"]) > 12
    return max(ORDERS, key=votes.__getitem__) if any(votes.values()) else None


def resembles(cell: str) -> bool:
    """Whether it is shaped like a date, though its day or its zone may make no sense."""
    return _parts(cell) is not None


def _parts(cell: str) -> dict[str, str] | None:
    for form in _FORMS:
        if match := form.fullmatch(cell):
            return match.groupdict("")
    return None


def _days(parts: dict[str, str], order: Order | None) -> float | None:
    if "first" not in parts:
        day, month = parts["day"], _MONTHS.get(parts["month"].lower(), parts["month"])
    elif order == "day_first":
        day, month = parts["first"], parts["second"]
    else:
        month, day = parts["first"], parts["second"]
    year = parts["year"]
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year  # This is the rule of POSIX.
    clock = _iso_clock(int(parts["hour"]), parts["rest"]) if parts["hour"] else ""
    return None if clock is None else _iso_days(f"{year}-{month:0>2}-{day:0>2}{clock}")


def _iso_clock(hour: int, rest: str) -> str | None:
    if not (clock := _CLOCK.fullmatch(rest)) or (clock["half"] and hour > 12):
        return None
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "pm")
    return f"T{hour:02}{clock['minutes']}{clock['offset'] or ''}"


def _iso_days(moment: str) -> float | None:
    try:
        return days_of(datetime.fromisoformat(moment))
    except ValueError:
        return None
