"""Vector operations that only the booster needs."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from m3mpi.learners.core.jit import inlined
from m3mpi.learners.core.simd import WIDTH, Vector, load

_INT = ir.IntType(32)
_DRAWS = 4096
# Steps of about the golden ratio spread any run evenly, and an odd step meets every value once.
_GOLDEN = ((np.arange(_DRAWS + WIDTH) * 2531 % _DRAWS + 0.5) / _DRAWS).astype(np.float32)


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


@inlined
def chances(luck: int) -> Any:
    """A vector of evenly spread numbers from 0 to 1. The next lanes are those of luck + WIDTH."""
    return load(_GOLDEN, luck & (_DRAWS - 1), WIDTH)
