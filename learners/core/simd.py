"""Short vectors for numba kernels.

LLVM maps them onto whatever registers the CPU has. Each lane does the same operations in the
same order, so a value never depends on its neighbours or on the shape of its block.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from m3mpi.learners.core import internals
from m3mpi.learners.core.jit import inlined

WIDTH = 16
# The widest vector of which the registers hold six, with room to spare for operands.
WIDE = 64 if "+avx512f" in internals.cpu_features() else 16

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.width))


def _operation(typing: Callable[..., Any]) -> Any:
    """An intrinsic from a function of types that returns its result type and IR builder."""

    @intrinsic(prefer_literal=True)
    def operation(_: Any, *given: Any) -> Any:
        kinds = tuple(given[0]) if isinstance(given[0], types.StarArgTuple) else given
        result, build = typing(*kinds)

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            return build(context, builder, *internals.unpack_tuple(builder, packed[0]))

        return result(types.StarArgTuple.from_types(kinds)), generate

    return operation


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A vector as it is, or a scalar copied to every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), _INT(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT, vector.width)(None))


def _lanewise(build: Callable[..., Any]) -> Any:
    """An operation on vectors of one type, any but one of which may be given as a scalar."""

    def typing(*kinds: Any) -> Any:
        vector = next(kind for kind in kinds if isinstance(kind, Vector))

        def lower(context: Any, builder: Any, *values: Any) -> Any:
            pairs = zip(values, kinds, strict=True)
            return build(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

        return vector, lower

    return _operation(typing)


def _call(
    builder: Any,
    name: str,
    result: Any,
    *values: Any,
    flags: tuple[str, ...] = (),
    suffix: str = "",
) -> Any:
    vector = values[-1].type
    signature = ir.FunctionType(result, [value.type for value in values])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}{suffix}"
    function = internals.declared_function(builder.module, signature, full_name)
    return builder.call(function, values, fastmath=flags)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, vector: Vector) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(vector).as_pointer())


@_operation
def load(array: Any, _: Any, width: Any) -> Any:
    """load(array, at, width): the values from a flat position on. Bounds are not checked."""
    vector = Vector(array.dtype, width.literal_value)
    return vector, lambda context, builder, values, at, _: builder.load(
        _address(context, builder, array, values, at, vector), align=1
    )


@_operation
def load_first(array: Any, _: Any, __: Any, width: Any) -> Any:
    """load_first(array, at, count, width): as `load`, with zeros after so many lanes."""
    vector = Vector(array.dtype, width.literal_value)
    numbers = Vector(types.int32, vector.width)

    def lower(context: Any, builder: Any, values: Any, at: Any, count: Any, _: Any) -> Any:
        places = context.get_value_type(numbers)(list(range(vector.width)))
        mask = builder.icmp_signed(
            "<", places, _spread(context, builder, count, types.int64, numbers)
        )
        zeros = context.get_value_type(vector)(None)
        address = _address(context, builder, array, values, at, vector)
        return _call(
            builder, "masked.load", zeros.type, address, _INT(1), mask, zeros, suffix=".p0"
        )

    return vector, lower


@_operation
def store(array: Any, _: Any, vector: Vector) -> Any:
    """store(array, at, vector)"""

    def lower(context: Any, builder: Any, values: Any, at: Any, lanes: Any) -> Any:
        builder.store(lanes, _address(context, builder, array, values, at, vector), align=1)
        return context.get_dummy_value()

    return types.none, lower


@_operation
def splat(value: Any, width: Any) -> Any:
    """splat(value, width): a vector with the value in every lane, of float32 or of bytes."""
    vector = Vector(value if value == types.uint8 else types.float32, width.literal_value)
    return vector, lambda context, builder, one, _: _spread(context, builder, one, value, vector)


@_operation
def transpose(array: Any, *_: Any) -> Any:
    """transpose(array, at, stride): flips a square of WIDTH vectors in place."""
    vector, half = Vector(array.dtype, WIDTH), WIDTH // 2
    masks = [
        ir.VectorType(_INT, WIDTH)([first + i // 2 + i % 2 * WIDTH for i in range(WIDTH)])
        for first in (0, half)
    ]

    def lower(context: Any, builder: Any, values: Any, at: Any, stride: Any) -> Any:
        places = [builder.add(at, builder.mul(stride, at.type(i))) for i in range(WIDTH)]
        addresses = [_address(context, builder, array, values, place, vector) for place in places]
        lines = [builder.load(address, align=1) for address in addresses]
        for _ in range(half.bit_length()):  # log2(WIDTH) perfect shuffles make a transposition
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for line, address in zip(lines, addresses, strict=True):
            builder.store(line, address, align=1)
        return context.get_dummy_value()

    return types.none, lower


@_operation
def convert(given: Vector, dtype: Any) -> Any:
    """convert(vector, np.float64): to floats, or to integers at least as wide."""
    wanted = Vector(dtype.dtype, given.width)
    if isinstance(given.dtype, types.Float):
        step = "fpext" if isinstance(wanted.dtype, types.Float) else "fptosi"
    else:
        step = "uitofp" if isinstance(wanted.dtype, types.Float) else "sext"
    return wanted, lambda context, builder, lanes, _: getattr(builder, step)(
        lanes, context.get_value_type(wanted)
    )


@_operation
def largest(vector: Vector) -> Any:
    return vector.dtype, lambda _, builder, lanes: _call(
        builder, "vector.reduce.fmax", lanes.type.element, lanes, flags=("nnan",)
    )


@_operation
def total(vector: Vector) -> Any:
    """Floats are added half to half, so that every processor rounds them alike."""

    def lower(_: Any, builder: Any, lanes: Any) -> Any:
        lane = lanes.type.element
        if isinstance(lane, ir.IntType):
            return _call(builder, "vector.reduce.add", lane, lanes)
        while half := lanes.type.count // 2:
            masks = (ir.VectorType(_INT, half)(list(range(at, at + half))) for at in (0, half))
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, mask) for mask in masks))
        return builder.extract_element(lanes, _INT(0))

    return vector.dtype, lower


@_operation
def add_where(vector: Vector, bits: Any, addend: Any) -> Any:
    """add_where(integers, bits, addend): adds in the lanes whose bit is set."""

    def lower(context: Any, builder: Any, lanes: Any, word: Any, other: Any) -> Any:
        mask = builder.bitcast(word, ir.VectorType(ir.IntType(1), bits.bitwidth))
        added = builder.add(lanes, _spread(context, builder, other, addend, vector))
        return builder.select(mask, added, lanes)

    return vector, lower


@_operation
def count_equal(tallies: Vector, values: Vector, wanted: Any) -> Any:
    """count_equal(tallies, values, wanted): adds 1 in the lanes that hold the wanted integer."""

    def lower(context: Any, builder: Any, sums: Any, lanes: Any, one: Any) -> Any:
        equal = builder.icmp_unsigned("==", lanes, _spread(context, builder, one, wanted, values))
        return builder.add(sums, builder.zext(equal, sums.type))

    return tallies, lower


@_operation
def popcount(word: Any) -> Any:
    return types.int64, lambda _, builder, bits: builder.ctpop(bits)


@_operation
def prefetch(array: Any, _: Any) -> Any:
    """prefetch(array, at): starts to fetch a flat position that will be read soon."""

    def lower(context: Any, builder: Any, values: Any, at: Any) -> Any:
        address = _address(context, builder, array, values, at, Vector(array.dtype, 1))
        signature = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer(), _INT, _INT, _INT])
        function = internals.declared_function(builder.module, signature, "llvm.prefetch.p0")
        read, keep, data = _INT(0), _INT(3), _INT(1)
        builder.call(
            function, [builder.bitcast(address, ir.IntType(8).as_pointer()), read, keep, data]
        )
        return context.get_dummy_value()

    return types.none, lower


def _times_power_of_two(builder: Any, value: Any, exponent: Any) -> Any:
    """The exponent is the integer in the last bits of a float."""
    integers = ir.VectorType(_INT, value.type.count)
    shifted = builder.shl(builder.bitcast(exponent, integers), integers([23] * integers.count))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), shifted), value.type)


def _count_common_bits(builder: Any, a: Any, b: Any) -> Any:
    integers = ir.VectorType(_INT, a.type.count)
    both = builder.and_(builder.bitcast(a, integers), builder.bitcast(b, integers))
    return builder.sitofp(_call(builder, "ctpop", integers, both), a.type)


# common_bits(a, b) counts, in each lane, the bits that are set in both.
common_bits = _lanewise(_count_common_bits)
fma = _lanewise(lambda builder, a, b, c: _call(builder, "fmuladd", a.type, a, b, c))
integer_fma = _lanewise(lambda builder, a, b, c: builder.add(builder.mul(a, b), c))
# where_greater(a, b, x, y) is x in the lanes where a > b, and y in the others.
where_greater = _lanewise(
    lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y)
)
_ldexp = _lanewise(_times_power_of_two)


def _define(symbol: Any, build: Callable[..., Any]) -> None:
    operation = _lanewise(build)

    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # numba wants the two signatures alike
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: operation(a, b)
        return None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@inlined
def maximum(a: Any, b: Any) -> Any:
    return where_greater(a, b, a, b)


@inlined
def minimum(a: Any, b: Any) -> Any:
    return where_greater(b, a, a, b)


@inlined
def exp2(power: Any) -> Any:
    """2 ** power to float32 precision, for a power from -120 to 120. Others give nonsense."""
    whole = power + _ROUNDER
    rest = power - (whole - _ROUNDER)
    series = fma(rest, _EXP2[0], _EXP2[1])
    series = fma(fma(fma(series, rest, _EXP2[2]), rest, _EXP2[3]), rest, _EXP2[4])
    return _ldexp(fma(series, rest, 1.0), whole)


@inlined
def tanh(x: Any) -> Any:
    decay = exp2(maximum(maximum(x, 0.0 - x) * (-2 / np.log(2.0)), -60.0))
    size = (1.0 - decay) / (1.0 + decay)
    return where_greater(x, 0.0, size, 0.0 - size)


@inlined
def padded(count: int) -> int:
    """The count, rounded up to whole vectors."""
    return (count + WIDTH - 1) // WIDTH * WIDTH


# A float32 this large has no fraction, so a sum with it has the nearest integer in its last bits.
_ROUNDER = 1.5 * 2**23
# A least-squares fit of (2 ** x - 1) / x on -0.5..0.5, highest power first.
_EXP2 = (0.00132186725, 0.00967169794, 0.0555089295, 0.24022238, 0.693146856)
