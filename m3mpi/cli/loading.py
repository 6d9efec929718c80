"""Loading code ahead of need, and saying when it has to be compiled."""

from typing import Any

from m3mpi.reporting import Reporter


def load_compiler(_: Any = None) -> None:
    """numba takes a while to start, which other ranks can spend while rank 0 reads."""
    from numba.core.registry import cpu_target

    import m3mpi.runtime.fitting
    import m3mpi.workflows.predict  # noqa: F401

    cpu_target.target_context.refresh()


def announce_compiling(reporter: Reporter) -> None:
    from numba.core import event

    class Once(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                reporter.say("compiling kernels; this happens once, and later runs start at once")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Once())
