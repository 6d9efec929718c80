"""Building an ONNX graph, a node at a time."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from m3mpi.errors import InputError

OPSETS = {"": 18, "ai.onnx.ml": 3}
IR_VERSION = 8
INNER = "m3mpi/"  # begins the name of every value that is no input or output
END = 2**62  # of a slice
MOST_BYTES = 2**31 - 2**24  # Protocol Buffers cannot hold more than 2 GiB.

Value = str  # the name of a node's output


def type_of(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def declared(name: str, dtype: DTypeLike, shape: list[int | str] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, type_of(dtype), shape)


class Graph:
    """graph.Add(a, b) adds that node and returns its output. Arrays among its inputs are stored."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers, self._bytes = itertools.count(), 0

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add(*inputs: ArrayLike, output: str = "", **attributes: Any) -> Value:
            names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
            self.nodes.append(
                helper.make_node(operator, names, [output or self.name()], **attributes)
            )
            return str(self.nodes[-1].output[0])

        return add

    def name(self) -> Value:
        return f"{INNER}{next(self._numbers)}"

    def reserve(self, size: int, what: str) -> None:
        """Refuses before an array of so many bytes is even made."""
        if self._bytes + size > MOST_BYTES:
            raise InputError(
                f"the network is too large for ONNX, whose files hold at most 2 GB: {what} would "
                f"bring it to {(self._bytes + size) / 2**30:.1f} GB"
            )

    def constant(self, value: ArrayLike) -> Value:
        array = np.asarray(value)
        self.count(array.nbytes, "its weights")
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return str(self.constants[-1].name)

    def matrix(self, array: np.ndarray) -> Value:
        """A constant whose zeros are not stored, if they are most of it."""
        places = np.flatnonzero(array).astype(np.int32)
        if not 0 < 4 * len(places) < array.size:
            return self.constant(array)
        zeros = self.Expand(array.dtype.type(0), [array.size])
        return self.Reshape(self.ScatterElements(zeros, places, array.flat[places]), array.shape)

    def count(self, size: int, what: str) -> None:
        self.reserve(size, what)
        self._bytes += size

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.Cast(value, to=type_of(dtype))

    def columns(self, value: Value, places: ArrayLike) -> Value:
        return self.Gather(value, np.asarray(places, np.int32), axis=1)

    def joined(self, values: Sequence[Value]) -> Value:
        """The values' columns, side by side."""
        return values[0] if len(values) == 1 else str(self.Concat(*values, axis=1))

    def reduced(self, operator: str, value: Value, groups: Sequence[np.ndarray]) -> Value:
        """ReduceMin or ReduceMax over each group of columns. Short groups repeat their members."""
        longest = max(map(len, groups))
        if longest == 1:
            return self.columns(value, [group[0] for group in groups])
        self.reserve(4 * longest * len(groups), "its MIN and MAX units")
        table = self.columns(value, [np.resize(group, longest) for group in groups])
        return str(getattr(self, operator)(table, [2], keepdims=0))

    def sums(self, terms: Value, starts: np.ndarray) -> Value:
        """The sum of each run of columns, in doubles."""
        totals = self.Pad(self.CumSum(self.cast(terms, np.float64), 1), [0, 1, 0, 0])
        at_starts = self.columns(totals, starts)
        return self.Sub(
            self.Slice(at_starts, [1], [END], [1]), self.Slice(at_starts, [0], [-1], [1])
        )

    def row_by_row(
        self, rows: Value, function: Callable[[Value], Value], dtype: DTypeLike
    ) -> Value:
        """For a function of float32 rows whose steps would not fit in memory for all at once."""
        outer, self.nodes, row = self.nodes, [], self.name()
        result = self.Squeeze(function(self.Unsqueeze(row, [0])), [0])
        ends = [declared(row, np.float32, None)], [declared(result, dtype, None)]
        body, self.nodes = helper.make_graph(self.nodes, self.name(), *ends), outer
        return self.Scan(rows, body=body, num_scan_inputs=1)

    def count_below(self, values: Value, edges: Sequence[np.ndarray]) -> Value:
        """For each column of doubles, how many of its ascending edges lie below the value."""
        size = 1 << max(map(len, edges)).bit_length()
        if size == 1:
            return self.Expand(0, self.Shape(values))
        self.reserve(8 * size * len(edges), "its bins")
        table = self.constant(
            np.concatenate([np.append(line, [np.inf] * (size - len(line))) for line in edges])
        )
        starts = np.arange(len(edges)) * size
        places = self.Expand(starts, self.Shape(values))
        for step in (size >> halvings for halvings in range(1, size.bit_length())):
            is_below = self.Less(self.Gather(table, self.Add(places, step - 1)), values)
            places = self.Where(is_below, self.Add(places, step), places)
        return self.Sub(places, starts)

    def piecewise_linear(self, values: Value, knots: np.ndarray, heights: np.ndarray) -> Value:
        """Interpolates each column between its knots, and extrapolates beyond them."""
        widths, starts = np.diff(knots), np.arange(len(knots)) * (knots.shape[1] - 1)
        slopes = np.divide(np.diff(heights), widths, out=np.zeros(widths.shape), where=widths > 0)
        pieces = self.Add(self.count_below(values, list(knots[:, 1:-1])), starts)
        x, y, slope = (
            self.Gather(table.ravel(), pieces) for table in (knots[:, :-1], heights[:, :-1], slopes)
        )
        return self.Add(y, self.Mul(slope, self.Sub(values, x)))
