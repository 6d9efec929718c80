"""Handing freed memory back, so that one step's peak does not add to the next one's."""

import ctypes
import sys


def release() -> None:
    """Allocators keep what their threads have freed, until they are asked for it."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
