"""All that m3mpi takes from numba beyond its documented interface.

setup.cfg declares the range of numba versions for which these names are known to hold.
"""

import contextlib
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import cgutils, compiler, event, serialize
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


class _Cache:
    """Stands in for numba's, whose index needs locks, and which fails on a damaged or full disk.

    Each signature has a file for each kind of CPU, with a checksum, and is put in place whole.
    """

    def __init__(self, function: Any, folder: str) -> None:
        constants = [cell.cell_contents for cell in function.__closure__ or ()]
        self.cache_path, self.name = (
            folder,
            f"{function.__module__}.{function.__qualname__}{constants}",
        )

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = f"{self.name}{signature}{codegen.magic_tuple()}{sys.version}"
        return Path(self.cache_path, f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if xxhash.xxh3_64_digest(content[8:]) != content[:8]:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content[8:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.lifted or result.library.has_dynamic_globals:
            return
        path, content = self._path(signature, result.codegen), serialize.dumps(result._reduce())
        draft = path.with_suffix(f".{uuid.uuid4().hex}.part")
        with contextlib.suppress(OSError):  # The kernel then serves this run alone.
            try:
                path.parent.mkdir(exist_ok=True)
                draft.write_bytes(xxhash.xxh3_64_digest(content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def cached(function: Callable[..., Any], folder: str, **options: Any) -> Any:
    """The function, compiled on first use into a cache in that folder."""
    compiled = numba.njit(no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _Cache(function, folder)
    return compiled


def on_compiling(call: Callable[[], None]) -> None:
    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            call()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())
