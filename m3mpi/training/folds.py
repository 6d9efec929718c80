"""The one splitter: which rows a fit learns from, and which judge it.

Rows are split in units that stay on one side: a group, the copies of one row, or a single row.
Each class's units are spread evenly. With times, the rows that judge come after those that train.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import copies, kernels
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.dataset.schema import Features
from m3mpi.errors import InputError
from m3mpi.reporting import plural

FOLDS = 5

type View = Callable[[Piece], Features]
_AS_READ: View = attrgetter("features")


class Fold(NamedTuple):
    """Two selections from one dataset's rows. Neither is a copy."""

    trained: Dataset
    judged: Dataset


class Splitter:
    """`view` gives the features by which rows count as equal, or is None to keep none together."""

    def __init__(self, dataset: Dataset, seed: int, view: View | None = _AS_READ) -> None:
        self.dataset, self.seed, self.view = dataset, seed, view
        # A fold's own rows may all be of one time or one group, and must still be split.
        self.times = _if_varied(dataset.chosen(dataset.times))
        self.groups = _if_varied(dataset.chosen(dataset.validation_groups))

    def ignoring(self, *by_row: Literal["times", "validation_groups"]) -> Splitter:
        cleared: Any = dict.fromkeys(by_row)
        return Splitter(replace(self.dataset, **cleared), self.seed, self.view)

    def hold_out(self, share: float) -> Fold:
        """That share of each class judges, or of the latest rows. It may come to no rows."""
        if self.times is not None:
            moments, counts = np.unique(self.times, return_counts=True)
            earlier = int(np.searchsorted(counts.cumsum(), (1 - share) * len(self.times))) + 1
            is_later = self.times >= moments[min(earlier, len(moments) - 1)]
            is_held = None if self.groups is None else self._is_within(share)
            return self._in_time(~is_later, is_later, is_held)
        if self.divides_weights:
            first, end = self._draws
            in_earlier_classes = (self.dataset.masses.cumsum() - self.dataset.masses)[self._strata]
            first, end = first - in_earlier_classes, end - in_earlier_classes
            return self._by_draws(np.floor(end * share) - np.floor(first * share))
        is_held = self._is_within(share)
        return Fold(self.dataset.take(~is_held), self.dataset.take(is_held))

    def folds(self, wanted: int, at_least: int | None = None) -> list[Fold]:
        """So many folds, or down to `at_least` if there are not enough units for more."""
        units = len(self.dataset) if self.times is not None and self.groups is None else self._count
        if units < (at_least or wanted):
            what = "group" if self.groups is not None else "distinct row"
            raise InputError(
                f"{self.dataset.source} has {plural(units, what)}, and "
                f"{plural(at_least or wanted, 'fold')} need as many"
                + "; set validation.folds lower" * (units > 1)
                + ", or name another validation.group" * (units > 1 and self.groups is not None)
            )
        count = min(wanted, units)
        if self.times is not None:
            return self._folds_in_time(self.times, count)
        if self.divides_weights:
            first, end = self._draws
            return [
                self._by_draws((end - fold - 1) // count - (first - fold - 1) // count)
                for fold in range(count)
            ]
        dealt = self.dealt(count)
        take = self.dataset.take
        return [Fold(take(dealt != fold), take(dealt == fold)) for fold in range(count)]

    @functools.cached_property
    def divides_weights(self) -> bool:
        """In a table of counts, a row stands for so many draws, which may go separate ways."""
        is_free = self.groups is None and self.times is None and self.view is not None
        return is_free and self.dataset.are_counts and not self._has_copies

    @functools.cached_property
    def _has_copies(self) -> bool:
        return self.view is not None and not self.dataset.are_draws(self.view)

    @functools.cached_property
    def _units(self) -> np.ndarray | None:
        """Each row's unit, numbered as they first appear. None if each row is a unit."""
        names = self.groups
        if names is None:
            if self.view is None:
                return None
            names = np.concatenate(self.dataset.map(functools.partial(_hashes, self.view)))
            if np.diff(np.sort(names)).all() or not self._has_copies:
                return None
        _, firsts, units = np.unique(names, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[units]

    @functools.cached_property
    def _strata(self) -> np.ndarray:
        """Each unit's class. One of several classes counts for the rarest of them."""
        labels = self.dataset.chosen_labels
        if self._units is None:
            return labels
        rarest_first = np.argsort(self.dataset.counts, kind="stable")
        rarities = np.full(self._units.max() + 1, len(rarest_first))
        np.minimum.at(rarities, self._units, np.argsort(rarest_first)[labels])
        return rarest_first[rarities].astype(labels.dtype)

    @property
    def _count(self) -> int:
        return int(self.dataset.masses.sum()) if self.divides_weights else len(self._strata)

    @property
    def _order(self) -> np.ndarray:
        """The units, class after class, and shuffled within each."""
        shuffled = _shuffled(len(self._strata), self.seed)
        return shuffled[np.argsort(self._strata[shuffled], kind="stable")]

    def _by_row(self, by_unit: np.ndarray) -> np.ndarray:
        return by_unit if self._units is None else by_unit[self._units]

    def _is_within(self, share: float) -> np.ndarray:
        return self._by_row(_between(self._strata, 0, share, self.seed))

    def dealt(self, count: int) -> np.ndarray:
        """Each row's fold, if the units are dealt out like cards."""
        folds = np.empty(len(self._strata), np.int8)
        folds[self._order] = np.resize(np.arange(count, dtype=np.int8), len(folds))
        return self._by_row(folds)

    @functools.cached_property
    def _draws(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of each row's first draw, and of the one after its last."""
        order, counts = self._order, self.dataset.chosen_weights.astype(np.float64)
        ends = np.empty(len(order))
        ends[order] = counts[order].cumsum()
        return ends - counts, ends

    def _by_draws(self, held: np.ndarray) -> Fold:
        kept = self.dataset.chosen_weights - held
        return Fold(self.dataset.weighing(kept), self.dataset.weighing(held))

    def _folds_in_time(self, times: np.ndarray, count: int) -> list[Fold]:
        """Each period but the first is judged by what came before it. The latest is the last."""
        moments, rows = np.unique(times, return_counts=True)
        cuts = np.arange(1, min(count, len(moments) - 1) + 1)
        starts = np.searchsorted(rows.cumsum(), cuts * len(times) / (len(cuts) + 1), side="right")
        # However unevenly the rows lie, each period gets at least one moment.
        slack = np.maximum.accumulate(starts - cuts).clip(0, len(moments) - 1 - len(cuts))
        periods = np.searchsorted(moments[cuts + slack], times, side="right")
        dealt = None if self.groups is None else self.dealt(max(len(cuts), 2))
        folds = [
            self._in_time(
                periods < cut, periods == cut, None if dealt is None else dealt == cut - 1
            )
            for cut in cuts
        ]
        if not any(len(fold.judged) for fold in folds):
            raise InputError(
                f"{self.dataset.source}: no rows are both later than others, by validation.time, "
                "and of other groups, by validation.group"
            )
        return [fold for fold in folds if len(fold.judged)]

    def _in_time(
        self, is_earlier: np.ndarray, is_later: np.ndarray, is_held: np.ndarray | None
    ) -> Fold:
        """A group that has rows on both sides judges if it `is_held`, and otherwise trains."""
        if self.groups is not None and is_held is not None:
            spans = np.isin(
                self.groups, np.intersect1d(*(self.groups[s] for s in (is_earlier, is_later)))
            )
            is_earlier, is_later = is_earlier & ~(spans & is_held), is_later & ~(spans & ~is_held)
        return Fold(self.dataset.take(is_earlier), self.dataset.take(is_later & is_earlier.any()))


def check_splittable(dataset: Dataset) -> None:
    for key, by_row in (("group", dataset.validation_groups), ("time", dataset.times)):
        if by_row is not None and _if_varied(dataset.chosen(by_row)) is None:
            raise InputError(f"{dataset.source}: validation.{key} is the same in all rows")


def _if_varied(values: np.ndarray | None) -> np.ndarray | None:
    return values if values is not None and (values != values[:1]).any() else None


def _hashes(view: View, piece: Piece) -> np.ndarray:
    return copies.feature_hashes(view(piece))


def _shuffled(count: int, seed: int) -> np.ndarray:
    order = np.arange(count, dtype=np.min_scalar_type(count))
    np.random.default_rng(seed).shuffle(order)
    return order


def _between(labels: np.ndarray, low: float, high: float | np.ndarray, seed: int) -> np.ndarray:
    """Marks those that stand so far along their shuffled class, from 0 to 1.

    The first of each class stands at -1, so no holdout or sample leaves a class without rows.
    """
    counts, marks = np.bincount(labels, minlength=np.size(high)), np.empty(len(labels), bool)
    limits = np.array(np.broadcast_arrays(low, high, counts)[:2], np.float64)
    kernels.mark_between(_shuffled(len(labels), seed), labels, counts, *limits, marks)
    return marks


def without_holdout(splitter: Splitter, options: Data) -> tuple[Dataset, Dataset | None]:
    if not options.holdout:
        return splitter.dataset, None
    trained, held = splitter.hold_out(options.holdout)
    if len(held) == 0:
        what = "rows" if splitter.groups is None else "groups"
        what = what if splitter.times is None else f"{what} or times"
        raise InputError(f"{held.source} has too few {what} to hold some out")
    return trained, held


def sampled(dataset: Dataset, options: Data, seed: int) -> Dataset:
    """The rows that `data.sample` keeps."""
    shares = dataset.shares(options.sample)
    if (shares == 1).all():
        return dataset
    return dataset.take(_between(dataset.chosen_labels, -1, shares, seed))
