"""What compiled code needs from outside: the clock, callbacks, memory and random numbers."""

import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from m3mpi.learners.core import internals
from m3mpi.learners.core.jit import inlined, kernel, leaf

_LONG = ir.IntType(64)


@intrinsic
def nanoseconds(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        moment = internals.stack_slots(builder, _LONG, size=2)
        signature = ir.FunctionType(ir.IntType(32), [ir.IntType(32), moment.type])
        read = internals.declared_function(builder.module, signature, "clock_gettime")
        builder.call(read, [ir.IntType(32)(time.CLOCK_MONOTONIC), moment])
        seconds, rest = (builder.load(builder.gep(moment, [_LONG(i)])) for i in range(2))
        return builder.add(builder.mul(seconds, _LONG(10**9)), rest)

    return types.int64(), generate


@intrinsic
def give_way(_: Any) -> Any:
    """Lets another thread have the core. Memory is read afresh after it."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        signature = ir.FunctionType(ir.IntType(32), [])
        return builder.call(
            internals.declared_function(builder.module, signature, "sched_yield"), []
        )

    return types.int32(), generate


@leaf
def wait_for_all(counts: np.ndarray, goal: int) -> None:
    """Spins, since waking a sleeping thread can take longer than the step that it waits for."""
    for place in range(len(counts)):
        while counts[place] < goal:
            give_way()


@intrinsic
def call_at(_: Any, function: Any, arguments: Any) -> Any:
    """Calls a C function of integers and pointers that returns an int.

    Its address is plain data, which leaves the caller cacheable.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.FunctionType(ir.IntType(32), [_LONG] * len(arguments)).as_pointer()
        given = internals.unpack_tuple(builder, values[1])
        return builder.call(builder.inttoptr(values[0], pointer), given)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), generate


@intrinsic
def pointer_to(_: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(types.voidptr)
    )


@intrinsic
def borrowed(_: Any, value: Any) -> Any:
    """An argument whose arrays are not reference counted, since the caller keeps them alive.

    The counts are atomic, which is slow in a loop over tiny modules or nodes.
    """

    def disowned(context: Any, builder: Any, kind: Any, argument: Any) -> Any:
        if isinstance(kind, types.Array):
            return internals.without_owner(context, builder, kind, argument)
        if isinstance(kind, types.BaseTuple):
            parts = zip(kind, internals.unpack_tuple(builder, argument), strict=True)
            return context.make_tuple(
                builder, kind, [disowned(context, builder, *p) for p in parts]
            )
        return argument

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return disowned(context, builder, value, arguments[0])

    return value(value), generate


@inlined
def draw(seed: int, counter: int) -> np.uint64:
    """Number `counter` of the stream `seed` (SplitMix64): no state to share or to save."""
    bits = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(seed: int, counter: int) -> float:
    """A draw from 0 (included) to 1."""
    return np.int64(draw(seed, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def permutation(seed: int, count: int) -> np.ndarray:
    order = np.empty(count, np.int64)
    for last in range(count):
        other = int(uniform(seed, last) * (last + 1))
        order[last] = order[other]
        order[other] = last
    return order
