"""Ridge regression of the labels, by conjugate gradients.

Its plane separates the subspaces that the two classes' rows span, not merely the rows. With few
rows in many columns it therefore generalises better than the plane of widest margin.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, on_demand
from m3mpi.learners.core.products import Matrix, add_row, dot, row_dot

_MOST_STEPS = 200
_ENOUGH = 1e-6  # of the first squared gradient


@on_demand
@kernel
def fit_plane(
    inputs: Matrix, chosen: np.ndarray, positives: int, penalty: float, plane: np.ndarray
) -> None:
    """Writes the weights and then the unpenalised bias to `plane`, which must start as zeros."""
    rest, curved = np.zeros(len(plane), np.float32), np.empty(len(plane), np.float32)
    for place, row in enumerate(chosen):
        _add(inputs, row, 1.0 if place < positives else -1.0, rest)
    search, left = rest.copy(), dot(rest, rest)
    enough = _ENOUGH * left
    for _ in range(_MOST_STEPS):
        if left <= enough:
            break
        for column in range(len(plane)):
            curved[column] = penalty * search[column] * (column < inputs.width)
        for row in chosen:
            _add(inputs, row, row_dot(inputs, row, search) + search[-1], curved)
        step, before = left / dot(search, curved), left
        for column in range(len(plane)):
            plane[column] += step * search[column]
            rest[column] -= step * curved[column]
        left = dot(rest, rest)
        for column in range(len(plane)):
            search[column] = rest[column] + left / before * search[column]


@inlined
def _add(inputs: Matrix, row: int, amount: float, plane: np.ndarray) -> None:
    add_row(inputs, row, np.float32(amount), plane)
    plane[-1] += amount
