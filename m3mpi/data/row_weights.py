"""The weights of a table's rows, from a column or from the format."""

from dataclasses import replace

import numpy as np

from m3mpi.config.options import Data
from m3mpi.data.columns import find_column, numbers_of
from m3mpi.data.examples import Examples
from m3mpi.errors import InputError
from m3mpi.io.table import Table, dense

_HEAVIEST = 1e15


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
        found = "missing" if np.isnan(weights[faults[0]]) else f"{weights[faults[0]]:g}"
        raise InputError(
            f"{table.where(faults[0], column)}: the row's weight is {found}, "
            f"and must be a number from 0 to {_HEAVIEST:g}"
        )
    return weights.astype(np.float32)


def applied_to(examples: Examples, blocks: list[np.ndarray | None], sizes: list[int]) -> Examples:
    """Rows of weight 0 are left out altogether, and so is a class that has no others."""
    if all(own is None for own in blocks):
        return examples
    pairs = zip(blocks, sizes, strict=True)
    weights = np.concatenate([np.ones(size, "f4") if own is None else own for own, size in pairs])
    examples = replace(examples.where(weights > 0), weights=weights)
    if len(examples) == 0:
        raise InputError(f"{examples.source}: the weights of all rows are zero")
    keys = [key for key, count in zip(examples.classes.keys, examples.counts, strict=True) if count]
    return examples.in_classes(examples.classes.among(keys))
