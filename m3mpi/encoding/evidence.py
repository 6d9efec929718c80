"""How much a categorical feature tells about the class, alone or together with one other column."""

from typing import NamedTuple

import numpy as np

from m3mpi.encoding.kernels.agreement import SIDES, excess_agreement
from m3mpi.learners.core.runs import offsets_of

_ERRORS_ALONE, _ERRORS_PAIRED = 3.0, 4.0  # standard errors; among many pairs, chance finds more
_ROWS_FOR_QUARTILES = 512


class Evidence(NamedTuple):
    """Shares of the classes' variance that a feature explains, or 0 where chance would as well."""

    alone: float
    paired: np.ndarray  # given each partner

    @property
    def best(self) -> float:
        return float(self.paired.max(initial=self.alone))


def partners(numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """For each line of numbers, and then of codes, the side of it on which each row lies."""
    picks = np.sort(numbers[:, :: -(-numbers.shape[1] // _ROWS_FOR_QUARTILES)])
    sides = np.zeros(numbers.shape, np.uint8)
    for quartile in (1, 2, 3):
        edges = picks[:, quartile * picks.shape[1] // 4, None]
        sides += (numbers > edges).view(np.uint8) + (numbers >= edges)
    return np.concatenate([sides, (categories % SIDES).astype(np.uint8)])


def of(codes: np.ndarray, sides: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Evidence:
    """Of a feature with these codes, given the `partners` that are to be tried with it."""
    codes = codes - codes.min()
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    starts = offsets_of(np.bincount(codes))
    labels, weights = labels[order].astype(np.int64), weights[order] / weights.mean()
    variance = len(labels) - np.square(np.bincount(labels, weights)).sum() / len(labels)

    def explained(line: np.ndarray, errors: float) -> float:
        excess, error = excess_agreement(starts, line, labels, weights)
        return float(excess / variance) if excess > errors * error else 0.0

    return Evidence(
        explained(np.zeros(len(labels), np.uint8), _ERRORS_ALONE),
        np.array([explained(line.take(order), _ERRORS_PAIRED) for line in sides]),
    )
