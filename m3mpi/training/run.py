"""The surroundings of a run, none of which bears on its result."""

from typing import NamedTuple

from m3mpi.checkpoint.folder import Sink
from m3mpi.dataset.resident import Room
from m3mpi.model import budget
from m3mpi.reading.read import Reader
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime import memory
from m3mpi.runtime.executor import Executor


class Run(NamedTuple):
    executor: Executor
    sink: Sink
    reporter: Reporter
    grid: int | str = "auto"
    memory_mb: int | None = None
    may_use_disk: bool = False  # for rows that do not fit in memory

    @property
    def node(self) -> tuple[int, int]:
        """The ranks on a node, and the threads of each."""
        return self.executor.node_ranks, self.executor.threads[0]

    @property
    def room(self) -> Room:
        if not self.may_use_disk:
            return Room()
        return Room(
            budget.allowance(self.memory_mb, self.executor.node_ranks), str(self.sink.marker or "")
        )

    @property
    def reader(self) -> Reader:
        return Reader(self.executor, self.room)

    def limit_threads(self, most: int) -> None:
        """Fewer threads need less memory, and give the same result."""
        if most < self.executor.threads[0]:
            self.executor.use_threads(max(most, 1))
            self.reporter.say(f"memory allows only {plural(max(most, 1), 'thread')} on each rank")

    def release_memory(self) -> None:
        if self.memory_mb or self.may_use_disk:  # In a library it would slow small fits.
            self.executor.each(memory.release)
