"""A whole network as an ONNX model: inputs, gates, modules, units and answers."""

import itertools
import json

import numpy as np

from m3mpi import __version__
from m3mpi.errors import InputError

try:
    from onnx import ModelProto, TensorProto, helper
except ImportError:
    raise InputError("ONNX needs the onnx package: pip install 'm3mpi[onnx]'") from None

from m3mpi.export import columns, inputs, modules
from m3mpi.export.graph import END, IR_VERSION, OPSETS, Graph, Value, declared
from m3mpi.learners.protocol import Symbolic
from m3mpi.model.answers import certainty, groups
from m3mpi.model.calibration import Calibration
from m3mpi.model.network import Network
from m3mpi.model.units import SUREST
from m3mpi.partition.extents import NEAR
from m3mpi.partition.plan import Cell, Plan


def to_onnx(network: Network, labels: np.ndarray, order: np.ndarray | None = None) -> ModelProto:
    """`labels` are the answers for the classes, and `order` is that of the outputs' columns."""
    if network.stored_learner.name not in modules.BY_LEARNER:
        raise InputError(f"the plug-in {network.stored_learner.name!r} cannot be exported to ONNX")
    graph, recipe = Graph(), network.recipe
    graph.reserve(4 * len(network.modules.words), "its modules")
    given = inputs.inputs_of(graph, network)
    rows = columns.encoded(graph, given, network.encoding, clip=recipe.reject is None)
    # Some operators fail on no rows, so a row of zeros goes first, and its answer is dropped.
    scores = _scores(graph, network, [graph.Pad(stage, [1, 0, 0, 0]) for stage in rows])
    order = np.arange(len(labels)) if order is None else order
    outputs = []
    for name, value in _answers(graph, scores, network, labels, order).items():
        graph.Slice(value, [1], [END], output=name)
        if name == "label":
            outputs.append(declared(name, _label_table(network, labels).dtype, ["rows"]))
        else:
            outputs.append(declared(name, np.float32, ["rows", len(order)]))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "m3mpi", given.declared, outputs, graph.constants),
        opset_imports=list(itertools.starmap(helper.make_opsetid, OPSETS.items())),
        ir_version=IR_VERSION,
        producer_name="m3mpi",
        producer_version=__version__,
    )
    classes = json.dumps([recipe.labels[place] for place in order])
    helper.set_model_props(model, {"classes": classes, "digest": network.digest})
    return model


def input_types(model: ModelProto) -> dict[str, str]:
    """Each input's name, and `float`, `double` or `string`."""
    types = {end.name: end.type.tensor_type.elem_type for end in model.graph.input}
    return {name: TensorProto.DataType.Name(number).lower() for name, number in types.items()}


def _scores(graph: Graph, network: Network, rows: list[Value]) -> Value:
    """Each cell scores the rows that reach it, and row 0 too, so that it never has none."""
    cells = network.plan.cells
    if len(cells) == 1:
        return _cell_scores(graph, network, cells[0], rows)
    homes, places, parts = _homes(graph, network, rows[0]), [], []
    for number, cell in enumerate(cells):
        places.append(graph.Squeeze(graph.NonZero(graph.Equal(homes, ~number)), [0]))
        chosen = graph.Concat([0], places[-1], axis=0)
        cell_scores = _cell_scores(
            graph, network, cell, [graph.Gather(stage, chosen) for stage in rows]
        )
        parts.append(graph.Slice(cell_scores, [1], [END]))
    scores = graph.Concat(*parts, axis=0)
    return graph.ScatterND(scores, graph.Unsqueeze(graph.Concat(*places, axis=0), [1]), scores)


def _as_stored(graph: Graph, network: Network, rows: Value) -> Value:
    """Rows of the first stage, in the space of the cells."""
    zero_codes = network.encoding.at(0).zero_codes
    return graph.Sub(rows, zero_codes.astype(np.float32)) if len(zero_codes) else rows


