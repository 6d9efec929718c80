"""Modules as runs of 32-bit words, which may lie in any order, in memory or in files."""

import functools
import hashlib
import itertools
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from m3mpi.errors import InputError
from m3mpi.learners.core.runs import copy_runs, offsets_of

LEAF_WORDS = 1 << 20  # The digest is a tree of hashes, with so many words in each leaf.


class Span(NamedTuple):
    modules: np.ndarray
    words: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Modules:
    words: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    hashes: list[bytes] | None = field(default=None, kw_only=True)  # of the leaves, if known

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """Where each module would start if they all lay in order, end to end."""
        return offsets_of(self.lengths)

    @property
    def leaves(self) -> int:
        return -(-int(self.offsets[-1]) // LEAF_WORDS)

    def take(self, modules: np.ndarray | slice) -> Self:
        return replace(
            self, starts=self.starts[modules], lengths=self.lengths[modules], hashes=None
        )

    def leaf(self, number: int) -> Self:
        """The modules that have words in it, with those at its ends cut off."""
        low, high, offsets = number * LEAF_WORDS, (number + 1) * LEAF_WORDS, self.offsets
        first = int(np.searchsorted(offsets, low, side="right")) - 1
        end = int(np.searchsorted(offsets[:-1], high))
        whole, bounds = self.take(slice(first, end)), offsets[first : end + 1].clip(low, high)
        return replace(
            whole, starts=whole.starts + bounds[:-1] - offsets[first:end], lengths=np.diff(bounds)
        )

    def leaf_hashes(self) -> list[bytes]:
        return self.hashes or [leaf_hash(self.leaf(number)) for number in range(self.leaves)]

    def _gather(self, span: slice, offsets: np.ndarray) -> np.ndarray:
        starts = self.starts[span]
        if len(starts) and np.array_equal(starts - starts[0], offsets[:-1]):
            return self.words[starts[0] : starts[0] + offsets[-1]]
        words = np.empty(offsets[-1], np.uint32)
        copy_runs(self.words, starts, self.lengths[span], words, offsets)
        return words

    def pieces(self) -> Iterator[Span]:
        """The modules in order and end to end, a few megabytes at a time."""
        offsets, first = self.offsets, 0
        while first < len(self.lengths):
            end = int(np.searchsorted(offsets, offsets[first] + LEAF_WORDS, side="right")) - 1
            end = max(end, first + 1)
            inner = offsets[first : end + 1] - offsets[first]
            yield Span(np.arange(first, end), self._gather(slice(first, end), inner), inner)
            first = end

    def packed(self) -> Modules:
        """In memory, in order and end to end."""
        words = self._gather(slice(None), self.offsets)
        return Modules(words, self.offsets[:-1], self.lengths, hashes=self.hashes)


def leaf_hash(leaf: Modules) -> bytes:
    return hashlib.sha256(leaf.packed().words.data).digest()


@dataclass(frozen=True)
class Spooled(Modules):
    """Each module starts somewhere in one of several files, and `words` is empty."""

    files: list[str]
    homes: np.ndarray

    def take(self, modules: np.ndarray | slice) -> Self:
        return replace(super().take(modules), homes=self.homes[modules])

    def _gather(self, span: slice, offsets: np.ndarray) -> np.ndarray:
        """Modules that follow one another in a file are read together."""
        homes, starts, lengths = self.homes[span], self.starts[span], self.lengths[span]
        order = np.lexsort((starts, homes))
        homes, starts, lengths = homes[order], starts[order], lengths[order]
        follows = (np.diff(homes) == 0) & (np.diff(starts) == lengths[:-1])
        places, by_file = offsets_of(lengths), np.empty(offsets[-1], np.uint32)
        firsts = np.flatnonzero(np.append(len(order) > 0, ~follows)).tolist()
        for first, end in itertools.pairwise([*firsts, len(order)]):
            _read(
                self.files[homes[first]],
                4 * int(starts[first]),
                by_file[places[first] : places[end]],
            )
        words = np.empty_like(by_file)
        copy_runs(by_file, places[:-1], lengths, words, offsets[order])
        return words


class _OpenFile:
    """It is closed when the last thread that reads it lets go."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


# Opening is the dear operation on a parallel file system. A journal is whole before it is read.
_opened = functools.lru_cache(maxsize=512)(_OpenFile)


def close_files() -> None:
    """NFS cannot remove a folder while any process has one of its files open."""
    _opened.cache_clear()


def _read(path: str, offset: int, out: np.ndarray) -> None:
    rest = out.data.cast("B")
    try:
        file = _opened(path)
        while rest and (count := os.preadv(file.descriptor, [rest], offset)):
            rest, offset = rest[count:], offset + count
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if rest:
        raise InputError(f"{path} was cut short; run the same command again")
