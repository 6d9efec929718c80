"""The encoding as nodes: a function for each kind of column, and one for each kind of stage."""

import numpy as np

from m3mpi.dataset.vocabulary import MISSING, UNSEEN
from m3mpi.encoding.bins import BinnedNumbers, Bins
from m3mpi.encoding.categories import Categories
from m3mpi.encoding.codes import GAP, KNOWN, Coding
from m3mpi.encoding.encoding import Encoding
from m3mpi.encoding.floats import Block
from m3mpi.encoding.kernels.numbers import (
    CEILING,
    FACTOR,
    FILL,
    FLOOR,
    HIGH,
    LARGEST,
    LOW,
    SHIFT,
    SHIFT_END,
)
from m3mpi.encoding.numbers import ScaledNumbers
from m3mpi.export.graph import Graph, Value
from m3mpi.export.inputs import Inputs


def encoded(graph: Graph, inputs: Inputs, encoding: Encoding, clip: bool) -> list[Value]:
    """The rows as each stage has them, in float32."""
    rows, parts = [], []
    for stage in encoding.stages:
        if isinstance(stage, Coding):
            parts = [_coding(graph, inputs, stage)]
        else:
            parts += _block(graph, inputs, stage, clip)
        rows.append(graph.joined(parts))
    return rows


def _coding(graph: Graph, inputs: Inputs, coding: Coding) -> Value:
    parts = _bins(graph, inputs, coding.numbers)
    parts += _category_codes(graph, inputs.categories, coding.categories)
    rows = graph.columns(graph.joined(parts), np.argsort(np.concatenate(coding.places)))
    if len(coding.gaps):
        is_gap = graph.Equal(graph.columns(rows, coding.gaps), 0)
        rows = graph.joined([rows, graph.Where(is_gap, GAP, KNOWN)])
    return graph.cast(rows, np.float32)


def _block(graph: Graph, inputs: Inputs, block: Block, clip: bool) -> list[Value]:
    parts = _scaled(graph, inputs.numbers, block.numbers, clip)
    parts += _indicators(graph, inputs.categories, block.categories)
    if block.row_length is None:
        return parts
    rows = graph.joined(parts)
    lengths = graph.Sqrt(graph.ReduceSumSquare(rows, [1]))
    return [graph.Mul(rows, graph.Div(block.row_length, graph.Max(lengths, np.float32(1e-30))))]


def _edges_for_singles(bins: Bins) -> np.ndarray:
    """A decimal such as 0.3 often lies on an edge. As a float32, it must stay on its side."""
    if (bins.floors.astype(np.float32) == bins.floors).all():
        return bins.edges
    singles = bins.edges.astype(np.float32)
    is_above = singles.astype(str).astype(float) > bins.edges
    return np.where(is_above, np.nextafter(singles, -np.inf), singles).astype(float)


def _bins(graph: Graph, inputs: Inputs, numbers: BinnedNumbers) -> list[Value]:
    if len(numbers) == 0:
        return []
    features = range(len(numbers))
    values = graph.columns(inputs.numbers, features)
    edges = [
        _edges_for_singles(bins) if is_single else bins.edges
        for bins, is_single in zip(map(numbers.bins, features), inputs.are_single, strict=False)
    ]
    below = graph.count_below(values, edges)
    return [graph.Where(graph.IsNaN(values), 0, graph.Add(below, 1))]


def _scaled(graph: Graph, values: Value, numbers: ScaledNumbers, clip: bool) -> list[Value]:
    columns, rules, gaps, curved, knots, heights = numbers.scaling_for(clip)
    if len(columns) == 0:
        return []
    values = graph.columns(values, columns)
    is_known = graph.And(
        graph.GreaterOrEqual(values, rules[FLOOR]), graph.LessOrEqual(values, rules[CEILING])
    )
    held = graph.Where(is_known, graph.Min(graph.Max(values, rules[LOW]), rules[HIGH]), rules[FILL])
    nearest = graph.Min(graph.Max(held, rules[SHIFT]), rules[SHIFT_END])
    scaled = graph.Clip(graph.Mul(graph.Sub(held, nearest), rules[FACTOR]), -LARGEST, LARGEST)
    if len(curved):
        curves = graph.piecewise_linear(graph.columns(held, curved), knots, heights)
        places = np.arange(len(columns))
        places[curved] = len(places) + np.arange(len(curved))
        scaled = graph.columns(graph.joined([scaled, curves]), places)
    parts = [scaled, graph.Not(graph.columns(is_known, gaps))] if len(gaps) else [scaled]
    return [graph.cast(part, np.float32) for part in parts]


def _category_codes(graph: Graph, lines: list[Value], categories: Categories) -> list[Value]:
    return [
        graph.Gather(table.astype(np.int64), graph.Min(graph.Sub(line, UNSEEN), len(table) - 1))
        for line, table in zip(lines, categories.code_tables, strict=False)
    ]


def _indicators(graph: Graph, lines: list[Value], categories: Categories) -> list[Value]:
    parts = []
    for line, weights in zip(lines, categories.by_feature, strict=False):
        if len(slots := np.flatnonzero(weights)):
            is_set = graph.cast(graph.Equal(line, slots + MISSING), np.float32)
            parts.append(graph.Mul(is_set, weights[slots].astype(np.float32)))
    return parts
