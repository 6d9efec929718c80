"""What stays on a rank between the steps of a run: the rows that it read, and the row store.

A rank holds its share in memory while its allowance lasts, and the rest in a nameless file, which
goes with the process however that ends.
"""

import itertools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from m3mpi.io import packing
from m3mpi.io.files import writing


class Room(NamedTuple):
    """Where the rows of a run may lie. The defaults keep all in memory."""

    allowance: float = float("inf")  # bytes of rows, not yet encoded, that each rank may hold
    # Rows lie beside this file, or in the temporary folder if a rank cannot see it.
    marker: str = ""

    def is_seen(self) -> bool:
        return os.path.exists(self.marker)

    @property
    def place(self) -> Path:
        return Path(self.marker).parent if self.is_seen() else Path(tempfile.gettempdir())


class Spilled(NamedTuple):
    """A value that was written to disk to save memory."""

    file: IO[bytes]
    start: int
    places: list[slice]  # of its pieces, from the start

    def load(self) -> Any:
        """Its pages are mapped while the value lives, and read only if they are used."""
        size = self.places[-1].stop
        pages = mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_COPY, offset=self.start)
        return packing.unpacked(memoryview(pages), self.places)


class Ticket(NamedTuple):
    """A reference, which any rank can pass on, to a value that one of them holds."""

    run: str
    number: int


class Resident:
    """One process's part of one run."""

    def __init__(self, run: str, rank: int) -> None:
        self.run, self.rank = run, rank
        self.shared: Any = None  # what `Executor.share` last gave
        self.rows: Any = None  # the bytes that `Executor.allocate` last gave
        self.read_remote: Callable[[int, str, int, Any], None] | None = None
        self.values: dict[int, Any] = {}
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._file: IO[bytes] | None = None
        self._held_bytes = self._file_bytes = 0

    def has_room(self, size: int, room: Room) -> bool:
        """Whether so many more bytes fit the allowance. If so, they now count against it."""
        with self._lock:
            fits = self._held_bytes + size <= room.allowance
            self._held_bytes += size * fits
        return fits

    def spill(self, value: Any, room: Room) -> Spilled:
        pieces = packing.pieces_of(value)
        places, page = packing.places_for(pieces), mmap.ALLOCATIONGRANULARITY
        with writing(room.place), self._lock:
            # NFS gives a nameless file a name, which would keep the checkpoint folder from going.
            folder = room.place.parent if room.is_seen() else room.place
            self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            start = self._file_bytes
            for place, piece in zip(places, pieces, strict=True):
                self._file.seek(start + place.start)
                self._file.write(piece)
            self._file.write(b"\0")  # The file must reach an empty last array too.
            self._file.flush()
            self._file_bytes += (places[-1].stop // page + 1) * page
        return Spilled(self._file, start, places)

    def ticket(self, value: Any) -> Any:
        """Keeps the value on this rank, and returns what `redeem` takes to find it.

        On rank 0 that is the value itself, which then lives as long as it is used.
        """
        if self.rank == 0:
            return value
        self.values[number := next(self._numbers)] = value
        return Ticket(self.run, number)


_RUNS: weakref.WeakValueDictionary[str, Resident] = weakref.WeakValueDictionary()


def begin(run: str, rank: int) -> Resident:
    """This process's part of a new run, which `of` finds as long as the caller keeps it."""
    _RUNS[run] = here = Resident(run, rank)
    return here


def of(run: str) -> Resident:
    return _RUNS[run]


def redeem(value: Any, for_good: bool = False) -> Any:
    """The value behind a ticket, on the rank that holds it. `for_good` also releases it."""
    if not isinstance(value, Ticket):
        return value
    values = of(value.run).values
    return values.pop(value.number) if for_good else values[value.number]


def loaded(value: Any) -> Any:
    return value.load() if isinstance(value, Spilled) else value
