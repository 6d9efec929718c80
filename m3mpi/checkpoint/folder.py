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
_WORK = ".modules", ".progress", ".rows", ".result"


class Sink:
    """Where finished modules are gathered. This one holds them in memory."""

    every = float("inf")
    # Begins the names of a command's journals, if a rerun may not open them all again.
    scope = ""
    marker: Path | None = None  # a file of this run, which shows which ranks see its folder

    def free_bytes(self) -> int | None:
        return None

    def open(self, key: str, modules: int) -> Journal:
        return Journal(modules)

    def progress(self, journal: Journal) -> dict[int, np.ndarray]:
        return {}

    def keep(self, journal: Journal, module: int, state: np.ndarray) -> None:
        pass

    def recall(self, key: str) -> bytes | None:
        return None

    def remember(self, results: dict[str, bytes]) -> None:
        pass


class Checkpoint(Sink):
    def __init__(
        self, output: Path, settings: options.Checkpoint, warn: Callable[[str], None]
    ) -> None:
        target = output.resolve()
        self.folder = target.with_name(f"{target.name}.checkpoint")
        self.output, self.enabled, self.warn = output, settings.enabled, warn
        self.every = settings.every_seconds if settings.enabled else Sink.every
        self._keys: set[str] = set()  # of this job's journals
        self._results: set[Path] = set()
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
        key = self.scope + key if self.enabled else f"{_SCRATCH}{uuid.uuid4().hex}"
        self._keys.add(key)
        journal = Journal(modules, Spool(self.marker, key, self.every))
        for path in sorted(self.folder.glob(f"{key}.*.modules")):
            for entry in entries_in(path):
                journal.add(entry)
        return journal

    def progress(self, journal: Journal) -> dict[int, np.ndarray]:
        """What each unfinished module last saved."""
        saved = {}
        for path in self.folder.glob(f"{journal.spool.key}.*.progress") if journal.spool else ():
            module = int(path.name.split(".")[1])
            if journal.starts[module] < 0 and (state := _read_record(path)):
                saved[module] = np.frombuffer(state, np.int64).copy()
        return saved

    def keep(self, journal: Journal, module: int, state: np.ndarray) -> None:
        if self.enabled and journal.spool:
            _write_record(self.folder / f"{journal.spool.key}.{module}.progress", state)

    def recall(self, key: str) -> bytes | None:
        """What `remember` was given under that key, in this run or an earlier one."""
        self._results.add(path := self.folder / f"{key}.result")
        return _read_record(path) if self.enabled and path.exists() else None

    def remember(self, results: dict[str, bytes]) -> None:
        """Saves what came of the journals so far, which are then no longer needed."""
        for key, result in results.items() if self.enabled else ():
            self._results.add(path := self.folder / f"{key}.result")
            _write_record(path, np.frombuffer(result, np.uint8))
        self._remove_journals()

    def _remove_journals(self) -> None:
        for path in self.folder.iterdir():
            key = path.name.partition(".")[0]
            if key in self._keys or (self.scope and key.startswith(self.scope)):
                path.unlink()
        self._keys.clear()

    def discard(self) -> None:
        """Removes this job's files, once its output is safely written."""
        self._remove_journals()
        for path in self._results:
            path.unlink(missing_ok=True)
        if any(path.suffix in _WORK for path in self.folder.iterdir()):
            self.warn(
                f"{self.folder} holds a checkpoint for other data or options; it was left alone"
            )


def _write_record(path: Path, content: np.ndarray) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        append_record(file, content)


def _read_record(path: Path) -> bytes | None:
    return next((body for _, body in intact_records(path.read_bytes())), None)
