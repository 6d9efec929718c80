"""Modules as runs of 32-bit words, which may lie in any order, in memory or in files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import leaf
from m3mpi.learners.core.runs import offsets_of

_PIECE_WORDS = 1 << 20


@leaf
def _copy_runs(
    words: np.ndarray, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    for run in range(len(starts)):
        source, target = words[starts[run] :], out[places[run] : places[run] + lengths[run]]
        for at in range(len(target)):
            target[at] = source[at]


class Piece(NamedTuple):
    modules: np.ndarray
    words: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Modules:
    words: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def take(self, modules: np.ndarray) -> "Modules":
        return Modules(self.words, self.starts[modules], self.lengths[modules])

    def _gather(self, span: slice, offsets: np.ndarray) -> np.ndarray:
        starts = self.starts[span]
        if np.array_equal(starts - starts[0], offsets[:-1]):
            return self.words[starts[0] : starts[0] + offsets[-1]]
        words = np.empty(offsets[-1], np.uint32)
        _copy_runs(self.words, starts, self.lengths[span], words, offsets)
        return words

    def pieces(self) -> Iterator[Piece]:
        """The modules in order and end to end, a few megabytes at a time."""
        offsets, first = offsets_of(self.lengths), 0
        while first < len(self.lengths):
            end = int(np.searchsorted(offsets, offsets[first] + _PIECE_WORDS, side="right")) - 1
            end = max(end, first + 1)
            own = offsets[first : end + 1] - offsets[first]
            yield Piece(np.arange(first, end), self._gather(slice(first, end), own), own)
            first = end

    def packed(self) -> "Modules":
        """In memory, in order and end to end."""
        offsets = offsets_of(self.lengths)
        return Modules(self._gather(slice(None), offsets), offsets[:-1], self.lengths)


@dataclass(frozen=True)
class Spooled(Modules):
    """Each module starts somewhere in one of several files, and `words` is empty."""

    files: list[str]
    homes: np.ndarray

    def _gather(self, span: slice, offsets: np.ndarray) -> np.ndarray:
        words, homes = np.empty(offsets[-1], np.uint32), self.homes[span]
        for home in np.unique(homes):
            own, path = np.flatnonzero(homes == home), self.files[home]
            mapped = np.memmap(path, np.uint32, "c", shape=os.path.getsize(path) // 4)
            _copy_runs(
                np.asarray(mapped),
                self.starts[span][own],
                self.lengths[span][own],
                words,
                offsets[own],
            )
        return words
