"""Which of two classes `f1`, `pr_auc` and `threshold` are about."""

from collections.abc import Collection

from m3mpi.dataset import vocabulary
from m3mpi.errors import InputError, nearest

# Each has the negative class first.
_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))


def key_of(named: object, classes: list[str], masses: Collection[float]) -> str | None:
    """The class that the user named, or else the usual one of a usual pair, or else the rarer."""
    if len(classes) != 2:
        if named is not None:
            raise InputError(
                f"positive is for two classes, and there are {len(classes)}; leave it unset"
            )
        return None
    if named is not None:
        (place,) = vocabulary.places_of([str(named)], classes)
        if place < 0:
            raise InputError(
                f"positive: there is no class {str(named)!r}; {nearest(str(named), classes)}"
            )
        return classes[place]
    words = [key.strip().casefold() for key in classes]
    for negative, positive in _USUAL_PAIRS:
        if {negative, positive} == set(words):
            return classes[words.index(positive)]
    first, second = masses
    return classes[0] if first < second else classes[1]


def place_of(named: object, classes: list[str], masses: Collection[float]) -> int:
    """That class's number. Unless there are two classes it is 1, and means nothing."""
    key = key_of(named, classes, masses)
    return 1 if key is None else classes.index(key)
