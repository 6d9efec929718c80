"""Loading code ahead of need, and saying when it has to be compiled."""

import functools
from typing import Any

from m3mpi.reporting import Reporter


def load_numba(_: Any = None) -> None:
    """All ranks start numba at once, so that none waits later while another does."""
    import m3mpi.prediction.predict
    import m3mpi.training.train  # noqa: F401
    from m3mpi.learners.core import internals

    internals.load_runtime()


def announce_compiling(reporter: Reporter) -> None:
    from m3mpi.learners.core import internals

    @functools.cache
    def say_once() -> None:
        reuse = "" if internals.MISSING_NAMES else "; later runs will reuse them"
        reporter.say(f"compiling kernels{reuse}")

    internals.on_compiling(say_once)
