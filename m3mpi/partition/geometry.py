"""Cutting one class's rows into compact subsets of given sizes. Rows may be dense or sparse.

A last bit can move a row to another subset, and a run may resume on another kind of processor.
So every sum here has one order, and no BLAS or fused multiplication takes part.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import LANES, Matrix, add_row, matrix, row_span
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.simd import WIDTH, load, load_first, splat, store, total

_POWER_STEPS = 12
_CLUSTER_STEPS = 15
_MOST_CLUSTERS = LANES  # at a time: more are first cut by hyperplanes


def cut(
    rows: Rows, sizes: np.ndarray, random: np.random.Generator, clusters: bool
) -> list[np.ndarray]:
    """By recursive cuts across the principal direction, refined by balanced k-means if asked."""
    if len(sizes) == 1:
        return [np.arange(rows.shape[0])]
    if clusters and len(sizes) <= _MOST_CLUSTERS:
        return _balanced_means(matrix(rows), sizes, cut(rows, sizes, random, False))
    along = random.standard_normal(rows.shape[0], np.float32)
    _project(matrix(rows), along)
    halves = np.array_split(sizes, 2)
    sides = np.split(np.argsort(along, kind="stable"), [halves[0].sum()])
    return [
        side[part]
        for side, half in zip(sides, halves, strict=True)
        for part in cut(rows[side], half, random, clusters)
    ]


def with_neighbours(rows: Rows, parts: list[np.ndarray], extras: np.ndarray) -> list[np.ndarray]:
    """Each part, and so many of the other rows as lie nearest to its centre."""
    view, grown = matrix(rows), []
    norms = _squared_norms(view)
    for part, extra in zip(parts, extras, strict=True):
        distances, count = norms - 2 * _products(view, _mean(view, part)), len(part) + extra
        distances[part] = -np.inf
        # How `argpartition` breaks ties depends on the processor.
        near = np.flatnonzero(~(distances > np.partition(distances, count - 1)[count - 1]))
        grown.append(near[np.argsort(distances[near], kind="stable")[:count]])
    return grown


def _balanced_means(rows: Matrix, sizes: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
    owners = np.full(sizes.sum(), -1)
    for _ in range(_CLUSTER_STEPS):
        centres = np.stack([_mean(rows, part) for part in parts], axis=1)
        distances = np.square(centres).sum(axis=0) - 2 * _all_products(rows, centres)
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


@kernel
def _project(rows: Matrix, along: np.ndarray) -> None:
    """Turns random values into the rows' places along their principal direction."""
    mean, direction = _mean(rows, np.arange(len(along))), np.empty(rows.width, np.float32)
    for _ in range(_POWER_STEPS):
        farthest, weight, longest = 1e-30, 0.0, 1e-30
        for place in along:
            farthest = max(farthest, abs(place))
        direction[:] = 0
        for row, place in enumerate(along):
            add_row(rows, row, np.float32(place / farthest), direction)
            weight += place / farthest
        for column in range(rows.width):
            direction[column] -= weight * mean[column]
            longest = max(longest, abs(direction[column]))
        for column in range(rows.width):
            direction[column] /= longest
        middle = _dot(mean, direction)
        for row in range(len(along)):
            along[row] = _row_dot(rows, row, direction) - middle


@kernel
def _mean(rows: Matrix, chosen: np.ndarray) -> np.ndarray:
    mean = np.zeros(rows.width)
    for row in chosen:
        add_row(rows, row, 1 / len(chosen), mean)
    return mean.astype(np.float32)


@kernel
def _squared_norms(rows: Matrix) -> np.ndarray:
    norms = np.empty(len(rows.starts) - 1, np.float32)
    for row in range(len(norms)):
        values = rows.values[row_span(rows, row)]
        norms[row] = _dot(values, values)
    return norms


@kernel
def _products(rows: Matrix, vector: np.ndarray) -> np.ndarray:
    products = np.empty(len(rows.starts) - 1, np.float32)
    for row in range(len(products)):
        products[row] = _row_dot(rows, row, vector)
    return products


def _all_products(rows: Matrix, centres: np.ndarray) -> np.ndarray:
    """rows @ centres, for up to LANES centres."""
    count, lanes = len(rows.starts) - 1, centres.shape[1]
    products = np.empty(count * lanes + LANES, np.float32)
    _multiply(rows, np.append(centres, np.zeros(LANES, np.float32)), lanes, products)
    return products[:-LANES].reshape(count, lanes)


@leaf
def _multiply(rows: Matrix, centres: np.ndarray, lanes: int, products: np.ndarray) -> None:
    """Whole vectors are read and written, so both flat arrays need one to spare."""
    for row in range(len(rows.starts) - 1):
        span, sums = row_span(rows, row), splat(0.0, LANES)
        for at, value in enumerate(rows.values[span]):
            column = at if rows.dense else rows.columns[span.start + at]
            sums = sums + load(centres, column * lanes, LANES) * value
        store(products, row * lanes, sums)


@inlined
def _row_dot(rows: Matrix, row: int, vector: np.ndarray) -> np.float32:
    span, product = row_span(rows, row), np.float32(0)
    if rows.dense:
        return _dot(rows.values[span], vector)
    for at in range(span.start, span.stop):
        product += rows.values[at] * vector[rows.columns[at]]
    return product


@inlined
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    whole, sums = len(a) // WIDTH * WIDTH, splat(0.0, WIDTH)
    for at in range(0, whole, WIDTH):
        sums = sums + load(a, at, WIDTH) * load(b, at, WIDTH)
    rest = len(a) - whole
    last = load_first(a, whole, rest, WIDTH) * load_first(b, whole, rest, WIDTH)
    return np.float32(total(sums + last))
