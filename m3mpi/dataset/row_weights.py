"""The weights of a table's rows, from a column or from the format."""

from dataclasses import replace

import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset.columns import find_column, numbers_of
from m3mpi.dataset.dataset import Dataset
from m3mpi.errors import InputError
from m3mpi.io.table import Table, dense

_HEAVIEST = 1e15
RARE = 0.25  # A class is rare if it has under this share of the largest class's weight.


def of(table: Table, options: Data) -> np.ndarray | None:
    weights, column = table.weights, None
    if options.weight is not None:
        if table.open_ended:
            raise InputError(f"data.weight names a column, and {table.source} is a LIBSVM file")
        column = find_column(options.weight, table.names, table.width, "data.weight", table.source)
        given = dense(numbers_of(table, np.array([column]), {}, options, False))[:, 0]
        weights = given if weights is None else given * weights
    if weights is None:
        return None
    if len(faults := np.flatnonzero(~((weights >= 0) & (weights <= _HEAVIEST)))):
        weight = "missing" if np.isnan(weights[faults[0]]) else f"{weights[faults[0]]:g}"
        raise InputError(
            f"{table.where(faults[0], column)}: the row's weight is {weight}, "
            f"and must be a number from 0 to {_HEAVIEST:g}"
        )
    return weights.astype(np.float32)


def applied_to(dataset: Dataset, blocks: list[np.ndarray | None], sizes: list[int]) -> Dataset:
    """Rows of weight 0 are left out. A class that has no others stays, and is never answered."""
    if all(block is None for block in blocks):
        return dataset
    pairs = zip(blocks, sizes, strict=True)
    weights = np.concatenate([np.ones(n, "f4") if block is None else block for block, n in pairs])
    dataset = replace(dataset.where(weights > 0), weights=weights, labels_as_read=dataset.labels)
    if len(dataset) == 0:
        raise InputError(f"{dataset.source}: the weights of all rows are zero")
    return replace(
        dataset, are_counts=_are_counts(dataset), has_light_class=_has_light_class(dataset)
    )


def _are_counts(dataset: Dataset) -> bool:
    """Whole numbers are counts, unless they look like the inverse of a sampling rate.

    That has one value for each class, or is above 1 in every row though equal rows are no draws.
    """
    weights, labels = dataset.chosen_weights, dataset.chosen_labels
    if (weights % 1).any() or weights.max() == 1:
        return False
    means = dataset.masses / np.maximum(dataset.counts, 1)
    if (weights == means[labels]).all() and weights.min() < weights.max():
        return False
    return bool(weights.min() == 1 or dataset.are_draws())


def _has_light_class(dataset: Dataset) -> bool:
    """As after the other classes were down-sampled, and weighted to make up for that."""
    present = dataset.counts > 0
    masses, means = dataset.masses[present], dataset.masses[present] / dataset.counts[present]
    return bool(((masses < RARE * masses.max()) & (2 * means < means[masses.argmax()])).any())
