"""Building an ONNX graph, a node at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from m3mpi.errors import InputError

OPSETS = {"": 18, "ai.onnx.ml": 3}
IR_VERSION = 8
MOST_BYTES = 2**31 - 2**24  # Protocol Buffers cannot hold more than 2 GiB.

Value = str  # the name of a node's output


def type_of(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """graph.Add(a, b) adds that node and returns its output. Arrays among its inputs are stored."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._numbers, self._bytes = itertools.count(), 0

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, output: str = "", **attributes: Any) -> Value:
            names = [own if isinstance(own, str) else self.constant(own) for own in inputs]
            self.nodes.append(
                helper.make_node(operator, names, [output or self.name()], **attributes)
            )
            return str(self.nodes[-1].output[0])

        return add

    def name(self) -> Value:
        return f"m3mpi/{next(self._numbers)}"

    def reserve(self, size: int, what: str) -> None:
        """Refuses before an array of so many bytes is even made."""
        if self._bytes + size > MOST_BYTES:
            raise InputError(
                f"the network is too large for ONNX, whose files hold at most 2 GB: {what} would "
                f"bring it to {(self._bytes + size) / 2**30:.1f} GB"
            )

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        self.count(array.nbytes, "its weights")
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return str(self.constants[-1].name)

    def count(self, size: int, what: str) -> None:
        self.reserve(size, what)
        self._bytes += size

    def cast(self, value: Value, dtype: Any) -> Value:
        return str(self.Cast(value, to=type_of(dtype)))

    def columns(self, value: Value, places: Any) -> Value:
        return str(self.Gather(value, np.asarray(places, np.int64), axis=1))

    def joined(self, values: Sequence[Value]) -> Value:
        """The values' columns, side by side."""
        return values[0] if len(values) == 1 else str(self.Concat(*values, axis=1))

    def reduced(self, operator: str, value: Value, groups: Sequence[Any]) -> Value:
        """ReduceMin or ReduceMax over each group of columns. Short groups repeat their members."""
        longest = max(map(len, groups))
        if longest == 1:
            return self.columns(value, [own[0] for own in groups])
        self.reserve(8 * longest * len(groups), "its MIN and MAX units")
        table = self.columns(value, [np.resize(own, longest) for own in groups])
        return str(getattr(self, operator)(table, [2], keepdims=0))

    def count_below(self, values: Value, edges: Sequence[np.ndarray]) -> Value:
        """For each column of doubles, how many of its ascending edges lie below the value."""
        size = 1 << max(map(len, edges)).bit_length()
        self.reserve(8 * size * len(edges), "its bins")
        table = self.constant(
            np.concatenate([np.append(own, [np.inf] * (size - len(own))) for own in edges])
        )
        starts = np.arange(len(edges)) * size
        places = self.Expand(starts, self.Shape(values))
        for step in (size >> halvings for halvings in range(1, size.bit_length())):
            is_below = self.Less(self.Gather(table, self.Add(places, step - 1)), values)
            places = self.Where(is_below, self.Add(places, step), places)
        return str(self.Sub(places, starts))

    def piecewise_linear(self, values: Value, knots: np.ndarray, heights: np.ndarray) -> Value:
        """Interpolates each column between its knots, and extrapolates beyond them."""
        widths, starts = np.diff(knots), np.arange(len(knots)) * (knots.shape[1] - 1)
        slopes = np.divide(np.diff(heights), widths, out=np.zeros(widths.shape), where=widths > 0)
        pieces = self.Add(self.count_below(values, list(knots[:, 1:-1])), starts)
        x, y, slope = (
            self.Gather(own.ravel(), pieces) for own in (knots[:, :-1], heights[:, :-1], slopes)
        )
        return str(self.Add(y, self.Mul(slope, self.Sub(values, x))))
