"""All that m3mpi takes from numba beyond its documented interface.

setup.cfg declares the range of numba versions for which these names are known to hold.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils, event
from numba.core.registry import cpu_target

NO_COUNTING = {"_nrt": False}  # Array views then cost no reference counting.
unpack_tuple = cgutils.unpack_tuple
stack_slots = cgutils.alloca_once
declared_function = cgutils.get_or_insert_function


def cpu_features() -> str:
    return str(cpu_target.target_context.codegen().magic_tuple()[2])


def load_compiler() -> None:
    cpu_target.target_context.refresh()


def without_owner(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array's value in generated code, with no reference to whatever owns its memory."""
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


def cached(function: Callable[..., Any], folder: str, **options: Any) -> Any:
    """The function, compiled on first use into a cache in that folder."""
    # numba reads this setting while it decorates, so the user's own kernels keep theirs.
    settings: Any = numba.config
    users_folder, settings.CACHE_DIR = settings.CACHE_DIR, folder
    try:
        compiled = numba.njit(cache=True, no_cfunc_wrapper=True, **options)(function)
    finally:
        settings.CACHE_DIR = users_folder
    save = compiled._cache.save_overload

    def save_in_turn(*arguments: Any) -> None:
        """Ranks that saved two signatures at once could give both the same file."""
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, "lock"), "ab") as lock:
            with contextlib.suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            save(*arguments)

    compiled._cache.save_overload = save_in_turn
    return compiled


def on_compiling(call: Callable[[], None]) -> None:
    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            call()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())
