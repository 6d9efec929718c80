"""Comparing vectors, with a bit of one word for the outcome in each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from m3mpi.learners.core.simd import Vector

_INT, _LONG = ir.IntType(32), ir.IntType(64)


def _bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), _LONG)


def _in_every_lane(builder: Any, value: Any, like: Any) -> Any:
    first = builder.insert_element(like.type(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, like.type.count)(None))


@intrinsic
def within(_: Any, bins: Vector, low: Any, span: Any) -> Any:
    """A bit for each byte from `low` to `low + span`. The range may wrap round from 255 to 0."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        lanes, *ends = values
        lows, spans = (_in_every_lane(builder, end, lanes) for end in ends)
        return _bits(builder, builder.icmp_unsigned("<=", builder.sub(lanes, lows), spans))

    return types.uint64(bins, types.uint8, types.uint8), generate


@intrinsic
def above(_: Any, left: Any, right: Vector) -> Any:
    """A bit for each lane in which the left float is the greater. It may be one for all lanes."""
    kind = left if isinstance(left, Vector) else right.dtype

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        lefts = values[0] if isinstance(left, Vector) else _in_every_lane(builder, *values)
        return _bits(builder, builder.fcmp_ordered(">", lefts, values[1]))

    return types.uint64(kind, right), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )
