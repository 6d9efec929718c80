"""Ending a job that has lost a host. MPI itself would wait for ever on a link that is cut.

The first ranks of the nodes form a ring, in which each sends a heartbeat to the next and listens
for that of the one before. So no rank has more to do on many nodes than on two.
"""

import os
import re
import sys
import threading
from typing import Any

from m3mpi.errors import STOPPED, InputError

DEFAULT_SECONDS = 120
# So many missed heartbeats end the job. Counting them, not seconds, lets a job be suspended.
_BEATS = 10
_BEAT, _LAST = range(2)


def host_timeout(comm: Any) -> int:
    """Collective. The seconds that rank 0's environment allows a host to be silent."""
    given = os.environ.get("M3MPI_HOST_TIMEOUT") or str(DEFAULT_SECONDS)
    given = comm.bcast(given) if comm else given
    if not re.fullmatch("[0-9]{1,9}", given) or int(given) == 0:
        raise InputError(f"M3MPI_HOST_TIMEOUT must be whole seconds, at least 1, not {given!r}")
    return int(given)


class Watchdog:
    """Made and closed by the nodes' first ranks together."""

    def __init__(self, leaders: Any, hosts: list[str], seconds: int) -> None:
        self.comm, self._is_closed = leaders.Dup(), threading.Event()
        self.seconds = seconds
        self.previous, self.next = ((self.comm.rank + step) % self.comm.size for step in (-1, 1))
        self._host = hosts[self.previous]
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        silent, sent, has_ended = 0, list[Any](), False
        while not self._is_closed.wait(self.seconds / _BEATS):
            sent = [beat for beat in sent if not beat.Test()]
            sent.append(self.comm.Isend(b"", self.next, _BEAT))
            silent, has_ended = (0, True) if has_ended else self._listen(silent + 1)
            self._give_up_if(silent >= _BEATS)
        sent.append(self.comm.Isend(b"", self.next, _LAST))
        for nap in range(1000 * self.seconds, -1, -1):
            has_ended = has_ended or self._listen(0)[1]
            if has_ended and all(beat.Test() for beat in sent):
                return
            self._give_up_if(nap == 0)
            threading.Event().wait(0.001)

    def _listen(self, silent: int) -> tuple[int, bool]:
        """The beats missed so far, and whether the other rank has said that it is ending."""
        from mpi4py import MPI

        status = MPI.Status()
        # One probe need not find a message that has arrived, since it also drives the library.
        while any(self.comm.Iprobe(self.previous, status=status) for _ in range(3)):
            self.comm.Recv(bytearray(), self.previous, status.tag)
            if status.tag == _LAST:
                return 0, True
            silent = 0
        return silent, False

    def _give_up_if(self, is_lost: bool) -> None:
        if is_lost:
            print(
                f"m3mpi: stopped, since {self._host} has been silent for {self.seconds} s; "
                "run the same command again to resume",
                file=sys.stderr,
                flush=True,
            )
            os._exit(STOPPED)  # MPI_Abort would wait for the lost host too.

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()
        self.comm.Free()
