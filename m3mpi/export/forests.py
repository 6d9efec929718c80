"""Boosted modules as one ONNX tree ensemble."""

from collections.abc import Sequence

import numpy as np

from m3mpi.export.graph import Graph, Value
from m3mpi.learners.boost.forest import ROOT, Forest, joined

_BYTES_PER_LEAF = 100


def forests(graph: Graph, rows: Value, modules: Sequence[Forest]) -> Value:
    """outputs[row, module], from rows of codes."""
    graph.count(_BYTES_PER_LEAF * sum(len(module.leaves) for module in modules), "its trees")
    columns, starts, _, tables, leaves = joined(modules)
    if len(columns):
        places = graph.Add(graph.cast(graph.columns(rows, columns), np.int64), starts[:-1])
        rows = graph.cast(graph.Gather(tables, places), np.float32)
        rows = graph.Where(graph.Equal(rows, np.float32(0)), np.float32(np.nan), rows)
    is_root = leaves["feature"] == ROOT
    trees, roots, splits = np.cumsum(is_root) - 1, np.flatnonzero(is_root), np.flatnonzero(~is_root)
    # A tree's nodes are its splits and then its leaves, each in the order of their growth.
    numbers = np.arange(len(leaves)) - roots[trees]
    split_nodes, leaf_nodes = numbers - 1, numbers + np.bincount(trees)[trees] - 1
    kept, moved = _children(splits, roots[trees] + leaves["parent"], split_nodes, leaf_nodes)
    low, high, is_inverse = _plain_ranges(leaves[splits])
    tests = {
        "featureids": leaves["feature"][splits],
        "values": high.astype(float),
        "truenodeids": np.where(is_inverse, kept, moved),
        "falsenodeids": np.where(is_inverse, moved, kept),
        "missing_value_tracks_true": (low == 0).astype(int),
    }
    nodes = {name: np.pad(line, (0, len(leaves))) for name, line in tests.items()} | {
        "treeids": np.append(trees[splits], trees),
        "nodeids": np.append(split_nodes[splits], leaf_nodes),
        "modes": np.append(np.where(low > 1, "BRANCH_EQ", "BRANCH_LEQ"), ["LEAF"] * len(leaves)),
    }
    order = np.lexsort((nodes["nodeids"], nodes["treeids"]))
    return graph.TreeEnsembleRegressor(
        rows,
        domain="ai.onnx.ml",
        n_targets=len(modules),
        target_treeids=trees.tolist(),
        target_ids=[number for number, module in enumerate(modules) for _ in module.leaves],
        target_nodeids=leaf_nodes.tolist(),
        target_weights=leaves["value"].tolist(),
        **{f"nodes_{name}": line[order].tolist() for name, line in nodes.items()},
    )


def _children(
    splits: np.ndarray, parents: np.ndarray, split_nodes: np.ndarray, leaf_nodes: np.ndarray
) -> np.ndarray:
    """For each split, the node that its kept rows reach next, and the node of the moved ones."""
    next_nodes, children = leaf_nodes.tolist(), np.empty((2, len(splits)), np.int64)
    for place, new in reversed(list(enumerate(splits.tolist()))):
        children[:, place] = next_nodes[parents[new]], next_nodes[new]
        next_nodes[parents[new]] = split_nodes[new]
    return children


def _plain_ranges(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each test, or its inverse, as one bin or as the bins from 0 or 1 on; and which it is."""
    low, high = splits["low"].astype(int), splits["low"].astype(int) + splits["span"]
    is_inverse = (low > 1) & (high >= 255)
    return np.where(is_inverse, high - 255, low), np.where(is_inverse, low - 1, high), is_inverse
