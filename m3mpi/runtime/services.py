"""What the ranks keep between orders: shared memory, the file server and the watchdog.

All ranks must call each method together, which the executor sees to. NumPy is imported only where
it is needed, so that commands without data start quickly.
"""

import time
from collections.abc import Callable
from typing import Any

from m3mpi.dataset.resident import Resident
from m3mpi.io.packing import unpacked
from m3mpi.runtime.nodes import Nodes
from m3mpi.runtime.timeline import Timeline
from m3mpi.runtime.watchdog import Watchdog


class Services:
    def __init__(self, comm: Any, nodes: Nodes, resident: Resident, timeline: Timeline) -> None:
        self.comm, self.nodes, self.resident, self.timeline = comm, nodes, resident, timeline
        self._memories: dict[str, Any] = {}  # behind the resident's `shared` and `rows`
        self._server: Any = None
        self._watchdog: Watchdog | None = None

    def watch_hosts(self, seconds: int) -> None:
        """From now on, the job ends if one of its hosts is silent for so long."""
        nodes = self.nodes
        if nodes.far_ranks and nodes.leaders and nodes.is_thread_safe:
            self._watchdog = Watchdog(nodes.leaders, nodes.hosts, seconds)

    def spread(self, pieces: list[memoryview]) -> Callable[[], Any]:
        """Returns what unpickles the value whose pieces rank 0 gives, in place of the last one."""
        from m3mpi.runtime.sharing import spread

        began = time.time()
        memory, places = spread(pieces, self.comm, self.nodes)
        self.resident.shared = None
        self._free("shared")
        self._memories["shared"] = memory
        if self.comm.rank:
            self.timeline.spans.append(("distribute", began, time.time()))
        return lambda: unpacked(memory.memory.data, places)

    def allocate(self, size: int) -> None:
        from m3mpi.runtime.sharing import NodeMemory

        self._free("rows")
        self._memories["rows"] = memory = NodeMemory.allocate(size, self.nodes)
        memory.clear()
        self.resident.rows = memory.memory

    def combine(self) -> None:
        with self.timeline.phase("distribute"):
            self._memories["rows"].combine()

    def serve_files(self) -> None:
        from m3mpi.runtime.remote import FileServer

        self._server = self._server or FileServer(self.comm)
        self.resident.read_remote = self._server.read_into

    def _free(self, role: str) -> None:
        if memory := self._memories.pop(role, None):
            memory.free()

    def close(self) -> None:
        self.resident.shared = self.resident.rows = None
        if self._server:
            self._server.close()
        for role in list(self._memories):
            self._free(role)
        if self._watchdog:
            self._watchdog.close()
