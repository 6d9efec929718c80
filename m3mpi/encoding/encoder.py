"""Encoding a dataset wherever its chunks lie, and hashing the result."""

import functools
from typing import Any, NamedTuple

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.copies import row_hashes
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.schema import Features
from m3mpi.encoding.encoding import Encoding
from m3mpi.io.table import stacked


class Encoder(NamedTuple):
    """Encodes pieces as `encoding` has them at `stage`."""

    encoding: Encoding
    stage: int = -1
    dtype: Any = np.float32

    def __call__(self, piece: Piece, clip: bool = True) -> Any:
        wanted = self.encoding if self.stage < 0 else self.encoding.at(self.stage)
        source = wanted if piece.stage is None else self.encoding.at(piece.stage)
        rows = (
            piece.features.numbers
            if piece.is_encoded
            else source.encode(piece.features, self.dtype, clip)
        )
        rows = wanted.converted(rows, source)
        return rows.astype(wanted.dtype if wanted.has_codes else self.dtype, copy=False)

    def encoded(self, piece: Piece) -> Piece:
        """For rows that several fits share, so that they are encoded only once."""
        stage = self.stage % len(self.encoding.stages)
        return piece._replace(features=self.features(piece), stage=stage, is_encoded=True)

    def features(self, piece: Piece) -> Features:
        """The encoded rows, as if they had been read so."""
        return Features(self(piece), np.empty((0, len(piece.labels)), np.int32))


def piece_hashes(rows: Any, piece: Piece) -> np.ndarray:
    sums = np.zeros((2, len(piece.before)), np.uint64)
    kernels.add_hashes(row_hashes(rows), piece.labels, piece.origins, sums)
    return sums


def _hashes_of(encoder: Encoder, piece: Piece) -> np.ndarray:
    return piece_hashes(encoder(piece), piece)


def class_hashes(dataset: Dataset, encoder: Encoder) -> np.ndarray:
    """Two hashes of each class's encoded rows: one depends on their order, and one does not."""
    return np.asarray(np.sum(dataset.map(functools.partial(_hashes_of, encoder)), axis=0))


def _spaced(encoder: Encoder, step: int, piece: Piece) -> tuple[Any, np.ndarray]:
    piece = piece if step == 1 else piece.take(np.flatnonzero(piece.origins % step == 0))
    return encoder(piece), piece.labels


def in_class_order(dataset: Dataset, encoder: Encoder, step: int = 1) -> Any:
    """Every so many encoded rows of each class, brought to rank 0."""
    blocks, labels = zip(*dataset.map(functools.partial(_spaced, encoder, step)), strict=True)
    return stacked(blocks)[np.argsort(np.concatenate(labels), kind="stable")]
