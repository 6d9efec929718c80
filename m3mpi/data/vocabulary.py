"""The distinct labels or categories of a column, and finding cells among them."""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.config.options import Data
from m3mpi.errors import InputError, nearest
from m3mpi.io import cells
from m3mpi.io.table import Text

MISSING, UNSEEN = -1, -2


class Vocabulary(NamedTuple):
    keys: list[str]  # sorted
    spellings: list[str]  # as each was first written


def _likeness(key: str) -> str:
    """What is left of keys that differ as a slip of the hand would make them."""
    return cells.folded(key).removesuffix(".") or key


def collect(text: Text, options: Data, what: str) -> Vocabulary:
    """`what` names the column in messages."""
    missing = cells.markers(options.missing)
    spelt: dict[str, str] = {}
    by_case: dict[str, str] = {}
    for code in np.flatnonzero(np.bincount(text.codes, minlength=len(text.cells))):
        key = cells.key(text.cells[code])
        if key.casefold() in missing:
            continue
        first = key if options.case == "keep" else by_case.setdefault(_likeness(key), key)
        if first != key and options.case == "refuse":
            raise InputError(
                f"{what} has both {first!r} and {key!r}; "
                "set data.case to fold if they are the same, or to keep if they differ"
            )
        spelt.setdefault(first, text.cells[code])
    keys = sorted(spelt, key=cells.rank)
    return Vocabulary(keys, [spelt[key] for key in keys])


def look_up(text: Text, keys: list[str], options: Data) -> np.ndarray:
    """For each row, its cell's place among the keys, or MISSING or UNSEEN."""
    exact = {key: place for place, key in enumerate(keys)}
    fold = _likeness if options.case == "fold" else cells.folded
    loose = {} if options.case == "keep" else {fold(key): exact[key] for key in keys}
    if {cells.folded(key) for key in keys} == {"false", "true"}:
        loose |= {str(int(cells.folded(key) == "true")): exact[key] for key in keys}
    loose |= dict.fromkeys(cells.markers(options.missing), MISSING)
    places = [exact.get(key, loose.get(fold(key), UNSEEN)) for key in map(cells.key, text.cells)]
    return np.array(places, np.int32)[text.codes]


def by_label(given: dict[str, Any], classes: list[str], key: str, strict: bool) -> dict[str, Any]:
    """A per-class option, under the labels' keys."""
    found = {cells.key(label): value for label, value in given.items()}
    for label in sorted(found.keys() - set(classes)) if strict else ():
        raise InputError(f"{key}: there is no class {label!r}; {nearest(label, classes)}")
    return found
