"""A source as files: a folder, a glob or a list, with the columns that folder names stand for."""

import glob
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from m3mpi.config.options import GENERATED, Paths
from m3mpi.errors import InputError, some
from m3mpi.io import cells

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# The folders of these formats keep old files, and only their logs say which files count.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Shard(NamedTuple):
    path: str
    keys: dict[str, str]  # from the `key=value` folders above it
    worded: frozenset[str] = frozenset()  # the keys that are text, by all the source's folders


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
    keys_of: dict[str, dict[str, str]] = {}
    for entry in [source] if isinstance(source, str) else source:
        if entry.startswith(GENERATED):
            keys_of[entry] = {}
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
        if files != [entry]:
            _refuse_logged_table(entry, files)
        keys_of |= {file: _keys(Path(file).relative_to(root).parts[:-1]) for file in files}
    pairs = {pair for keys in keys_of.values() for pair in keys.items()}
    worded = frozenset(key for key, value in pairs if value and cells.parse(value)[0] == "text")
    shards = [Shard(path, keys_of[path], worded) for path in sorted(keys_of)]
    for shard in shards:
        if list(shard.keys) != list(shards[0].keys):
            raise InputError(
                f"the folders of {shard.path} give the columns {some(shard.keys) or 'none'}, but "
                f"those of {shards[0].path} give {some(shards[0].keys) or 'none'}"
            )
    return shards


def _refuse_logged_table(entry: str, files: list[str]) -> None:
    parents = {Path(file).absolute().parent for file in files if file.endswith(".parquet")}
    for folder in sorted({above for parent in parents for above in (parent, *parent.parents)}):
        for log, name in _LOGS.items():
            if any(folder.glob(log)):
                raise InputError(
                    f"{entry}: {folder} is a table of {name}, whose files may hold deleted rows; "
                    "export its current rows as plain Parquet"
                )


def _keys(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders if "=" in folder)
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, _, value in pairs}


def places_of(first: list[str], names: list[str]) -> list[int]:
    """For each column of the source's first file, its position in a further file, or -1."""
    if names == first:
        return list(range(len(names)))
    exact = {name: place for place, name in reversed(list(enumerate(names)))}
    folded = {name.casefold(): exact[name] for name in sorted(exact.keys() - set(first))}
    return [exact.get(name, folded.get(name.casefold(), -1)) for name in first]


def check_columns(
    first: list[str], names: list[str], path: str, is_needed: Callable[[str], bool]
) -> None:
    """A further file may differ from the first only by columns that are not needed."""
    places = places_of(first, names)
    lacking = [name for name, place in zip(first, places, strict=True) if place < 0]
    if lacking := list(filter(is_needed, lacking)):
        raise InputError(f"{path} lacks the column {some(lacking)}, which the first file has")
    extra = [names[place] for place in sorted(set(range(len(names))) - set(places))]
    if extra := list(filter(is_needed, extra)):
        raise InputError(f"{path} has the column {some(extra)}, which the first file lacks")


def is_part_of(source: Paths, path: Path) -> bool:
    """Whether a file at this path would be read as part of the source."""
    for entry in [source] if isinstance(source, str) else source:
        root = root_of(entry).resolve()
        if entry.startswith(GENERATED) or root not in path.resolve().parents:
            continue
        below = path.resolve().relative_to(root)
        pattern = os.path.relpath(entry, root_of(entry)) if is_pattern(entry) else "*"
        matches = any(part.full_match(pattern) for part in (below, *below.parents[:-1]))
        if matches and not any(map(_is_skipped, below.parts)):
            return True
    return False
