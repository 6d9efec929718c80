"""Finished modules, in files from which the network is written, or a stopped run resumes.

Each rank appends to a file of its own and tells rank 0 only where, so that no one rank has to
carry the whole network while the others train. A record is a header, a count of modules, a
table with a line for each field of `Fitted`, and the modules' parameters, as 32-bit words.
"""

import functools
import mmap
import os
import struct
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash

from m3mpi.errors import InputError
from m3mpi.io.files import writing
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Fitted
from m3mpi.model.modules import Modules, Spooled

_MARK = b"m3record"
_HEADER = struct.Struct("<8sQQ")  # the mark, the body's bytes, its hash
_LINES = 5


class Entry(NamedTuple):
    """A batch of modules. Its words are here, or else in a file from some byte on."""

    table: np.ndarray
    words: np.ndarray | None
    file: str = ""
    first_byte: int = 0


def entry_of(modules: np.ndarray, fitted: Fitted) -> Entry:
    return Entry(np.array([modules, *fitted[1:]], np.int64), fitted.words)


def append_record(file: IO[bytes], *parts: np.ndarray) -> None:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part.data)
    file.write(_HEADER.pack(_MARK, sum(part.nbytes for part in parts), digest.intdigest()))
    for part in parts:
        file.write(part.data)
    file.flush()


def intact_records(content: Any) -> Iterator[tuple[int, bytes]]:
    """Each record's body and where it starts. What is torn or damaged is passed over."""
    at = content.find(_MARK, 0)
    while 0 <= at <= len(content) - _HEADER.size:
        _, size, digest = _HEADER.unpack_from(content, at)
        start = at + _HEADER.size
        body = content[start : start + size] if start + size <= len(content) else b""
        if body and xxhash.xxh3_64_intdigest(body) == digest:
            yield start, body
            at = start + size - 1
        at = content.find(_MARK, at + 1)


def entries_in(path: Path) -> Iterator[Entry]:
    """The batches that a journal file holds intact."""
    with path.open("rb") as file:
        # NFS tells a file's true size only once it is open.
        if os.fstat(file.fileno()).st_size == 0:
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for start, body in intact_records(content):
                if start % 4:
                    continue  # it follows a torn write, so its words are not aligned
                count = int.from_bytes(body[:8], "little")
                table = np.frombuffer(body, np.int64, _LINES * count, 8).reshape(_LINES, count)
                yield Entry(table, None, str(path), start + 8 + table.nbytes)
                content.madvise(mmap.MADV_DONTNEED)


class Spool(NamedTuple):
    """Where ranks write. One that cannot see the marker shares no disk with rank 0."""

    marker: Path
    key: str
    sync_seconds: float

    def store(self, entry: Entry) -> Entry:
        writer = _writer(self)
        return writer.append(entry) if writer and entry.words is not None else entry


class _Writer:
    def __init__(self, spool: Spool) -> None:
        self.path = spool.marker.with_name(f"{spool.key}.{uuid.uuid4().hex[:12]}.modules")
        self.every, self.synced = spool.sync_seconds, time.monotonic()
        self.lock = threading.Lock()

    def append(self, entry: Entry) -> Entry:
        assert entry.words is not None
        # Closed each time, which is what makes a write visible to other nodes over NFS.
        with self.lock, writing(self.path.parent), self.path.open("ab") as file:
            append_record(file, np.array(entry.table.shape[1:]), entry.table, entry.words)
            if time.monotonic() - self.synced >= self.every:
                os.fsync(file.fileno())
                self.synced = time.monotonic()
            return Entry(entry.table, None, str(self.path), file.tell() - entry.words.nbytes)


@functools.lru_cache(maxsize=1024)
def _writer(spool: Spool) -> _Writer | None:
    return _Writer(spool) if spool.marker.exists() else None


class Journal:
    """Rank 0's account of where each module is, and how its fit went."""

    def __init__(self, modules: int, spool: Spool | None = None) -> None:
        self.spool = spool
        self.starts = np.full(modules, -1)
        self.lengths = np.zeros(modules, np.int64)
        self.homes = np.zeros(modules, np.int32)
        self.iterations, self.seconds = np.zeros((2, modules), np.float32)
        self.converged = np.ones(modules, bool)
        self._files: dict[str, int] = {}
        self._held: list[np.ndarray] = []
        self._held_words = 0

    @property
    def missing(self) -> np.ndarray:
        return np.flatnonzero(self.starts < 0)

    def add(self, entry: Entry) -> None:
        entry = self.spool.store(entry) if self.spool else entry
        modules, lengths, iterations, converged, nanoseconds = entry.table
        if entry.words is None:
            self.homes[modules] = self._files.setdefault(entry.file, len(self._files))
            first = entry.first_byte // 4
        else:
            self._held.append(entry.words)
            first, self._held_words = self._held_words, self._held_words + len(entry.words)
        self.starts[modules] = first + offsets_of(lengths)[:-1]
        self.lengths[modules], self.iterations[modules] = lengths, iterations
        self.converged[modules], self.seconds[modules] = converged, nanoseconds / 1e9

    def modules(self) -> Modules:
        if self._files and self._held:  # This run stalled, and was taken for dead.
            raise InputError("another run took over the checkpoint folder; run this one again")
        if self._files:
            return Spooled(
                np.empty(0, np.uint32), self.starts, self.lengths, list(self._files), self.homes
            )
        words, self._held = np.concatenate([np.empty(0, np.uint32), *self._held]), []
        return Modules(words, self.starts, self.lengths).packed()
