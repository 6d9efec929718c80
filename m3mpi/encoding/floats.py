"""Rows of float32, dense or sparse: scaled numbers, then indicators of gaps and of categories."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Features, Schema
from m3mpi.encoding.categories import Categories
from m3mpi.encoding.numbers import ScaledNumbers
from m3mpi.encoding.scaling import Scaling
from m3mpi.encoding.widening import further_numbers
from m3mpi.io.table import dense, resized
from m3mpi.learners.core.products import matrix, squared_norms
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Learner

SPARSE_BELOW = 0.08  # the share of non-zero values under which sparse products are faster
_CELLS_AT_ONCE = 1 << 20
_OPTIONAL = ("column_weights", "moments", "row_length")


@dataclass(frozen=True)
class Block:
    """The encoded columns that one training table brought. They stand beside the earlier ones."""

    schema: Schema
    numbers: ScaledNumbers
    categories: Categories
    # If learnt: what the modules of this stage multiply each column by, earlier blocks' included.
    column_weights: np.ndarray | None = None
    # For each of its columns: the share of values that are not 0, and their mean and deviation.
    moments: np.ndarray | None = None
    row_length: np.ndarray | None = None  # if set, the one length to which each row is scaled

    form: ClassVar[Literal["dense", "sparse"]] = "dense"
    replaces_earlier: ClassVar = False
    dtype: ClassVar = np.dtype(np.float32)
    levels: ClassVar = np.empty(0, np.int64)
    ordered: ClassVar = np.empty(0, bool)

    @staticmethod
    def fit(dataset: Dataset, learner: Learner, method: str, seed: int) -> Block:
        """It is sparse if the learner takes such rows and they are mostly zeros."""
        categories, summary = Categories.fit(dataset, seed).without_constants(), dataset.summary
        varies = summary.varies | (method == "none")
        nonzero = summary.nonzero[varies].sum() / len(dataset)
        is_thin = nonzero < SPARSE_BELOW * (dataset.numeric if method == "none" else varies.sum())
        is_mixed = bool(categories.weights.any())
        numbers = ScaledNumbers.fit(dataset, learner.features, method, is_thin, is_mixed, seed)
        if not (dataset.numeric or is_mixed):  # Learners need a column, if only of zeros.
            categories.weights[0] = 1
        stored = (nonzero if is_thin else len(numbers.scaling.columns)) + len(categories)
        width = len(numbers.features) + len(categories.features)
        kind = SparseBlock if learner.takes_sparse and stored < SPARSE_BELOW * width else Block
        row_length = np.ones(1, np.float32) if method == "length" else None
        return kind(dataset.schema, numbers, categories, row_length=row_length)

    def further(
        self,
        stages: Sequence[Self],
        dataset: Dataset,
        old_sample: Rows,
        learner: Learner,
        method: str,
        seed: int,
    ) -> tuple[Self, bool]:
        """Columns for what the stages cannot show, and whether any. Old rows are 0 in them."""
        block = type(self)(
            dataset.schema,
            further_numbers([stage.numbers for stage in stages], dataset, old_sample, method, seed),
            Categories.further([stage.categories for stage in stages], dataset),
        )
        return block, block.width > 0

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self.numbers.scaling._asdict()
        arrays |= {"weights": self.categories.weights, "constants": self.numbers.constants}
        arrays |= {name: getattr(self, name) for name in _OPTIONAL}
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: dict[str, np.ndarray]) -> Self:
        scaling = Scaling(*(arrays[name] for name in Scaling._fields))
        numbers = ScaledNumbers(scaling, arrays["constants"])
        categories = Categories.of(schema, arrays["weights"])
        return cls(schema, numbers, categories, *map(arrays.get, _OPTIONAL))

    @functools.cached_property
    def width(self) -> int:
        return len(self.numbers.features) + len(self.categories.features)

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each of these is made from."""
        used, is_numeric = self.schema.used, self.schema.is_numeric
        return np.append(
            used[is_numeric][self.numbers.features], used[~is_numeric][self.categories.features]
        )

    @property
    def telling_indicators(self) -> np.ndarray:
        """Marks the columns that matter, although each is too rare to show that in a sample."""
        return np.pad(self.categories.are_telling, (len(self.numbers.features), 0))

    @property
    def changes_nothing(self) -> bool:
        are_bits = bool(np.isin(self.categories.weights, (0, 1)).all())
        return are_bits and self.numbers.changes_nothing and self.row_length is None

    def rows(self, features: Features, dtype: DTypeLike, clip: bool) -> Rows:
        count = len(self.numbers.scaling.columns)
        if features.numbers.dtype == dtype == np.uint8 and count == self.width:
            return dense(self.numbers.chosen(features.numbers))  # Bytes are asked for unchanged.
        shape = features.numbers.shape[0], self.width
        out = np.empty(shape, dtype) if count == self.width else np.zeros(shape, dtype)
        step = 1 + _CELLS_AT_ONCE // (1 + count)  # Sparse input is made dense a piece at a time.
        for first in range(0, len(out), step):
            numbers, lines = features.take(slice(first, first + step))
            rows = out[first : first + step]
            self.numbers.write(numbers, clip, rows)
            if len(lines):
                places, indicators, weights = self.categories.indicators(lines)
                rows[places, len(self.numbers.features) + indicators] = weights
            if self.row_length is not None:
                rows *= self._stretches(rows)[:, None]
        return out

    def _stretches(self, rows: Rows) -> np.ndarray:
        """The factor that gives each row the wanted length. A row of zeros stays as it is."""
        lengths = np.sqrt(squared_norms(matrix(rows)))
        return np.asarray(self.row_length / np.where(lengths > 0, lengths, 1), np.float32)

    def converted(self, rows: Rows, source: Self, width: int) -> Rows:
        return resized(rows, width)

    @property
    def _moments(self) -> np.ndarray:
        return np.tile([[1], [0], [1]], self.width) if self.moments is None else self.moments

    def imagined_rows(self, count: int, random: np.random.Generator) -> Rows:
        shares, means, deviations = self._moments
        values = means + deviations * random.standard_normal((count, self.width))
        return np.where(random.random(values.shape) < shares, values, 0).astype(np.float32)

    def categories_in(self, rows: Rows) -> list[list[int]]:
        """For each categorical feature, the categories that these encoded rows have."""
        return self.categories.marked_by(abs(rows).sum(axis=0)[len(self.numbers.features) :] > 0)

    def needing_doubles(self, rows: Rows) -> np.ndarray:
        """The numeric features that float32 is too coarse for, given typical encoded rows."""
        return self.numbers.needing_doubles(float(max(rows.max(), -rows.min())))


class SparseBlock(Block):
    form = "sparse"

    def rows(self, features: Features, dtype: DTypeLike, clip: bool) -> Rows:
        from scipy import sparse

        rows = sparse.csr_array(self.numbers.sparse_rows(features.numbers, clip, self.width))
        if len(features.categories):
            places, indicators, weights = self.categories.indicators(features.categories)
            columns = len(self.numbers.features) + indicators
            rows += sparse.csr_array((weights, (places, columns)), rows.shape, np.float32)
        rows.eliminate_zeros()
        rows.sort_indices()
        if self.row_length is not None:
            rows.data *= self._stretches(rows).repeat(np.diff(rows.indptr))
        return rows

    def imagined_rows(self, count: int, random: np.random.Generator) -> Rows:
        from scipy import sparse

        shares, means, deviations = self._moments
        columns = np.arange(self.width).repeat(random.binomial(count, shares))
        rows = random.integers(0, count, len(columns))
        values = means[columns] + deviations[columns] * random.standard_normal(len(rows))
        return sparse.csr_array((values, (rows, columns)), (count, self.width), np.float32)
