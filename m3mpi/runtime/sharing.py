"""Arrays that are held once on each node, and objects made of such arrays."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from m3mpi.io.packing import ALIGNMENT, places_for
from m3mpi.limits import has_window
from m3mpi.runtime.nodes import Nodes

_MESSAGE_BYTES = 1 << 30  # Open MPI refuses a message of 2 GiB.


class NodeMemory(NamedTuple):
    """Bytes that a node's ranks share, or of which each has a copy if there is no `window`."""

    memory: np.ndarray
    window: Any
    comms: list[Any]  # over which the copies are brought to agree, in this order

    @classmethod
    def allocate(cls, size: int, nodes: Nodes) -> NodeMemory:
        """Collective."""
        from mpi4py import MPI

        node, leaders = nodes.local, nodes.leaders
        if node.size > 1 and node.bcast(has_window(size + ALIGNMENT, node.size)):
            window = MPI.Win.Allocate_shared((size + ALIGNMENT) * (node.rank == 0), 1, comm=node)
            memory = np.asarray(window.Shared_query(0)[0])
            window.Fence()
            skip = node.bcast(-memory.ctypes.data % ALIGNMENT)
            return cls(memory[skip : skip + size], window, [leaders] if leaders else [])
        memory = np.empty(size + ALIGNMENT, np.uint8)
        skip = -memory.ctypes.data % ALIGNMENT
        return cls(memory[skip : skip + size], None, [comm for comm in (leaders, node) if comm])

    def _messages(self) -> list[np.ndarray]:
        return [
            self.memory[at : at + _MESSAGE_BYTES]
            for at in range(0, len(self.memory), _MESSAGE_BYTES)
        ]

    def fence(self) -> None:
        if self.window:
            self.window.Fence()

    def broadcast(self) -> None:
        """Collective. All get what rank 0 wrote."""
        for comm, part in itertools.product(self.comms, self._messages()):
            comm.Bcast(part)
        self.fence()

    def clear(self) -> None:
        """Collective. Makes ready for `combine`."""
        if any(comm.size > 1 for comm in self.comms):
            self.memory[:] = 0
        self.fence()

    def combine(self) -> None:
        """Collective. All get what anyone wrote, given that no two wrote the same bytes."""
        from mpi4py import MPI

        self.fence()
        for comm, part in itertools.product(self.comms[::-1], self._messages()):
            if comm.size > 1:
                comm.Allreduce(MPI.IN_PLACE, part, MPI.BOR)
        for part in () if self.window else self._messages():
            self.comms[-1].Bcast(part)
        self.fence()

    def free(self) -> None:
        if self.window:
            self.window.Free()


def spread(pieces: list[memoryview], world: Any, nodes: Nodes) -> tuple[NodeMemory, list[slice]]:
    """Collective. Memory that holds rank 0's pieces, and their places in it."""
    places = world.bcast(places_for(pieces))
    held = NodeMemory.allocate(places[-1].stop, nodes)
    for place, piece in zip(places, pieces, strict=False):
        held.memory[place] = np.frombuffer(piece, np.uint8)
    held.broadcast()
    return held, places
