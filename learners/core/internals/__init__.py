"""All that m3mpi takes from numba beyond its documented interface.

A numba that lacks any of those names compiles the kernels in its own way, on every run.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import event

from m3mpi.learners.core.internals import names

__all__ = ["compiled", "load_runtime", "on_demand"]

MISSING_NAMES = names.missing()
if MISSING_NAMES:
    from m3mpi.learners.core.internals.plain import compiled, load_runtime, on_demand
else:
    from m3mpi.learners.core.internals.cache import load_runtime
    from m3mpi.learners.core.internals.dispatch import compiled, on_demand


def cpu_features() -> str:
    chosen = numba.config.CPU_FEATURES
    return str(binding.get_host_cpu_features().flatten() if chosen is None else chosen)


def unpack_tuple(builder: ir.IRBuilder, packed: ir.Value) -> list[ir.Value]:
    return [builder.extract_value(packed, place) for place in range(len(packed.type.elements))]


def stack_slots(builder: ir.IRBuilder, kind: ir.Type, size: int) -> ir.Value:
    """They are made on entry to the function, since in a loop they would fill the stack."""
    with builder.goto_entry_block():
        return builder.alloca(kind, size)


def declared_function(module: ir.Module, signature: ir.FunctionType, name: str) -> ir.Function:
    return module.globals[name] if name in module.globals else ir.Function(module, signature, name)


def without_owner(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    """An array's value in generated code, with no reference to whatever owns its memory."""
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()  # numba's guide to extensions uses this name.


def on_compiling(call: Callable[[], None]) -> None:
    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            call()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())
