"""The checkpoint folder beside an output: a lock, journals, and the progress of long modules.

Files are named by a key of the data and options, so one job never reads or removes another's.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Self

import numpy as np

from learners.protocol import Fitted
from m3mpi import options
from m3mpi.errors import InputError
from m3mpi.files import replacing, writing
from m3mpi.parallel.journal import Journal, append_record, sound_records


class Memory:
    """Where a network that is not written to a file gathers its modules."""

    every = float("inf")

    def free_bytes(self) -> int | None:
        return None

    def open(self, key: str, modules: int) -> Journal:
        self.journal = Journal(modules)
        return self.journal

    def add(self, modules: np.ndarray, fitted: Fitted) -> None:
        self.journal.add(modules, fitted)

    def progress(self) -> dict[int, np.ndarray]:
        return {}

    def keep(self, module: int, state: np.ndarray) -> None:
        pass


class Checkpoint(Memory):
    def __init__(
        self, output: Path, settings: options.Checkpoint, warn: Callable[[str], None]
    ) -> None:
        target = output.resolve()
        self.folder = target.with_name(f"{target.name}.checkpoint")
        self.output, self.enabled, self.warn = output, settings.enabled, warn
        self.every = settings.every_seconds if settings.enabled else Memory.every
        self.keys: list[str] = []
        self._files: list[IO[bytes]] = []
        self._synced = time.monotonic()

    def __enter__(self) -> Self:
        with writing(self.folder):
            while not self._lock():
                self._files.pop().close()
            for draft in self.folder.glob(".*.part"):
                draft.unlink()
        return self

    def _lock(self) -> bool:
        """False if a run that was ending removed the lock file meanwhile."""
        self.folder.mkdir(exist_ok=True)
        path = self.folder / "lock"
        self._files.append(path.open("ab"))
        try:
            fcntl.flock(self._files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is writing {self.output}; wait, or choose another output"
            ) from None
        except OSError as error:
            # Some cluster file systems have no locks. Hashes and the final rename still protect.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        return path.exists() and os.path.samestat(path.stat(), os.fstat(self._files[-1].fileno()))

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            for key in self.keys:
                journal = self.folder / f"{key}.modules"
                if journal.exists() and journal.stat().st_size == 0:
                    journal.unlink()
            (self.folder / "lock").unlink()
            self.folder.rmdir()  # which fails while it holds any work
        for file in self._files:
            with contextlib.suppress(OSError):  # a full disk has been reported already
                file.close()

    def free_bytes(self) -> int | None:
        held = sum(path.stat().st_size for path in self.folder.iterdir())
        return shutil.disk_usage(self.folder).free + held

    def open(self, key: str, modules: int) -> Journal:
        self.keys.append(key)
        with writing(self.folder):
            if self.enabled:
                self._files.append((self.folder / f"{key}.modules").open("a+b"))
            else:
                self._files.append(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
            self.journal = Journal(modules, self._files[-1])
        return self.journal

    def add(self, modules: np.ndarray, fitted: Fitted) -> None:
        with writing(self.folder):
            self.journal.add(modules, fitted)
            if time.monotonic() - self._synced >= self.every:
                self.journal.sync()
                self._synced = time.monotonic()

    def progress(self) -> dict[int, np.ndarray]:
        """What each unfinished module last saved."""
        saved = {}
        for path in self.folder.glob(f"{self.keys[-1]}.*.progress") if self.enabled else ():
            module = int(path.name.split(".")[1])
            content = path.read_bytes() if self.journal.starts[module] < 0 else b""
            for start, end in sound_records(content):
                saved[module] = np.frombuffer(content[start:end], np.int64).copy()
        return saved

    def keep(self, module: int, state: np.ndarray) -> None:
        if self.enabled:
            path = self.folder / f"{self.keys[-1]}.{module}.progress"
            with replacing(path) as draft, draft.open("wb") as file:
                append_record(file, state)

    def discard(self) -> None:
        """Once the network is safely written."""
        for key in self.keys if self.enabled else ():
            for path in self.folder.glob(f"{key}.*"):
                path.unlink()
        if any(path.name != "lock" for path in self.folder.iterdir()):
            self.warn(
                f"{self.folder} holds a checkpoint for other data or options; it was left alone"
            )
