"""Turning a table's features into the rows that a learner takes.

An encoding has stages. Training makes the first, and `extend` adds one when its rows hold
something that the earlier stages cannot show. A module always sees rows as they were encoded at
the stage at which it was trained, which is why it never has to change.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Features, Schema
from m3mpi.encoding import codes, floats
from m3mpi.encoding.codes import Binning, Coding
from m3mpi.encoding.floats import Block
from m3mpi.io.table import resized
from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.protocol import Learner

Form = Literal["codes", "dense", "sparse"]


@dataclass(frozen=True)
class Encoding:
    """Stages of codes replace one another. Stages of floats stand side by side."""

    form: Form
    stages: tuple[Any, ...]  # each a Coding, or each a Block

    @staticmethod
    def stage_type(form: Form) -> type[Coding] | type[Block]:
        return Coding if form == "codes" else Block

    @property
    def schema(self) -> Schema:
        return self.stages[-1].schema

    @functools.cached_property
    def width(self) -> int:
        return int(sum(stage.width for stage in self.stages[-1 if self.form == "codes" else 0 :]))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stages[-1].dtype if self.form == "codes" else np.dtype(np.float32)

    @property
    def levels(self) -> np.ndarray:
        return self.stages[-1].levels if self.form == "codes" else np.empty(0, np.int64)

    @property
    def ordered(self) -> np.ndarray:
        return self.stages[-1].ordered if self.form == "codes" else np.empty(0, bool)

    @property
    def columns(self) -> ColumnWeights:
        weights = None if self.form == "codes" else self.stages[-1].column_weights
        return ColumnWeights() if weights is None else ColumnWeights.of(weights)

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each encoded column is made from."""
        return np.concatenate(
            [own.source_columns for own in self.stages[-1 if self.form == "codes" else 0 :]]
        )

    def imagined_rows(self, count: int, random: np.random.Generator) -> Any:
        """Rows whose columns are independent, and each spread about as in training."""
        if self.form == "codes":  # Bins hold equal shares. The last code of a category is for none.
            levels = self.levels - ~self.ordered
            return random.integers(1, np.maximum(levels, 2), (count, self.width)).astype(self.dtype)
        shares, means, deviations = np.hstack(
            [
                np.tile([[1], [0], [1]], own.width) if own.moments is None else own.moments
                for own in self.stages
            ]
        )
        from scipy import sparse

        columns = np.arange(self.width).repeat(random.binomial(count, shares))
        rows = random.integers(0, count, len(columns))
        if self.form == "dense":
            rows, columns = np.nonzero(random.random((count, self.width)) < shares)
        values = (means[columns] + deviations[columns] * random.standard_normal(len(rows))).astype(
            np.float32
        )
        found = sparse.csr_array((values, (rows, columns)), (count, self.width))
        return found.toarray() if self.form == "dense" else found

    def with_moments(self, rows: Any) -> Self:
        """Records the means and deviations of these encoded rows, for the last stage's columns."""
        rows = rows[:, self.width - self.stages[-1].width :].astype(np.float64)
        counts = np.asarray((rows != 0).sum(axis=0))
        means, squares = (
            np.asarray(own.sum(axis=0)) / np.maximum(counts, 1) for own in (rows, rows * rows)
        )
        moments = np.array(
            [counts / rows.shape[0], means, np.sqrt(np.maximum(squares - means**2, 0))], np.float32
        )
        return replace(self, stages=(*self.stages[:-1], replace(self.stages[-1], moments=moments)))

    def with_column_weights(self, weights: np.ndarray) -> Self:
        last = replace(self.stages[-1], column_weights=weights)
        return replace(self, stages=(*self.stages[:-1], last))

    def at(self, stage: int) -> Self:
        """As it was at that stage."""
        return replace(self, stages=self.stages[: stage + 1])

    def training_type(self, dataset: Dataset, learner: Learner) -> np.dtype[Any]:
        """Bytes, where the learner takes them and all encoded values are 0 or 1."""
        if self.form != "dense" or learner.features != "plain":
            return self.dtype
        if not all(stage.changes_nothing for stage in self.stages):
            return self.dtype
        is_binary = dataset.summary.is_binary.all() and not dataset.summary.missing.any()
        return np.dtype(np.uint8) if is_binary else self.dtype

    def encode(self, features: Features, dtype: Any = np.float32, clip: bool = True) -> Any:
        """Unless `clip`, values far outside the training range stay there."""
        if self.form == "codes":
            return self.stages[-1].rows(features)
        if self.form == "sparse":
            from scipy import sparse

            parts = [stage.sparse_rows(features, clip) for stage in self.stages]
            return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")
        parts = [stage.dense_rows(features, dtype, clip) for stage in self.stages]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def converted(self, rows: Any, source: Encoding) -> Any:
        """Converts rows that an earlier or later stage of this encoding made."""
        if len(source.stages) == len(self.stages):
            return rows
        if self.form == "codes":
            return self.stages[-1].recoded(rows, source.stages[-1])
        return resized(rows, self.width)

    def further_stage(
        self, dataset: Dataset, old_sample: Any, learner: Learner, method: str, seed: int
    ) -> tuple[Any, bool]:
        """The stage for examples that extend a network, and whether it adds any information."""
        last = self.stages[-1]
        if self.form != "codes":
            block = floats.further_block(list(self.stages), dataset, old_sample, method, seed)
            return block, block.width > 0
        coding = codes.finer(last, dataset, cast(Binning, learner), seed)
        sizes = [(own.width, len(own.edges), own.weights.sum()) for own in (coding, last)]
        return coding, sizes[0] != sizes[1]

    def grown(
        self, dataset: Dataset, old_sample: Any, learner: Learner, method: str, seed: int
    ) -> Self:
        """With a further stage, if these examples need one. Learnt column weights always do."""
        stage, shows_more = self.further_stage(dataset, old_sample, learner, method, seed)
        is_needed = shows_more or dataset.schema != self.schema or len(self.columns.kept) > 0
        return replace(self, stages=(*self.stages, stage)) if is_needed else self


def fit_encoding(dataset: Dataset, learner: Learner, method: str, seed: int) -> Encoding:
    if learner.features == "codes":
        return Encoding("codes", (codes.fit(dataset, cast(Binning, learner), seed),))
    block, is_sparse = floats.fit(dataset, learner, method, seed)
    return Encoding("sparse" if is_sparse else "dense", (block,))
