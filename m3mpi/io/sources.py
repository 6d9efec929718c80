"""Dividing a file into parts that any rank can read. A file's content tells its format.

The parts depend on the file alone, never on the ranks.
"""

import contextlib
import csv
import functools
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from compression import lzma, zlib, zstd
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from m3mpi.config.options import GENERATED, Data
from m3mpi.errors import InputError, some
from m3mpi.io import archives, synthetic, textfile
from m3mpi.io.shards import Shard, places_of
from m3mpi.io.table import Expectation, Roles, Table, Text
from m3mpi.io.textfile import Span

PART_BYTES = 1 << 23
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, csv.Error)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[')

# reader(expected, span, first_row) gives blocks of rows. What a span counts is up to the format.
Reader = Callable[[Expectation, Span, int], Iterator[Table]]


class Layout(NamedTuple):
    """How one file is read."""

    reader: Reader
    spans: list[Span]
    names: list[str] | None = None  # if they are known before reading
    fields: int = 0  # the columns of delimited text, or 0 for other formats
    separator: str | None = None
    decimal: str = "."
    skipped_lines: int = 0  # titles and the header
    pandas_types: Mapping[str, str] = {}  # of the folders' keys


class Part(NamedTuple):
    shard: Shard
    layout: Layout  # without its spans
    span: Span
    is_first: bool  # in its file
    source_names: list[str] | None = None  # those of the first file, if this one's differ

    def tables(self, options: Data, expected: Expectation, first_row: int) -> Iterator[Table]:
        """`first_row` is the count of the file's rows before this part, for messages."""

        def roles(names: list[str] | None, count: int, labelled: bool) -> Roles:
            keys = self._keys_beside(names)
            return expected.roles(names and [*names, *keys], count + len(keys), labelled)

        with _reading(self.shard.path, options):
            for table in self._arranged_tables(expected._replace(roles=roles), first_row):
                if len(table):
                    yield self._with_keys(table)

    def _arranged_tables(self, expected: Expectation, first_row: int) -> Iterator[Table]:
        """With the columns of the source's first file, which is what `expected` speaks of."""
        names = self.source_names
        if names is None:
            return self.layout.reader(expected, self.span, first_row)
        order = places_of(names, self.layout.names or [])
        in_file = {column: place for column, place in enumerate(order) if place >= 0}
        spelt = {in_file[c] for c in expected.text_columns(names, len(names)) if c in in_file}
        kept = [in_file[c] for c in expected.roles(names, len(names), False).kept if c in in_file]
        roles = Roles(spelt, None, tuple(kept))
        of_file = expected._replace(roles=lambda *_: roles, spelt=frozenset())
        tables = self.layout.reader(of_file, self.span, first_row)
        return (table.arranged(order, names) for table in tables)

    def _keys_beside(self, names: list[str] | None) -> dict[str, str]:
        """The columns that the folders give, less any that the file has itself."""
        return {key: value for key, value in self.shard.keys.items() if key not in (names or ())}

    def _with_keys(self, table: Table) -> Table:
        """The folders' keys become the last columns, as in Spark."""
        if not (keys := self._keys_beside(table.names)):
            return table
        if table.open_ended:
            raise InputError(
                f"{table.source} is LIBSVM, so its folders cannot add {some(keys)} to it"
            )
        codes = np.zeros(len(table), np.int32)
        texts, categorical = dict(table.texts), set(table.categorical)
        for column, (key, value) in enumerate(keys.items(), table.width):
            declared = self.layout.pandas_types.get(key)
            is_text = key in self.shard.worded or declared in ("unicode", "string", "object")
            texts[column] = Text(codes, [value], "text" if is_text else "untyped")
            if declared == "categorical":
                categorical.add(column)
        names = table.names and [*table.names, *keys]
        return replace(table, texts=texts, categorical=frozenset(categorical), names=names)

    def ends_in_quotes(self) -> tuple[bool, bool]:
        """Whether this span of delimited text ends inside a quoted cell: first if it starts
        outside one, then if it starts inside one. Only the spans before it can tell which."""
        assert self.span and self.layout.separator
        with _reading(self.shard.path, Data()):
            lines = textfile.span_bytes(self.shard.path, self.span, self.layout.skipped_lines)
        return (
            textfile.ends_in_quotes(lines, self.layout.separator, starts_in_quotes=False),
            textfile.ends_in_quotes(lines, self.layout.separator, starts_in_quotes=True),
        )


@contextlib.contextmanager
def _reading(path: str, options: Data) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text, .npz, HDF5, Parquet "
            "or Feather; "
            "if it is text, name its encoding with data.encoding (such as cp1252 or utf-16)"
        ) from None
    except (OSError, *_DAMAGE) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def parts_of(options: Data, expected: Expectation, shard: Shard) -> list[Part]:
    """The parts of one file. An empty file has none."""
    from_folders = 0 if expected.first else len(shard.keys)
    widths = [width - from_folders for width in expected.widths]
    with _reading(shard.path, options):
        layout = _layout(shard.path, options, expected._replace(widths=tuple(widths)))
    if layout is None:
        return []
    types = {key: layout.pandas_types[key] for key in shard.keys if key in layout.pandas_types}
    bare = layout._replace(spans=[], pandas_types=types)
    return [Part(shard, bare, span, number == 0) for number, span in enumerate(layout.spans)]


