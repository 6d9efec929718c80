"""Laying an object out as bytes, so that its arrays can be used in place, without a copy."""

import pickle
from collections.abc import Iterable
from typing import Any

ALIGNMENT = 64  # bytes: a cache line


def pieces_of(value: Any) -> list[memoryview]:
    """Its pickle, and then the bytes of each of its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return [memoryview(pickled), *(buffer.raw() for buffer in buffers)]


def places_for(pieces: Iterable[memoryview]) -> list[slice]:
    """Where the pieces lie when they follow one another, each at an aligned start."""
    places, end = [], 0
    for piece in pieces:
        start = end + -end % ALIGNMENT
        end = start + piece.nbytes
        places.append(slice(start, end))
    return places


def unpacked(memory: memoryview, places: list[slice]) -> Any:
    """The object whose pieces lie at these places. Its arrays are views of the memory."""
    pickled, *buffers = (memory[place] for place in places)
    return pickle.loads(pickled, buffers=buffers)
