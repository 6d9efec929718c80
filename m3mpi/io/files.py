"""Writing a file so that a kill or a full disk never leaves half of it in place."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from m3mpi.config.options import Paths
from m3mpi.errors import InputError
from m3mpi.io.shards import is_part_of, name_of


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into one message that names the path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def replacing(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yields a new file, on the same disk, that takes the path's place if all goes well."""
    target = path.resolve()
    draft = (folder or target.parent) / f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.part"
    with writing(path):
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            yield path
            return
        try:
            yield draft
            _sync(draft)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
            with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                _sync(target.parent)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_output(path: Path, inputs: Iterable[Paths | None] = ()) -> None:
    """Refuses, before any work is done, an output that is an input or cannot be made."""
    with writing(path):
        _check_output(path, inputs)


def _check_output(path: Path, inputs: Iterable[Paths | None]) -> None:
    for source in inputs:
        for entry in [source] if isinstance(source, str) else source or ():
            if entry and path.exists() and Path(entry).exists() and path.samefile(entry):
                raise InputError(f"the output {path} is also an input; choose another with -o")
        if source and is_part_of(source, path):
            raise InputError(
                f"the output {path} would be read as part of {name_of(source)}; "
                "choose another with -o"
            )
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    if (path.is_file() or not path.exists()) and not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {folder} is not writable")


def shipped(folder: str) -> Path:
    """jobs/ or slurm/: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
