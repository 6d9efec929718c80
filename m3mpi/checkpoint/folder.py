"""The checkpoint folder beside an output: a lock, journals, and the progress of long modules.

Files are named by a key of the data and options, so one job never reads or removes another's.
"""

import contextlib
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from m3mpi.checkpoint.journal import (
    Entry,
    Journal,
    Spool,
    append_record,
    entries_in,
    intact_records,
)
from m3mpi.checkpoint.lock import Lock
from m3mpi.config import options
from m3mpi.errors import InputError
from m3mpi.io.files import replacing, writing

_SCRATCH = "scratch"  # stands for the key where checkpoints are off


class Sink:
    """Where finished modules are gathered. This one holds them in memory."""

    every = float("inf")
    spool: Spool | None = None
    marker: Path | None = None  # a file of this run, which shows which ranks see its folder

    def free_bytes(self) -> int | None:
        return None

    def open(self, key: str, modules: int) -> Journal:
        self.journal = Journal(modules)
        return self.journal

    def add(self, entry: Entry) -> None:
        self.journal.add(self.spool.store(entry) if self.spool else entry)

    def progress(self) -> dict[int, np.ndarray]:
        return {}

    def keep(self, module: int, state: np.ndarray) -> None:
        pass


class Checkpoint(Sink):
    def __init__(
        self, output: Path, settings: options.Checkpoint, warn: Callable[[str], None]
    ) -> None:
        target = output.resolve()
        self.folder = target.with_name(f"{target.name}.checkpoint")
        self.output, self.enabled, self.warn = output, settings.enabled, warn
        self.every = settings.every_seconds if settings.enabled else Sink.every
        self.keys: list[str] = []
        self._lock = Lock(self.folder)
        self.marker: Path = self.folder / f"{uuid.uuid4().hex}.run"

    def __enter__(self) -> Self:
        with writing(self.folder):
            if not self._lock.acquire(self.marker):
                raise InputError(
                    f"another run is writing {self.output}; wait, or choose another output"
                )
            self._tidy()
            self.marker.touch()
        return self

    def _tidy(self) -> None:
        """Removes what no later run can use."""
        for path in self.folder.iterdir():
            empty = path.suffix == ".modules" and path.stat().st_size == 0
            if empty or path.suffix in (".part", ".run") or path.name.startswith(_SCRATCH):
                path.unlink(missing_ok=True)

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            if self._lock.is_held:
                self._tidy()
        with contextlib.suppress(OSError):
            self._lock.release()
            self.folder.rmdir()  # which fails while it holds any work

    def free_bytes(self) -> int | None:
        """Work that is already saved counts as free, since it need not be written again."""
        held = sum(path.stat().st_size for path in self.folder.iterdir() if path.suffix != ".run")
        return shutil.disk_usage(self.folder).free + held

    def open(self, key: str, modules: int) -> Journal:
        self.keys.append(key if self.enabled else f"{_SCRATCH}{len(self.keys)}")
        self.spool = Spool(self.marker, self.keys[-1], self.every)
        journal = super().open(key, modules)
        for path in sorted(self.folder.glob(f"{self.keys[-1]}.*.modules")):
            for entry in entries_in(path):
                journal.add(entry)
        return journal

    def progress(self) -> dict[int, np.ndarray]:
        """What each unfinished module last saved."""
        saved = {}
        for path in self.folder.glob(f"{self.keys[-1]}.*.progress") if self.enabled else ():
            module = int(path.name.split(".")[1])
            content = path.read_bytes() if self.journal.starts[module] < 0 else b""
            for _, body in intact_records(content):
                saved[module] = np.frombuffer(body, np.int64).copy()
        return saved

    def keep(self, module: int, state: np.ndarray) -> None:
        if self.enabled:
            path = self.folder / f"{self.keys[-1]}.{module}.progress"
            with replacing(path) as draft, draft.open("wb") as file:
                append_record(file, state)

    def discard(self) -> None:
        """Removes this job's files, once the network is safely written."""
        for key in self.keys:
            for path in self.folder.glob(f"{key}.*"):
                path.unlink()
        if any(path.suffix in (".modules", ".progress", ".rows") for path in self.folder.iterdir()):
            self.warn(
                f"{self.folder} holds a checkpoint for other data or options; it was left alone"
            )
