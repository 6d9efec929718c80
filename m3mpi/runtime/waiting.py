"""Waiting without spinning. MPI's own waits would take the core from a thread that computes."""

import time
from typing import Any

POLL_SECONDS = 0.001


def announce(comm: Any, value: Any = None) -> Any:
    """A broadcast for which ranks may wait long."""
    arrival, nap = comm.Ibarrier(), 2e-5
    while not arrival.Test():
        time.sleep(nap)
        nap = min(2 * nap, POLL_SECONDS)
    return comm.bcast(value)
