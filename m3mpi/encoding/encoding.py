"""Turning a table's features into the rows that a learner takes.

An encoding has stages. Training makes the first, and `extend` adds one when its rows hold
something that the earlier stages cannot show. A module always sees rows as they were encoded at
the stage at which it was trained, which is why it never has to change.

A stage is a `Coding` or a `Block`, or a sparse one. It lays out what each kind of column makes:
`BinnedNumbers` or `ScaledNumbers`, and `Categories`.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Features, Schema
from m3mpi.encoding.codes import Coding
from m3mpi.encoding.floats import Block, SparseBlock
from m3mpi.encoding.sparse_codes import SparseCoding
from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Learner

Form = Literal["codes", "sparse codes", "dense", "sparse"]
type Stage = Coding | Block
_STAGE_TYPES: dict[Form, type[Stage]] = {
    "codes": Coding,
    "sparse codes": SparseCoding,
    "dense": Block,
    "sparse": SparseBlock,
}


@dataclass(frozen=True)
class Encoding:
    form: Form
    stages: tuple[Any, ...]  # all of the form's `stage_type`

    @staticmethod
    def stage_type(form: Form) -> type[Stage]:
        return _STAGE_TYPES[form]

    @property
    def is_sparse(self) -> bool:
        return self.form in ("sparse", "sparse codes")

    @property
    def has_codes(self) -> bool:
        return isinstance(self._last, Coding)

    @property
    def _last(self) -> Stage:
        stage: Stage = self.stages[-1]
        return stage

    @property
    def shown(self) -> tuple[Stage, ...]:
        """The stages whose columns stand side by side in an encoded row."""
        return self.stages[-1:] if self._last.replaces_earlier else self.stages

    @property
    def schema(self) -> Schema:
        return self._last.schema

    @functools.cached_property
    def width(self) -> int:
        return sum(stage.width for stage in self.shown)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._last.dtype

    @property
    def levels(self) -> np.ndarray:
        return self._last.levels

    @property
    def ordered(self) -> np.ndarray:
        return self._last.ordered

    @property
    def zero_codes(self) -> np.ndarray:
        last = self._last
        return last.zero_codes if isinstance(last, SparseCoding) else np.empty(0, np.int64)

    @property
    def columns(self) -> ColumnWeights:
        weights = self._last.column_weights
        return ColumnWeights() if weights is None else ColumnWeights.of(weights)

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each encoded column is made from."""
        return np.concatenate([stage.source_columns for stage in self.shown])

    def imagined_rows(self, count: int, random: np.random.Generator) -> Rows:
        """Rows whose columns are independent, and each spread about as in training."""
        return _side_by_side([stage.imagined_rows(count, random) for stage in self.shown])

    def with_moments(self, rows: Rows) -> Self:
        """Records the means and deviations of these encoded rows, for the last stage's columns."""
        rows = rows[:, self.width - self._last.width :].astype(np.float64)
        counts = np.asarray((rows != 0).sum(axis=0))
        means = rows.sum(axis=0) / np.maximum(counts, 1)
        squares = (rows * rows).sum(axis=0) / np.maximum(counts, 1)
        moments = [counts / rows.shape[0], means, np.sqrt(np.maximum(squares - means**2, 0))]
        return self._with_last(moments=np.array(moments, np.float32))

    def with_column_weights(self, weights: np.ndarray) -> Self:
        return self._with_last(column_weights=weights)

    def _with_last(self, **changes: np.ndarray) -> Self:
        return replace(self, stages=(*self.stages[:-1], replace(self.stages[-1], **changes)))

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

    def encode(self, features: Features, dtype: DTypeLike = np.float32, clip: bool = True) -> Rows:
        """Unless `clip`, values far outside the training range stay there."""
        return _side_by_side([stage.rows(features, dtype, clip) for stage in self.shown])

    def converted(self, rows: Rows, source: Encoding) -> Rows:
        """Converts rows that an earlier or later stage of this encoding made."""
        if len(source.stages) == len(self.stages):
            return rows
        return self._last.converted(rows, source.stages[-1], self.width)

    def further_stage(
        self, dataset: Dataset, old_sample: Rows, learner: Learner, method: str, seed: int
    ) -> tuple[Stage, bool]:
        """The stage for rows that extend a network, and whether it adds any information."""
        return self._last.further(self.stages, dataset, old_sample, learner, method, seed)

    def grown(
        self, dataset: Dataset, old_sample: Rows, learner: Learner, method: str, seed: int
    ) -> Self:
        """With a further stage, if these rows need one. Learnt column weights always do."""
        stage, shows_more = self.further_stage(dataset, old_sample, learner, method, seed)
        is_needed = shows_more or dataset.schema != self.schema or len(self.columns.kept) > 0
        return replace(self, stages=(*self.stages, stage)) if is_needed else self


def fit_encoding(dataset: Dataset, learner: Learner, method: str, seed: int) -> Encoding:
    if learner.features == "codes":
        if learner.takes_sparse and SparseCoding.suits(dataset):
            return Encoding("sparse codes", (SparseCoding.fit(dataset, learner, seed),))
        return Encoding("codes", (Coding.fit(dataset, learner, seed),))
    block = Block.fit(dataset, learner, method, seed)
    return Encoding(block.form, (block,))


def _side_by_side(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.hstack(parts)
    from scipy import sparse

    return sparse.hstack(parts, format="csr")
