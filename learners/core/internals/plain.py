"""Kernels by numba's documented interface alone: the same results, after a slower start."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], folder: str, options: dict[str, Any]) -> Any:
    """Nothing is cached, since ranks that write numba's index at once can mix up its entries."""
    public = {name: value for name, value in options.items() if not name.startswith("_")}
    return numba.njit(**public)(function)


def on_demand(entry: Any) -> Callable[..., Any]:
    """The step is compiled with its callers."""
    return entry


def load_runtime() -> None:
    """numba loads it when it first compiles."""
