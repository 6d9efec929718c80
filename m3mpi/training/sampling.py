"""A sample of encoded rows on rank 0, on which columns are weighed and settings are tried."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from m3mpi.dataset import kernels, summary
from m3mpi.dataset.dataset import LEFT_OUT, Chunk, Dataset, Pool
from m3mpi.dataset.schema import Features
from m3mpi.encoding import relevance
from m3mpi.encoding.encoder import Encoder, in_class_order, row_hashes
from m3mpi.encoding.encoding import Encoding
from m3mpi.io.table import dense
from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.moments import mean_distance, total_variance
from m3mpi.learners.protocol import Learner

_MOST_JUDGED_SPARSE = 256  # columns; the others are too rare for a small tree to split on
_ROWS_FOR_MOMENTS = 256
_LEAST_WEIGHT = 0.03  # of the largest, below which a column is dropped


class Sample(NamedTuple):
    rows: Any
    labels: np.ndarray
    weights: np.ndarray
    names: np.ndarray  # a hash of each row's values

    @classmethod
    def of(cls, dataset: Dataset, encoder: Encoder, size: int, seed: int) -> Sample:
        if len(dataset) > size:
            marks, chosen = np.zeros(len(dataset), bool), dataset.labels != LEFT_OUT
            marks[summary.sample_rows(dataset.chosen_labels, dataset.counts, size, seed)] = True
            chosen[chosen] = marks
            dataset = dataset.where(chosen)
        rows, order = (
            in_class_order(dataset, encoder),
            np.argsort(dataset.chosen_labels, kind="stable"),
        )
        labels, names = dataset.chosen_labels[order], row_hashes(rows)
        kernels.mix(names, seed)
        # In the order of their hashes the rows are shuffled, whatever order they came in.
        return cls(rows, labels, dataset.chosen_weights[order], names).take(
            np.argsort(names, kind="stable")
        )

    @property
    def size(self) -> int:
        return len(self.labels)

    def take(self, chosen: Any) -> Sample:
        return Sample(
            self.rows[chosen], self.labels[chosen], self.weights[chosen], self.names[chosen]
        )

    def split(self, share: float) -> tuple[Sample, Sample]:
        """The rows to train on, and that share of each class held out, but never its first row.

        Rows with the same values stay together, or a model that recalls them would look good.
        """
        _, firsts, groups = np.unique(self.names, True, True)
        labels, turns = self.labels[firsts], np.empty(len(firsts), np.int64)
        kernels.number_within_classes(labels, np.zeros(labels.max() + 1, np.int64), turns)
        is_held = (np.floor((turns + 1) * share) > np.floor(turns * share))[groups]
        is_held[np.unique(self.labels, True)[1]] = False
        is_held &= ~np.isin(groups, groups[~is_held])
        return self.take(np.flatnonzero(~is_held)), self.take(np.flatnonzero(is_held))

    def first(self, count: int) -> Sample:
        """So many rows, and the first of each class that those would lack."""
        if self.size <= count:
            return self
        return self.take(np.union1d(np.arange(count), np.unique(self.labels, True)[1]))

    def as_examples(self, like: Dataset, stage: int, pool: Pool) -> Dataset:
        features = Features(self.rows, np.empty((0, self.size), np.int32))
        chunks = (Chunk(0, features, self.size, stage, is_encoded=True),)
        return replace(
            like, labels=self.labels, chunks=chunks, pool=pool, groups=None, weights=self.weights
        )


def with_moments(encoding: Encoding, dataset: Dataset, learner: Learner) -> Encoding:
    """Records the columns' moments, so that a network that keeps no rows can be explained."""
    if encoding.form == "codes" or learner.keeps_rows:
        return encoding
    size = _ROWS_FOR_MOMENTS * (16 if encoding.form == "sparse" else 1)
    chosen = np.zeros(len(dataset.labels), bool)
    chosen[np.flatnonzero(dataset.labels != LEFT_OUT)[:: 1 + len(dataset) // size]] = True
    return encoding.with_moments(in_class_order(dataset.where(chosen), Encoder(encoding)))


def column_weights(sample: Sample, encoding: Encoding, is_laplace: bool, seed: int) -> np.ndarray:
    """The root of each column's gain, scaled so that the rows' typical distance is 1."""
    judged = np.arange(encoding.width)
    if not isinstance(sample.rows, np.ndarray):
        counts = np.bincount(sample.rows.indices, minlength=encoding.width)
        judged = np.sort(np.argsort(-counts, kind="stable")[:_MOST_JUDGED_SPARSE])
    rows = sample.rows if len(judged) == encoding.width else sample.rows[:, judged]
    weights = np.zeros(encoding.width, np.float32)
    weights[judged] = np.sqrt(relevance.gains(dense(rows), sample.labels, sample.weights, seed))
    weights = weights / weights.max() if weights.any() else weights + 1
    telling = np.concatenate([block.telling_indicators for block in encoding.stages])
    weights = np.maximum(weights * (weights >= _LEAST_WEIGHT), telling)
    rows = ColumnWeights.of(weights).applied_to(sample.rows[:1024])
    return np.asarray(
        weights / (mean_distance(rows) if is_laplace else total_variance(rows) ** 0.5)
    )


def rows_for_weights(encoding: Encoding, rows: int) -> int:
    """How many of a table's rows the trees look at."""
    width = _MOST_JUDGED_SPARSE if encoding.form == "sparse" else encoding.width
    return int(
        np.clip(
            max(3000, rows // 8),
            512,
            min(max((1 << 18) * (1 + rows // 20_000) // width, 1024), 32_768),
        )
    )
