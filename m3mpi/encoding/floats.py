"""Rows of float32, dense or sparse: scaled numbers, then indicators of gaps and of categories."""

import functools
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from m3mpi.dataset import kernels
from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.kernels import CEILING, FACTOR, FLOOR, HIGH, LOW, SHIFT, SHIFT_END
from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.summary import Summary, differ
from m3mpi.dataset.vocabulary import MISSING, UNSEEN
from m3mpi.encoding import categories, scaling
from m3mpi.encoding.scaling import Scaling
from m3mpi.io.table import dense
from m3mpi.learners.core.products import matrix, squared_norms
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner

SPARSE_BELOW = 0.08  # the share of non-zero values under which sparse products are faster
_SAMPLE_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 17, 1024, 8192
_STANDARD_SAMPLE = 200_000  # `data.scale: standard` is exact up to so many rows.
_CELLS_AT_ONCE = 1 << 20
_TELLING_WEIGHT = 0.5
_MARKED_SHARE = 0.1  # A further column is made for what this share of a new class's rows have.
_FURTHER_DEVIATIONS, _FURTHER_LIMIT = 3.0, 4.0


def slot_starts(schema: Schema) -> np.ndarray:
    """Each categorical feature has a slot for a missing value, and one for each category."""
    return offsets_of(np.array([1 + len(keys) for keys in schema.categories.values()], np.int64))


@dataclass(frozen=True)
class Block:
    """The encoded columns that one training table brought."""

    schema: Schema
    scaling: Scaling
    weights: np.ndarray  # of each slot; one of 0 has no indicator
    constants: np.ndarray  # lines of feature, lowest and highest, for those left out that are not 0
    # If learnt: what the modules of this stage multiply each column by, earlier blocks' included.
    column_weights: np.ndarray | None = None
    # For each of its columns: the share of values that are not 0, and their mean and deviation.
    moments: np.ndarray | None = None
    row_length: np.ndarray | None = None  # if set, the one length to which each row is scaled

    def arrays(self) -> dict[str, np.ndarray]:
        own = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return self.scaling._asdict() | {name: own[name] for name in own if own[name] is not None}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: dict[str, np.ndarray]) -> Self:
        own = Scaling(*(arrays[name] for name in Scaling._fields))
        return cls(
            schema,
            own,
            arrays["weights"],
            arrays["constants"],
            *map(arrays.get, ("column_weights", "moments", "row_length")),
        )

    @functools.cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each feature's slots begin, and the encoded column of each slot."""
        first = len(self.scaling.columns) + len(self.scaling.gaps)
        return slot_starts(self.schema), first + np.cumsum(self.weights > 0) - 1

    @functools.cached_property
    def width(self) -> int:
        return len(self.scaling.columns) + len(self.scaling.gaps) + int((self.weights > 0).sum())

    @property
    def weights_by_feature(self) -> list[np.ndarray]:
        return np.split(self.weights, self._slots[0][1:])[:-1]

    @functools.cached_property
    def source_columns(self) -> np.ndarray:
        """The column of the table that each of these is made from."""
        used, is_numeric, own = self.schema.used, self.schema.is_numeric, self.scaling
        slots = np.repeat(used[~is_numeric], np.diff(self._slots[0]))[self.weights > 0]
        return np.concatenate(
            [used[is_numeric][np.append(own.columns, own.columns[own.gaps])], slots]
        )

    @property
    def telling_indicators(self) -> np.ndarray:
        """Marks the columns of those features that have very many categories and tell the class.

        Each of them alone is too rare to show that in a sample.
        """
        (starts, columns), marks = self._slots, np.zeros(self.width, bool)
        is_many = np.repeat(np.diff(starts) > categories.MANY, np.diff(starts))
        marks[columns[is_many & (self.weights >= _TELLING_WEIGHT)]] = True
        return marks

    @property
    def changes_nothing(self) -> bool:
        rules = self.scaling.rules
        plain = not rules[[SHIFT, SHIFT_END]].any() and (rules[FACTOR] == 1).all()
        plain &= self.row_length is None
        return bool(plain and np.isin(self.weights, (0, 1)).all() and not len(self.scaling.curved))

    @functools.cached_property
    def _keeps_order(self) -> bool:
        return bool((np.diff(self.scaling.columns) == 1).all())

    def _chosen(self, numbers: Any) -> Any:
        columns = self.scaling.columns
        if len(columns) == numbers.shape[1] and self._keeps_order:
            return numbers
        return numbers.take(columns, 1) if isinstance(numbers, np.ndarray) else numbers[:, columns]

    def scaling_for(self, clip: bool) -> Scaling:
        if clip:
            return self.scaling
        rules = self.scaling.rules.copy()
        rules[LOW], rules[HIGH] = -np.inf, np.inf
        return self.scaling._replace(rules=rules)

    def _indicators(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of one-hot indicators. Later categories have none."""
        starts, columns = self._slots
        lines = lines[: len(starts) - 1]
        features, rows = np.nonzero((lines != UNSEEN) & (lines < np.diff(starts)[:, None] - 1))
        slots = starts[features] + lines[features, rows] - MISSING
        weighed = self.weights[slots] > 0
        if not weighed.all():
            rows, slots = rows[weighed], slots[weighed]
        return rows, columns[slots], self.weights[slots]

    def categories_in(self, rows: Any) -> list[list[int]]:
        """For each categorical feature, the categories that these encoded rows have."""
        starts, columns = self._slots
        is_used = (abs(rows).sum(axis=0) > 0)[columns] & (self.weights > 0)
        return [np.flatnonzero(own[1:]).tolist() for own in np.split(is_used, starts[1:])[:-1]]

    def dense_rows(self, features: Features, dtype: Any, clip: bool) -> np.ndarray:
        own, count = self.scaling_for(clip), len(self.scaling.columns)
        if features.numbers.dtype == dtype == np.uint8 and count == self.width:
            return dense(self._chosen(features.numbers))  # Bytes are asked for only if unchanged.
        shape = features.numbers.shape[0], self.width
        out = np.empty(shape, dtype) if count == self.width else np.zeros(shape, dtype)
        step = 1 + _CELLS_AT_ONCE // (1 + count)  # Sparse input is made dense a piece at a time.
        for first in range(0, len(out), step):
            numbers, lines = features.take(slice(first, first + step))
            values, rows = dense(self._chosen(numbers)), out[first : first + step]
            _write_numbers(values, own, rows)
            if len(own.gaps):
                rows[:, count : count + len(own.gaps)] = self._are_gaps(values[:, own.gaps])
            if len(lines):
                places, columns, weights = self._indicators(lines)
                rows[places, columns] = weights
            if self.row_length is not None:
                rows *= self._stretches(rows)[:, None]
        return out

    def _stretches(self, rows: Any) -> np.ndarray:
        """The factor that gives each row the wanted length. A row of zeros stays as it is."""
        lengths = np.sqrt(squared_norms(matrix(rows)))
        return np.asarray(self.row_length / np.where(lengths > 0, lengths, 1), np.float32)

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

    def sparse_rows(self, features: Features, clip: bool) -> Any:
        from scipy import sparse

        own, filled = self.scaling_for(clip), self._filled
        numbers = sparse.csr_array(self._chosen(features.numbers))
        count = numbers.shape[0]
        values = np.empty(len(numbers.data), np.float32)
        kernels.scale_sparse(numbers.data, numbers.indices, own.rules, values)
        shape = count, self.width
        parts: list[Any] = []
        if len(filled):
            values[np.isin(numbers.indices, filled)] = 0
            block = np.empty((count, len(filled)), np.float32)
            part = own._replace(
                rules=own.rules.take(filled, 1), curved=filled.searchsorted(own.curved)
            )
            _write_numbers(dense(numbers[:, filled]), part, block)
            starts = np.arange(count + 1) * len(filled)
            parts.append((block.ravel(), np.tile(filled, count), starts))
        if len(own.gaps):
            rows, gaps = self._are_gaps(dense(numbers[:, own.gaps])).nonzero()
            parts.append((np.ones(len(rows)), (rows, len(own.columns) + gaps)))
        if len(features.categories):
            rows, columns, weights = self._indicators(features.categories)
            parts.append((weights, (rows, columns)))
        found = sparse.csr_array(
            (values, numbers.indices.copy(), numbers.indptr.copy()), shape=shape
        )
        for other in parts:
            found = found + sparse.csr_array(other, shape=shape, dtype=np.float32)
        found.eliminate_zeros()
        found.sort_indices()
        if self.row_length is not None:
            found.data *= self._stretches(found).repeat(np.diff(found.indptr))
        return found


def _write_numbers(values: np.ndarray, own: Scaling, out: np.ndarray) -> None:
    kernels.scale(values, own.rules, out)
    if len(own.curved):
        kernels.interpolate(values, own.rules, own.curved, own.knots, own.heights, out)


def _sample_size(width: int) -> int:
    return min(max(_SAMPLE_CELLS // max(width, 1), _FEWEST_SAMPLED), _MOST_SAMPLED)


def fit(dataset: Dataset, learner: Learner, method: str, seed: int) -> tuple[Block, bool]:
    """The block, and whether its rows are better kept sparse."""
    schema, rows, form = dataset.schema, len(dataset), learner.features
    sizes = np.diff(slot_starts(schema))
    parts = map(categories.weights, dataset.tallies, sizes, strict=True)
    # A lone category is a constant.
    weights = np.concatenate([[], *(own * (np.count_nonzero(own) > 1) for own in parts)])
    summary = dataset.summary.widened(dataset.numeric) if method == "none" else dataset.summary
    varies = summary.varies | (method == "none")
    own, flat = summary.take(varies), summary.take(~varies)
    is_thin = own.nonzero.sum() < SPARSE_BELOW * rows * len(own.columns)
    size = _STANDARD_SAMPLE if method == "standard" else _sample_size(len(own.columns))
    sample = dataset.sample(size, seed)
    if method != "auto":
        found = scaling.as_asked(own, sample, rows, method, form, is_thin)
    elif is_thin:
        found = scaling.for_sparse(own, sample, rows, form)
    else:
        found = scaling.for_dense(own, sample, rows, form, mixed=bool(weights.any()))
    # A constant column has no weight, but its gaps may have.
    holed = flat.columns[(flat.missing > 0) & (flat.missing < rows)]
    if len(holed):
        found = scaling.joined([found, scaling.linear(holed, 0, 0, 0, np.arange(len(holed)))])
    if len(found.columns) == 0 and not weights.any():  # Learners need a column, if only of zeros.
        if dataset.numeric:
            found = scaling.linear(np.zeros(1, np.int64), 0, 0, 0)
        else:
            weights[0] = 1
    constants = np.array([flat.columns, flat.lowest, flat.highest])
    block = Block(schema, found, weights, constants[:, constants[1:].any(axis=0)])
    if method == "length":
        block = replace(block, row_length=np.ones(1, np.float32))
    stored = (own.nonzero.sum() / rows if is_thin else len(found.columns)) + len(sizes)
    return block, bool(learner.takes_sparse and stored < SPARSE_BELOW * block.width)


def further_block(
    blocks: list[Block], dataset: Dataset, old_sample: Any, method: str, seed: int
) -> Block:
    """Columns for what these examples have that the blocks cannot show. Old rows are 0 in them."""
    summary = dataset.summary
    low, high, is_shown, has_gaps = _shown_ranges(blocks, summary)
    beyond = differ(summary.lowest, np.maximum(low, summary.lowest), summary.single)
    beyond |= differ(np.minimum(high, summary.highest), summary.highest, summary.single)
    new_gaps = (summary.missing > 0) & ~has_gaps
    sample = dataset.sample(_sample_size(len(summary.columns)), seed)
    doubtful = np.flatnonzero((beyond & is_shown) | new_gaps)
    lines = sample.lines(summary.columns[doubtful])
    outside = (lines < low[doubtful, None]) | (lines > high[doubtful, None])
    beyond[doubtful] &= ~is_shown[doubtful] | sample.marks_a_class(outside, _MARKED_SHARE)
    new_gaps[doubtful] &= sample.marks_a_class(np.isnan(lines), _MARKED_SHARE)

    chosen = beyond | new_gaps
    own, low, high = summary.take(chosen), low[chosen], high[chosen]
    found = scaling.linear(own.columns, low, 0, low, np.flatnonzero(new_gaps[chosen]))
    found.rules[SHIFT_END] = high
    if method == "none":
        found.rules[FACTOR] = beyond[chosen]
    else:
        sizes = _usual_excess(sample.numbers[:, own.columns], own, low, high)
        found.rules[FACTOR] = beyond[chosen] * _usual_step(old_sample) / sizes
        found.rules[LOW] = np.maximum(
            low - _FURTHER_LIMIT * sizes, np.minimum(own.lowest, low) - sizes
        )
        found.rules[HIGH] = np.minimum(
            high + _FURTHER_LIMIT * sizes, np.maximum(own.highest, high) + sizes
        )
    unbounded = ~beyond[chosen]
    found.rules[:, unbounded] = scaling.linear(own.columns[unbounded], 0, 0, 0).rules
    found = scaling.joined([found, _close_up(own, low, high, found.rules[FACTOR], method)])
    weights = further_weights(dataset, [(block.schema, block.weights) for block in blocks])
    return Block(dataset.schema, found, weights, np.empty((3, 0)))


def _close_up(
    own: Summary, low: np.ndarray, high: np.ndarray, factor: np.ndarray, method: str
) -> Scaling:
    """A second column where the new values lie close together, far from the old, as years do
    from 0. It spreads them out, and is 0 for any other value."""
    spans, gaps = own.highest - own.lowest, np.maximum(own.lowest - high, low - own.highest)
    chosen = own.varies & (4 * spans < gaps) & (method != "none")
    spans, gaps, middles = spans[chosen], gaps[chosen], (own.lowest + own.highest)[chosen] / 2
    found = scaling.linear(own.columns[chosen], middles, factor[chosen] * gaps / spans, middles)
    found.rules[[FLOOR, CEILING, LOW, HIGH]] = np.add(middles, [-gaps / 2, gaps / 2, -spans, spans])
    return found


def further_weights(dataset: Dataset, earlier: list[tuple[Schema, np.ndarray]]) -> np.ndarray:
    """Indicator weights for the categories that no earlier stage gives an indicator."""
    so_far = sum(in_slots_of(earlier[-1][0], *own) for own in earlier)
    old = np.split(so_far, slot_starts(earlier[-1][0])[1:-1])[: len(earlier[-1][0].categories)]
    sizes = np.diff(slot_starts(dataset.schema))
    old += [np.empty(0)] * (len(sizes) - len(old))
    return np.concatenate(
        [[], *map(categories.further_weights, dataset.tallies, sizes, old, strict=True)]
    )


def in_slots_of(later: Schema, earlier: Schema, weights: np.ndarray) -> np.ndarray:
    """An earlier schema's weights, with zeros for the slots that it lacks."""
    starts, own = slot_starts(later), slot_starts(earlier)
    found = np.zeros(starts[-1])
    found[np.arange(own[-1]) + np.repeat(starts[: len(own) - 1] - own[:-1], np.diff(own))] = weights
    return found


def _shown_ranges(blocks: list[Block], summary: Summary) -> tuple[np.ndarray, ...]:
    """For each feature, the range in which the blocks tell values apart, whether they have a
    column for it, and whether they have an indicator of its gaps."""
    low, high = np.zeros((2, len(summary.columns)))
    is_shown, has_gaps = np.zeros((2, len(summary.columns)), bool)

    def places(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.intersect1d(summary.columns, features, return_indices=True)[1:]

    at, own = places(blocks[0].constants[0].astype(np.int64))
    low[at], high[at] = blocks[0].constants[1:, own]
    for block in blocks:
        columns, rules = block.scaling.columns, block.scaling.rules
        weighed = np.flatnonzero(rules[FACTOR])
        at, own = places(columns[weighed])
        low[at], high[at], is_shown[at] = *rules[[LOW, HIGH]][:, weighed[own]], True
        has_gaps[places(columns[block.scaling.gaps])[0]] = True
    return low, high, is_shown, has_gaps


def _usual_excess(numbers: Any, own: Summary, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if low.any() or high.any():
        numbers = dense(numbers) - np.clip(dense(numbers), low, high)
    farthest = np.maximum(low - own.lowest, own.highest - high)
    return scaling.usual_sizes(numbers, np.where(farthest > 0, farthest, 1.0))


def _usual_step(sample: Any) -> float:
    """How large a further column's values must be to count beside the old columns."""
    if not isinstance(sample, np.ndarray):
        return float(np.median(abs(sample.data))) if sample.nnz else 1.0
    deviation = np.sqrt(sample.var(axis=0, dtype=np.float64).mean())
    return float(_FURTHER_DEVIATIONS * deviation) or 1.0
