"""Waiting without spinning. MPI's own waits would take the core from a thread that computes."""

import time
from collections.abc import Callable
from typing import Any

POLL_SECONDS = 0.001
IDLE_POLL_SECONDS = 0.0001  # where the core has nothing else to do


def until(is_done: Callable[[], object], longest_nap: float = POLL_SECONDS) -> None:
    nap = 2e-5
    while not is_done():
        time.sleep(nap)
        nap = min(2 * nap, longest_nap)


def announce(comm: Any, value: Any = None) -> Any:
    """A broadcast for which ranks may wait long."""
    until(comm.Ibarrier().Test)
    return comm.bcast(value)
