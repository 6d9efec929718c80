"""Numeric features as the numbers of their bins, from 1 on. 0 is a missing value."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Schema
from m3mpi.dataset.summary import differ
from m3mpi.encoding.kernels import bins as kernels
from m3mpi.encoding.numbers import float32_steps
from m3mpi.encoding.sample import Sample
from m3mpi.io import cells
from m3mpi.io.table import dense, resized
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of

_SAMPLE = 50_000
_MOST_BINS = 65_000
_MARKED_SHARE = 0.25  # Bins are cut further if this share of a new class lies between them.
_NEGLIGIBLE = 1e-3  # of the width of two bins


class Bins(NamedTuple):
    """The bins of one numeric feature. A floor and a ceiling are a bin's extreme seen values."""

    edges: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray


@dataclass(frozen=True)
class BinnedNumbers:
    """The bins of all numeric features, end to end."""

    edges: np.ndarray
    edge_starts: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray

    @classmethod
    def of(cls, features: list[Bins]) -> Self:
        edges, floors, ceilings = (
            np.concatenate([[], *(bins[field] for bins in features)]) for field in range(3)
        )
        starts = offsets_of(np.array([len(bins.edges) for bins in features], np.int64))
        return cls(edges, starts, floors, ceilings)

    @classmethod
    def fit(cls, dataset: Dataset, count: int, seed: int) -> Self:
        """At most so many bins for each feature, which hold equal shares of the rows' weight."""
        sample = Sample.repeated(dataset, max(_SAMPLE, 20 * count), seed).numbers
        features = [_bins_of(line, count) for line in np.ascontiguousarray(dense(sample).T)]
        low, high = np.reshape(
            [(bins.floors[0], bins.ceilings[-1]) for bins in features], (-1, 2)
        ).T
        for flat in np.flatnonzero(~differ(low, high, dataset.single)):
            features[flat] = Bins(np.empty(0), low[flat : flat + 1], high[flat : flat + 1])
        return cls.of(features)

    def finer(self, dataset: Dataset, count: int, seed: int) -> Self:
        """With all these edges, and more for new values that lie between or beyond the bins."""
        sample, features = Sample.repeated(dataset, _SAMPLE, seed), []
        single = np.broadcast_to(dataset.single, dataset.numeric)
        for feature, values in enumerate(sample.lines(np.arange(dataset.numeric))):
            is_old = feature < len(self)
            bins = self.bins(feature) if is_old else Bins(np.empty(0), np.zeros(1), np.zeros(1))
            places = np.searchsorted(bins.edges, values)
            nearest = np.clip(values, bins.floors[places], bins.ceilings[places])
            between = differ(np.fmin(values, nearest), np.fmax(values, nearest), single[feature])
            share = _MARKED_SHARE if len(bins.edges) else 0.0
            has_room = len(bins.edges) + 2 * count < _MOST_BINS
            if has_room and sample.marks_a_class(between[None], share)[0]:
                bins = _with_values(bins, values[between], count)
            features.append(bins)
        return self.of(features)

    def __len__(self) -> int:
        return len(self.edge_starts) - 1

    def bins(self, feature: int) -> Bins:
        first, end = self.edge_starts[feature : feature + 2]
        places = slice(first + feature, end + feature + 1)
        return Bins(self.edges[first:end], self.floors[places], self.ceilings[places])

    @property
    def levels(self) -> np.ndarray:
        return np.diff(self.edge_starts) + 2

    @functools.cached_property
    def search_tree(self) -> kernels.SearchTree:
        return kernels.search_tree(self.edges, self.edge_starts)

    def write_codes(self, numbers: Rows, columns: np.ndarray, out: np.ndarray) -> None:
        values, edges = dense(resized(numbers, len(self))), (columns, self.search_tree)
        if values.itemsize == 1 and len(values) > 1024 and values.shape == out.shape:
            every_byte = np.repeat(np.arange(256, dtype=np.uint8)[:, None], len(self), axis=1)
            table = np.empty(every_byte.shape, out.dtype)
            kernels.assign_bins(every_byte.view(values.dtype), *edges, table)
            kernels.look_up_bins(values.view(np.uint8), table, out)
        elif values.size:
            kernels.assign_bins(values, *edges, out)

    def decoded(self, codes: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Numbers that have these codes in these features."""
        places = codes - 1 + self.edge_starts[features] + features
        return np.ascontiguousarray(np.where(codes > 0, self.floors[places], np.nan))

    def needing_doubles(self) -> np.ndarray:
        """The features in which float32 would move more than a sliver of a bin across its edge."""
        features = np.arange(len(self)).repeat(np.diff(self.edge_starts))
        below = np.arange(len(self.edges)) + features
        crosses = self.ceilings[below].astype(np.float32) > self.edges
        crosses |= self.floors[below + 1].astype(np.float32) <= self.edges
        widths = self.ceilings[below + 1] - self.floors[below]
        return features[crosses & (float32_steps(self.edges) > _NEGLIGIBLE * widths)]

    def phrase(self, schema: Schema, column: int, codes: Sequence[int]) -> str:
        """In words, that a column of the table has one of these adjacent codes."""
        name, kind = schema.name(column), schema.kinds.get(column, "number")
        edges = self.bins(int(np.argmax(schema.used[schema.is_numeric] == column))).edges

        def spelling(edge: float) -> str:
            if kind != "number":
                return cells.spellings(np.array([edge]), kind)[0]
            return f"{edge:.12g}"

        above = spelling(edges[codes[0] - 2]) if codes[0] > 1 else ""
        below = spelling(edges[codes[-1] - 1]) if codes[-1] <= len(edges) else ""
        if not (above or below):
            return f"{name} is known"
        if kind == "boolean":
            return f"{name} = {bool(above)}"
        if above and below:
            return f"{above} < {name} <= {below}"
        return f"{name} > {above}" if above else f"{name} <= {below}"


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
    steps = np.flatnonzero(values[1:] > values[:-1])
    if len(steps) >= bins > 2 and (len(values) - 1 - steps[-1]) * bins > len(values):
        # A cap or a marker that fills a bin gets one of its own.
        return _cut(values, np.union1d(_at_quantiles(steps, bins - 1), steps[-1]))
    return _cut(values, _at_quantiles(steps, bins))


def _with_values(bins: Bins, new: np.ndarray, count: int) -> Bins:
    """Cuts around and among values that lie between the bins. No old bin is divided."""
    values = np.concatenate([bins.floors, bins.ceilings, new])
    order = np.argsort(values, kind="stable")
    values, is_new = values[order], order >= 2 * len(bins.floors)
    borders = np.flatnonzero(is_new[1:] != is_new[:-1])
    among_new = np.flatnonzero((values[1:] > values[:-1]) & is_new[1:] & is_new[:-1])
    old = np.searchsorted(values, bins.edges, side="right") - 1
    steps = np.union1d(old, [*_at_quantiles(borders, count), *_at_quantiles(among_new, count)])
    finer = _cut(values, steps.astype(np.int64))
    finer.edges[np.searchsorted(steps, old)] = bins.edges
    return finer
