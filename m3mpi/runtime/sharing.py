"""Arrays that are held once on each node, and objects made of such arrays."""

import itertools
import pickle
from typing import Any, NamedTuple

import numpy as np

from m3mpi.network.budget import has_window

_PIECE = 1 << 30  # Open MPI refuses a message of 2 GiB.
_LINE = 64


class NodeMemory(NamedTuple):
    """Bytes that a node's ranks share, or of which each has a copy if there is no `window`."""

    memory: np.ndarray
    window: Any
    comms: list[Any]  # over which the copies are brought to agree, in this order

    @classmethod
    def allocate(cls, size: int, node: Any, leaders: Any) -> "NodeMemory":
        """Collective."""
        from mpi4py import MPI

        if node.size > 1 and node.bcast(has_window(size + _LINE)):
            window = MPI.Win.Allocate_shared((size + _LINE) * (node.rank == 0), 1, comm=node)
            memory = np.asarray(window.Shared_query(0)[0])
            window.Fence()
            skip = node.bcast(-memory.ctypes.data % _LINE)
            return cls(memory[skip : skip + size], window, [leaders] if leaders else [])
        memory = np.empty(size + _LINE, np.uint8)
        skip = -memory.ctypes.data % _LINE
        return cls(memory[skip : skip + size], None, [own for own in (leaders, node) if own])

    def _pieces(self) -> list[np.ndarray]:
        return [self.memory[at : at + _PIECE] for at in range(0, len(self.memory), _PIECE)]

    def fence(self) -> None:
        if self.window:
            self.window.Fence()

    def broadcast(self) -> None:
        """Collective. All get what rank 0 wrote."""
        for comm, piece in itertools.product(self.comms, self._pieces()):
            comm.Bcast(piece)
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
        for comm, piece in itertools.product(self.comms[::-1], self._pieces()):
            if comm.size > 1:
                comm.Allreduce(MPI.IN_PLACE, piece, MPI.BOR)
        for piece in () if self.window else self._pieces():
            self.comms[-1].Bcast(piece)
        self.fence()

    def free(self) -> None:
        if self.window:
            self.window.Free()


def packed(value: Any) -> tuple[bytes, list[np.ndarray]]:
    """Its pickle, and apart from that the bytes of its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return outline, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]


def spread(value: Any, world: Any, node: Any, leaders: Any) -> tuple[Any, NodeMemory]:
    """Collective. Rank 0's `packed` value as each rank now has it, and its memory, to free."""
    outline, sources = value if world.rank == 0 else (b"", [])
    outline, sizes = world.bcast((outline, [len(source) for source in sources]))
    starts = [0, *itertools.accumulate(-(-size // _LINE) * _LINE for size in sizes)]
    held = NodeMemory.allocate(starts[-1], node, leaders)
    views = [held.memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    for view, source in zip(views, sources, strict=False):
        view[:] = source
    held.broadcast()
    return pickle.loads(outline, buffers=views), held
