"""How kernels are called: from Python, from other kernels, and on demand."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from m3mpi.learners.core.internals.cache import Cache
from m3mpi.learners.core.internals.library import compiling_once

_ON_DEMAND: dict[str, Entry] = {}
_RETURN_TYPES = {None: types.none, int: types.int64, bool: types.boolean}


def _general(kind: Any) -> Any:
    """The type whose code serves this one too: no constant, and no array marked read-only."""
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types(list(map(_general, kind)), kind.instance_class)
    return types.unliteral(kind)


class _Helper(CPUDispatcher):
    """A kernel as other kernels call it."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class Entry(CPUDispatcher):
    """A kernel as Python calls it. It is compiled on first use, into a cache in the folder."""

    def __init__(self, function: Any, folder: str, options: dict[str, Any]) -> None:
        options = options | {"nopython": True, "no_cfunc_wrapper": True}
        if function.__closure__:
            # Code from the cache is found by its name, which must tell a factory's kernels apart.
            constants = [cell.cell_contents for cell in function.__closure__]
            names = [value.name if isinstance(value, Entry) else value for value in constants]
            function.__qualname__ += f"_{zlib.crc32(str(names).encode()):x}"
        super().__init__(function, {}, options)
        self.name: str = f"{function.__module__}.{function.__qualname__}"
        self._cache = Cache(self.name, folder)
        self._compiler.compile = compiling_once()(self._compiler.compile)
        self.called_by_kernels = _Helper(function, {}, options | {"no_cpython_wrapper": True})

    @property
    def _numba_type_(self) -> Any:
        return self.typingctx.resolve_value_type(self.called_by_kernels)

    def compile(self, kinds: Any) -> Any:
        general = tuple(map(_general, kinds))
        entry_point = super().compile(general)
        if general != tuple(kinds):
            self._insert([kind._code for kind in kinds], entry_point, False)
        return entry_point


def compiled(function: Callable[..., Any], folder: str, options: dict[str, Any]) -> Any:
    return Entry(function, folder, options)


def _address(name: str, kinds: tuple[Any, ...], returned: Any) -> int:
    entry = _ON_DEMAND[name]
    entry.compile(kinds)
    result = entry.overloads[kinds]
    assert result.signature.return_type == returned, f"{name} does not return what it declares"
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _looked_up(context: Any, builder: Any, find: Callable[[], int]) -> Any:
    """Generates code that asks Python for an address the first time, and remembers it."""
    slot = cgutils.add_global_variable(
        builder.module, cgutils.voidptr_t, builder.module.get_unique_name("on_demand")
    )
    slot.linkage, slot.initializer = "internal", cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        finder = python.unserialize(python.serialize_object(find))
        address = python.call_function_objargs(finder, [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        builder.store(python.long_as_voidptr(address), slot)
        python.decref(address)
        python.decref(finder)
        python.gil_release(lock)
    return builder.load(slot)


def on_demand(entry: Any) -> Callable[..., Any]:
    """Makes other kernels call this one by its address. Its annotation gives its return type."""
    _ON_DEMAND[entry.name] = entry
    returned = _RETURN_TYPES[entry.py_func.__annotations__["return"]]

    @intrinsic
    def call(_: Any, *given: Any) -> Any:
        packed = given[0] if isinstance(given[0], types.StarArgTuple) else given
        kinds = tuple(map(_general, packed))

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            calls = context.call_conv
            find = functools.partial(_address, entry.name, kinds, returned)
            pointer = ir.PointerType(calls.get_function_type(returned, kinds))
            function = builder.bitcast(_looked_up(context, builder, find), pointer)
            arguments = cgutils.unpack_tuple(builder, values[0])
            status, result = calls.call_function(builder, function, returned, kinds, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                calls.return_status_propagate(builder, status)
            return result

        return returned(types.StarArgTuple.from_types(kinds)), generate

    entry.called_by_kernels = call
    return entry
