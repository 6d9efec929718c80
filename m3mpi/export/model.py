"""A whole network as an ONNX model: inputs, gates, modules, units and answers."""

import itertools
import json
from typing import Any

import numpy as np

from m3mpi import __version__
from m3mpi.errors import InputError

try:
    from onnx import helper
except ImportError:
    raise InputError("ONNX needs the onnx package: pip install 'm3mpi[onnx]'") from None

from m3mpi.export import inputs, modules
from m3mpi.export.graph import IR_VERSION, OPSETS, Graph, Value, type_of
from m3mpi.learners.protocol import Symbolic
from m3mpi.model.answers import CERTAIN
from m3mpi.model.calibration import Calibration
from m3mpi.model.network import Network
from m3mpi.partition.plan import Cell, Plan


def to_onnx(network: Network, labels: np.ndarray, order: np.ndarray | None = None) -> Any:
    """`labels` are the answers for the classes, and `order` is that of the outputs' columns."""
    if network.stored_learner.name not in modules.BY_LEARNER:
        raise InputError(f"the plug-in {network.stored_learner.name!r} cannot be exported to ONNX")
    graph, encoding, recipe = Graph(), network.encoding, network.recipe
    graph.reserve(4 * len(network.modules.words), "its modules")
    given, rows, parts = inputs.inputs_of(graph, encoding.schema, network.reading), [], []
    for stage in encoding.stages:
        if encoding.form == "codes":
            rows.append(inputs.codes_of(graph, given, stage))
        else:
            parts += inputs.floats_of(graph, given, stage, clip=recipe.reject is None)
            rows.append(graph.joined(parts))
    found = _answers(graph, _scores(graph, network, rows), network, labels)
    order = np.arange(len(labels)) if order is None else order
    outputs = [
        helper.make_tensor_value_info(
            "label", type_of(_label_table(network, labels).dtype), ["rows"]
        )
    ]
    for name, value in found.items():
        graph.Cast(graph.columns(value, order), to=type_of(np.float32), output=name)
        outputs.append(
            helper.make_tensor_value_info(name, type_of(np.float32), ["rows", len(order)])
        )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "m3mpi", given.declared, outputs, graph.constants),
        opset_imports=list(itertools.starmap(helper.make_opsetid, OPSETS.items())),
        ir_version=IR_VERSION,
        producer_name="m3mpi",
        producer_version=__version__,
    )
    classes = json.dumps([recipe.labels[own] for own in order])
    helper.set_model_props(model, {"classes": classes, "digest": network.digest})
    return model


def _scores(graph: Graph, network: Network, rows: list[Value]) -> Value:
    """Each cell scores its own rows, and row 0 too, since some operators fail on no rows."""
    cells = network.plan.cells
    if len(cells) == 1:
        return _cell_scores(graph, network, cells[0], rows)
    homes, places, found = _homes(graph, network, rows[0]), [], []
    for number, cell in enumerate(cells):
        places.append(graph.Squeeze(graph.NonZero(graph.Equal(homes, ~number)), [0]))
        chosen = graph.Concat([0], places[-1], axis=0)
        own = _cell_scores(graph, network, cell, [graph.Gather(stage, chosen) for stage in rows])
        found.append(graph.Slice(own, [1], [2**62]))
    scores = graph.Concat(*found, axis=0)
    return str(graph.ScatterND(scores, graph.Unsqueeze(graph.Concat(*places, axis=0), [1]), scores))


def _homes(graph: Graph, network: Network, rows: Value) -> Value:
    """Each row's cell, as `Gates.children` names it. A row that has arrived stays."""
    gates, rows = network.gates, graph.cast(rows, np.float32)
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
    return str(nodes)


def _cell_scores(graph: Graph, network: Network, cell: Cell, rows: list[Value]) -> Value:
    if cell.plan.modules == 0:
        own = graph.Expand(
            np.array([[CERTAIN]]), graph.Concat(graph.Shape(rows[0], end=1), [1], axis=0)
        )
    else:
        own = graph.cast(_outputs(graph, network, cell, rows), np.float64)
        own = own if cell.plan.whole else _discriminants(graph, cell.plan, own)
    if len(cell.classes) == len(network.plan.classes):
        return str(own)
    places = np.full(len(network.plan.classes), len(cell.classes))
    places[cell.classes] = np.arange(len(cell.classes))
    absent = graph.Min(graph.Sub(graph.ReduceMin(own, [1]), 1.0), -CERTAIN)
    return graph.columns(graph.joined([own, absent]), places)


