"""Compiled kernels on disk."""

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import xxhash
from numba.core import compiler, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys


def load_runtime() -> None:
    """All that cached code needs. numba would load its whole compiler, in ten times as long."""
    rtsys.initialize(cpu_target.target_context)


class Cache:
    """Stands in for numba's, whose index needs locks, and which fails on a damaged or full disk.

    Each signature has a file for each kind of CPU, with a checksum, and is put in place whole.
    """

    def __init__(self, name: str, folder: str) -> None:
        self.name, self.cache_path = name, folder

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = f"{self.name}{signature}{codegen.magic_tuple()}{sys.version}"
        return Path(self.cache_path, f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        load_runtime()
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
        # The last part lists the helpers' environments, which only code that makes Python objects
        # uses. To load them would import their modules, and with those SciPy.
        content = serialize.dumps((*result._reduce()[:-1], ()))
        path = self._path(signature, result.codegen)
        draft = path.with_suffix(f".{uuid.uuid4().hex}.part")
        with contextlib.suppress(OSError):  # The kernel then serves this run alone.
            try:
                path.parent.mkdir(exist_ok=True)
                draft.write_bytes(xxhash.xxh3_64_digest(content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
