"""Which ranks share a node, and how many cores each may use."""

import socket
from typing import Any

from m3mpi.runtime import launch
from m3mpi.runtime.timeline import sum_seconds


class Nodes:
    """Made and closed by all ranks of a communicator together, or by one process with None."""

    def __init__(self, comm: Any) -> None:
        allowed = launch.cores()
        self.threads = [launch.threads_for(allowed, [allowed])]  # for each rank
        self.cores = len(allowed)  # of all ranks together
        self.local: Any = None  # the communicator of this node's ranks
        self.leaders: Any = None  # that of each node's first rank; false on the other ranks
        self.hosts: list[str] = []  # in the order of the leaders
        self.far_ranks: set[int] = set()  # those on other nodes than rank 0's
        self.latency = 0.0  # seconds for a sum among the nodes
        self.is_thread_safe = False  # whether several threads may call MPI at once
        if comm:
            self._survey(comm, allowed)

    def _survey(self, comm: Any, allowed: set[int]) -> None:
        from mpi4py import MPI

        self.local = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.leaders = comm.Split(0 if self.local.rank == 0 else MPI.UNDEFINED)
        self.is_thread_safe = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        host = socket.gethostname()
        everyone = comm.allgather((host, allowed))
        neighbours = [cores for where, cores in everyone if where == host]
        self.threads = comm.allgather(launch.threads_for(allowed, neighbours))
        self.cores = len({(where, core) for where, cores in everyone for core in cores})
        leader_of = comm.allgather(self.local.bcast(comm.rank))
        self.hosts = [everyone[leader][0] for leader in sorted(set(leader_of))]
        self.far_ranks = {rank for rank, leader in enumerate(leader_of) if leader != 0}
        if self.far_ranks and self.leaders:
            self.latency = sum_seconds(self.leaders)

    def close(self) -> None:
        for comm in filter(None, (self.leaders, self.local)):
            comm.Free()
