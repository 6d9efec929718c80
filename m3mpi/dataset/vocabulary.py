"""The distinct labels or categories of a column, and finding cells among them.

A value's identity is its key. Declared text is its own key, to the letter. A number's key is its
plain spelling. Untyped cells are tidied, and are numbers only if nothing is lost by that.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from m3mpi.config.options import Data
from m3mpi.errors import InputError, nearest
from m3mpi.io import cells
from m3mpi.io.table import Text

MISSING, UNSEEN = -1, -2

LabelType = Literal["text", "int", "float", "bool"]
# What training's keys were made from: declared text, untyped text, or, in networks of formats 1
# and 2, any text with its numbers respelt.
Origin = Literal["declared", "untyped", "respelt"]


class Known:
    """The keys that training saw. One that was forgotten is None."""

    def __init__(self, keys: Sequence[str | None] = (), origin: Origin = "declared") -> None:
        self.keys, self.origin = keys, origin
        self.places = {key: place for place, key in enumerate(keys) if key is not None}
        self._forms: dict[Callable[[str], str], _Forms] = {}

    def forms(self, fold: Callable[[str], str]) -> _Forms:
        """They are worked out only once some cell is none of the keys."""
        if fold not in self._forms:
            self._forms[fold] = _Forms(self.places, fold)
        return self._forms[fold]


class Vocabulary(NamedTuple):
    keys: list[str]  # sorted
    spellings: list[str]  # as each was first written
    type: LabelType

    def among(self, keys: Container[str]) -> Vocabulary:
        kept = [place for place, key in enumerate(self.keys) if key in keys]
        return Vocabulary(
            [self.keys[at] for at in kept], [self.spellings[at] for at in kept], self.type
        )


def _without_case(key: str) -> str:
    return cells.folded(cells.tidy(key))


def _likeness(key: str) -> str:
    """A loose form of a key, which is the same for keys that may be typos of each other."""
    return _without_case(key).removesuffix(".") or key


def _number(cell: str, decimal: str = ".") -> str | None:
    """The cell with a decimal point, if it is a number."""
    pointed = cells.with_decimal_point(cells.tidy(cell), decimal)
    return pointed if cells.NUMBER.fullmatch(pointed) else None


def _number_key(number: str) -> str:
    """1.0 is 1, but the zeros of 007 and 250.10 may tell one code from another."""
    plain = cells.canonical(number)
    if cells.ZERO_PADDED.match(number) or ("." in plain and "e" not in number.lower()):
        return number
    return plain


def _keys_of(text: Text, present: list[str]) -> tuple[list[str], LabelType]:
    if text.kind in ("text", "date", "duration"):
        return present, "text"
    tidied = list(map(cells.tidy, present))
    if all(cell.lower() in cells.BOOLEANS for cell in tidied):
        return [cell.capitalize() for cell in tidied], "bool"
    numbers = [number for cell in tidied if (number := _number(cell, text.decimal))]
    keys = list(map(_number_key, numbers))
    are_codes = len(set(keys)) > len(set(map(cells.canonical, numbers)))
    if len(numbers) < len(tidied) or are_codes:
        return tidied, "text"
    if any(map(cells.ZERO_PADDED.match, numbers)):
        return keys, "text"
    return keys, "int" if all(number.lstrip("+-").isdigit() for number in numbers) else "float"


def _markers(text: Text, options: Data) -> frozenset[str]:
    """Text that a source declares has its own way to be missing, so NA may be Namibia."""
    return cells.markers(options.missing if text.kind == "untyped" else options.missing or [])


def _is_marked(text: Text, cell: str, markers: frozenset[str]) -> bool:
    is_blank_text = text.kind == "text" and cell.isspace()
    return cells.tidy(cell).casefold() in markers and not is_blank_text


def collect(
    text: Text, options: Data, what: str, known: Known | None = None, learning: bool = True
) -> tuple[Vocabulary, np.ndarray]:
    """The values that occur, and each row's place among them or MISSING.

    Values among the `known` take those keys. While `learning`, a value that may be new is not
    taken for a known one. `what` names the column in messages.
    """
    known, markers = known or Known(), _markers(text, options)
    present = np.flatnonzero(text.counts).tolist()
    find = _finder(text, known, options, learning)
    places = {code: find(text.cells[code]) for code in present}
    key_of = {code: str(known.keys[place]) for code, place in places.items() if place >= 0}
    new = [
        c for c in present if places[c] == UNSEEN and not _is_marked(text, text.cells[c], markers)
    ]
    new_keys, label_type = _keys_of(text, [text.cells[code] for code in new])
    key_of.update(
        zip(
            new,
            _one_case(new_keys, text, known if learning else Known(), options, what),
            strict=True,
        )
    )
    spelt: dict[str, str] = {}
    for code in sorted(key_of):
        cell = text.cells[code]
        spelt.setdefault(key_of[code], cell.strip() if text.kind == "untyped" else cell)
    keys = sorted(spelt, key=cells.rank)
    place_of = {key: place for place, key in enumerate(keys)}
    codes = np.full(len(text.cells), MISSING, np.int32)
    codes[list(key_of)] = [place_of[key] for key in key_of.values()]
    return Vocabulary(keys, [spelt[key] for key in keys], label_type), codes[text.codes]


def collect_parts(
    parts: list[Text],
    options: Data,
    what: str,
    known: Known | None = None,
    learning: bool = True,
    dtype: Any = np.int32,
) -> tuple[Vocabulary, np.ndarray]:
    """As `collect`, for a column that lies in several blocks."""
    numbers: dict[str, int] = {}
    tables = [[numbers.setdefault(cell, len(numbers)) for cell in part.cells] for part in parts]
    counts = np.zeros(len(numbers), np.int64)
    for part, table in zip(parts, tables, strict=True):
        np.add.at(counts, table, part.counts)
    typed = max(parts, key=lambda part: (any(part.cells), part.decimal == ","))
    whole = typed._replace(codes=np.arange(len(numbers)), cells=list(numbers), repeats=counts)
    values, places = collect(whole, options, what, known, learning)
    codes = (
        places[table].astype(dtype)[part.codes] for part, table in zip(parts, tables, strict=True)
    )
    return values, np.concatenate(list(codes))


def _one_case(keys: list[str], text: Text, known: Known, options: Data, what: str) -> list[str]:
    """Keys that differ only in letter case are folded or refused, as `data.case` says."""
    if options.case == "keep" or (options.case == "refuse" and text.kind != "untyped"):
        return keys
    by_case = {_likeness(key): key for key in known.keys if key is not None}
    firsts = [by_case.setdefault(_likeness(key), key) for key in keys]
    for first, key in zip(firsts, keys, strict=True):
        if first != key and options.case == "refuse":
            raise InputError(
                f"{what} has both {first!r} and {key!r}",
                command="set data.case to fold if they are the same, or to keep if they differ",
            )
    return firsts


def look_up(text: Text, known: Known, options: Data) -> np.ndarray:
    """For each row, its cell's place among the keys, or MISSING or UNSEEN."""
    find, markers = _finder(text, known, options, False), cells.markers(options.missing)
    places = [
        MISSING if (place := find(cell)) == UNSEEN and _is_marked(text, cell, markers) else place
        for cell in text.cells
    ]
    return np.array(places, np.int32)[text.codes]


