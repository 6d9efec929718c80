"""Turning a table's features into the rows that a learner takes. Frozen once it is fitted."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from m3mpi.data import kernels, scaling
from m3mpi.data.schema import Features, Schema
from m3mpi.data.vocabulary import MISSING, UNSEEN
from m3mpi.io.table import dense
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner, Symbolic

SPARSE_BELOW = 0.08  # the share of non-zero values under which sparse products are faster
_CELLS_AT_ONCE, _CELLS_IN_CACHE = 1 << 22, 1 << 17


@dataclass(frozen=True)
class Encoding:
    """Rows are `codes`, or else `dense` or `sparse` float32.

    Those hold the numeric columns, an indicator for each of them that had gaps in training,
    and for each categorical column an indicator of a missing value and one for each category.
    """

    schema: Schema
    form: str
    arrays: dict[str, np.ndarray]  # edges and edge_starts; or shift, factor, fill and gaps

    @functools.cached_property
    def is_numeric(self) -> np.ndarray:
        return self.schema.is_numeric

    @functools.cached_property
    def _indicator_starts(self) -> np.ndarray:
        sizes = np.array([1 + len(keys) for keys in self.schema.categories.values()], np.int64)
        return offsets_of(sizes) + len(self.arrays["shift"]) + len(self.arrays["gaps"])

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """How many codes each column has. The last of a categorical one is for unseen values."""
        levels = np.zeros(len(self.is_numeric) if self.form == "codes" else 0, np.int64)
        if self.form == "codes":
            levels[self.is_numeric] = np.diff(self.arrays["edge_starts"]) + 2
            levels[~self.is_numeric] = [2 + len(keys) for keys in self.schema.categories.values()]
        return levels

    @property
    def width(self) -> int:
        return len(self.levels) if self.form == "codes" else int(self._indicator_starts[-1])

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.levels.max() - 1) if self.form == "codes" else np.dtype("f4")

    def edges(self, feature: int) -> np.ndarray:
        first = np.count_nonzero(self.is_numeric[:feature])
        return self.arrays["edges"][slice(*self.arrays["edge_starts"][first : first + 2])]

    def training_type(self, features: Features, learner: Learner) -> np.dtype[Any]:
        """Bytes, where the learner takes them and all encoded values are 0 or 1."""
        if self.form != "dense" or learner.features != "plain":
            return self.dtype
        if self.arrays["shift"].any() or (self.arrays["factor"] != 1).any():
            return self.dtype
        numbers = features.numbers
        values = numbers.reshape(-1) if isinstance(numbers, np.ndarray) else numbers.data
        blocks = np.array_split(values, 1 + len(values) // _CELLS_IN_CACHE)
        binary = all(((block == 0) | (block == 1)).all() for block in blocks)
        return np.dtype(np.uint8) if binary else self.dtype

    def encode(self, features: Features, order: np.ndarray | None = None, dtype: Any = None) -> Any:
        """The rows, or those that `order` lists, each once at most."""
        if order is not None and (self.form == "sparse" or len(order) < features.numbers.shape[0]):
            features, order = features.take(order), None
        numbers, categories = features
        if self.form == "sparse":
            return self._sparse(numbers, categories)
        targets = np.arange(numbers.shape[0])
        if order is not None:
            targets[order] = targets.copy()
        out = np.zeros((len(targets), self.width), self.dtype if dtype is None else dtype)
        write = self._write_codes if self.form == "codes" else self._write_floats
        step = 1 + _CELLS_AT_ONCE // self.width  # sparse input is made dense a piece at a time
        for first in range(0, len(targets), step):
            part = slice(first, first + step)
            write(dense(numbers[part]), categories[:, part], targets[part], out)
        return out

    def _write_codes(
        self, numbers: np.ndarray, categories: np.ndarray, targets: np.ndarray, out: np.ndarray
    ) -> None:
        columns = np.flatnonzero(self.is_numeric)
        edges = self.arrays["edges"], self.arrays["edge_starts"]
        if numbers.itemsize == 1 and len(numbers) > 1024 and not len(categories):
            every_byte = np.repeat(np.arange(256, dtype=np.uint8)[:, None], self.width, axis=1)
            table = np.empty(every_byte.shape, out.dtype)
            kernels.assign_bins(
                every_byte.view(numbers.dtype), np.arange(256), columns, *edges, table
            )
            kernels.look_up_bins(numbers.view(np.uint8), targets, table, out)
        elif numbers.size:
            kernels.assign_bins(numbers, targets, columns, *edges, out)
        for column, codes in zip(np.flatnonzero(~self.is_numeric), categories, strict=True):
            out[targets, column] = np.where(codes == UNSEEN, self.levels[column] - 1, codes + 1)

    def _write_floats(
        self, numbers: np.ndarray, categories: np.ndarray, targets: np.ndarray, out: np.ndarray
    ) -> None:
        shift, factor, fill, gaps = (
            self.arrays[key] for key in ("shift", "factor", "fill", "gaps")
        )
        kernels.scale(numbers, targets, shift, factor, fill, out)
        if len(gaps):
            out[targets, len(shift) : len(shift) + len(gaps)] = np.isnan(numbers[:, gaps])
        if len(categories):
            rows, columns = self._indicators(categories)
            out[targets[rows], columns] = 1

    def _indicators(self, categories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, rows = np.nonzero(categories != UNSEEN)
        return rows, self._indicator_starts[features] + categories[features, rows] - MISSING

    def _sparse(self, numbers: Any, categories: np.ndarray) -> Any:
        from scipy import sparse

        shift, factor, fill = (self.arrays[key] for key in ("shift", "factor", "fill"))
        if shift.any():
            scaled = np.empty(numbers.shape, np.float32)
            kernels.scale(dense(numbers), np.arange(len(scaled)), shift, factor, fill, scaled)
            known = sparse.coo_array(scaled)
        else:
            known = sparse.coo_array(numbers, dtype=np.float64)
            values = np.where(np.isnan(known.data), fill[known.col], known.data)
            known.data = np.clip(values * factor[known.col], -kernels.LARGEST, kernels.LARGEST)
        rows, columns = self._indicators(categories)
        values = np.concatenate([known.data, np.ones(len(rows))], dtype=np.float32)
        places = np.append(known.row, rows), np.append(known.col, columns).astype(np.int32)
        found = sparse.csr_array((values, places), shape=(numbers.shape[0], self.width))
        found.eliminate_zeros()
        return found


def fit_encoding(schema: Schema, features: Features, learner: Learner, method: str) -> Encoding:
    numbers = features.numbers
    if isinstance(learner, Symbolic):
        edges = scaling.bin_edges(numbers, learner.bins)
        starts = offsets_of(np.array([len(own) for own in edges], np.int64))
        return Encoding(
            schema, "codes", {"edges": np.concatenate([[], *edges]), "edge_starts": starts}
        )
    width = numbers.shape[1] + sum(1 + len(keys) for keys in schema.categories.values())
    sparse = learner.takes_sparse and stored_values(features) < SPARSE_BELOW * width
    stays_zero = not isinstance(numbers, np.ndarray) and numbers.nnz < SPARSE_BELOW * np.prod(
        numbers.shape
    )
    summary = scaling.summarise(numbers if stays_zero else dense(numbers))
    mixed = bool(schema.categories)
    shift, factor = scaling.shifts_and_factors(summary, method, learner.features, mixed, stays_zero)
    gaps = np.flatnonzero(summary.missing * (not sparse))
    arrays = {"shift": shift, "factor": factor, "fill": summary.mean, "gaps": gaps}
    return Encoding(schema, "sparse" if sparse else "dense", arrays)


def stored_values(features: Features) -> float:
    """How many values a row has, on average, if zeros that the source left out stay out."""
    return float(features.numbers.size / features.numbers.shape[0] + len(features.categories))
