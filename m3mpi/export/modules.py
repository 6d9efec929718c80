"""The modules of each built-in learner, as nodes. Each function gives outputs[row, module]."""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from m3mpi.export.graph import Graph, Value, type_of
from m3mpi.io.table import dense
from m3mpi.learners.aq import learner as aq
from m3mpi.learners.gzc import learner as gzc
from m3mpi.learners.id3 import learner as id3
from m3mpi.learners.id3 import tree
from m3mpi.learners.protocol import Trained
from m3mpi.learners.svm import modules as svm


class Part(NamedTuple):
    """Some modules of one cell, all trained on the same stage of the encoding."""

    learner: Any
    trained: Trained
    numbers: np.ndarray
    subsets: np.ndarray
    levels: np.ndarray

    @property
    def modules(self) -> list[np.ndarray]:
        return [self.trained.module(number) for number in self.numbers]


def linear(graph: Graph, rows: Value, part: Part) -> Value:
    table = np.array(part.modules).view(np.float32)
    return str(
        graph.Mul(graph.Add(graph.MatMul(rows, table[:, :-2].T), table[:, -2]), table[:, -1])
    )


def mlp(graph: Graph, rows: Value, part: Part) -> Value:
    table = np.array(part.modules).view(np.float32)
    hidden = part.learner.hidden
    width = part.trained.width
    weights, biases, outputs, last = np.split(table, hidden * (width + np.arange(3)), axis=1)
    active = graph.Tanh(graph.Add(graph.MatMul(rows, weights.reshape(-1, width).T), biases.ravel()))
    terms = graph.Reshape(graph.Mul(active, outputs.ravel()), [0, -1, hidden])
    return str(graph.Add(graph.ReduceSum(terms, [2], keepdims=0), last[:, 0]))


def _dense(graph: Graph, anchors: Any) -> np.ndarray:
    graph.reserve(4 * anchors.shape[0] * anchors.shape[1], "its stored rows")
    return dense(anchors)


def _squared_distances(graph: Graph, rows: Value, anchors: np.ndarray) -> tuple[Value, Value]:
    """Two terms whose sum is the squared distance. The second is each row's squared norm."""
    norms = np.square(anchors, dtype=np.float64).sum(axis=1).astype(np.float32)
    return graph.Gemm(rows, anchors, norms, alpha=-2.0, transB=1), graph.ReduceSumSquare(rows, [1])


def svms(graph: Graph, rows: Value, part: Part) -> Value:
    learner, trained, columns = part.learner, part.trained, part.trained.columns
    if learner.kernel == "linear":
        return linear(graph, rows, part)
    wanted = svm.wanted_of(
        trained.words, trained.offsets, part.numbers, trained.starts[part.subsets]
    )
    terms = svm.list_terms(wanted, trained.anchor_at(), 0, len(trained.anchor_places))
    graph.reserve(4 * len(terms.centres) * len(part.numbers), "its coefficients")
    weights = np.zeros((len(terms.centres), len(part.numbers)), np.float32)
    weights[np.arange(len(weights)).repeat(np.diff(terms.starts)), terms.targets] = terms.weights
    anchors = _dense(graph, columns.applied_to(trained.anchors[terms.centres]))
    if len(columns.kept):
        rows = graph.Mul(graph.columns(rows, columns.kept), columns.weights)
    factor = np.float32(-np.log(2) * learner.sharpnesses(trained.spreads[part.subsets[0, 0]]))
    if learner.kernel == "laplace":
        sums = _laplace_sums(graph, rows, anchors, factor, weights)
    else:
        distances = graph.Relu(graph.Add(*_squared_distances(graph, rows, anchors)))
        sums = graph.MatMul(graph.Exp(graph.Mul(distances, factor)), weights)
    return str(graph.Add(sums, trained.words[wanted.starts].view(np.float32)))


def _laplace_sums(
    graph: Graph, rows: Value, anchors: np.ndarray, factor: np.float32, weights: np.ndarray
) -> Value:
    """Row by row, since all differences from the support vectors would not fit in memory."""
    outer, graph.nodes, row = graph.nodes, [], graph.name()
    sizes = graph.Abs(graph.Sub(anchors.T, graph.Unsqueeze(row, [1])))
    exponents = graph.MatMul(np.full((1, anchors.shape[1]), factor), sizes)
    sums = graph.Squeeze(graph.MatMul(graph.Exp(exponents), weights), [0])
    ends = [
        [helper.make_tensor_value_info(name, type_of(np.float32), [size])]
        for name, size in ((row, anchors.shape[1]), (sums, weights.shape[1]))
    ]
    body, graph.nodes = helper.make_graph(graph.nodes, graph.name(), ends[0], ends[1]), outer
    return str(graph.Scan(rows, body=body, num_scan_inputs=1))


