"""A source as files: a folder, a glob or a list, with the columns that folder names stand for."""

import glob
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from m3mpi.config.options import GENERATED, Paths
from m3mpi.errors import InputError, some

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Shard(NamedTuple):
    path: str
    keys: dict[str, str]  # from the `key=value` folders above it


def name_of(source: Paths) -> str:
    """A short name for the source, for messages."""
    if isinstance(source, str):
        return source
    return source[0] + (f" and {len(source) - 1} more" if len(source) > 1 else "")


def is_pattern(path: str) -> bool:
    return glob.escape(path) != path and not os.path.lexists(path)


def root_of(path: str) -> Path:
    """A pattern's folders up to its first wildcard, or else the path itself."""
    root = Path(path)
    while is_pattern(str(root)):
        root = root.parent
    return root


def _is_skipped(name: str) -> bool:
    """Hidden files, and markers such as _SUCCESS. A folder such as _site=north is no marker."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _files_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return [
        file
        for name in os.listdir(path)
        if not _is_skipped(name)
        for file in _files_in(os.path.join(path, name))
    ]


def shards_of(source: Paths) -> list[Shard]:
    """In sorted order of their paths."""
    found: dict[str, dict[str, str]] = {}
    for entry in [source] if isinstance(source, str) else source:
        if entry.startswith(GENERATED):
            found[entry] = {}
            continue
        root, matches = root_of(entry), [entry]
        if is_pattern(entry):
            below = glob.glob(os.path.relpath(entry, root), root_dir=root, recursive=True)
            matches = [str(root / m) for m in below if not any(map(_is_skipped, Path(m).parts))]
        try:
            files = [file for match in matches for file in _files_in(match)]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if not files:
            raise InputError(f"{entry} {'matches' if is_pattern(entry) else 'holds'} no files")
        found |= {file: _keys(Path(file).relative_to(root).parts[:-1]) for file in files}
    shards = [Shard(path, found[path]) for path in sorted(found)]
    for shard in shards:
        if list(shard.keys) != list(shards[0].keys):
            raise InputError(
                f"the folders of {shard.path} give the columns {some(shard.keys) or 'none'}, but "
                f"those of {shards[0].path} give {some(shards[0].keys) or 'none'}"
            )
    return shards


def _keys(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders if "=" in folder)
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, _, value in pairs}


def in_order_of(names: list[str], first: list[str], path: str) -> list[int]:
    """For each column of the source's first file, its position in a further file."""
    spelt = {name.casefold(): name for name in first}
    names = [name if name in first else spelt.get(name.casefold(), name) for name in names]
    if names == first:
        return list(range(len(names)))
    if lacking := [name for name in first if name not in names]:
        raise InputError(f"{path} lacks the column {some(lacking)}, which the first file has")
    if extra := [name for at, name in enumerate(names) if name not in first or name in names[:at]]:
        raise InputError(f"{path} has the column {some(extra)}, which the first file lacks")
    return [names.index(name) for name in first]


def is_part_of(source: Paths, path: Path) -> bool:
    """Whether a file at this path would be read as part of the source."""
    for entry in [source] if isinstance(source, str) else source:
        root = root_of(entry).resolve()
        if path.resolve().is_relative_to(root) and not entry.startswith(GENERATED):
            below = path.resolve().relative_to(root)
            if not is_pattern(entry):
                if root.is_dir() and below.parts and not any(map(_is_skipped, below.parts)):
                    return True
                continue
            pattern = os.path.relpath(entry, root_of(entry))
            if any(own.parts and own.match(pattern) for own in (below, *below.parents)):
                return True
    return False
