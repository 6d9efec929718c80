"""Rows of small whole numbers, for rules and trees: 0 is missing, and 1.. are bins or categories.

A learner that cannot test for code 0 gets a further column for each feature that had gaps.
"""

import functools
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.columns import among
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.summary import differ
from m3mpi.dataset.vocabulary import MISSING, UNSEEN
from m3mpi.encoding import categories
from m3mpi.encoding.floats import further_weights, in_slots_of, slot_starts
from m3mpi.io.table import dense, resized
from m3mpi.learners.core.runs import offsets_of

_SAMPLE = 50_000
_CELLS_AT_ONCE = 1 << 22
_MOST_BINS = 65_000
_MARKED_SHARE = 0.25  # Bins are cut further if this share of a new class lies between them.
KNOWN, GAP = 1, 2  # the codes in a column that tells whether a feature is missing


class Binning(Protocol):
    """What a learner of codes says about them."""

    bins: int
    tests_missing: bool


class Bins(NamedTuple):
    """The bins of one numeric feature. A floor and a ceiling are a bin's extreme seen values."""

    edges: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray


@dataclass(frozen=True)
class Coding:
    """A code for every feature. `extend` makes a finer one, which keeps all these edges."""

    schema: Schema
    edges: np.ndarray
    edge_starts: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    gaps: np.ndarray  # the features that have a further column
    weights: np.ndarray  # of each slot; a category of weight 0 counts as unseen

    @classmethod
    def of(cls, schema: Schema, bins: list[Bins], gaps: np.ndarray, weights: np.ndarray) -> Self:
        edges, floors, ceilings = (
            np.concatenate([[], *(own[n] for own in bins)]) for n in range(3)
        )
        starts = offsets_of(np.array([len(own.edges) for own in bins], np.int64))
        return cls(schema, edges, starts, floors, ceilings, gaps, weights)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: dict[str, np.ndarray]) -> Self:
        return cls(schema, **arrays)

    def bins(self, numeric: int) -> Bins:
        """The bins of one feature, given by its number among the numeric ones."""
        first, end = self.edge_starts[numeric : numeric + 2]
        own = slice(first + numeric, end + numeric + 1)
        return Bins(self.edges[first:end], self.floors[own], self.ceilings[own])

    @functools.cached_property
    def is_numeric(self) -> np.ndarray:
        return self.schema.is_numeric

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each of these stands for."""
        return np.append(self.schema.used, self.schema.used[self.gaps])

    @property
    def ordered(self) -> np.ndarray:
        return np.append(self.is_numeric, np.ones(len(self.gaps), bool))

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """How many codes each column has. The last of a categorical one is for unseen values."""
        levels = np.zeros(len(self.is_numeric), np.int64)
        levels[self.is_numeric] = np.diff(self.edge_starts) + 2
        levels[~self.is_numeric] = np.diff(slot_starts(self.schema)) + 1
        return np.append(levels, np.full(len(self.gaps), GAP + 1))

    @property
    def width(self) -> int:
        return len(self.levels)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.levels.max() - 1)

    def rows(self, features: Features) -> np.ndarray:
        out = np.zeros((features.numbers.shape[0], self.width), self.dtype)
        step = 1 + _CELLS_AT_ONCE // self.width  # Sparse input is made dense a piece at a time.
        for first in range(0, len(out), step):
            (numbers, lines), rows = (
                features.take(slice(first, first + step)),
                out[first : first + step],
            )
            self._write_bins(dense(resized(numbers, len(self.edge_starts) - 1)), rows)
            columns = np.flatnonzero(~self.is_numeric)
            for column, codes, line in zip(columns, self.category_codes, lines, strict=False):
                rows[:, column] = codes[np.minimum(line - UNSEEN, len(codes) - 1)]
        if len(self.gaps):
            out[:, -len(self.gaps) :] = np.where(out[:, self.gaps] == 0, GAP, KNOWN)
        return out

    @functools.cached_property
    def category_codes(self) -> list[np.ndarray]:
        """For each categorical feature, the codes of UNSEEN, MISSING and the categories."""
        found = []
        for own in np.split(self.weights, slot_starts(self.schema)[1:])[:-1]:
            known = np.where(own[1:] > 0, np.arange(1, len(own)), len(own))
            found.append(np.concatenate([[len(own), 0], known, [len(own)]]).astype(self.dtype))
        return found

    def _write_bins(self, numbers: np.ndarray, out: np.ndarray) -> None:
        edges = np.flatnonzero(self.is_numeric), self.edges, self.edge_starts
        if numbers.itemsize == 1 and len(numbers) > 1024 and numbers.shape[1] == self.width:
            every_byte = np.repeat(np.arange(256, dtype=np.uint8)[:, None], self.width, axis=1)
            table = np.empty(every_byte.shape, out.dtype)
            kernels.assign_bins(every_byte.view(numbers.dtype), *edges, table)
            kernels.look_up_bins(numbers.view(np.uint8), table, out)
        elif numbers.size:
            kernels.assign_bins(numbers, *edges, out)

    def categories_in(self, rows: np.ndarray) -> list[list[int]]:
        """For each categorical feature, the categories that these encoded rows have."""
        columns = np.flatnonzero(~self.is_numeric)
        return [[int(code) - 1 for code in np.unique(rows[:, own]) if code] for own in columns]

    def recoded(self, rows: np.ndarray, source: Coding) -> np.ndarray:
        """Converts rows from a coarser or finer coding. What they lack becomes 0 or missing."""
        own = rows[:, : len(source.is_numeric)].astype(np.int64)
        bins = own[:, source.is_numeric]
        places = bins - 1 + source.edge_starts[:-1] + np.arange(bins.shape[1])
        numbers = np.where(bins > 0, source.floors[places], np.nan)
        codes = own[:, ~source.is_numeric]
        codes = np.where(
            codes == source.levels[: own.shape[1]][~source.is_numeric] - 1, UNSEEN, codes - 1
        )
        lines = np.full((len(self.schema.categories), len(rows)), MISSING)
        lines[: codes.shape[1]] = codes.T[: len(lines)]
        features = Features(np.ascontiguousarray(numbers), lines)
        return self.rows(features)


def _cut(values: np.ndarray, steps: np.ndarray) -> Bins:
    """Bins of sorted values, with an edge midway between each place in `steps` and the next."""
    ceilings, floors = (
        values[np.concatenate((steps, [-1]))],
        values[np.concatenate(([0], steps + 1))],
    )
    return Bins(ceilings[:-1] + (floors[1:] - ceilings[:-1]) / 2, floors, ceilings)


def _at_quantiles(steps: np.ndarray, bins: int) -> np.ndarray:
    """The places at which sorted values step up, or evenly spaced ones if they are too many."""
    if len(steps) < bins:
        return steps
    quantiles = np.arange(1, bins) * (steps[-1] + 1) / bins
    return np.asarray(steps[np.bincount(np.searchsorted(steps, quantiles - 1)).nonzero()])


def _bins_of(column: np.ndarray, bins: int) -> Bins:
    values = np.sort(column, kind="stable" if column.itemsize < 4 else None).astype(np.float64)
    values = (
        values[: np.searchsorted(values, np.nan)] + 0.0 if values[0] == values[0] else np.zeros(1)
    )
    return _cut(values, _at_quantiles(np.flatnonzero(values[1:] > values[:-1]), bins))


def _numbers_with_gaps(piece: Piece) -> np.ndarray:
    numbers = piece.features.numbers
    if not isinstance(numbers, np.ndarray):
        return np.unique(numbers.indices[np.isnan(numbers.data)])
    has_gaps = numbers.dtype.kind == "f" and numbers.size and np.isnan(numbers.max())
    return np.flatnonzero(np.isnan(numbers).any(axis=0) if has_gaps else [])


def _features_with_gaps(dataset: Dataset, learner: Binning) -> np.ndarray:
    schema, is_numeric = dataset.schema, dataset.schema.is_numeric
    found = np.zeros(len(is_numeric), bool)
    if not learner.tests_missing:
        found[~is_numeric] = [tally.slots[0] == 0 for tally in dataset.tallies]
        found |= ~is_numeric & among(schema.used, schema.added)  # Old rows lack these.
        found[np.flatnonzero(is_numeric)[np.concatenate(dataset.map(_numbers_with_gaps))]] = True
    return np.flatnonzero(found)


def fit(dataset: Dataset, learner: Binning, seed: int) -> Coding:
    sample = dataset.sample(max(_SAMPLE, 20 * learner.bins), seed).numbers
    found = [_bins_of(line, learner.bins) for line in np.ascontiguousarray(dense(sample).T)]
    low, high = np.reshape([(own.floors[0], own.ceilings[-1]) for own in found], (-1, 2)).T
    for flat in np.flatnonzero(~differ(low, high, dataset.single)):
        found[flat] = Bins(np.empty(0), low[flat : flat + 1], high[flat : flat + 1])
    sizes = np.diff(slot_starts(dataset.schema))
    weights = np.concatenate([[], *map(categories.weights, dataset.tallies, sizes, strict=True)])
    gaps = _features_with_gaps(dataset, learner)
    return Coding.of(dataset.schema, found, gaps, np.sign(weights))


def finer(coding: Coding, dataset: Dataset, learner: Binning, seed: int) -> Coding:
    """With codes for what these examples have that the coding cannot tell from what it has seen."""
    sample, found = dataset.sample(_SAMPLE, seed), []
    count, single = (
        sample.numbers.shape[1],
        np.broadcast_to(dataset.single, sample.numbers.shape[1]),
    )
    for numeric, values in enumerate(sample.lines(np.arange(count))):
        is_old = numeric < len(coding.edge_starts) - 1
        bins = coding.bins(numeric) if is_old else Bins(np.empty(0), np.zeros(1), np.zeros(1))
        own = np.searchsorted(bins.edges, values)
        nearest = np.clip(values, bins.floors[own], bins.ceilings[own])
        between = differ(np.fmin(values, nearest), np.fmax(values, nearest), single[numeric])
        share = _MARKED_SHARE if len(bins.edges) else 0.0
        if (
            sample.marks_a_class(between[None], share)[0]
            and len(bins.edges) + 2 * learner.bins < _MOST_BINS
        ):
            bins = _with_values(bins, values[between], learner.bins)
        found.append(bins)
    weights = in_slots_of(dataset.schema, coding.schema, coding.weights)
    weights += np.sign(further_weights(dataset, [(coding.schema, coding.weights)]))
    gaps = np.union1d(coding.gaps, _features_with_gaps(dataset, learner))
    return Coding.of(dataset.schema, found, gaps, weights)


def _with_values(bins: Bins, new: np.ndarray, count: int) -> Bins:
    """Cuts around and among values that lie between the bins. No old bin is divided."""
    values = np.concatenate([bins.floors, bins.ceilings, new])
    order = np.argsort(values, kind="stable")
    values, is_new = values[order], order >= 2 * len(bins.floors)
    borders = np.flatnonzero(is_new[1:] != is_new[:-1])
    among_new = np.flatnonzero((values[1:] > values[:-1]) & is_new[1:] & is_new[:-1])
    old = np.searchsorted(values, bins.edges, side="right") - 1
    steps = np.union1d(old, [*_at_quantiles(borders, count), *_at_quantiles(among_new, count)])
    found = _cut(values, steps.astype(np.int64))
    found.edges[np.searchsorted(steps, old)] = bins.edges
    return found
