"""How much each column tells about the class, as a few small boosted trees find it.

The trees are thrown away. All that is kept is the gain of each column's splits, which counts
columns that matter only together too. Each tree chooses its splits on half of the rows, and their
gains are measured on the other half, so a column of noise gains next to nothing.
"""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import aligned
from m3mpi.learners.core.simd import load, splat, store, total
from m3mpi.learners.core.system import draw, uniform

_BINS = 32
_LANES = 8  # of a row's vector: its weight, and then its weighted residuals
_TOGETHER = 4  # columns counted in one pass, since each sum must wait for its last term
_ROWS_FOR_EDGES = 1024
_TREES, _DEPTH, _RATE = 24, 5, 0.12
_COLUMNS = 0.6  # the share of them that is tried at each level
_LEAST_SIDE = 6.0  # rows
_TRUST = 0.1  # A gain where it was chosen counts a little, or small tables would lose columns.


def gains(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """About what share of the classes' variance each column of these dense rows explains."""
    picks = np.sort(rows[:: -(-len(rows) // _ROWS_FOR_EDGES)].T.copy())
    edges = picks[:, np.arange(1, _BINS) * picks.shape[1] // _BINS]
    edges[:, 0] = picks[:, 0]  # A rare value of a nearly constant column still gets a bin.
    codes, tops = np.empty(rows.shape[::-1], np.uint8), np.empty(rows.shape[1], np.int64)
    _assign(rows, np.ascontiguousarray(edges), codes, tops)
    classes = int(labels.max()) + 1
    targets = np.eye(_LANES, dtype=np.float32)[1 : classes + 1]
    if classes >= _LANES:  # Many classes share the lanes, each as a random point.
        targets = np.random.default_rng(seed).standard_normal((classes, _LANES), np.float32)
        targets[:, 0] = 0
    weights = (weights / weights.mean()).astype(np.float32)
    vectors = targets[labels]
    vectors -= np.average(vectors, axis=0, weights=weights)
    variance = np.einsum("ij,ij,i->", vectors, vectors, weights, dtype=np.float64)
    vectors[:, 0] = 1
    totals = np.maximum(_boost(codes, tops, vectors * weights[:, None], seed), 0)
    # Each tree measures on half of the rows, and leaves the next a smaller residual.
    return np.asarray(totals * 2 * (1 - (1 - _RATE) ** 2) / (variance or 1))


@kernel
def _assign(rows: np.ndarray, edges: np.ndarray, codes: np.ndarray, tops: np.ndarray) -> None:
    """codes[column, row] counts the column's distinct edges below the value."""
    values = np.empty(len(rows), np.float32)
    for column in range(len(edges)):
        line, tops[column] = codes[column], 0
        for row in range(len(rows)):
            values[row], line[row] = rows[row, column], 0
        for at, edge in enumerate(edges[column]):
            if at == 0 or edge > edges[column, at - 1]:
                tops[column] += 1
                for row in range(len(rows)):
                    line[row] += np.uint8(values[row] > edge)


@kernel
def _boost(codes: np.ndarray, tops: np.ndarray, vectors: np.ndarray, seed: int) -> np.ndarray:
    (width, count), leaves = codes.shape, 1 << _DEPTH
    totals, sums = np.zeros(width), np.empty((2, leaves, _LANES), np.float32)
    nodes, halves, fitted = np.empty((3, count), np.int32)
    counts = aligned(_TOGETHER * leaves // 2 * _BINS * _LANES).reshape(_TOGETHER, -1, _BINS, _LANES)
    counts[:] = 0
    splits, merits, tried = (
        np.empty((leaves, 2), np.int64),
        np.empty(leaves),
        np.empty(width, np.int64),
    )
    for tree in range(_TREES):
        tree_seed, used = draw(seed, tree), 0
        for row in range(count):
            nodes[row], halves[row], fitted[used] = 0, draw(tree_seed, row) & np.uint64(1), row
            used += halves[row] == 0
        for level in range(_DEPTH):
            merits[:], splits[:], chosen = 0, -1, 0
            for column in range(width):
                tried[chosen] = column
                chosen += width < 4 or uniform(tree_seed, -1 - column - width * level) < _COLUMNS
            for first in range(0, chosen, _TOGETHER):
                columns = tried[first : min(first + _TOGETHER, chosen)]
                _count(codes, columns, tops, fitted[:used], nodes, 1 << level, vectors, counts)
                for place, column in enumerate(columns):
                    _compare(counts[place, : 1 << level], tops[column], column, splits, merits)
            _descend(codes, splits, halves, vectors, nodes, sums)
            for node in range(1 << level):
                if splits[node, 0] >= 0:
                    agreed = _agreement(sums[0, 2 * node :], sums[1, 2 * node :])
                    totals[splits[node, 0]] += agreed + _TRUST * merits[node]
        _subtract(sums, nodes, vectors)
    return totals


@leaf
def _count(
    codes: np.ndarray,
    columns: np.ndarray,
    tops: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    size: int,
    vectors: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Adds up counts[place of the column, node, code], on a level of so many nodes."""
    for place, column in enumerate(columns):
        for node in range(size):
            for code in range(tops[column] + 1):
                store(counts[place], (node * _BINS + code) * _LANES, splat(0.0, _LANES))
    last = len(columns) - 1
    lines = (
        codes[columns[0]],
        codes[columns[min(1, last)]],
        codes[columns[min(2, last)]],
        codes[columns[last]],
    )
    for row in rows:
        vector, start = (
            load(vectors, np.int64(row) * _LANES, _LANES),
            np.int64(nodes[np.uint32(row)]) * _BINS,
        )
        for place, line in enumerate(lines):
            at = (place * counts.shape[1] * _BINS + start + line[np.uint32(row)]) * _LANES
            store(counts, at, load(counts, at, _LANES) + vector)


@leaf
def _compare(
    counts: np.ndarray, top: int, column: int, splits: np.ndarray, merits: np.ndarray
) -> None:
    """Notes, for each node, a split of this column that lowers the squared error more."""
    for node in range(len(counts)):
        whole, weight = splat(0.0, _LANES), np.float32(0)
        for code in range(top + 1):
            whole = whole + load(counts, (node * _BINS + code) * _LANES, _LANES)
            weight += counts[node, code, 0]
        below, left, mean = splat(0.0, _LANES), np.float32(0), whole / max(weight, np.float32(1e-9))
        for code in range(top if weight >= 2 * _LEAST_SIDE else 0):
            below = below + load(counts, (node * _BINS + code) * _LANES, _LANES)
            left += counts[node, code, 0]
            if _LEAST_SIDE <= left <= weight - _LEAST_SIDE:
                excess = below - mean * left
                squares = total(excess * excess) * weight
                if squares > merits[node] * left * (weight - left):
                    merits[node] = squares / (left * (weight - left))
                    splits[node, 0], splits[node, 1] = column, code


@leaf
def _descend(
    codes: np.ndarray,
    splits: np.ndarray,
    halves: np.ndarray,
    vectors: np.ndarray,
    nodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Moves each row a level down, and adds it to sums[its half, its new node]."""
    sums[:] = 0
    for row in range(len(nodes)):
        node = np.uint32(nodes[row])
        column, code = splits[node, 0], splits[node, 1]
        nodes[row] = 2 * node + ((column >= 0) & (codes[np.uint64(max(column, 0)), row] > code))
        at = (np.int64(halves[row]) * sums.shape[1] + nodes[row]) * _LANES
        store(sums, at, load(sums, at, _LANES) + load(vectors, row * _LANES, _LANES))


@inlined
def _agreement(fitted: np.ndarray, held: np.ndarray) -> float:
    """A split's gain, from the differences between its two sides' means in either half."""
    if held[0, 0] == 0 or held[1, 0] == 0:
        return 0.0
    ours = load(fitted, 0, _LANES) / fitted[0, 0] - load(fitted, _LANES, _LANES) / fitted[1, 0]
    theirs = load(held, 0, _LANES) / held[0, 0] - load(held, _LANES, _LANES) / held[1, 0]
    return total(ours * theirs) * held[0, 0] * held[1, 0] / (held[0, 0] + held[1, 0])


@leaf
def _subtract(sums: np.ndarray, nodes: np.ndarray, vectors: np.ndarray) -> None:
    for node in range(sums.shape[1]):
        at, weight = node * _LANES, sums[0, node, 0] + sums[1, node, 0]
        both = load(sums[0], at, _LANES) + load(sums[1], at, _LANES)
        store(sums, at, both * (_RATE / (weight + 1)))
        sums[0, node, 0] = 0
    for row in range(len(nodes)):
        step = load(sums, np.int64(nodes[row]) * _LANES, _LANES) * vectors[row, 0]
        store(vectors, row * _LANES, load(vectors, row * _LANES, _LANES) - step)
