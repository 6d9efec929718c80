"""The row store, which answers one question: the encoded rows of these subsets.

The rows lie in memory, once on each node, or else in files. A file has one writer, the rank that
read its chunk, and holds that chunk's share of each subset, one after another.
"""

import contextlib
import functools
import itertools
import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from m3mpi.dataset import kernels, resident
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.resident import Room
from m3mpi.encoding.encoder import Encoder, piece_hashes
from m3mpi.errors import InputError
from m3mpi.io.files import writing
from m3mpi.io.table import stacked
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import copy_runs, offsets_of, places_of
from m3mpi.learners.protocol import Learner

SUFFIX = ".rows"
_BYTES_AT_ONCE = 1 << 25


class Share(NamedTuple):
    """A chunk's members of some subsets."""

    subsets: np.ndarray
    classes: np.ndarray  # of those
    counts: np.ndarray  # of members in each
    firsts: np.ndarray  # the place in the store of each one's first member from this chunk
    origins: np.ndarray  # of the members, subset after subset

    def rows_in(self, piece: Piece) -> np.ndarray:
        """Which of the piece's rows the members are."""
        starts = offsets_of(np.bincount(piece.labels, minlength=len(piece.before)))[:-1]
        shifts = np.repeat((starts - piece.before)[self.classes], self.counts)
        return np.asarray(np.argsort(piece.labels, kind="stable")[self.origins + shifts])


class Shares:
    """The `Share` of each filled chunk, made when it is asked for."""

    def __init__(
        self, dataset: Dataset, classes: np.ndarray, sizes: np.ndarray, members: np.ndarray
    ) -> None:
        """`members` are the subsets' rows, as ascending numbers within their class."""
        self.classes, self.members, starts = classes, members, offsets_of(sizes)
        before = dataset.before[[*dataset.filled, -1]].astype(members.dtype)
        self.cuts = np.empty((len(before), len(sizes)), np.int64)
        for subset, (start, end) in enumerate(
            zip(starts.tolist(), starts[1:].tolist(), strict=False)
        ):
            self.cuts[:, subset] = start + members[start:end].searchsorted(
                before[:, classes[subset]]
            )

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def __getitem__(self, chunk: int) -> Share:
        counts = self.cuts[chunk + 1] - self.cuts[chunk]
        subsets = np.flatnonzero(counts)
        firsts, counts = self.cuts[chunk, subsets], counts[subsets]
        return Share(
            subsets, self.classes[subsets], counts, firsts, self.members[places_of(firsts, counts)]
        )


class Written(NamedTuple):
    """What came of encoding one chunk."""

    hashes: np.ndarray
    survey: np.ndarray | None
    stored: int  # values
    rows: Any = None  # sparse ones, which rank 0 puts together
    path: str = ""
    sizes: Any = None  # in that file, of each subset's bytes
    was_there: bool = False


def _encoded(encoder: Encoder, learner: Learner, piece: Piece) -> tuple[Any, Written]:
    rows = encoder(piece)
    return rows, Written(piece_hashes(rows, piece), learner.survey(rows), int(rows.size))


class InMemory(NamedTuple):
    """Unless the rows are `held` here, they lie in the bytes that the executor allocated."""

    run: str
    shape: tuple[int, int]
    dtype: Any
    held: Rows | None = None

    @property
    def rows(self) -> Any:
        if self.held is not None:
            return self.held
        return resident.of(self.run).rows.view(self.dtype).reshape(self.shape)

    def take(self, places: np.ndarray) -> Any:
        return self.rows[places]

    def lasting_rows(self) -> Rows:
        """All the rows, in memory that is not freed when the ranks go on."""
        return self.rows.copy() if self.held is None else self.held

    def zeros(self, count: int) -> Any:
        return _zeros((count, self.shape[1]), self.dtype, not isinstance(self.rows, np.ndarray))


