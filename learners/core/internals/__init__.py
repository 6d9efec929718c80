"""All that m3mpi takes from numba beyond its documented interface.

setup.cfg declares the range of numba versions for which these names are known to hold.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, event
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

NO_COUNTING = {"_nrt": False}  # Array views then cost no reference counting.
unpack_tuple = cgutils.unpack_tuple
stack_slots = cgutils.alloca_once
declared_function = cgutils.get_or_insert_function


def cpu_features() -> str:
    return str(cpu_target.target_context.codegen().magic_tuple()[2])


def load_runtime() -> None:
    """All that cached code needs. numba would load its whole compiler, in ten times as long."""
    rtsys.initialize(cpu_target.target_context)


def without_owner(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array's value in generated code, with no reference to whatever owns its memory."""
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


def on_compiling(call: Callable[[], None]) -> None:
    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            call()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())