def _layout(path: str, options: Data, expected: Expectation) -> Layout | None:
    if path.startswith(GENERATED):
        return Layout(functools.partial(_whole, synthetic.read, path), [None])
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise InputError(f"{path} is a pipe or a device; save the data to a file first")
    with open(path, "rb") as file:
        signature, is_hdf5 = file.read(6), _is_hdf5(file)
    if signature.startswith(b"PK\3\4"):
        return Layout(functools.partial(archives.read_npz, path, options.label), [None])
    if is_hdf5:
        count = 1 + os.path.getsize(path) // (4 * PART_BYTES)
        reader = functools.partial(archives.read_hdf5, path, options.label)
        return Layout(reader, [(share, count) for share in range(count)])
    if signature.startswith((b"PAR1", b"ARROW1")):
        return _columnar_layout(path, expected, signature.startswith(b"PAR1"))
    if signature == b"MATLAB" and Path(path).suffix == ".mat":
        raise InputError(f"{path} is in an older format of MATLAB's; save it with -v7.3")
    return _text_layout(path, options, expected)


def _columnar_layout(path: str, expected: Expectation, is_parquet: bool) -> Layout:
    from m3mpi.io import columnar

    if is_parquet:
        names, types, spans = columnar.survey_parquet(path, expected, PART_BYTES)
    else:
        names, types, spans = columnar.survey_feather(path, expected)
    read = columnar.read_parquet if is_parquet else columnar.read_feather
    return Layout(functools.partial(read, path, names), spans, names, pandas_types=types)


def _whole(read: Callable[[str], Table], path: str, *_: object) -> Iterator[Table]:
    yield read(path)


def _text_layout(path: str, options: Data, expected: Expectation) -> Layout | None:
    try:
        lines = textfile.first_lines(path, options.encoding)
    except LookupError:
        raise InputError(f"data.encoding: {options.encoding!r} is not an encoding") from None
    if any("\0" in line for line in lines):
        raise UnicodeError
    if _JSON.match("".join(lines[:5])):
        raise InputError(f"{path} is JSON, which m3mpi does not read; save it as CSV")
    content = [
        words for line in lines[:1000] if (words := line.split()) and words[0][0] not in "%#"
    ]
    if content and content[0][0].lower() == "@relation":
        from m3mpi.io import arff

        return Layout(functools.partial(arff.read, path, options.encoding), [None])
    # A time of day, after a date at the end of a row, looks like a pair too.
    pairs = [
        _is_pair(w[:2][-1]) and not re.search(r"\d-\d\d-|\d/\d", w[0])
        for w in content[:40]
        if len(w) > 1 or (":" in w[0] and min(expected.widths, default=0) > 1)
    ]
    if options.separator is None and 2 * sum(pairs) > len(pairs):
        from m3mpi.io import libsvm

        if options.label not in (None, 0):
            raise InputError(f"{path} is LIBSVM, whose label comes first; leave out --label")
        spans = textfile.spans(path, options.encoding, 0, PART_BYTES)
        return Layout(functools.partial(libsvm.read, path, options), spans)
    from m3mpi.io import delimited
    from m3mpi.io.dialect import sniff

    dialect = sniff(lines, path, options, expected)
    if dialect is None:
        return None
    return Layout(
        functools.partial(delimited.read, path, dialect, options),
        textfile.spans(path, options.encoding, dialect.skipped_lines, PART_BYTES),
        dialect.names,
        len(dialect.used),
        dialect.separator,
        dialect.decimal,
        dialect.skipped_lines,
    )


def _is_hdf5(file: IO[bytes]) -> bool:
    """The signature stands first, or after a user block of 512 bytes times a power of two.

    h5py can tell too, but importing it would slow the reading of every other format.
    """
    for start in (0, *(512 << power for power in range(20))):
        file.seek(start)
        if file.read(8) == b"\x89HDF\r\n\x1a\n":
            return True
    return False


def _is_pair(word: str) -> bool:
    index, colon, value = word.partition(":")
    return bool(colon) and (index.isdigit() or index == "qid") and not set(value) & set(",;:|")
