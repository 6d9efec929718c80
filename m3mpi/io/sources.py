"""Reading any source as blocks of rows. A file's content tells its format."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from m3mpi.config.options import GENERATED, Data
from m3mpi.errors import InputError
from m3mpi.io import archives, synthetic, textfile
from m3mpi.io.table import Expectation, Table, joined

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[')


def read_table(source: str, options: Data, expected: Expectation) -> Table:
    blocks = list(read_blocks(source, options, expected))
    worded = {column for block in blocks for column in block.texts}
    if any(len(block.texts) < len(worded) for block in blocks):
        # A word came late in a column, whose earlier cells have lost their spelling as numbers.
        del blocks
        spelt = expected._replace(text_columns=lambda names, count: worded)
        blocks = list(read_blocks(source, options, spelt))
    return joined(blocks)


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
        signature, is_hdf5 = file.read(4), _is_hdf5(file)
    if signature == b"PK\3\4":
        return archives.read_npz(source, options.label, expected)
    if is_hdf5:
        return archives.read_hdf5(source, options.label, expected)
    if signature == b"PAR1":
        from m3mpi.io import parquet

        return parquet.read(source, expected)
    if signature == b"MATL" and Path(source).suffix == ".mat":
        raise InputError(f"{source} is in an older format of MATLAB's; save it with -v7.3")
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
        _is_pair(w[:2][-1]) and not re.search(r"\d-\d\d-|\d/\d", w[0])
        for w in content[:40]
        if len(w) > 1 or (":" in w[0] and min(expected.widths, default=0) > 1)
    ]
    if options.separator is None and 2 * sum(pairs) > len(pairs):
        from m3mpi.io import libsvm

        if options.label not in (None, 0):
            raise InputError(f"{source} is LIBSVM, whose label comes first; leave out --label")
        return libsvm.read(source, options)
    from m3mpi.io import delimited

    return delimited.read(source, lines, options, expected)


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
