"""Categorical features, as one-hot indicators or as codes.

An indicator's value is its weight, which is 1 in a column with few categories. A column with very
many sets nearly all rows apart from one another and lets a learner memorise them, so it weighs as
much as it is seen to tell about the class.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Schema
from m3mpi.dataset.summary import Tally
from m3mpi.dataset.vocabulary import MISSING, UNSEEN
from m3mpi.encoding import evidence
from m3mpi.encoding.sample import Sample, draws
from m3mpi.learners.core.runs import offsets_of

_FEW, _MANY = 24, 64  # categories
# Rows for each category: too few to judge by, enough to learn from, and too many to memorise.
_SCANT_ROWS, _ENOUGH_ROWS, _AMPLE_ROWS = 5, 20, 1000
_UNPROVEN = 0.4  # the least weight of a column with enough rows
_TELLING = 0.25  # A column that explains this share of the classes' variance has full weight.
_PLAIN = 0.02  # One that explains this share alone need not be tried with other columns.
_TELLING_WEIGHT = 0.5
_FEWEST_JUDGED, _MOST_JUDGED, _MOST_PARTNERS = 8192, 1 << 17, 256
_MARKED_SHARE, _MARKED_ROWS = 0.1, 5


@dataclass(frozen=True)
class Categories:
    """Each feature has a slot for a missing value, and then one for each category."""

    starts: np.ndarray  # of each feature's slots
    weights: np.ndarray  # of each slot; one of 0 has no indicator, and the code of unseen values

    @classmethod
    def of(cls, schema: Schema, weights: np.ndarray) -> Self:
        return cls(offsets_of(_slot_counts(schema)), weights)

    @classmethod
    def fit(cls, dataset: Dataset, seed: int) -> Self:
        """A value that no training row has weighs 0."""
        sizes = _slot_counts(dataset.schema)
        tallies = zip(dataset.tallies, sizes, strict=True)
        present = [np.bincount(tally.slots, minlength=size) > 0 for tally, size in tallies]
        counts = np.array([marks.sum() for marks in present], np.int64)
        weights = _feature_weights(dataset, counts, seed).repeat(sizes)
        return cls.of(dataset.schema, np.concatenate([[], *present]) * weights)

    @classmethod
    def further(cls, earlier: Sequence[Self], dataset: Dataset) -> Self:
        """With weights for the values of a further table that weigh nothing in earlier stages."""
        last, sizes = earlier[-1], _slot_counts(dataset.schema)
        so_far = cls(last.starts, np.sum([stage.in_slots_of(last) for stage in earlier], axis=0))
        old = so_far.by_feature + [np.empty(0)] * (len(sizes) - len(last))
        weights = map(_further_weights, dataset.tallies, sizes, old, strict=True)
        return cls.of(dataset.schema, np.concatenate([[], *weights]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def by_feature(self) -> list[np.ndarray]:
        return np.split(self.weights, self.starts[1:])[:-1]

    def in_slots_of(self, later: Categories) -> np.ndarray:
        """These weights, with zeros for the slots that only a later stage has."""
        shifts = np.repeat(later.starts[: len(self)] - self.starts[:-1], np.diff(self.starts))
        weights = np.zeros(later.starts[-1])
        weights[np.arange(len(shifts)) + shifts] = self.weights
        return weights

    def without_constants(self) -> Categories:
        """A feature with one value needs no indicator."""
        parts = (weights * (np.count_nonzero(weights) > 1) for weights in self.by_feature)
        return Categories(self.starts, np.concatenate([[], *parts]))

    @functools.cached_property
    def features(self) -> np.ndarray:
        """The feature of each indicator."""
        return np.arange(len(self)).repeat(np.diff(self.starts))[self.weights > 0]

    @property
    def are_telling(self) -> np.ndarray:
        """Marks the indicators of features that have very many categories and tell the class."""
        has_many = np.diff(self.starts)[self.features] > _MANY
        return has_many & (self.weights[self.weights > 0] >= _TELLING_WEIGHT)

    @functools.cached_property
    def _indicator_of_slot(self) -> np.ndarray:
        return np.cumsum(self.weights > 0) - 1

    def indicators(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, numbers and values of one-hot indicators. Later categories have none."""
        lines = lines[: len(self)]
        features, rows = np.nonzero((lines != UNSEEN) & (lines < np.diff(self.starts)[:, None] - 1))
        slots = self.starts[features] + lines[features, rows] - MISSING
        weighed = self.weights[slots] > 0
        if not weighed.all():
            rows, slots = rows[weighed], slots[weighed]
        return rows, self._indicator_of_slot[slots], self.weights[slots]

    def marked_by(self, indicators: np.ndarray) -> list[list[int]]:
        """For each feature, the categories whose indicators are marked."""
        marks = np.zeros(len(self.weights), bool)
        marks[self.weights > 0] = indicators
        return [np.flatnonzero(part[1:]).tolist() for part in np.split(marks, self.starts[1:])[:-1]]

    @property
    def levels(self) -> np.ndarray:
        """How many codes each feature has. The last is for unseen values."""
        return np.diff(self.starts) + 1

    @functools.cached_property
    def code_tables(self) -> list[np.ndarray]:
        """For each feature, the codes of UNSEEN, MISSING, the categories and any later one."""
        tables = []
        for weights in self.by_feature:
            unseen = len(weights)
            known = np.where(weights[1:] > 0, np.arange(1, unseen), unseen)
            tables.append(np.r_[unseen, 0, known, unseen].astype(np.min_scalar_type(unseen)))
        return tables

    def write_codes(self, lines: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        for column, table, line in zip(columns, self.code_tables, lines, strict=False):
            out[:, column] = table[np.minimum(line - UNSEEN, len(table) - 1)]

    def decoded(self, codes: np.ndarray) -> np.ndarray:
        """The lines that have these columns of codes."""
        return np.where(codes == self.levels - 1, UNSEEN, codes - 1).T

    @staticmethod
    def phrase(schema: Schema, column: int, codes: Sequence[int]) -> str:
        """In words, that a column of the table has one of these codes."""
        name, keys = schema.name(column), ["(missing)", *schema.categories[column], None]
        named = [keys[code] or "(other)" for code in codes]
        return f"{name} = {named[0]}" if len(named) == 1 else f"{name} in {{{', '.join(named)}}}"


def _slot_counts(schema: Schema) -> np.ndarray:
    return np.array([1 + len(keys) for keys in schema.categories.values()], np.int64)


def _feature_weights(dataset: Dataset, counts: np.ndarray, seed: int) -> np.ndarray:
    """For features with so many categories. One with enough rows for each is never left out,
    since it may matter in a way that no test shows."""
    weights, rows = np.ones(len(counts)), len(dataset) / counts
    is_middling = (counts > _FEW) & (rows >= _SCANT_ROWS) & (rows < _ENOUGH_ROWS)
    doubtful = np.flatnonzero(np.where(counts > _MANY, rows < _AMPLE_ROWS, is_middling))
    if len(doubtful) == 0:
        return weights
    size = int(np.clip(_ENOUGH_ROWS * counts[doubtful].max(), _FEWEST_JUDGED, _MOST_JUDGED))
    sample, summary = Sample.of(dataset, size, seed), dataset.summary
    numbers = sample.lines(summary.columns[summary.varies][:_MOST_PARTNERS])
    drawn, row_weights = draws(numbers, sample.weights, size)
    sides = evidence.partners(numbers, sample.categories)[:, drawn]
    rows *= len(drawn) / len(sample.labels)
    for feature in doubtful:
        codes, labels = sample.categories[feature, drawn], sample.labels[drawn]
        explained = evidence.of(codes, sides[:0], labels, row_weights).alone
        if explained < _PLAIN:
            explained = evidence.of(codes, sides, labels, row_weights).best
        has_enough = rows[feature] >= _ENOUGH_ROWS
        if counts[feature] <= _MANY:
            weights[feature] = has_enough or explained > 0  # 0 and 1 are multiplied as bits.
        elif rows[feature] < _AMPLE_ROWS:
            weights[feature] = np.clip(np.sqrt(explained / _TELLING), has_enough * _UNPROVEN, 1)
    has_nothing_else = len(numbers) == 0 and not weights[counts > 1].any()
    return np.ones(len(counts)) if has_nothing_else else weights


def _further_weights(tally: Tally, slots: int, earlier: np.ndarray) -> np.ndarray:
    """In a column of very many, new values weigh as the others do, unless they mark a class."""
    rows = np.bincount(tally.slots, tally.counts, slots)
    of_class = np.bincount(tally.classes, tally.counts)
    is_full = len(earlier) <= _FEW + 1 and slots <= _MANY + 1
    usual = 1.0 if is_full else np.median(earlier) if len(earlier) else 0.0
    weights = np.where(rows > 0, usual, 0.0)
    # A class is marked by one category that many of its rows have, or by new ones that recur.
    is_common = tally.counts >= np.maximum(_MARKED_SHARE * of_class, _MARKED_ROWS)[tally.classes]
    recurs = (tally.slots >= len(earlier)) & (tally.counts >= 3)
    recurs &= (2 * np.bincount(tally.classes, tally.counts * recurs) > of_class)[tally.classes]
    weights[tally.slots[is_common | recurs]] = 1.0
    if len(earlier) <= _FEW + 1:
        weights[1 : len(earlier)] = 0.0  # The earlier rows had these too, and no indicator of them.
    weights[np.flatnonzero(earlier)] = 0.0
    weights[0] *= len(earlier) > 0  # Earlier rows lack a new column, and have no indicator of that.
    return weights
