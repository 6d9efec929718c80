"""Codes for a wide table of mostly zeros, whose cost is that of its other values.

A row stores each code less its column's zero code: that of the bin which holds the number 0.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Features
from m3mpi.encoding.bins import BinnedNumbers
from m3mpi.encoding.codes import Coding
from m3mpi.encoding.floats import SPARSE_BELOW
from m3mpi.encoding.kernels import bins as kernels
from m3mpi.encoding.sample import Sample
from m3mpi.io.table import resized
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of

_WIDE = 200  # numeric columns: fewer are quicker as dense bytes
_SAMPLE = 200_000
_BIN_ROWS = 8  # at least, since a column's values are few and the columns are many


@dataclass(frozen=True)
class SparseBins(BinnedNumbers):
    """Each feature has a bin for 0 alone."""

    @classmethod
    def fit(cls, dataset: Dataset, count: int, seed: int) -> Self:
        from scipy import sparse

        stored = sparse.coo_array(Sample.repeated(dataset, _SAMPLE, seed).numbers)
        is_value = (stored.data != 0) & ~np.isnan(stored.data)
        features = np.append(stored.col[is_value], np.arange(dataset.numeric))
        values = np.append(stored.data[is_value], np.zeros(dataset.numeric))
        order = np.lexsort((values, features))
        features, values, sizes = features[order], values[order], np.bincount(features)
        ranks = np.arange(len(values)) - offsets_of(sizes)[features]
        quantiles = ranks // np.maximum(-(-sizes // max(count - 2, 1)), _BIN_ROWS)[features]
        # A bin starts at the first of some equal values, if those differ enough from the last.
        runs = np.flatnonzero((ranks == 0) | (values != np.roll(values, 1)))
        keys = np.array([features[runs], quantiles[runs], np.sign(values[runs])])
        firsts = runs[np.diff(keys, prepend=-1).any(axis=0)]
        floors, ceilings = values[firsts], values[np.append(firsts[1:], len(values)) - 1]
        inner = np.flatnonzero(ranks[firsts] > 0)
        edges = ceilings[inner - 1] + (floors[inner] - ceilings[inner - 1]) / 2
        return cls(edges, offsets_of(np.bincount(features[firsts]) - 1), floors, ceilings)

    def finer(self, dataset: Dataset, count: int, seed: int) -> Self:
        """With bins for the features that were all 0 so far."""
        new = self.fit(dataset, count, seed)
        has_bins = np.pad(self.levels > 2, (0, len(new) - len(self)))
        return self.of([(self if old else new).bins(n) for n, old in enumerate(has_bins.tolist())])

    def codes_of(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        codes = np.empty(len(values), np.int64)
        kernels.assign_sparse_bins(
            values.astype(float), features.astype(int), self.search_tree, codes
        )
        return codes


@dataclass(frozen=True)
class SparseCoding(Coding):
    numbers: SparseBins

    bins_type: ClassVar = SparseBins

    @staticmethod
    def suits(dataset: Dataset) -> bool:
        stored = dataset.summary.nonzero.sum() / len(dataset) + len(dataset.schema.categories)
        return bool(dataset.numeric >= _WIDE and stored < SPARSE_BELOW * dataset.numeric)

    @functools.cached_property
    def dtype(self) -> np.dtype[np.float32]:
        return np.dtype(np.float32)

    @functools.cached_property
    def zero_codes(self) -> np.ndarray:
        """Those of categories are 0, for missing."""
        codes, count = np.zeros(self.width, np.int64), len(self.numbers)
        codes[self.places[0]] = self.numbers.codes_of(np.zeros(count), np.arange(count))
        return codes

    def rows(self, features: Features, dtype: DTypeLike, clip: bool) -> Rows:
        from scipy import sparse

        numbers = sparse.csr_array(resized(features.numbers, len(self.numbers)))
        count, columns = numbers.shape[0], self.places[0][numbers.indices]
        codes = self.numbers.codes_of(numbers.data, numbers.indices) - self.zero_codes[columns]
        parts = codes, columns, numbers.indptr.copy()
        rows = sparse.csr_array(parts, (count, self.width), self.dtype)
        if len(named := self.places[1]):
            block = np.zeros((count, len(named)), self.dtype)
            self.categories.write_codes(features.categories, np.arange(len(named)), block)
            parts = block.ravel(), np.tile(named, count), np.arange(count + 1) * len(named)
            rows += sparse.csr_array(parts, rows.shape)
        rows.eliminate_zeros()
        rows.sort_indices()
        return rows

    def numbers_in(self, rows: Rows) -> Rows:
        from scipy import sparse

        numbers = sparse.csr_array(rows[:, self.places[0]])
        codes = numbers.data.astype(np.int64) + self.zero_codes[self.places[0][numbers.indices]]
        numbers.data = self.numbers.decoded(codes, numbers.indices)
        return numbers

    def imagined_rows(self, count: int, random: np.random.Generator) -> Rows:
        """Their numbers are all 0."""
        from scipy import sparse

        return sparse.csr_array((count, self.width), dtype=self.dtype)
