"""A model's inputs, and their encoding as nodes."""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from m3mpi.config.options import Data
from m3mpi.dataset import kernels
from m3mpi.dataset.kernels import CEILING, FACTOR, FILL, FLOOR, HIGH, LOW, SHIFT, SHIFT_END
from m3mpi.dataset.schema import Schema
from m3mpi.dataset.vocabulary import MISSING, UNSEEN, look_up
from m3mpi.encoding.codes import GAP, KNOWN, Coding
from m3mpi.encoding.floats import Block
from m3mpi.export.graph import Graph, Value, type_of
from m3mpi.io import cells
from m3mpi.io.table import Text

_OUTPUTS = ("label", "scores", "probabilities")


class Inputs(NamedTuple):
    declared: list[Any]
    numbers: Value  # double: row, numeric feature
    categories: list[Value]  # int64: row, 1; as `vocabulary.look_up` gives them


def inputs_of(graph: Graph, schema: Schema, options: Data) -> Inputs:
    columns = np.setdiff1d(
        np.arange(schema.columns), [*schema.ignored, *[schema.label] * (schema.label is not None)]
    )
    worded = {column for column, keys in schema.categories.items() if not _are_numbers(keys)}
    numeric = schema.used[schema.is_numeric]
    if not worded and not {"date", "duration"} & set(schema.kinds.values()):
        declared = [helper.make_tensor_value_info("X", type_of(np.float32), ["rows", len(columns)])]
        given = {own: graph.columns("X", columns.searchsorted([own])) for own in schema.categories}
        numbers = graph.cast(graph.columns("X", columns.searchsorted(numeric)), np.float64)
    else:
        given, declared = {}, []
        for column in columns.tolist():
            name, kind = schema.name(column), schema.kinds.get(column)
            given[column] = f"{name}_input" if name in _OUTPUTS else name
            dtype = (
                object
                if column in worded
                else np.float64
                if kind in ("date", "duration")
                else np.float32
            )
            declared.append(
                helper.make_tensor_value_info(given[column], type_of(dtype), ["rows", 1])
            )
        parts = [graph.cast(given[own], np.float64) for own in numeric.tolist()]
        numbers = graph.joined(parts) if parts else ""
    if (is_added := np.isin(numeric, schema.added)).any():
        numbers = graph.Where(graph.And(graph.IsNaN(numbers), is_added), 0.0, numbers)
    categories = [
        _words(graph, given[own], schema, own, options)
        if own in worded
        else _numbered(graph, given[own], keys)
        for own, keys in schema.categories.items()
    ]
    return Inputs(declared, numbers, categories)


def _are_numbers(keys: list[str | None]) -> bool:
    """Whether float32 tells them apart, and they lose nothing as numbers."""
    named = [key for key in keys if key is not None]
    plain = all(cells.NUMBER.fullmatch(key) and cells.canonical(key) == key for key in named)
    return plain and len({np.float32(key) for key in named}) == len(named) > 0


def _words(graph: Graph, value: Value, schema: Schema, column: int, options: Data) -> Value:
    """The graph cannot tidy a cell, so it knows the usual spellings of each key and of a gap."""
    keys = schema.categories[column]
    words = [
        *filter(None, keys),
        "",
        *(cells.USUAL_MISSING if options.missing is None else options.missing),
    ]
    forms = (
        form for own in words for form in (own, f" {own}", own.lower(), own.upper(), own.title())
    )
    spellings = list(dict.fromkeys(forms))
    codes = look_up(Text(np.arange(len(spellings)), spellings), schema.known(keys), options)
    return _looked_up(graph, value, codes, keys_strings=spellings)


def _numbered(graph: Graph, value: Value, keys: list[str | None]) -> Value:
    codes = np.array([code for code, key in enumerate(keys) if key is not None])
    found = _looked_up(
        graph, value, codes, keys_floats=[float(key) for key in keys if key is not None]
    )
    return str(graph.Where(graph.IsNaN(value), MISSING, found))


def _looked_up(graph: Graph, value: Value, codes: np.ndarray, **keys: Any) -> Value:
    return str(
        graph.LabelEncoder(
            value, domain="ai.onnx.ml", values_int64s=codes.tolist(), default_int64=UNSEEN, **keys
        )
    )


def _from_table(graph: Graph, codes: Value, table: np.ndarray) -> Value:
    """The table starts with UNSEEN, and its last place is for categories of later stages."""
    return str(graph.Gather(table, graph.Min(graph.Sub(codes, UNSEEN), len(table) - 1)))


def codes_of(graph: Graph, inputs: Inputs, coding: Coding) -> Value:
    """As `Coding.rows`, in int64."""
    numeric, parts = np.count_nonzero(coding.is_numeric), []
    if numeric:
        values = graph.columns(inputs.numbers, range(numeric))
        below = graph.count_below(values, [coding.bins(own).edges for own in range(numeric)])
        parts.append(graph.Where(graph.IsNaN(values), 0, graph.Add(below, 1)))
    for codes, table in zip(inputs.categories, coding.category_codes, strict=False):
        parts.append(_from_table(graph, codes, table.astype(np.int64)))
    order = np.argsort(np.argsort(~coding.is_numeric, kind="stable"))
    rows = graph.columns(graph.joined(parts), order)
    if len(coding.gaps) == 0:
        return rows
    return graph.joined(
        [rows, graph.Where(graph.Equal(graph.columns(rows, coding.gaps), 0), GAP, KNOWN)]
    )


def floats_of(graph: Graph, inputs: Inputs, block: Block, clip: bool) -> list[Value]:
    """As `Block.dense_rows`, in parts that stand side by side."""
    own, parts = block.scaling_for(clip), []
    if len(own.columns):
        values = graph.columns(inputs.numbers, own.columns)
        is_known = graph.And(
            graph.GreaterOrEqual(values, own.rules[FLOOR]),
            graph.LessOrEqual(values, own.rules[CEILING]),
        )
        held = _held(graph, values, is_known, own.rules)
        nearest = graph.Min(graph.Max(held, own.rules[SHIFT]), own.rules[SHIFT_END])
        scaled = graph.Clip(
            graph.Mul(graph.Sub(held, nearest), own.rules[FACTOR]),
            -kernels.LARGEST,
            kernels.LARGEST,
        )
        if len(own.curved):
            curves = graph.piecewise_linear(graph.columns(held, own.curved), own.knots, own.heights)
            places = np.arange(len(own.columns))
            places[own.curved] = len(places) + np.arange(len(own.curved))
            scaled = graph.columns(graph.joined([scaled, curves]), places)
        parts.append(graph.cast(scaled, np.float32))
        if len(own.gaps):
            parts.append(graph.cast(graph.Not(graph.columns(is_known, own.gaps)), np.float32))
    for codes, weights in zip(inputs.categories, block.weights_by_feature, strict=False):
        if len(slots := np.flatnonzero(weights)):
            parts.append(
                graph.Mul(
                    graph.cast(graph.Equal(codes, slots + MISSING), np.float32),
                    weights[slots].astype(np.float32),
                )
            )
    if block.row_length is None:
        return parts
    rows = graph.joined(parts)
    lengths = graph.Sqrt(graph.ReduceSumSquare(rows, [1]))
    return [graph.Mul(rows, graph.Div(block.row_length, graph.Max(lengths, np.float32(1e-30))))]


def _held(graph: Graph, values: Value, is_known: Value, rules: np.ndarray) -> Value:
    """As `kernels._held`."""
    held, size = graph.Min(graph.Max(values, rules[LOW]), rules[HIGH]), graph.Abs(values)
    excess, span = graph.Abs(graph.Sub(values, held)), rules[HIGH] - rules[LOW]
    allowed = graph.Where(graph.Equal(size, 99.0), span, kernels.ABSURD * span)
    for nines in kernels.NINES:
        allowed = graph.Where(graph.Equal(size, float(nines)), 0.0, allowed)
    return str(
        graph.Where(graph.And(is_known, graph.LessOrEqual(excess, allowed)), held, rules[FILL])
    )