def _homes(graph: Graph, network: Network, rows: Value) -> Value:
    """Each row's cell, as `Gates.children` names it. A row that has arrived stays."""
    gates, rows = network.gates, _as_stored(graph, network, rows)
    normals, offsets, children = map(
        graph.constant, (gates.normals, gates.offsets, gates.children.ravel())
    )
    nodes, level = graph.Expand([0], graph.Shape(rows, end=1)), np.zeros(1, np.int64)
    while len(level := level[level >= 0]):
        gate = graph.Max(nodes, 0)
        products = graph.ReduceSum(graph.Mul(rows, graph.Gather(normals, gate)), [1], keepdims=0)
        side = graph.Greater(graph.cast(products, np.float64), graph.Gather(offsets, gate))
        child = graph.Gather(children, graph.Add(graph.Mul(gate, 2), graph.cast(side, np.int64)))
        nodes = graph.Where(graph.Less(nodes, 0), nodes, child)
        level = gates.children[level].ravel()
    return nodes


def _cell_scores(graph: Graph, network: Network, cell: Cell, rows: list[Value]) -> Value:
    if cell.plan.modules == 0:
        scores = graph.Mul(_likeness(graph, network, cell, rows[0]), certainty(network))
    else:
        scores = graph.cast(_outputs(graph, network, cell, rows), np.float64)
        scores = (
            scores
            if cell.plan.whole
            else _discriminants(graph, cell.plan, scores, network.learner.gives_log_odds)
        )
    if len(cell.classes) == len(network.plan.classes):
        return scores
    places = np.full(len(network.plan.classes), len(cell.classes))
    places[cell.classes] = np.arange(len(cell.classes))
    absent = graph.Min(graph.Sub(graph.ReduceMin(scores, [1]), 1.0), -certainty(network))
    return graph.columns(graph.joined([scores, absent]), places)


def _likeness(graph: Graph, network: Network, cell: Cell, rows: Value) -> Value:
    """As `Extents.likeness`, for rows of the first stage."""
    if not network.has_extent(cell):
        return graph.Expand(1.0, graph.Concat(graph.Shape(rows, end=1), [1], axis=0))
    number, weighted = network.plan.subset_cell[cell.first_subset], network.encoding.at(0).columns
    rows = _as_stored(graph, network, rows)
    if len(weighted.kept):
        rows = graph.Mul(graph.columns(rows, weighted.kept), weighted.weights)
    distances = graph.ReduceL2(graph.Sub(rows, network.extents.centres[number]), [1])
    radii = graph.Div(graph.cast(distances, np.float64), network.extents.radii[number])
    excess = graph.Max(graph.Sub(radii, NEAR), 0.0)
    return graph.Div(1.0, graph.Add(graph.Mul(excess, excess), 1.0))


def _outputs(graph: Graph, network: Network, cell: Cell, rows: list[Value]) -> Value:
    """The outputs of the cell's modules, each of which sees the rows of its own stage."""
    numbers, outputs = cell.first_module + np.arange(cell.plan.modules), []
    subsets = network.plan.subsets_of(numbers)
    export = modules.BY_LEARNER[network.stored_learner.name]
    stages = network.subset_stages[subsets].max(axis=1)
    for stage, chosen in groups(stages):
        part = modules.Part(
            network.learner, network.trained[stage], numbers[chosen], subsets[chosen]
        )
        output = export(graph, rows[stage], part)
        if isinstance(network.learner, Symbolic) and not cell.plan.whole:
            firsts = 2 * np.arange(len(chosen))
            output = graph.Sub(graph.columns(output, firsts), graph.columns(output, firsts + 1))
        outputs.append(output)
    if len(outputs) == 1:
        return outputs[0]
    return graph.columns(graph.joined(outputs), np.argsort(np.argsort(stages, kind="stable")))


