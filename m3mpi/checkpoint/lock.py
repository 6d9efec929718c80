"""Keeping a second run out of a folder, on file systems that may have no `flock`.

The lock is the highest of the files `lock`, `lock.1`, `lock.2` and so on, each made with O_EXCL.
Its owner touches it every second. A run takes over from a dead owner by making the next file,
which only one can do.
"""

import contextlib
import itertools
import os
import threading
import time
from pathlib import Path

BEAT_SECONDS, PATIENCE_SECONDS = 1.0, 8.0


def _identity(pid: int) -> str:
    """A process's host and namespace, its id and its start time. Empty if it does not run."""
    try:
        machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        place = f"{os.uname().nodename}/{machine}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""
    return "" if state == "Z" else f"{place} {pid} {fields[18]}"


def _read(path: Path) -> tuple[str, float]:
    """NFS shows another node's changes only to a fresh open."""
    with path.open() as file:
        return file.read(), os.fstat(file.fileno()).st_mtime


class Lock:
    def __init__(self, folder: Path) -> None:
        self.folder, self._is_released = folder, threading.Event()

    def _path(self, number: int) -> Path:
        return self.folder / (f"lock.{number}" if number else "lock")

    def acquire(self, marker: Path) -> bool:
        """False if a living run holds it. It also creates `marker`, a file of this run."""
        while True:
            # A run that is ending may remove the folder, or its lock, at any moment.
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                self.folder.mkdir(exist_ok=True)
                marker.touch()
                self.number = next(n for n in itertools.count() if not self._path(n).exists())
                if self.number and self._is_alive(self._path(self.number - 1), marker):
                    marker.unlink(missing_ok=True)
                    return False
                with self._path(self.number).open("x") as file:
                    file.write(_identity(os.getpid()))
                threading.Thread(target=self._beat, daemon=True).start()
                marker.touch()
                return True
            if not self.folder.parent.is_dir() or self.folder.is_file():
                self.folder.mkdir()  # Nothing will change, so let the system say what is wrong.

    def _is_alive(self, path: Path, marker: Path) -> bool:
        owner, touched = _read(path)
        theirs, ours = owner.split(), _identity(os.getpid()).split()
        if len(theirs) == 3 and theirs[:1] == ours[:1]:
            return _identity(int(theirs[1])) == owner
        # Both times are the file server's, so the nodes' clocks do not matter.
        deadline = time.monotonic() + PATIENCE_SECONDS - max(_read(marker)[1] - touched, 0)
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if _read(path)[1] != touched:
                return True
        return False

    def _beat(self) -> None:
        while not self._is_released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._path(self.number))

    @property
    def is_held(self) -> bool:
        """False if this run stalled for so long that another took over."""
        return not self._path(self.number + 1).exists()

    def release(self) -> None:
        self._is_released.set()
        for number in range(self.number + 1 if self.is_held else 0):
            self._path(number).unlink(missing_ok=True)