def nearest_neighbours(graph: Graph, rows: Value, part: Part) -> Value:
    trained, power = part.trained, gzc.weight_power(part.trained.width)
    subsets, sides = np.unique(part.subsets, return_inverse=True)
    starts, nearest, ties = trained.anchor_places.searchsorted(trained.starts), [], []
    for own in (slice(*starts[subset : subset + 2]) for subset in subsets):
        distances, norms = _squared_distances(graph, rows, _dense(graph, trained.anchors[own]))
        if len(trained.anchor_weights):
            factors = (trained.anchor_weights[own] ** power).astype(np.float32)
            distances = graph.Mul(graph.Add(distances, norms), factors)
            norms = graph.constant(np.float32(0))
        least = graph.ReduceMin(distances, [1])
        nearest.append(graph.Add(graph.cast(least, np.float64), graph.cast(norms, np.float64)))
        ties.append(graph.ReduceSum(graph.cast(graph.Equal(distances, least), np.float32), [1]))
    weights = np.array(
        [own[2:].view("f4") if len(own) > 2 else [1, 1] for own in part.modules], float
    )
    powers = graph.Max(graph.columns(graph.joined(nearest), sides.reshape(-1, 2)), 0.0)
    powers = graph.Mul(powers, weights**power / part.learner.width**2)
    votes = graph.Mul(
        graph.cast(graph.columns(graph.joined(ties), sides.reshape(-1, 2)), np.float64), weights
    )
    bell = graph.Exp(graph.Neg(graph.Min(powers, gzc.STEEPEST)))
    bell = graph.Div(bell, graph.Add(graph.Max(graph.Sub(powers, gzc.STEEPEST), 0.0), 1.0))
    bell = graph.Mul(bell, graph.Add(graph.Mul(graph.Sub(votes, 1.0), gzc.VOTE), 1.0))
    return str(graph.Sub(graph.Gather(bell, 0, axis=2), graph.Gather(bell, 1, axis=2)))


def rules(graph: Graph, rows: Value, part: Part) -> Value:
    """The class scores of each module, side by side."""
    sets = [aq.unpack(own) for own in part.modules]
    firsts, sides = np.cumsum([0, *(len(own.rules) for own in sets)]), part.subsets.shape[1]
    runs = np.concatenate(
        [own.runs + np.array([first, 0, 0, 0]) for own, first in zip(sets, firsts, strict=False)]
    )
    # Each class gets one more rule, which fails too often to match and so gives the least score.
    count, worths = firsts[-1] + sides * len(sets), [aq.worths(own) for own in sets]
    owners = np.concatenate(
        [*(n * sides + own.rules[:, 0] for n, own in enumerate(sets)), np.arange(sides * len(sets))]
    )
    surprises = np.concatenate([own[1] for own in worths])[owners]
    worth = np.concatenate([*(own[0] for own in worths), np.zeros(count - firsts[-1])])
    failed = graph.Add(
        graph.Mul(graph.cast(graph.columns(rows, [0]), np.int32), np.int32(0)),
        np.where(worth > 0, 0, aq.FARTHEST).astype(np.int32),
    )
    for column in np.unique(runs[:, 1]).tolist():
        graph.reserve(part.levels[column] * count, "its rules")
        own, fails = runs[runs[:, 1] == column], np.zeros((part.levels[column], count), bool)
        fails[:, own[:, 0]] = True
        for rule, _, low, high in own.tolist():
            fails[low : high + 1, rule] = False
        failed = graph.Add(
            failed, graph.cast(graph.Gather(fails, graph.Gather(rows, column, axis=1)), np.int32)
        )
    nearness = graph.Gather(
        0.5 ** np.arange(aq.FARTHEST + 1), graph.Min(failed, np.int32(aq.FARTHEST))
    )
    scores = graph.Where(graph.Equal(failed, np.int32(0)), worth, graph.Mul(nearness, surprises))
    groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    return graph.reduced("ReduceMax", scores, groups)


def trees(graph: Graph, rows: Value, part: Part) -> Value:
    """The class scores of each module, side by side. The trees find the node where a row stops."""
    tests, leaves, tables = [], [], []
    for number, module in enumerate(part.modules):
        classes, nodes = id3.unpack(module)
        graph.count(250 * len(nodes), "its trees")
        own, stops = _two_way_tests(nodes)
        tests += [(number, *test) for test in own]
        leaves += [(number, place, float(stop)) for place, stop in stops]
        tables.append(id3.node_scores(nodes, classes))
    names: tuple[str, ...] = (
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
    )
    names += ("missing_value_tracks_true",)
    numbers, places, weights = zip(*leaves, strict=True)
    found = graph.TreeEnsembleRegressor(
        graph.Where(graph.Equal(rows, 0), np.float32(np.nan), graph.cast(rows, np.float32)),
        domain="ai.onnx.ml",
        n_targets=len(tables),
        target_treeids=numbers,
        target_ids=numbers,
        target_nodeids=places,
        target_weights=weights,
        **{f"nodes_{name}": own for name, own in zip(names, zip(*tests, strict=True), strict=True)},
    )
    found = graph.Add(graph.cast(found, np.int64), np.cumsum([0, *map(len, tables[:-1])]))
    return str(graph.Reshape(graph.Gather(np.concatenate(tables), found), [0, -1]))


def _two_way_tests(nodes: np.ndarray) -> tuple[list[tuple[Any, ...]], list[tuple[int, int]]]:
    """Each node as a chain of tests that starts at its own number, and the nodes of the leaves."""
    tests: list[tuple[Any, ...]] = []
    stops, spare, values = [], len(nodes), nodes[:, tree.VALUE].tolist()
    for node, (column, cut, branches, fallback, first) in enumerate(
        nodes[:, : tree.VALUE].tolist()
    ):
        children = range(first, first + branches)
        chain = (
            [("BRANCH_LEQ", cut, first)]
            if cut
            else [("BRANCH_EQ", values[own], own) for own in children]
        )
        place = node
        for mode, value, child in chain:
            other = first + 1 if cut else spare
            tests.append(
                (place, mode, column, float(value), child, other, int(child == first + fallback))
            )
            if not cut:  # The runtime refuses gaps in the numbers.
                place, spare = spare, spare + 1
        if not cut:
            tests.append((place, "LEAF", 0, 0.0, 0, 0, 0))
            stops.append((place, node))
    return tests, stops


BY_LEARNER = {
    "svm": svms,
    "mlp": mlp,
    "perceptron": linear,
    "aq": rules,
    "id3": trees,
    "gzc": nearest_neighbours,
}