def _finder(text: Text, known: Known, options: Data, learning: bool) -> Callable[[str], int]:
    """A cell is the key that it spells, or else the only key that it could be another form of."""
    exact = known.places
    is_literal = text.kind == "text" and known.origin == "declared"
    if not exact or (is_literal and learning and options.case != "fold"):
        return lambda cell: exact.get(cell, UNSEEN)
    fold: Callable[[str], str] = cells.tidy
    if options.case == "fold":
        fold = _likeness
    elif options.case == "refuse" and not learning:
        fold = _without_case
    markers = _markers(text, options)
    # Only where no text is involved can 0.50 be 0.5, or 7 be 007, without doubt.
    by_value = text.kind == "number" or known.origin == "respelt"

    def find(cell: str) -> int:
        if (place := exact.get(cells.tidy(cell) if text.kind == "untyped" else cell)) is not None:
            return place
        tidied = cells.tidy(cell)
        if tidied.casefold() in markers:
            return UNSEEN
        number = None if is_literal else _number(tidied, text.decimal)
        if number and (place := exact.get(_number_key(number))) is not None:
            return place
        forms = known.forms(fold)
        if number and (by_value or (forms.all_numbers and not learning)):
            return forms.values.get(cells.canonical(number), UNSEEN)
        if text.kind in ("date", "duration") and (moment := cells.parse(tidied)) in forms.moments:
            return forms.moments[moment]
        truth = cells.canonical(number) if number else tidied.lower()
        if not is_literal and truth in forms.truths:
            return forms.truths[truth]
        return forms.folded.get(fold(cell), UNSEEN)

    return find


class _Forms:
    """Other spellings of the keys."""

    def __init__(self, exact: dict[str, int], fold: Callable[[str], str]) -> None:
        places = exact.items()
        numbers = [(cells.canonical(n), place) for key, place in places if (n := _number(key))]
        self.folded = _unambiguous((fold(key), place) for key, place in places)
        self.values, self.all_numbers = _unambiguous(numbers), len(numbers) == len(places)
        self.moments = _unambiguous((cells.parse(key), place) for key, place in places)
        self.truths: dict[str, int] = {}
        lower_case = _unambiguous((key.lower(), place) for key, place in places)
        for word, digit in (("false", "0"), ("true", "1")):
            if (place := lower_case.get(word)) is not None:
                self.values.setdefault(digit, place)
                self.truths |= {word: place, digit: place}
            elif digit in exact:
                self.truths[word] = exact[digit]


def _unambiguous(forms: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    places: dict[Any, int] = {}
    for form, place in forms:
        places[form] = UNSEEN if form in places else place
    return places


def places_of(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Where labels that a user typed stand among the classes, or UNSEEN."""
    find = _finder(Text(np.empty(0), [], "untyped"), Known(classes, "untyped"), Data(), False)
    places = [classes.index(label) if label in classes else find(label) for label in labels]
    return np.array(places, int)


def by_label(given: dict[str, Any], classes: list[str], key: str, strict: bool) -> dict[str, Any]:
    """A per-class option, under the classes' keys. Labels of other classes stay as they are.

    A fold may lack a class, so such a label is a slip only if some class is left without a value.
    """
    places = places_of(list(given), classes)
    labels = [classes[at] if at >= 0 else label for label, at in zip(given, places, strict=True)]
    strays = [label for label, at in zip(given, places, strict=True) if at < 0]
    if strict and strays and set(classes) - set(labels):
        raise InputError(f"{key}: there is no class {strays[0]!r}; {nearest(strays[0], classes)}")
    return dict(zip(labels, given.values(), strict=True))