def _zeros(shape: tuple[int, int], dtype: Any, is_sparse: bool) -> Any:
    if not is_sparse:
        return np.zeros(shape, dtype)
    from scipy import sparse

    return sparse.csr_array(shape, dtype=dtype)


def write_to_memory(
    encoder: Encoder, learner: Learner, store: InMemory, piece: Piece, share: Share
) -> Written:
    rows, written = _encoded(encoder, learner, piece)
    if not isinstance(rows, np.ndarray):
        return written._replace(rows=rows[share.rows_in(piece)])
    kernels.copy_rows(rows, share.rows_in(piece), store.rows, places_of(share.firsts, share.counts))
    return written


def joined_sparse(shares: Shares, written: list[Written]) -> Any:
    counts = np.diff(shares.cuts, axis=0)
    starts = offsets_of(counts.ravel())[:-1].reshape(counts.shape)
    rows = stacked([chunk.rows for chunk in written])
    return rows if len(written) == 1 else rows[places_of(starts.T.ravel(), counts.T.ravel())]


def write_to_disk(
    encoder: Encoder, learner: Learner, room: Room, name: str, piece: Piece, share: Share
) -> Written:
    """A file is named by all that decides its content, so one that survived a kill is reused."""
    key = xxhash.xxh3_128()
    for array in (
        *_arrays(piece.features.numbers),
        piece.features.categories,
        piece.labels,
        piece.before,
        *share,
    ):
        key.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    key.update(repr(piece[3:]).encode())
    path = room.place / f"{name}.{key.hexdigest()}{SUFFIX}"
    if (survivor := _survivor(path)) is not None:
        return survivor._replace(path=str(path), was_there=True)
    rows, written = _encoded(encoder, learner, piece)
    rows, bounds = rows[share.rows_in(piece)], offsets_of(share.counts).tolist()
    draft, digest, sizes = path.with_name(f"{name}.{uuid.uuid4().hex}.part"), xxhash.xxh3_64(), []
    with writing(path), open(draft, "wb", opener=functools.partial(os.open, mode=0o600)) as file:
        for start, end in itertools.pairwise(bounds):
            sizes.append(0)
            for array in _arrays(rows[start:end]):
                digest.update(array.data)
                sizes[-1] += file.write(array.data)
        written = written._replace(sizes=np.array(sizes))
        notes = _notes(written)
        digest.update(notes)
        file.write(notes + len(notes).to_bytes(8, "little") + digest.digest())
    draft.replace(path)
    return written._replace(path=str(path))


def _arrays(rows: Any) -> list[np.ndarray]:
    if isinstance(rows, np.ndarray):
        return [rows]
    return [np.diff(rows.indptr).astype(np.int32), rows.indices.astype(np.int32), rows.data]


def _notes(written: Written) -> bytes:
    survey = written.survey
    arrays = (
        written.hashes.tolist(),
        None if survey is None else (survey.tolist(), survey.dtype.str),
    )
    return msgspec.json.encode([*arrays, written.stored, written.sizes.tolist()])


def _survivor(path: Path) -> Written | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        content = file.read()
        if os.fstat(file.fileno()).st_uid == os.getuid() and content[-8:] == xxhash.xxh3_64_digest(
            memoryview(content)[:-16]
        ):
            length = int.from_bytes(content[-16:-8], "little")
            hashes, survey, stored, sizes = msgspec.json.decode(content[-16 - length : -16])
            return Written(
                np.array(hashes, np.uint64),
                survey and np.array(*survey),
                stored,
                sizes=np.array(sizes),
            )
    return None


