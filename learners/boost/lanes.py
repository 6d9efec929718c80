"""Vector operations that only the booster needs."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from m3mpi.learners.core.jit import inlined
from m3mpi.learners.core.simd import WIDTH, Vector, load

_INT, _LONG = ir.IntType(32), ir.IntType(64)
_DRAWS = 4096
# Steps of about the golden ratio spread any run evenly, and an odd step meets every value once.
_GOLDEN = ((np.arange(_DRAWS + WIDTH) * 2531 % _DRAWS + 0.5) / _DRAWS).astype(np.float32)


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
def above(_: Any, left: Vector, right: Vector) -> Any:
    """A bit for each lane in which the left float is the greater."""
    return types.uint64(left, right), lambda _, builder, __, values: _bits(
        builder, builder.fcmp_ordered(">", *values)
    )


@intrinsic
def halves(_: Any, packed: Vector) -> Any:
    """The upper and the lower 32 bits of each lane, as floats."""
    floats = Vector(types.float32, packed.width)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        upper = builder.ashr(values[0], values[0].type([32] * packed.width))
        narrow, wanted = ir.VectorType(_INT, packed.width), context.get_value_type(floats)
        both = [builder.sitofp(builder.trunc(half, narrow), wanted) for half in (upper, values[0])]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(floats, 2)(packed), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )


@inlined
def chances(luck: int) -> Any:
    """A vector of evenly spread numbers from 0 to 1. The next lanes are those of luck + WIDTH."""
    return load(_GOLDEN, luck & (_DRAWS - 1), WIDTH)
