"""A model's inputs, and the features that they hold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto

from m3mpi.config.options import Data
from m3mpi.dataset.schema import Schema
from m3mpi.dataset.vocabulary import MISSING, UNSEEN, look_up
from m3mpi.explain.probes import typical_rows
from m3mpi.export.graph import INNER, Graph, Value, declared
from m3mpi.io import cells
from m3mpi.io.table import Text
from m3mpi.model.network import Network

_OUTPUTS = ("label", "scores", "probabilities")


class Inputs(NamedTuple):
    declared: list[ValueInfoProto]
    numbers: Value  # double: row, numeric feature
    are_single: np.ndarray  # for each of those, whether it arrives as float32
    categories: list[Value]  # int64: row, 1; as `vocabulary.look_up` gives them


def inputs_of(graph: Graph, network: Network) -> Inputs:
    """A table of plain numbers is one matrix. Any other has an input for each column."""
    schema = network.encoding.schema
    unused = schema.ignored if schema.label is None else [*schema.ignored, schema.label]
    columns, numeric = (
        np.setdiff1d(np.arange(schema.columns), unused),
        schema.used[schema.is_numeric],
    )
    worded = {column for column, keys in schema.categories.items() if not _are_numbers(keys)}
    timed = {column for column, kind in schema.kinds.items() if kind in ("date", "duration")}
    rows, stages = typical_rows(network), network.encoding.shown
    fine = set(numeric[np.concatenate([stage.needing_doubles(rows) for stage in stages])].tolist())
    if not worded and not timed:
        ends = [declared("X", np.float64 if fine else np.float32, ["rows", len(columns)])]
        doubles = set(numeric.tolist()) if fine else fine
        given = {at: graph.columns("X", columns.searchsorted([at])) for at in schema.categories}
        numbers = graph.cast(graph.columns("X", columns.searchsorted(numeric)), np.float64)
    else:
        given = dict(zip(columns.tolist(), _names(schema, columns), strict=True))
        doubles = fine | timed
        types = dict.fromkeys(doubles, "float64") | dict.fromkeys(worded, "object")
        ends = [declared(name, types.get(at, "float32"), ["rows", 1]) for at, name in given.items()]
        parts = [graph.cast(given[column], np.float64) for column in numeric.tolist()]
        numbers = graph.joined(parts) if parts else ""
    if (is_added := np.isin(numeric, schema.added)).any():
        numbers = graph.Where(graph.And(graph.IsNaN(numbers), is_added), 0.0, numbers)
    categories = [
        _words(graph, given[column], schema, column, network.reading)
        if column in worded
        else _numbered(graph, graph.cast(given[column], np.float32), keys)
        for column, keys in schema.categories.items()
    ]
    return Inputs(ends, numbers, ~np.isin(numeric, list(doubles)), categories)


def _names(schema: Schema, columns: np.ndarray) -> Iterator[str]:
    """The columns' names, with `_input` added to any that the graph has already."""
    names, taken = [schema.name(column) for column in columns.tolist()], set(_OUTPUTS)
    reserved = set(names)
    for name in names:
        if name in taken or name.startswith(INNER):
            while name in taken or name in reserved:
                name += "_input"
        taken.add(name)
        yield name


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
        form
        for word in words
        for form in (word, f" {word}", word.lower(), word.upper(), word.title())
    )
    spellings = list(dict.fromkeys(forms))
    codes = look_up(Text(np.arange(len(spellings)), spellings), schema.known(keys), options)
    return _looked_up(graph, value, codes, keys_strings=spellings)


def _numbered(graph: Graph, value: Value, keys: list[str | None]) -> Value:
    codes = np.array([code for code, key in enumerate(keys) if key is not None])
    known = _looked_up(
        graph, value, codes, keys_floats=[float(key) for key in keys if key is not None]
    )
    return graph.Where(graph.IsNaN(value), MISSING, known)


def _looked_up(
    graph: Graph, value: Value, codes: np.ndarray, **keys: list[str] | list[float]
) -> Value:
    return graph.LabelEncoder(
        value, domain="ai.onnx.ml", values_int64s=codes.tolist(), default_int64=UNSEEN, **keys
    )
