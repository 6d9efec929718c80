"""Finished modules, appended to a file as they arrive. It is both the spool and the checkpoint.

A record is a header, a table with a line for each field of `Fitted`, and the modules' words.
"""

import io
import mmap
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import xxhash

from learners.core.runs import offsets_of
from learners.protocol import Fitted
from m3mpi.model.modules import Modules

_MARK = b"m3record"
_HEADER = struct.Struct("<8sQQ")  # the mark, the body's bytes, its hash
_LINES = 5


def append_record(file: IO[bytes], *parts: np.ndarray) -> None:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part.data)
    file.write(_HEADER.pack(_MARK, sum(part.nbytes for part in parts), digest.intdigest()))
    for part in parts:
        file.write(part.data)
    file.flush()


def sound_records(content: Any) -> Iterator[tuple[int, int]]:
    """Where each body starts and ends. What is torn or damaged is passed over."""
    at = content.find(_MARK, 0)
    while 0 <= at <= len(content) - _HEADER.size:
        _, size, digest = _HEADER.unpack_from(content, at)
        start = at + _HEADER.size
        if (
            start + size <= len(content)
            and xxhash.xxh3_64_intdigest(content[start : start + size]) == digest
        ):
            yield start, start + size
            at = start + size - 1
        at = content.find(_MARK, at + 1)


class Journal:
    def __init__(self, modules: int, file: IO[bytes] | None = None) -> None:
        self.file = file
        self.starts = np.full(modules, -1)
        self.lengths = np.zeros(modules, np.int64)
        self.iterations, self.seconds = np.zeros((2, modules), np.float32)
        self.converged = np.ones(modules, bool)
        self._held: list[np.ndarray] = []
        self._end = 0
        if file and file.seek(0, io.SEEK_END):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                for start, self._end in sound_records(content):
                    count = int.from_bytes(content[start : start + 8], "little")
                    first_word = start + 8 + 8 * _LINES * count
                    table = np.frombuffer(content[start + 8 : first_word], np.int64)
                    self._note(table.reshape(_LINES, count), first_word)
                    content.madvise(mmap.MADV_DONTNEED)
            file.truncate(file.seek(self._end))

    @property
    def missing(self) -> np.ndarray:
        return np.flatnonzero(self.starts < 0)

    def add(self, modules: np.ndarray, fitted: Fitted) -> None:
        table = np.array([modules, *fitted[1:]], np.int64)
        if self.file:
            append_record(self.file, np.array([len(modules)]), table, fitted.words)
            self._end = self.file.tell()
        else:
            self._held.append(fitted.words)
            self._end += fitted.words.nbytes
        self._note(table, self._end - fitted.words.nbytes)

    def _note(self, table: np.ndarray, first_byte: int) -> None:
        modules, lengths, iterations, converged, nanoseconds = table
        self.starts[modules] = first_byte // 4 + offsets_of(lengths)[:-1]
        self.lengths[modules], self.iterations[modules] = lengths, iterations
        self.converged[modules], self.seconds[modules] = converged, nanoseconds / 1e9

    def sync(self) -> None:
        if self.file:
            os.fsync(self.file.fileno())

    def modules(self) -> Modules:
        if not self.file:
            words = np.concatenate(self._held)
            self._held.clear()
            return Modules(words, self.starts, self.lengths).packed()
        mapped = mmap.mmap(self.file.fileno(), self._end)
        return Modules(np.frombuffer(mapped, np.uint32), self.starts, self.lengths, mapped)
