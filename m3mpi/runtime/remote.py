"""Reading files that only another rank can see, for nodes that share no file system."""

import functools
import itertools
import os
import threading
from typing import Any

import numpy as np

from m3mpi.errors import InputError
from m3mpi.runtime.waiting import until

_REQUEST, _TAGS = 0, 30_000  # MPI promises tags up to 32,767.
_PIECE = 1 << 26


class FileServer:
    """Made and closed by all ranks together. A thread on each answers the others' requests."""

    def __init__(self, comm: Any) -> None:
        self.comm, self._tags, self._is_closed = comm.Dup(), itertools.count(), False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def read_into(self, rank: int, path: str, offset: int, out: np.ndarray) -> None:
        for first in range(0, len(out), _PIECE):
            piece, tag = out[first : first + _PIECE], 1 + next(self._tags) % _TAGS
            self.comm.send((self.comm.rank, tag, path, offset + first, len(piece)), rank, _REQUEST)
            until(functools.partial(self.comm.iprobe, rank, tag))
            if fault := self.comm.recv(source=rank, tag=tag):
                raise InputError(f"rank {rank} cannot read {path}: {fault}")
            until(self.comm.Irecv(piece, rank, tag).Test)

    def _serve(self) -> None:
        while True:
            until(lambda: self._is_closed or self.comm.iprobe(tag=_REQUEST))
            if self._is_closed:
                return
            rank, tag, path, offset, size = self.comm.recv(tag=_REQUEST)
            try:
                with open(path, "rb") as file:
                    content = os.pread(file.fileno(), size, offset)
                fault = "" if len(content) == size else "it is too short"
            except Exception as error:  # Whatever it is, the rank that asked must get an answer.
                fault = str(getattr(error, "strerror", None) or repr(error))
            self.comm.send(fault, rank, tag)
            if not fault:
                until(self.comm.Isend(content, rank, tag).Test)

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()
        self.comm.Free()
