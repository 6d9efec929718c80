"""The modules of each built-in learner, as nodes. Each function gives outputs[row, module]."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from m3mpi.export.forests import forests
from m3mpi.export.graph import Graph, Value
from m3mpi.io.table import dense
from m3mpi.learners.aq import learner as aq
from m3mpi.learners.boost import forest
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.gzc import learner as gzc
from m3mpi.learners.id3 import learner as id3
from m3mpi.learners.id3 import tree
from m3mpi.learners.protocol import Trained
from m3mpi.learners.svm import modules as svm
from m3mpi.learners.svm.kernels import Terms
from m3mpi.model import answers


class Part(NamedTuple):
    """Some modules of one cell, all trained on the same stage of the encoding."""

    learner: Any
    trained: Trained
    numbers: np.ndarray
    subsets: np.ndarray

    @property
    def is_sparse(self) -> bool:
        """Whether its anchors are, although column weights may make a few columns dense."""
        return not isinstance(self.trained.anchors, np.ndarray)

    @property
    def modules(self) -> list[np.ndarray]:
        return [self.trained.module(number) for number in self.numbers]


def linear(graph: Graph, rows: Value, part: Part) -> Value:
    table = np.array(part.modules).view(np.float32)
    return graph.Mul(graph.Add(graph.MatMul(rows, table[:, :-2].T), table[:, -2]), table[:, -1])


def mlp(graph: Graph, rows: Value, part: Part) -> Value:
    table = np.array(part.modules).view(np.float32)
    hidden = part.learner.hidden
    width = part.trained.width
    weights, biases, outputs, last = np.split(table, hidden * (width + np.arange(3)), axis=1)
    active = graph.Tanh(graph.Add(graph.MatMul(rows, weights.reshape(-1, width).T), biases.ravel()))
    terms = graph.Reshape(graph.Mul(active, outputs.ravel()), [0, -1, hidden])
    return graph.Add(graph.ReduceSum(terms, [2], keepdims=0), last[:, 0])


def _stored(graph: Graph, anchors: Rows) -> np.ndarray:
    graph.reserve(4 * anchors.shape[0] * anchors.shape[1], "its stored rows")
    return dense(anchors)


def _sparse_sums(
    graph: Graph, row: Value, anchors: Rows, term: Callable[[Value, Value], Value]
) -> Value:
    """For each anchor, the sum of term(the row's value, its value) where its value is not 0."""
    from scipy import sparse

    stored = sparse.csr_array(anchors)
    terms = term(graph.columns(row, stored.indices), graph.constant(stored.data))
    return graph.cast(graph.sums(terms, stored.indptr), np.float32)


def _squared_distances(
    graph: Graph, rows: Value, anchors: Rows, is_sparse: bool
) -> tuple[Value, Value]:
    """Two terms whose sum is the squared distance. The second is each row's squared norm."""
    norms = (anchors.astype(np.float64) ** 2).sum(axis=1).astype(np.float32)
    if is_sparse:
        products = graph.row_by_row(
            rows, lambda row: _sparse_sums(graph, row, anchors, graph.Mul), np.float32
        )
        first = graph.Sub(norms, graph.Add(products, products))
    else:
        first = graph.Gemm(rows, _stored(graph, anchors), norms, alpha=-2.0, transB=1)
    return first, graph.ReduceSumSquare(rows, [1])


def _manhattan_distances(graph: Graph, row: Value, anchors: Rows, is_sparse: bool) -> Value:
    def excess(given: Value, stored: Value) -> Value:
        return graph.Sub(graph.Abs(graph.Sub(given, stored)), graph.Abs(given))

    if is_sparse:
        return graph.Add(_sparse_sums(graph, row, anchors, excess), graph.ReduceL1(row, [1]))
    sizes = graph.Abs(graph.Sub(_stored(graph, anchors).T, graph.Transpose(row)))
    return graph.MatMul(np.ones((1, anchors.shape[1]), np.float32), sizes)


def svms(graph: Graph, rows: Value, part: Part) -> Value:
    learner, trained, columns = part.learner, part.trained, part.trained.columns
    if learner.kernel == "linear":
        return linear(graph, rows, part)
    wanted = svm.wanted_of(
        trained.words, trained.offsets, part.numbers, trained.starts[part.subsets]
    )
    terms = svm.list_terms(wanted, trained.anchor_at(), 0, len(trained.anchor_places))
    anchors = columns.applied_to(trained.anchors[terms.centres])
    if len(columns.kept):
        rows = graph.Mul(graph.columns(rows, columns.kept), columns.weights)
    factor = np.float32(-np.log(2) * learner.sharpnesses(trained.spreads[part.subsets[0, 0]]))

    def sums_at(distances: Value) -> Value:
        kernel = graph.Exp(graph.Mul(graph.Relu(distances), factor))
        return _weighted_sums(graph, kernel, terms, part)

    def laplace(row: Value) -> Value:
        return sums_at(_manhattan_distances(graph, row, anchors, part.is_sparse))

    if learner.kernel == "laplace":
        sums = graph.row_by_row(rows, laplace, np.float32)
    else:
        sums = sums_at(graph.Add(*_squared_distances(graph, rows, anchors, part.is_sparse)))
    return graph.Add(sums, trained.words[wanted.starts].view(np.float32))


def _weighted_sums(graph: Graph, kernel: Value, terms: Terms, part: Part) -> Value:
    """A subset's support vectors have coefficients only in that subset's modules."""
    trained, sides = part.trained, part.subsets.ravel()
    owners = trained.starts.searchsorted(trained.anchor_places[terms.centres], "right") - 1
    centres = np.arange(len(owners)).repeat(np.diff(terms.starts))
    sums, terms_of = [], dict(answers.groups(owners[centres]))
    for subset, places in answers.groups(sides):
        chosen = terms_of.get(subset, centres[:0])
        vectors, lines = np.unique(centres[chosen], return_inverse=True)
        weights = np.zeros((len(vectors), len(places)), np.float32)
        weights[lines, (places // 2).searchsorted(terms.targets[chosen])] = terms.weights[chosen]
        sums.append(graph.MatMul(graph.columns(kernel, vectors), graph.matrix(weights)))
    places, halves = np.argsort(np.argsort(sides, kind="stable")), graph.joined(sums)
    return graph.Add(graph.columns(halves, places[::2]), graph.columns(halves, places[1::2]))


def nearest_neighbours(graph: Graph, rows: Value, part: Part) -> Value:
    trained, power = part.trained, gzc.weight_power(part.trained.width)
    subsets, sides = np.unique(part.subsets, return_inverse=True)
    starts, nearest, ties = trained.anchor_places.searchsorted(trained.starts), [], []
    for members in (slice(*starts[subset : subset + 2]) for subset in subsets):
        distances, norms = _squared_distances(graph, rows, trained.anchors[members], part.is_sparse)
        masses = np.ones(members.stop - members.start, np.float32)
        if len(trained.anchor_weights):
            masses = trained.anchor_weights[members].astype(np.float32)
            factors = (trained.anchor_weights[members] ** power).astype(np.float32)
            distances = graph.Mul(graph.Add(distances, norms), factors)
            norms = graph.constant(np.float32(0))
        least = graph.ReduceMin(distances, [1])
        nearest.append(graph.Add(graph.cast(least, np.float64), graph.cast(norms, np.float64)))
        ties.append(
            graph.MatMul(graph.cast(graph.Equal(distances, least), np.float32), masses[:, None])
        )
    weights = np.array(
        [words[2:].view("f4") if len(words) > 2 else [1, 1] for words in part.modules], "f4"
    )
    class_weights = graph.cast(graph.constant(weights), np.float64)
    pairs = graph.constant(sides.reshape(-1, 2).astype(np.int32))
    powers = graph.Max(graph.Gather(graph.joined(nearest), pairs, axis=1), 0.0)
    powers = graph.Mul(
        powers, graph.Div(graph.Pow(class_weights, power), float(part.learner.width**2))
    )
    votes = graph.cast(graph.Gather(graph.joined(ties), pairs, axis=1), np.float64)
    votes = graph.Mul(votes, class_weights)
    bell = graph.Exp(graph.Neg(graph.Min(powers, gzc.STEEPEST)))
    bell = graph.Div(bell, graph.Add(graph.Max(graph.Sub(powers, gzc.STEEPEST), 0.0), 1.0))
    bell = graph.Mul(bell, graph.Add(graph.Mul(graph.Sub(votes, 1.0), gzc.VOTE), 1.0))
    return graph.Sub(graph.Gather(bell, 0, axis=2), graph.Gather(bell, 1, axis=2))


def rules(graph: Graph, rows: Value, part: Part) -> Value:
    """The class scores of each module, side by side."""
    sets, sides = [aq.unpack(words) for words in part.modules], part.subsets.shape[1]
    firsts = offsets_of(np.array([len(rule_set.rules) for rule_set in sets]))
    runs = np.concatenate([rule_set.runs for rule_set in sets])
    run_rules = runs[:, 0] + firsts[:-1].repeat([len(rule_set.runs) for rule_set in sets])
    # Each class gets one more rule, which fails too often to match and so gives the least score.
    classes = np.arange(sides * len(sets))
    owners = [number * sides + rule_set.rules[:, 0] for number, rule_set in enumerate(sets)]
    owner = np.concatenate([*owners, classes])
    worths, shares = map(np.concatenate, zip(*map(aq.worths, sets), strict=True))
    selectors = np.unique(np.column_stack([run_rules, runs[:, 1]]), axis=0)
    conditions = np.bincount(selectors[:, 0], minlength=len(owner)).astype(np.float32)
    conditions[firsts[-1] :] = aq.FARTHEST
    groups = [members for _, members in answers.groups(owner)]

    def scores(row: Value) -> Value:
        codes, (low, high) = graph.columns(row, runs[:, 1]), runs[:, 2:].T.astype(np.float32)
        inside = graph.And(graph.GreaterOrEqual(codes, low), graph.LessOrEqual(codes, high))
        met = graph.sums(inside, run_rules.searchsorted(np.arange(len(owner) + 1)))
        failed = graph.Sub(graph.cast(graph.constant(conditions), np.float64), met)
        near = graph.Mul(graph.Pow(0.5, graph.Min(failed, float(aq.FARTHEST))), shares[owner])
        each = graph.Where(graph.Equal(failed, 0.0), np.pad(worths, (0, len(classes))), near)
        return graph.reduced("ReduceMax", each, groups)

    return graph.row_by_row(rows, scores, np.float64)


def trees(graph: Graph, rows: Value, part: Part) -> Value:
    """The class scores of each module, side by side. The trees find the node where a row stops."""
    tests, leaves, tables = [], [], []
    for number, module in enumerate(part.modules):
        classes, nodes = id3.unpack(module)
        graph.count(250 * len(nodes), "its trees")
        chains, stops = _two_way_tests(nodes)
        tests += [(number, *test) for test in chains]
        leaves += [(number, place, float(stop)) for place, stop in stops]
        scores, majority = id3.node_scores(nodes, classes), nodes[:, tree.MAJORITY]
        every = np.arange(len(nodes))
        tables.append([majority, scores[every, majority], scores[every, majority - 1]])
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
    reached = graph.TreeEnsembleRegressor(
        graph.Where(graph.Equal(rows, np.float32(0)), np.float32(np.nan), rows),
        domain="ai.onnx.ml",
        n_targets=len(tables),
        target_treeids=numbers,
        target_ids=numbers,
        target_nodeids=places,
        target_weights=weights,
        **{
            f"nodes_{name}": line
            for name, line in zip(names, zip(*tests, strict=True), strict=True)
        },
    )
    firsts = offsets_of(np.array([len(table[0]) for table in tables]))[:-1]
    stop = graph.Unsqueeze(graph.Add(graph.cast(reached, np.int64), firsts), [2])
    answer, top, rest = (
        graph.Gather(np.concatenate(line), stop) for line in zip(*tables, strict=True)
    )
    is_answer = graph.Equal(answer, np.arange(part.subsets.shape[1], dtype=np.int32))
    return graph.Reshape(graph.Where(is_answer, top, rest), [0, -1])


def _two_way_tests(nodes: np.ndarray) -> tuple[list[tuple[Any, ...]], list[tuple[int, int]]]:
    """Each node as a chain of tests that starts at its number, and the nodes of the leaves."""
    tests: list[tuple[Any, ...]] = []
    stops, spare, values = [], len(nodes), nodes[:, tree.VALUE].tolist()
    for node, (column, cut, branches, fallback, first) in enumerate(
        nodes[:, : tree.VALUE].tolist()
    ):
        children = range(first, first + branches)
        chain = (
            [("BRANCH_LEQ", cut, first)]
            if cut
            else [("BRANCH_EQ", values[child], child) for child in children]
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


def boosted(graph: Graph, rows: Value, part: Part) -> Value:
    return forests(graph, rows, list(map(forest.unpack, part.modules)))


BY_LEARNER = {
    "svm": svms,
    "mlp": mlp,
    "perceptron": linear,
    "aq": rules,
    "id3": trees,
    "boost": boosted,
    "gzc": nearest_neighbours,
}