class OnDisk(NamedTuple):
    run: str
    name: str  # with which the files' names begin
    width: int
    dtype: Any
    is_sparse: bool
    paths: list[str]
    owners: list[int]
    cuts: np.ndarray  # cuts[file, subset] is the place in the store of its first row of that subset
    offsets: np.ndarray  # offsets[file, subset] is where in the file those rows begin
    subset_bytes: np.ndarray

    @property
    def rows(self) -> None:
        return None

    def zeros(self, count: int) -> Any:
        return _zeros((count, self.width), self.dtype, self.is_sparse)

    def lasting_rows(self) -> Rows:
        return self.take(np.arange(self.cuts[-1, -1]))

    def load(self, subsets: np.ndarray) -> Any:
        """Subset after subset. Neighbours are read together, since each may have few rows here."""
        sizes = (self.offsets[:, subsets + 1] - self.offsets[:, subsets]).T
        starts = offsets_of(sizes.ravel())
        content = np.empty(starts[-1], np.uint8)
        places = starts[:-1].reshape(sizes.shape)
        breaks = np.flatnonzero(np.diff(subsets) != 1) + 1
        firsts, ends = subsets[np.append(0, breaks)], subsets[np.append(breaks - 1, -1)] + 1
        for file in np.flatnonzero(sizes.any(axis=0)).tolist():
            offsets, runs = self.offsets[file], offsets_of(sizes[:, file])
            raw = np.empty(runs[-1], np.uint8)
            parts = np.split(raw, np.cumsum(offsets[ends] - offsets[firsts])[:-1])
            spans = zip(offsets[firsts].tolist(), parts, strict=True)
            self._read(file, [span for span in spans if len(span[1])])
            copy_runs(raw, runs[:-1], np.diff(runs), content, places[:, file].copy())
        if not self.is_sparse:
            return content.view(self.dtype).reshape(-1, self.width)
        counts = np.diff(self.cuts[:, subsets], axis=0).T.ravel()
        return _sparse_rows(np.split(content.view(np.int32), starts[1:-1] // 4), counts, self.width)

    def _read(self, file: int, spans: list[tuple[int, np.ndarray]]) -> None:
        path, here = self.paths[file], resident.of(self.run)
        if here.read_remote and not os.path.exists(path) and self.owners[file] != here.rank:
            for offset, out in spans:
                here.read_remote(self.owners[file], path, offset, out)
            return
        try:
            with open(path, "rb") as source:
                for offset, out in spans:
                    source.seek(offset)
                    if source.readinto(out.data) != len(out):
                        raise InputError(f"{path} was cut short; run the same command again")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def take(self, places: np.ndarray) -> Any:
        """These rows, in ascending order of place. They are loaded a few subsets at a time."""
        starts = np.append(self.cuts[0], self.cuts[-1, -1])
        subsets = np.flatnonzero(np.diff(places.searchsorted(starts)))
        loads = offsets_of(self.subset_bytes[subsets])[:-1] // _BYTES_AT_ONCE
        blocks = [self.zeros(0)]
        for load in np.split(subsets, np.flatnonzero(np.diff(loads)) + 1) if len(places) else ():
            wanted = places[slice(*places.searchsorted(starts[[load[0], load[-1] + 1]]))]
            loaded = places_of(starts[load], starts[load + 1] - starts[load])
            blocks.append(self.load(load)[loaded.searchsorted(wanted)])
        return stacked(blocks)


def _sparse_rows(segments: list[np.ndarray], counts: np.ndarray, width: int) -> Any:
    """Each segment has its rows' lengths, then their columns, then their values."""
    from scipy import sparse

    parts = [
        np.split(segment, [count, (len(segment) + count) // 2])
        for segment, count in zip(segments, counts, strict=False)
    ]
    lengths, columns, values = (
        np.concatenate([np.empty(0, np.int32), *(part[n] for part in parts)]) for n in range(3)
    )
    return sparse.csr_array(
        (values.view(np.float32), columns, offsets_of(lengths)), shape=(len(lengths), width)
    )


def remove_files(room: Room, name: str) -> None:
    """Those of one store that this rank can see, whichever run wrote them."""
    for path in room.place.glob(f"{name}.*"):
        with contextlib.suppress(OSError):
            path.unlink()


Store = InMemory | OnDisk
