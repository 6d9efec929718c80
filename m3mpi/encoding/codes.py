"""Rows of small whole numbers, for rules and trees: 0 is missing, and 1.. are bins or categories.

A learner that cannot test for code 0 gets a further column for each feature that had gaps.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from m3mpi.dataset.columns import among
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.vocabulary import MISSING
from m3mpi.encoding.bins import BinnedNumbers
from m3mpi.encoding.categories import Categories
from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Condition, Learner

_CELLS_AT_ONCE = 1 << 22
KNOWN, GAP = 1, 2  # the codes in a column that tells whether a feature is missing


class Binning(Protocol):
    """What a learner of codes says about them."""

    bins: int
    tests_missing: bool


@dataclass(frozen=True)
class Coding:
    """A code for every feature. `extend` makes a finer coding, which replaces this one."""

    schema: Schema
    numbers: BinnedNumbers
    categories: Categories
    gaps: np.ndarray  # the features that have a further column

    replaces_earlier: ClassVar = True
    column_weights: ClassVar = None
    bins_type: ClassVar[type[BinnedNumbers]] = BinnedNumbers

    @classmethod
    def fit(cls, dataset: Dataset, learner: Learner, seed: int) -> Self:
        binning, weights = cast(Binning, learner), Categories.fit(dataset, seed).weights
        return cls(
            dataset.schema,
            cls.bins_type.fit(dataset, binning.bins, seed),
            Categories.of(dataset.schema, np.sign(weights)),
            _features_with_gaps(dataset, binning),
        )

    def further(
        self,
        stages: Sequence[Self],
        dataset: Dataset,
        old_sample: Rows,
        learner: Learner,
        method: str,
        seed: int,
    ) -> tuple[Coding, bool]:
        """With codes for what this coding cannot tell from what it has seen, and whether any."""
        binning, new = cast(Binning, learner), Categories.further([self.categories], dataset)
        finer = type(self)(
            dataset.schema,
            self.numbers.finer(dataset, binning.bins, seed),
            Categories(new.starts, self.categories.in_slots_of(new) + np.sign(new.weights)),
            np.union1d(self.gaps, _features_with_gaps(dataset, binning)),
        )
        return finer, finer._sizes != self._sizes

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return self.width, len(self.numbers.edges), len(self.categories.features)

    def arrays(self) -> dict[str, np.ndarray]:
        bins = {field.name: getattr(self.numbers, field.name) for field in fields(self.numbers)}
        return bins | {"gaps": self.gaps, "weights": self.categories.weights}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: dict[str, np.ndarray]) -> Self:
        numbers = cls.bins_type(*(arrays[field.name] for field in fields(BinnedNumbers)))
        return cls(schema, numbers, Categories.of(schema, arrays["weights"]), arrays["gaps"])

    @functools.cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The encoded columns of the numbers, and those of the categories."""
        return np.flatnonzero(self.schema.is_numeric), np.flatnonzero(~self.schema.is_numeric)

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each of these stands for."""
        return np.append(self.schema.used, self.schema.used[self.gaps])

    @property
    def ordered(self) -> np.ndarray:
        return np.append(self.schema.is_numeric, np.ones(len(self.gaps), bool))

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """How many codes each column has."""
        levels = np.full(self.width, GAP + 1)
        levels[np.concatenate(self.places)] = np.append(self.numbers.levels, self.categories.levels)
        return levels

    @property
    def width(self) -> int:
        return len(self.source_columns)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.levels.max() - 1)

    def rows(self, features: Features, dtype: DTypeLike, clip: bool) -> Rows:
        """Codes have a type of their own, and the outer bins no limits."""
        out = np.zeros((features.numbers.shape[0], self.width), self.dtype)
        step = 1 + _CELLS_AT_ONCE // self.width  # Sparse input is made dense a piece at a time.
        for first in range(0, len(out), step):
            piece = slice(first, first + step)
            numbers, lines = features.take(piece)
            self.numbers.write_codes(numbers, self.places[0], out[piece])
            self.categories.write_codes(lines, self.places[1], out[piece])
        if len(self.gaps):
            out[:, -len(self.gaps) :] = np.where(out[:, self.gaps] == 0, GAP, KNOWN)
        return out

    def converted(self, rows: Rows, source: Self, width: int) -> Rows:
        """Rows from a coarser or finer coding. What they lack becomes 0 or missing."""
        codes = dense(rows[:, source.places[1]]).astype(np.int64)
        lines = np.full((len(self.categories), len(codes)), MISSING)
        lines[: codes.shape[1]] = source.categories.decoded(codes)[: len(lines)]
        return self.rows(Features(source.numbers_in(rows), lines), self.dtype, clip=True)

    def numbers_in(self, rows: Rows) -> Rows:
        """Numbers that have the codes of these encoded rows."""
        codes = rows[:, self.places[0]].astype(np.int64)
        return self.numbers.decoded(codes, np.arange(len(self.numbers)))

    def imagined_rows(self, count: int, random: np.random.Generator) -> Rows:
        """Bins hold equal shares. The last code of a category is for none."""
        levels = self.levels - ~self.ordered
        return random.integers(1, np.maximum(levels, 2), (count, self.width)).astype(self.dtype)

    def categories_in(self, rows: Rows) -> list[list[int]]:
        """For each categorical feature, the categories that these encoded rows have."""
        lines = dense(rows[:, self.places[1]]).T
        return [[int(code) - 1 for code in np.unique(line) if code] for line in lines]

    def needing_doubles(self, rows: Rows) -> np.ndarray:
        """The numeric features that float32 is too coarse for."""
        return self.numbers.needing_doubles()

    def phrase(self, condition: Condition) -> str:
        """The condition, in the table's names and values."""
        schema, (place, codes) = self.schema, condition
        column = int(self.source_columns[place])
        if place >= len(schema.used):
            return f"{schema.name(column)} is {'known' if codes[0] == KNOWN else 'missing'}"
        if len(codes) == 1 and codes[0] == 0:
            return f"{schema.name(column)} is missing"
        kind = self.numbers if schema.is_numeric[place] else self.categories
        return kind.phrase(schema, column, codes)


def _numbers_with_gaps(piece: Piece) -> np.ndarray:
    numbers = piece.features.numbers
    if not isinstance(numbers, np.ndarray):
        return np.unique(numbers.indices[np.isnan(numbers.data)])
    has_gaps = numbers.dtype.kind == "f" and numbers.size and np.isnan(numbers.max())
    return np.flatnonzero(np.isnan(numbers).any(axis=0) if has_gaps else [])


def _features_with_gaps(dataset: Dataset, learner: Binning) -> np.ndarray:
    schema, is_numeric = dataset.schema, dataset.schema.is_numeric
    has_gaps = np.zeros(len(is_numeric), bool)
    if not learner.tests_missing:
        has_gaps[~is_numeric] = [tally.slots[0] == 0 for tally in dataset.tallies]
        has_gaps |= ~is_numeric & among(schema.used, schema.added)  # Old rows lack these.
        has_gaps[np.flatnonzero(is_numeric)[np.concatenate(dataset.map(_numbers_with_gaps))]] = True
    return np.flatnonzero(has_gaps)
