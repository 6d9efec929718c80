"""Dividing a dataset into cells. Rank 0 grows the gates on a sample, and every rank sends its own
rows down them. Cells that prove too large are cut further, on a denser sample."""

import functools
from typing import Any, NamedTuple

import numpy as np

from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.kernels import mark_at_random
from m3mpi.encoding.encoder import Encoder, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.io.table import stacked
from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.partition.cutting import Cutter, Limits
from m3mpi.partition.extents import Extents
from m3mpi.partition.gates import Gates
from m3mpi.partition.plan import Plan

_SAMPLE_OF_A_CELL = 48
# A sample reaches at least one of these sizes, if the table does.
_SAMPLE_ROWS, _SAMPLE_VALUES = 1 << 16, 1 << 23
_MOST_ROUNDS = 12


class Cells(NamedTuple):
    plan: Plan
    origins: np.ndarray  # each member's number within its class, subset after subset
    gates: Gates


class _Routed(NamedTuple):
    """A chunk's rows, by subset. A subset's key is its cell times the classes, plus its class."""

    keys: np.ndarray
    sizes: np.ndarray
    origins: np.ndarray
    counts: np.ndarray  # of the rows in each cell, without its rim


def grow(dataset: Dataset, encoding: Encoding, width: float, limits: Limits, seed: int) -> Cells:
    """`width` is the values in an encoded row."""
    encoder, gates, counts = Encoder(encoding, 0), Gates.none(), np.array([len(dataset)])
    routed, radius, least = None, 0.0, min(_SAMPLE_ROWS, _SAMPLE_VALUES / max(width, 1))
    for turn in range(_MOST_ROUNDS):
        if not (is_crowded := counts > limits.rows).any():
            break
        share = max(_SAMPLE_OF_A_CELL / limits.rows, least / len(dataset)) * 2**turn
        pick = functools.partial(_sample, encoder, gates, is_crowded, share, seed)
        cutter = Cutter(stacked(dataset.map(pick)), _columns(encoding.at(0)), limits)
        radius = radius or cutter.radius(np.arange(cutter.sample.shape[0]))
        before, gates = gates, cutter.refined(gates, counts, radius)
        if gates is before:  # The rows of each crowded cell are all alike.
            break
        routed = None  # Letting go of the last round's rows first halves the memory.
        routed = dataset.map(functools.partial(_route, encoder, gates))
        counts = np.sum([chunk.counts for chunk in routed], axis=0)
    return _joined(dataset, routed, gates) if routed else route(dataset, encoding, gates)


def route(dataset: Dataset, encoding: Encoding, gates: Gates) -> Cells:
    routed = dataset.map(functools.partial(_route, Encoder(encoding, 0), gates))
    return _joined(dataset, routed, gates)


def extents_of(dataset: Dataset, encoding: Encoding, gates: Gates, seed: int) -> Extents:
    """Codes have none, since no row of them can lie far away."""
    if encoding.form == "codes":
        return Extents()
    cells = len(gates.spreads)
    sample = in_class_order(dataset.thinned(_SAMPLE_OF_A_CELL * cells, seed), Encoder(encoding, 0))
    weighted = encoding.at(0).columns.applied_to(sample)
    return Extents.of(weighted, gates.cells_of(sample), cells)


def _columns(encoding: Encoding) -> ColumnWeights:
    """Codes have no scale of their own, so each column is given the same range."""
    return ColumnWeights.of(1 / encoding.levels) if encoding.has_codes else encoding.columns


def _sample(
    encoder: Encoder, gates: Gates, is_wanted: np.ndarray, share: float, seed: int, piece: Piece
) -> Any:
    """That share of the rows in the wanted cells and their rims."""
    mark_at_random(
        piece.labels, piece.origins, share, seed, marks := np.empty(len(piece.labels), bool)
    )
    rows = encoder(piece.take(np.flatnonzero(marks)))
    if is_wanted.all():
        return rows
    members = gates.members(rows)
    return rows[np.unique(members.rows[is_wanted[members.cells]])]


def _route(encoder: Encoder, gates: Gates, piece: Piece) -> _Routed:
    rows, cells, distances = gates.members(encoder(piece))
    keys = cells * len(piece.before) + piece.labels[rows]
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.bincount(cells[distances == 0], minlength=len(gates.spreads))
    origins = piece.origins.astype(np.uint32)[rows[order]]
    return _Routed(keys[firsts], np.diff(firsts, append=len(keys)), origins, counts)


def _joined(dataset: Dataset, routed: list[_Routed], gates: Gates) -> Cells:
    keys = functools.reduce(np.union1d, (chunk.keys for chunk in routed))
    sizes = np.zeros(len(keys), np.int64)
    for chunk in routed:
        sizes[keys.searchsorted(chunk.keys)] += chunk.sizes
    places, origins = offsets_of(sizes), np.empty(sizes.sum(), np.uint32)
    for chunk in routed:
        subsets = keys.searchsorted(chunk.keys)
        origins[places_of(places[subsets], chunk.sizes)] = chunk.origins
        places[subsets] += chunk.sizes
    cells, classes = np.divmod(keys, len(dataset.counts))
    return Cells(Plan(dataset.classes.keys, classes, sizes, False, cells), origins, gates)