def _outputs(graph: Graph, network: Network, cell: Cell, rows: list[Value]) -> Value:
    """The outputs of the cell's modules, each of which sees the rows of its own stage."""
    numbers, found = cell.first_module + np.arange(cell.plan.modules), []
    subsets = network.plan.subsets_of(numbers)
    export = modules.BY_LEARNER[network.stored_learner.name]
    stages = network.subset_stages[subsets].max(axis=1)
    for stage in np.unique(stages).tolist():
        own = stages == stage
        levels = network.encoding.at(stage).levels
        trained = network.trained[stage]
        found.append(
            export(
                graph,
                rows[stage],
                modules.Part(network.learner, trained, numbers[own], subsets[own], levels),
            )
        )
        if isinstance(network.learner, Symbolic) and not cell.plan.whole:
            firsts = 2 * np.arange(own.sum())
            found[-1] = graph.Sub(
                graph.columns(found[-1], firsts), graph.columns(found[-1], firsts + 1)
            )
    if len(found) == 1:
        return str(found[0])
    return graph.columns(graph.joined(found), np.argsort(np.argsort(stages, kind="stable")))


def _discriminants(graph: Graph, plan: Plan, outputs: Value) -> Value:
    """The MIN, MAX and INV units, as in `network.units`."""
    subsets = np.split(np.arange(len(plan.sizes)), plan.class_starts[1:-1])
    pairs = list(itertools.combinations(range(len(subsets)), 2))
    if plan.modules > len(pairs):
        lines = [line for i, j in pairs for line in plan.module_of(subsets[i][:, None], subsets[j])]
        blocks = np.split(
            np.arange(len(lines)), np.cumsum([len(subsets[i]) for i, _ in pairs])[:-1]
        )
        outputs = graph.reduced("ReduceMax", graph.reduced("ReduceMin", outputs, lines), blocks)
    rivals = np.argsort(np.transpose(pairs).ravel(), kind="stable").reshape(len(subsets), -1)
    return graph.reduced("ReduceMin", graph.joined([outputs, graph.Neg(outputs)]), list(rivals))


def _label_table(network: Network, labels: np.ndarray) -> np.ndarray:
    if network.recipe.reject is None and labels.dtype.kind in "biuf":
        return labels.astype({"b": bool, "f": np.float64}.get(labels.dtype.kind, np.int64))
    return np.array([*network.recipe.labels, network.refusal], object)


def _answers(graph: Graph, scores: Value, network: Network, labels: np.ndarray) -> dict[str, Value]:
    """As `answers.in_full`. It adds the output `label`, and returns the others."""
    recipe, found = network.recipe, {"scores": scores}
    if calibration := recipe.calibration:
        logits = _logits(graph, scores, calibration)
        if calibration.weights is not None:
            found["scores"] = graph.Add(logits, np.log(list(calibration.weights.values())))
        found["probabilities"] = graph.Softmax(logits)
    best = graph.ArgMax(found["scores"], axis=1, keepdims=0)
    if recipe.reject is not None:
        is_low = graph.Less(graph.ReduceMax(scores, [1], keepdims=0), float(recipe.reject))
        best = graph.Where(is_low, len(labels), best)
    graph.Gather(_label_table(network, labels), best, output="label")
    return found


def _logits(graph: Graph, scores: Value, calibration: Calibration) -> Value:
    knots, heights = np.array([calibration.knots], float), np.array([calibration.heights], float)
    logits = graph.Add(
        graph.Mul(scores, float(calibration.slope)),
        np.array(list(calibration.biases.values()), float),
    )
    if knots.size == 1:
        return str(graph.Add(logits, heights))
    held = graph.Reshape(graph.Clip(scores, knots[0, 0], knots[0, -1]), [-1, 1])
    return str(
        graph.Add(
            logits, graph.Reshape(graph.piecewise_linear(held, knots, heights), graph.Shape(scores))
        )
    )
