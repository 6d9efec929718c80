"""Modules as runs of 32-bit words, which may lie in any order, in memory or in a file."""

import mmap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from learners.core.jit import leaf
from learners.core.runs import offsets_of

_PIECE_WORDS = 1 << 20


@leaf
def _copy_runs(words: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for run in range(len(starts)):
        source, target = words[starts[run] :], out[offsets[run] : offsets[run + 1]]
        for at in range(len(target)):
            target[at] = source[at]


class Piece(NamedTuple):
    modules: np.ndarray
    words: np.ndarray
    offsets: np.ndarray


class Modules(NamedTuple):
    words: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    mapped: Any = None  # the memory map that holds the words, if one does

    def take(self, modules: np.ndarray) -> "Modules":
        return self._replace(starts=self.starts[modules], lengths=self.lengths[modules])

    def pieces(self) -> Iterator[Piece]:
        """The modules in order and end to end, a few megabytes at a time."""
        offsets, first = offsets_of(self.lengths), 0
        in_order = np.array_equal(self.starts, offsets[:-1])
        while first < len(self.lengths):
            end = int(np.searchsorted(offsets, offsets[first] + _PIECE_WORDS, side="right")) - 1
            end = max(end, first + 1)
            own = offsets[first : end + 1] - offsets[first]
            if in_order:
                words = self.words[offsets[first] : offsets[end]]
            else:
                words = np.empty(own[-1], np.uint32)
                _copy_runs(self.words, self.starts[first:end], own, words)
            if self.mapped is not None:
                self.mapped.madvise(mmap.MADV_DONTNEED)
            yield Piece(np.arange(first, end), words, own)
            first = end

    def packed(self) -> "Modules":
        """In memory, in order and end to end."""
        offsets = offsets_of(self.lengths)
        if len(self.words) == offsets[-1] and np.array_equal(self.starts, offsets[:-1]):
            return self
        words = np.empty(offsets[-1], np.uint32)
        _copy_runs(self.words, self.starts, offsets, words)
        return Modules(words, offsets[:-1], self.lengths)
