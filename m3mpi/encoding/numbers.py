"""Numeric features as scaled floats, followed by indicators of their gaps."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding import scaling
from m3mpi.encoding.kernels import numbers as kernels
from m3mpi.encoding.kernels.numbers import CEILING, FACTOR, FLOOR, HIGH, LOW, SHIFT, SHIFT_END
from m3mpi.encoding.sample import Sample
from m3mpi.encoding.scaling import Scaling
from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import RowForm

_SAMPLE_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 17, 1024, 8192
_STANDARD_SAMPLE = 200_000  # `data.scale: standard` is exact up to so many rows.
_NEGLIGIBLE = 3e-4  # of the largest encoded value


@dataclass(frozen=True)
class ScaledNumbers:
    scaling: Scaling
    constants: np.ndarray  # lines of feature, lowest and highest, for those left out that are not 0

    @classmethod
    def fit(
        cls, dataset: Dataset, form: RowForm, method: str, is_thin: bool, is_mixed: bool, seed: int
    ) -> Self:
        """A thin table is mostly zeros, and a mixed one has indicators of categories too."""
        summary, rows = dataset.summary, len(dataset)
        if method == "none":
            summary = summary.widened(dataset.numeric)
        varies = summary.varies | (method == "none")
        varying, flat = summary.take(varies), summary.take(~varies)
        size = _STANDARD_SAMPLE if method == "standard" else sample_size(len(varying.columns))
        sample = Sample.repeated(dataset, size, seed)
        if method != "auto":
            scaled = scaling.as_asked(varying, sample, rows, method, form, is_thin)
        elif is_thin:
            scaled = scaling.for_sparse(varying, sample, rows, form)
        else:
            scaled = scaling.for_dense(varying, sample, rows, form, is_mixed)
        # A constant column has no weight, but its gaps may have.
        holed = flat.columns[(flat.missing > 0) & (flat.missing < rows)]
        if len(holed):
            scaled = scaling.joined([scaled, scaling.linear(holed, 0, 0, 0, np.arange(len(holed)))])
        if len(scaled.columns) == 0 and dataset.numeric and not is_mixed:
            scaled = scaling.linear(np.zeros(1, np.int64), 0, 0, 0)  # Learners need a column.
        constants = np.array([flat.columns, flat.lowest, flat.highest])
        return cls(scaled, constants[:, constants[1:].any(axis=0)])

    @functools.cached_property
    def features(self) -> np.ndarray:
        """The feature of each encoded column."""
        return np.append(self.scaling.columns, self.scaling.columns[self.scaling.gaps])

    @property
    def changes_nothing(self) -> bool:
        rules = self.scaling.rules
        is_plain = not rules[[SHIFT, SHIFT_END]].any() and (rules[FACTOR] == 1).all()
        return bool(is_plain and len(self.scaling.curved) == 0)

    def needing_doubles(self, largest: float) -> np.ndarray:
        """The features whose rounding to float32 would show beside encoded values of that size."""
        columns, rules, _, curved, knots, heights = self.scaling
        errors = float32_steps(abs(rules[[SHIFT, SHIFT_END]]).max(axis=0)) * abs(rules[FACTOR])
        widths = np.where(np.diff(knots) > 0, np.diff(knots), np.inf)
        errors[curved] = (float32_steps(knots[:, 1:]) * np.diff(heights) / widths).max(axis=1)
        return columns[errors > _NEGLIGIBLE * largest]

    def scaling_for(self, clip: bool) -> Scaling:
        if clip:
            return self.scaling
        rules = self.scaling.rules.copy()
        rules[LOW], rules[HIGH] = -np.inf, np.inf
        return self.scaling._replace(rules=rules)

    @functools.cached_property
    def _keeps_order(self) -> bool:
        return bool((np.diff(self.scaling.columns) == 1).all())

    def chosen(self, numbers: Rows) -> Rows:
        """The feature of each scaled column, as it is."""
        columns = self.scaling.columns
        if len(columns) == numbers.shape[1] and self._keeps_order:
            return numbers
        return numbers.take(columns, 1) if isinstance(numbers, np.ndarray) else numbers[:, columns]

    def write(self, numbers: Rows, clip: bool, out: np.ndarray) -> None:
        """Fills the first columns of dense rows."""
        values, gaps = dense(self.chosen(numbers)), self.scaling.gaps
        _write_scaled(values, self.scaling_for(clip), out)
        if len(gaps):
            out[:, values.shape[1] : len(self.features)] = self._are_gaps(values[:, gaps])

    def sparse_rows(self, numbers: Rows, clip: bool, width: int) -> Rows:
        """The first columns of sparse rows of that width."""
        from scipy import sparse

        scaled, filled = self.scaling_for(clip), self._filled
        given = sparse.csr_array(self.chosen(numbers))
        count, values = given.shape[0], np.empty(len(given.data), np.float32)
        kernels.scale_sparse(given.data, given.indices, scaled.rules, values)
        if len(filled):
            values[np.isin(given.indices, filled)] = 0
        shape = count, width
        rows = sparse.csr_array((values, given.indices.copy(), given.indptr.copy()), shape)
        if len(filled):
            rules, curved = scaled.rules.take(filled, 1), filled.searchsorted(scaled.curved)
            block = np.empty((count, len(filled)), np.float32)
            _write_scaled(
                dense(given[:, filled]), scaled._replace(rules=rules, curved=curved), block
            )
            starts = np.arange(count + 1) * len(filled)
            rows += sparse.csr_array((block.ravel(), np.tile(filled, count), starts), shape)
        if len(scaled.gaps):
            places, gaps = self._are_gaps(dense(given[:, scaled.gaps])).nonzero()
            ones = np.ones(len(places), np.float32)
            rows += sparse.csr_array((ones, (places, len(scaled.columns) + gaps)), shape)
        return rows

    def _are_gaps(self, values: np.ndarray) -> np.ndarray:
        floor, ceiling = self.scaling.rules[[FLOOR, CEILING]][:, self.scaling.gaps]
        return np.asarray(~((values >= floor) & (values <= ceiling)))

    @functools.cached_property
    def _filled(self) -> np.ndarray:
        """The columns whose zeros are scaled to something else, and so cannot stay sparse."""
        rules = self.scaling.rules
        at_zero = np.empty((1, rules.shape[1]), np.float32)
        kernels.scale(np.zeros(at_zero.shape), rules, at_zero)
        return np.union1d(np.flatnonzero(at_zero), self.scaling.curved)


def _write_scaled(values: np.ndarray, scaled: Scaling, out: np.ndarray) -> None:
    kernels.scale(values, scaled.rules, out)
    if len(scaled.curved):
        kernels.interpolate(values, scaled.rules, scaled.curved, scaled.knots, scaled.heights, out)


def sample_size(width: int) -> int:
    return min(max(_SAMPLE_CELLS // max(width, 1), _FEWEST_SAMPLED), _MOST_SAMPLED)


def float32_steps(values: np.ndarray) -> np.ndarray:
    """How far apart float32 numbers lie near these values."""
    within = np.minimum(abs(values), np.finfo(np.float32).max / 2)
    return np.asarray(np.spacing(within.astype(np.float32)), np.float64)
