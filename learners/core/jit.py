"""Compile kernels with numba, into a cache that cannot go stale.

numba notices an edit to a kernel's own file, but not to the kernels that it calls. A kernel
here calls only those of its own folder and of `core`, so their text and the protocol's name its
cache.
"""

import functools
import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from m3mpi.learners.core import internals

Kernel = Callable[..., Any]
_ALWAYS = {"nogil": True, "error_model": "numpy"}


def _has_room(folder: Path) -> bool:
    """Only a write shows a full quota."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            return bool(file.write(b"\0"))
    except OSError:
        return False


@functools.cache
def cache_root() -> Path:
    """The user's cache folder or, under a read-only or full home, a private temporary one."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    temporary = Path(tempfile.gettempdir())
    chosen = Path(os.environ.get("NUMBA_CACHE_DIR") or home) / "m3mpi"
    for root in (chosen, temporary / f"m3mpi-{os.getuid()}"):
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        # The cache holds machine code, so a folder that someone else made is not trusted.
        if root.stat().st_uid == os.getuid() and _has_room(root):
            return root
    return Path(tempfile.mkdtemp(prefix="m3mpi-"))


@functools.cache
def _cache_for(folder: Path) -> str:
    core = Path(__file__).parent
    sources = sorted({*folder.glob("*.py"), *core.rglob("*.py"), core.parent / "protocol.py"})
    text = b"".join(source.read_bytes() for source in sources) + numba.__version__.encode()
    return str(cache_root() / hashlib.sha256(text).hexdigest()[:16])


def _compiler(**options: Any) -> Callable[[Kernel], Kernel]:
    def decorate(function: Kernel) -> Kernel:
        folder = _cache_for(Path(inspect.getfile(function)).parent)
        return internals.compiled(function, folder, _ALWAYS | options)

    return decorate


kernel = _compiler()
# For hot loops that allocate nothing: their array views cost no reference counting.
leaf = _compiler(_nrt=False)
# For helpers of a few instructions, which must vanish into their callers.
inlined = _compiler(forceinline=True, _nrt=False)
# Goes above `kernel` or `leaf`, for a long step that only some jobs take or that several kernels
# share. It is compiled once, when a run first reaches it, and is no part of its callers.
on_demand = internals.on_demand
