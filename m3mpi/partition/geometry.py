"""Cutting one class's rows into compact subsets of given sizes. Rows may be dense or sparse."""

from typing import Any

import numpy as np

from m3mpi.learners.core.jit import leaf
from m3mpi.learners.core.products import matrix, squared_norms

_POWER_STEPS = 12
_CLUSTER_STEPS = 15
_MOST_CLUSTERS = 64  # at a time: more are first cut by hyperplanes, to bound the distance table


def _mean(rows: Any) -> np.ndarray:
    return np.asarray(rows.mean(axis=0, dtype=np.float64), np.float32)


def _along_principal_direction(rows: Any, random: np.random.Generator) -> np.ndarray:
    mean, along = _mean(rows), random.standard_normal(rows.shape[0], np.float32)
    for _ in range(_POWER_STEPS):
        direction = along @ rows - along.sum() * mean
        direction /= max(float(abs(direction).max()), 1e-30)
        along = rows @ direction - mean @ direction
        along /= max(float(abs(along).max()), 1e-30)
    return along


def cut(
    rows: Any, sizes: np.ndarray, random: np.random.Generator, clusters: bool
) -> list[np.ndarray]:
    """By recursive cuts across the principal direction, refined by balanced k-means if asked."""
    if len(sizes) == 1:
        return [np.arange(rows.shape[0])]
    if clusters and len(sizes) <= _MOST_CLUSTERS:
        return _balanced_means(rows, sizes, cut(rows, sizes, random, False))
    order = np.argsort(_along_principal_direction(rows, random), kind="stable")
    halves = np.array_split(sizes, 2)
    sides = np.split(order, [halves[0].sum()])
    return [
        side[part]
        for side, own in zip(sides, halves, strict=True)
        for part in cut(rows[side], own, random, clusters)
    ]


def _distances(rows: Any, centres: np.ndarray) -> np.ndarray:
    """Squared, less each row's own squared norm."""
    return np.asarray(np.square(centres).sum(axis=1) - 2 * (rows @ centres.T))


def _balanced_means(rows: Any, sizes: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
    owners = np.full(rows.shape[0], -1)
    for _ in range(_CLUSTER_STEPS):
        distances = _distances(rows, np.array([_mean(rows[part]) for part in parts]))
        nearest_two = np.partition(distances, 1, axis=1)
        keenest_first = np.argsort(nearest_two[:, 0] - nearest_two[:, 1], kind="stable")
        before = owners.copy()
        _fill_clusters(distances, keenest_first, sizes.copy(), owners)
        parts = np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])
        if np.array_equal(owners, before):
            break
    return parts


@leaf
def _fill_clusters(
    distances: np.ndarray, order: np.ndarray, room: np.ndarray, owners: np.ndarray
) -> None:
    for row in order:
        best = -1
        for cluster in range(len(room)):
            if room[cluster] and (best < 0 or distances[row, cluster] < distances[row, best]):
                best = cluster
        owners[row] = best
        room[best] -= 1


def with_neighbours(rows: Any, parts: list[np.ndarray], extras: np.ndarray) -> list[np.ndarray]:
    """Each part, and so many of the other rows as lie nearest to its centre."""
    norms, grown = squared_norms(matrix(rows)), []
    for part, extra in zip(parts, extras, strict=True):
        distances = norms + _distances(rows, _mean(rows[part])[None])[:, 0]
        distances[part] = -np.inf
        grown.append(np.argpartition(distances, len(part) + extra - 1)[: len(part) + extra])
    return grown
