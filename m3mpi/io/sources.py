"""Reading any source as blocks of rows. A file's content tells its format."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from m3mpi.config.options import GENERATED, Data
from m3mpi.errors import InputError
from m3mpi.io import arrays, synthetic, textfile
from m3mpi.io.table import Expectation, Table, joined

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[')


def read_table(source: str, options: Data, expected: Expectation) -> Table:
    return joined(list(read_blocks(source, options, expected)))


def read_blocks(source: str, options: Data, expected: Expectation) -> Iterator[Table]:
    rows = 0
    try:
        for block in _blocks(source, options, expected):
            rows += len(block)
            if len(block):
                yield block
    except UnicodeError:
        raise InputError(
            f"{source} is not {options.encoding.removesuffix('-sig')} text, .npz, HDF5 or Parquet; "
            "if it is text, name its encoding with data.encoding (such as cp1252 or utf-16)"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error) as error:
        raise InputError(
            f"cannot read {source}: {getattr(error, 'strerror', 0) or error}"
        ) from None
    if rows == 0:
        raise InputError(f"{source} has no rows")


def _blocks(source: str, options: Data, expected: Expectation) -> Iterator[Table]:
    if source.startswith(GENERATED):
        return iter([synthetic.read(source)])
    if Path(source).is_fifo() or Path(source).is_char_device():
        raise InputError(f"{source} is a pipe or a device; save the data to a file first")
    with open(source, "rb") as file:
        signature = file.read(4)
    if signature == b"PK\3\4":
        return arrays.read_npz(source, options.label)
    if signature == b"\x89HDF":
        return arrays.read_hdf5(source, options.label)
    if signature == b"PAR1":
        return arrays.read_parquet(source, expected)
    try:
        lines = textfile.first_lines(source, options.encoding)
    except LookupError:
        raise InputError(f"data.encoding: {options.encoding!r} is not an encoding") from None
    if any("\0" in line for line in lines):
        raise UnicodeError
    if _JSON.match("".join(lines[:5])):
        raise InputError(f"{source} is JSON, which m3mpi does not read; save it as CSV")
    content = [
        words for line in lines[:1000] if (words := line.split()) and words[0][0] not in "%#"
    ]
    if content and content[0][0].lower() == "@relation":
        from m3mpi.io import arff

        return arff.read(source, options.encoding)
    # A time of day, after a date at the end of a row, looks like a pair too.
    pairs = [
        _is_pair(w[1]) and not re.search(r"\d-\d\d-|\d/\d", w[0])
        for w in content[:40]
        if len(w) > 1
    ]
    if options.separator is None and 2 * sum(pairs) > len(pairs):
        from m3mpi.io import libsvm

        if options.label not in (None, 0):
            raise InputError(f"{source} is LIBSVM, whose label comes first; leave out --label")
        return libsvm.read(source, options.encoding)
    from m3mpi.io import delimited

    return delimited.read(source, lines, options, expected)


def _is_pair(word: str) -> bool:
    index, colon, value = word.partition(":")
    return bool(colon) and (index.isdigit() or index == "qid") and not set(value) & set(",;:|")