def _discriminants(graph: Graph, plan: Plan, outputs: Value, are_log_odds: bool) -> Value:
    """The MIN, MAX and INV units, as in `model.units`."""
    subsets = np.split(np.arange(len(plan.sizes)), plan.class_starts[1:-1])
    pairs = list(itertools.combinations(range(len(subsets)), 2))
    if plan.modules > len(pairs):
        lines = [line for i, j in pairs for line in plan.module_of(subsets[i][:, None], subsets[j])]
        blocks = np.split(
            np.arange(len(lines)), np.cumsum([len(subsets[i]) for i, _ in pairs])[:-1]
        )
        outputs = graph.reduced("ReduceMax", graph.reduced("ReduceMin", outputs, lines), blocks)
    rivals = np.argsort(np.transpose(pairs).ravel(), kind="stable").reshape(len(subsets), -1)
    signed = graph.joined([outputs, graph.Neg(outputs)])
    if not (are_log_odds and len(subsets) > 2):
        return graph.reduced("ReduceMin", signed, list(rivals))
    odds = graph.Exp(graph.Clip(graph.Neg(graph.columns(signed, rivals)), -SUREST, SUREST))
    logits = graph.Neg(graph.Log(graph.Add(graph.ReduceSum(odds, [2], keepdims=0), 1.0)))
    return _against_rival(graph, logits, len(subsets))


def _against_rival(graph: Graph, logits: Value, classes: int) -> Value:
    is_best = graph.Equal(graph.ArgMax(logits, axis=1), np.arange(classes))
    second = graph.ReduceMax(graph.Where(is_best, -np.inf, logits), [1])
    return graph.Sub(logits, graph.Where(is_best, second, graph.ReduceMax(logits, [1])))


def _label_table(network: Network, labels: np.ndarray) -> np.ndarray:
    if network.recipe.reject is None and labels.dtype.kind in "biuf":
        return labels.astype({"b": bool, "f": np.float64}.get(labels.dtype.kind, np.int64))
    return np.array([*network.recipe.labels, network.refusal], object)


def _answers(
    graph: Graph, raw: Value, network: Network, labels: np.ndarray, order: np.ndarray
) -> dict[str, Value]:
    """As `answers.in_full`. Of equals, the class that is first in `order` answers."""
    recipe, outputs = network.recipe, {"scores": raw}
    if calibration := recipe.calibration:
        logits = _logits(graph, raw, calibration)
        if calibration.weights is not None:
            outputs["scores"] = graph.Add(logits, np.log(list(calibration.weights.values())))
        if network.learner.gives_log_odds:
            raw = outputs["scores"] = _against_rival(graph, outputs["scores"], len(labels))
        outputs["probabilities"] = graph.Softmax(logits)
    outputs = {name: graph.columns(value, order) for name, value in outputs.items()}
    best = graph.Gather(order, graph.ArgMax(outputs["scores"], axis=1, keepdims=0))
    if recipe.reject is not None:
        is_low = graph.Less(graph.ReduceMax(raw, [1], keepdims=0), float(recipe.reject))
        best = graph.Where(is_low, len(labels), best)
    label = graph.Gather(_label_table(network, labels), best)
    return {"label": label} | {
        name: graph.cast(value, np.float32) for name, value in outputs.items()
    }


def _logits(graph: Graph, scores: Value, calibration: Calibration) -> Value:
    knots, heights = np.array([calibration.knots], float), np.array([calibration.heights], float)
    logits = graph.Add(
        graph.Mul(scores, float(calibration.slope)),
        np.array(list(calibration.biases.values()), float),
    )
    if knots.size == 1:
        return graph.Add(logits, heights)
    held = graph.Reshape(graph.Clip(scores, knots[0, 0], knots[0, -1]), [-1, 1])
    return graph.Add(
        logits, graph.Reshape(graph.piecewise_linear(held, knots, heights), graph.Shape(scores))
    )
