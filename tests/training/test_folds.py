"""The splitter's promises, on seeded tables."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import InputError
from m3mpi.config.options import Data
from m3mpi.io.memory import from_memory
from m3mpi.training.folds import Splitter, check_splittable
from tests.support import reader

SEEDS, FOLDS = st.integers(0, 999), st.integers(2, 6)


def dataset_of(rows, labels, weights=None, **by_row):
    table = replace(from_memory(np.asarray(rows, float), np.asarray(labels)), weights=weights)
    return replace(reader().training(table, Data()), **by_row)


def all_splits(dataset, seed, count):
    splitter = Splitter(dataset, seed)
    return [splitter.hold_out(0.3), *splitter.folds(count)]


def noise(seed, count=120):
    random = np.random.default_rng(seed)
    return random.normal(size=(count, 2)), random.permutation(count) % 3, random


@given(SEEDS, FOLDS)
def test_each_row_is_judged_once_and_each_class_is_spread_evenly(seed, count):
    rows, _, random = noise(seed)
    folds = Splitter(dataset_of(rows, random.choice(3, 120, p=[0.7, 0.2, 0.1])), seed).folds(count)
    assert (np.sum([fold.judged.is_chosen for fold in folds], axis=0) == 1).all()
    assert all((fold.trained.is_chosen != fold.judged.is_chosen).all() for fold in folds)
    assert np.ptp([fold.judged.counts for fold in folds], axis=0).max() <= 1


@given(SEEDS, FOLDS)
def test_copies_of_measurements_stay_together_whatever_their_labels(seed, count):
    rows, labels, random = noise(seed)
    names = random.integers(60, size=120)
    for trained, judged in all_splits(dataset_of(rows[names], labels), seed, count):
        assert len(judged) and not set(names[trained.is_chosen]) & set(names[judged.is_chosen])


@given(SEEDS, FOLDS)
def test_equal_rows_of_a_lookup_table_are_separate_draws(seed, count):
    keys = np.arange(400) % 40
    for trained, judged in all_splits(dataset_of(keys[:, None], keys % 2), seed, count):
        assert len(set(keys[judged.is_chosen]) - set(keys[trained.is_chosen])) <= 2


@given(SEEDS, FOLDS)
def test_counts_are_divided_and_none_is_lost(seed, count):
    counts = np.random.default_rng(seed).integers(1, 500, 8).astype(float)
    dataset = dataset_of(np.arange(8)[:, None] // 2, np.arange(8) % 2, counts)
    holdout, *folds = all_splits(dataset, seed, count)
    assert abs(holdout.judged.weights - 0.3 * counts).max() < 1.01
    assert all((trained.weights + judged.weights == counts).all() for trained, judged in folds)
    assert (np.sum([fold.judged.weights for fold in folds], axis=0) == counts).all()
    assert np.ptp([fold.judged.weights for fold in folds], axis=0).max() <= 1


def test_weights_are_not_divided_outside_a_table_of_counts():
    rows, labels, random = noise(0)
    tables = (rows, random.integers(1, 9, 120) * 1.0), (rows > 0, np.where(labels, 20.0, 1))
    wide = random.integers(4, size=(120, 12))
    tables += (wide, np.full(120, 10.0)), (wide, random.integers(1, 9, 120) * 1.0)
    for features, weights in tables:
        for trained, judged in all_splits(dataset_of(features, labels, weights), 0, 5):
            assert not (trained.is_chosen & judged.is_chosen).any()


@given(SEEDS, FOLDS, st.booleans(), st.booleans())
def test_groups_stay_together_and_later_rows_judge_earlier(seed, count, has_groups, has_times):
    rows, labels, random = noise(seed, 240)
    groups = random.integers(30, size=240).astype(np.uint64) if has_groups else None
    times = random.integers(12, size=240) ** 2.0 if has_times else None
    dataset = dataset_of(rows, labels, validation_groups=groups, times=times)
    splits = all_splits(dataset, seed, count)
    assert np.sum([fold.judged.is_chosen for fold in splits[1:]], axis=0).max() == 1
    for trained, judged in ((fold.trained.is_chosen, fold.judged.is_chosen) for fold in splits):
        assert trained.any() and judged.any()
        assert groups is None or not set(groups[trained]) & set(groups[judged])
        assert times is None or times[trained].max() < times[judged].min()


def test_too_few_groups_or_times_are_named():
    rows, labels, _ = noise(0)
    with pytest.raises(InputError, match="3 groups, and 5 folds need as many"):
        Splitter(dataset_of(rows, labels, validation_groups=np.arange(120) % 3), 0).folds(5)
    with pytest.raises(InputError, match=r"validation\.time is the same"):
        check_splittable(dataset_of(rows, labels, times=np.ones(120)))
    assert len(Splitter(dataset_of(rows, labels, times=np.arange(120.0) % 4), 0).folds(5)) == 3
